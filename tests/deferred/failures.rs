//! A deferred launch that the driver refuses gives an error that names it, and never a wrong result.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use twinlane::internals::Phase;
use twinlane::{Buffer, Error, ErrorKind, Foreign, Grid, Priority, Result, Stream};

use super::{N, deferring, poll_until_idle, zeros};
use crate::support::{Rig, assert_all, assert_error};

const INJECTED: &str = "failed on purpose";

/// Fails the call of this name after `skipped` others of the name, once.
fn fail_once(rig: &Rig, call: &'static str, skipped: usize, kind: ErrorKind) {
    let seen = AtomicUsize::new(0);
    rig.calls.tap(move |name, phase| {
        if name == call && phase == Phase::Before && seen.fetch_add(1, SeqCst) == skipped {
            return Err(Error::new(kind, INJECTED));
        }
        Ok(())
    });
}

#[track_caller]
fn assert_failed<T: std::fmt::Debug>(result: Result<T>, kernel: &str) {
    assert_error(result, ErrorKind::Driver, &["deferred", kernel, INJECTED]);
}

#[test]
fn what_a_failed_launch_was_to_write_reads_as_its_error_until_it_is_overwritten() {
    let rig = Rig::new();
    let stream = deferring(&rig);
    let [other] = rig.streams();
    let [mut before, mut failed, mut derived, mut apart, mut later] = [(); 5].map(|()| zeros(&stream));
    fail_once(&rig, "launch", 1, ErrorKind::Driver);
    rig.bump(&stream, &mut before, 1).unwrap();
    rig.offset(&stream, &mut failed, &before, 2).unwrap();
    let mut temporary = stream.alloc(N).unwrap();
    rig.add(&stream, &mut temporary, &failed, &before).unwrap();
    stream.copy(&mut derived, &temporary).unwrap();
    drop(temporary);
    // The temporary's block has a new owner, whose data is good.
    let mut reused = stream.alloc(N).unwrap();
    rig.offset(&stream, &mut reused, &before, 4).unwrap();
    rig.offset(&stream, &mut apart, &reused, 0).unwrap();
    stream.fill(&mut failed.slice_mut(..8).unwrap(), 9).unwrap();

    assert_failed(stream.synchronize(), "`offset`");
    stream.synchronize().unwrap();
    for (good, value) in [(&before, 1), (&reused, 5), (&apart, 5)] {
        assert_all(&stream, good, value);
    }
    assert_all(&stream, &failed.slice(..8).unwrap(), 9);
    assert_failed(stream.download(&failed), "`offset`");
    assert_failed(other.download(&derived), "`offset`");
    rig.offset(&other, &mut later, &derived, 1).unwrap();
    assert_failed(other.download(&later), "`offset`");
    stream.fill(&mut derived, 6).unwrap();
    assert_all(&other, &derived, 6);
}

#[test]
fn the_stream_s_next_call_returns_the_error_once_and_other_streams_go_on() {
    type Call = fn(&Rig, &Stream, &mut Buffer<u32>) -> Result<()>;
    let calls: [Call; 5] = [
        |_, stream, _| stream.flush(),
        |_, stream, _| stream.synchronize(),
        |rig, _, _| rig.gpu().synchronize(),
        |rig, stream, good| rig.bump(stream, good, 0),
        |_, stream, good| stream.download(good).map(drop),
    ];
    let rig = Rig::new();
    let stream = deferring(&rig);
    let [other] = rig.streams();
    let unrelated = zeros(&other);
    for call in calls {
        let [mut x, mut good] = [(); 2].map(|()| zeros(&stream));
        fail_once(&rig, "launch", 0, ErrorKind::Driver);
        rig.bump(&stream, &mut x, 1).unwrap();
        stream.is_idle().unwrap();
        assert_all(&other, &unrelated, 0);
        assert_failed(call(&rig, &stream, &mut good), "`bump`");
        call(&rig, &stream, &mut good).unwrap();
    }
}

#[test]
fn a_launch_that_finds_the_failure_while_it_waits_for_another_stream_has_no_result_either() {
    let rig = Rig::new();
    let stream = deferring(&rig);
    let [other] = rig.streams();
    let [mut failed, mut sum] = [(); 2].map(|()| zeros(&stream));
    let theirs = other.upload(&[1u32; N]).unwrap();
    other.flush().unwrap();
    fail_once(&rig, "launch", 0, ErrorKind::Driver);
    rig.bump(&stream, &mut failed, 1).unwrap();
    rig.add(&stream, &mut sum, &failed, &theirs).unwrap();
    assert_failed(stream.flush(), "`bump`");
    assert_failed(other.download(&sum), "`bump`");
}

#[test]
fn another_library_is_not_given_what_a_failed_launch_was_to_write() {
    let rig = Rig::new();
    let stream = deferring(&rig);
    let mut x = zeros(&stream);
    fail_once(&rig, "launch", 0, ErrorKind::Driver);
    rig.bump(&stream, &mut x, 1).unwrap();
    // SAFETY: the call is never made.
    let called = unsafe {
        stream.call_foreign(Foreign::new("reader").with(&x), |_| -> Result<()> { panic!("called") })
    };
    assert_failed(called, "`bump`");
}

#[test]
fn a_failure_follows_memory_through_another_import() {
    let rig = Rig::new();
    let stream = deferring(&rig);
    let theirs = zeros(&stream);
    // SAFETY: `theirs` outlives the imports, and is used only through them.
    let adopt = || unsafe { stream.adopt::<u32>(theirs.address().unwrap(), N, ()) }.unwrap();
    let mut first = adopt();
    let mut second = adopt();
    fail_once(&rig, "launch", 0, ErrorKind::Driver);
    rig.bump(&stream, &mut first, 1).unwrap();
    drop(first);
    rig.bump(&stream, &mut second.slice_mut(..8).unwrap(), 1).unwrap();
    assert_failed(stream.synchronize(), "`bump`");
    assert_failed(stream.download(&second.slice(..8).unwrap()), "`bump`");
    assert_failed(stream.download(&second.slice(8..).unwrap()), "`bump`");
}

#[test]
fn the_next_owner_of_a_dedicated_stream_does_not_get_the_last_one_s_error() {
    let rig = Rig::new();
    let warm = deferring(&rig);
    let mut x = zeros(&warm);
    let lease = || {
        let stream = rig.gpu().dedicated_stream(Priority::Normal).unwrap();
        stream.set_deferred(true).unwrap();
        stream
    };
    let first = lease();
    let name = format!("{first:?}");
    fail_once(&rig, "launch", 0, ErrorKind::Driver);
    rig.bump(&first, &mut x, 1).unwrap();
    while !first.is_idle().unwrap() {}
    drop(first);
    let second = lease();
    assert_eq!(format!("{second:?}"), name);
    second.synchronize().unwrap();
    assert_failed(second.download(&x), "`bump`");
}

#[test]
fn a_module_with_variables_stays_usable_after_its_kernel_has_read_a_failed_result() {
    let source =
        r#"__device__ unsigned calls; extern "C" __global__ void count(unsigned* x) { *x += ++calls > 0; }"#;
    let rig = Rig::new();
    let stream = deferring(&rig);
    let count = rig.gpu().compile(source).unwrap().kernel("count").unwrap();
    let [mut failed, mut good] = [(); 2].map(|()| zeros(&stream));
    fail_once(&rig, "launch", 0, ErrorKind::Driver);
    rig.bump(&stream, &mut failed, 1).unwrap();
    assert_failed(stream.flush(), "`bump`");
    for buffer in [&mut failed, &mut good] {
        // SAFETY: one thread uses the first element.
        unsafe { stream.launch(&count, Grid::blocks(1, 1, 1).threads(1, 1, 1), (buffer,)) }.unwrap();
    }
    assert_failed(stream.download(&failed), "`bump`");
    assert_eq!(stream.download(&good).unwrap()[0], 1);
}

#[test]
fn a_first_launch_and_a_graph_that_cannot_be_had_are_no_late_errors() {
    let rig = Rig::new();
    let stream = deferring(&rig);
    let [mut x, mut count] = [(); 2].map(|()| zeros(&stream));
    fail_once(&rig, "launch", 0, ErrorKind::Driver);
    let error = rig.count_torn(&stream, &mut count, &x).unwrap_err();
    assert_eq!(error.to_string(), INJECTED);

    let mut rounds = 0;
    let mut round = || {
        rounds += 1;
        rig.bump(&stream, &mut x, rounds).unwrap();
        rig.bump(&stream, &mut x, 1).unwrap();
        poll_until_idle(&stream).unwrap();
    };
    round();
    let faults = [
        ("build_kernel_graph", ErrorKind::Driver),
        ("instantiate", ErrorKind::OutOfMemory),
        ("launch_graph", ErrorKind::OutOfMemory),
    ];
    for (call, kind) in faults {
        fail_once(&rig, call, 0, kind);
        round();
    }
    assert_eq!(rig.gpu().deferral_stats().issued_without_graph, 6);
    round();
    fail_once(&rig, "patch_kernel", 0, ErrorKind::Driver);
    round();
    round();
    assert_eq!(rig.gpu().deferral_stats().replayed, 6);
    assert_all(&stream, &x, 28 + 7);
}

/// Rounds whose sequence repeats, with a transfer of each kind, a branch, and a result that crosses streams.
fn rounds(rig: &Rig, stream: &Stream, other: &Stream) -> Result<()> {
    let mut total = stream.zeros::<u32>(8)?;
    for round in 1..=4 {
        let input = stream.upload(&[round; 8])?;
        let mut left = stream.zeros::<u32>(8)?;
        let mut right = stream.alloc::<u32>(8)?;
        rig.bump(stream, &mut left, 1)?;
        rig.offset(stream, &mut right, &total, 0)?;
        let mut sum = stream.alloc::<u32>(8)?;
        rig.add(stream, &mut sum, &left, &right)?;
        rig.add(stream, &mut left, &sum, &input)?;
        stream.copy(&mut total, &left)?;
        assert_eq!(other.download(&left)?, [round * (round + 3) / 2; 8]);
        stream.synchronize()?;
    }
    Ok(())
}

#[test]
fn whichever_call_fails_the_result_is_right_or_an_error_and_the_next_program_works() {
    for phase in [Phase::Before, Phase::After] {
        let mut errors = 0;
        for k in 0.. {
            let rig = Rig::new();
            let stream = deferring(&rig);
            let [other] = rig.streams();
            other.set_deferred(false).unwrap();
            let made = Arc::new(AtomicUsize::new(0));
            let counter = made.clone();
            rig.calls.tap(move |name, now| {
                if now == phase && counter.fetch_add(1, SeqCst) == k {
                    println!("call {k} is {name}");
                    return Err(Error::new(ErrorKind::Driver, INJECTED));
                }
                Ok(())
            });
            if let Err(error) = rounds(&rig, &stream, &other) {
                assert!(error.to_string().contains(INJECTED), "{error}");
                errors += 1;
            }
            _ = stream.synchronize();
            rig.settle();
            rig.calls.untap();
            rounds(&rig, &stream, &other).unwrap();
            assert_eq!(rig.gpu().memory_stats().allocations, 0);
            if made.load(SeqCst) <= k {
                assert!(k > 30 && errors > 10, "{errors} errors from {k} calls");
                break;
            }
        }
    }
}
