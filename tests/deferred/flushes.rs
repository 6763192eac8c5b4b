//! Whatever needs deferred work issues it, and a timer issues what nothing needs.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use twinlane::dlpack::ExportOptions;
use twinlane::{Buffer, Foreign, Result, Stream, internals};

use super::{N, deferring, deferring_with_timer, poll_until_idle, zeros};
use crate::futures::block_on;
use crate::support::{Rig, assert_all, assert_held, stretched};

/// Gets the rig, the deferring stream, another stream, and a buffer that a deferred launch writes.
type Observer = fn(&Rig, &Stream, &Stream, &mut Buffer<u32>) -> Result<()>;

const OBSERVERS: &[(&str, Observer)] = &[
    ("synchronize", |_, stream, _, _| stream.synchronize()),
    ("device synchronize", |rig, _, _, _| rig.gpu().synchronize()),
    ("is_idle", |_, stream, _, _| stream.is_idle().map(drop)),
    ("record", |_, stream, _, _| stream.record().map(drop)),
    ("record_timed", |_, stream, _, _| stream.record_timed().map(drop)),
    ("wait", |_, stream, other, _| stream.wait(&other.record()?)),
    ("wait_stream", |_, stream, other, _| other.wait_stream(stream)),
    ("fork", |_, stream, _, _| stream.fork().map(drop)),
    ("download", |_, stream, _, x| stream.download(x).map(drop)),
    ("download elsewhere", |_, _, other, x| other.download(x).map(drop)),
    ("future", |_, stream, _, x| block_on(stream.download_async(x)?).map(drop)),
    ("pinned copy", |rig, stream, _, x| stream.copy(&mut rig.gpu().pinned::<u32>(N)?, x)),
    ("large upload", |_, stream, _, _| stream.upload(&[0u8; 1 << 20]).map(drop)),
    ("read on another stream", |rig, _, other, x| rig.offset(other, &mut other.alloc(N)?, x, 0)),
    ("write on another stream", |rig, _, other, x| rig.bump(other, x, 0)),
    ("host function", |_, stream, _, _| stream.host_fn(|| ())),
    // SAFETY: the call queues nothing.
    ("foreign call", |_, stream, _, _| unsafe { stream.call_foreign(Foreign::new("nothing"), |_| Ok(())) }),
    // SAFETY: the consumer does nothing with the tensor.
    ("export", |_, stream, _, x| unsafe { stream.export_dlpack(x, &ExportOptions::new()) }.map(drop)),
    ("dlpack_stream", |_, stream, _, _| stream.dlpack_stream().map(drop)),
    ("set_deferred", |_, stream, _, _| stream.set_deferred(false)),
    ("raw", |_, stream, _, _| {
        stream.raw();
        assert!(!stream.is_deferred());
        Ok(())
    }),
    ("replay", |rig, stream, _, _| {
        let (graph, _zeros) = rig.gpu().capture(|stream| stream.zeros::<u32>(N))?;
        stream.replay(&graph)
    }),
    ("replay elsewhere", |rig, _, other, x| {
        let (graph, _copy) = rig.gpu().capture(|stream| {
            let mut copy = stream.alloc(N)?;
            stream.copy(&mut copy, x).map(|()| copy)
        })?;
        other.replay(&graph)
    }),
];

#[test]
fn everything_that_needs_deferred_work_issues_it() {
    for other_defers in [false, true] {
        for (name, observer) in OBSERVERS {
            // A queue that others have waited for records events ahead, so each case has queues of its own.
            let rig = Rig::new();
            let stream = deferring(&rig);
            let [other] = rig.streams();
            other.set_deferred(other_defers).unwrap();
            let mut x = zeros(&stream);
            let issued = || rig.gpu().deferral_stats().issued_alone;
            let before = issued();
            rig.bump(&stream, &mut x, 7).unwrap();
            assert_eq!(issued(), before, "the launch before `{name}` was not deferred");
            observer(&rig, &stream, &other, &mut x).unwrap();
            assert!(issued() > before, "`{name}` has left the launch deferred");
            assert_all(&other, &x, 7);
        }
    }
}

#[test]
fn memory_goes_back_to_the_driver_only_after_its_deferred_work() {
    let rig = Rig::new();
    let stream = deferring(&rig);
    let mut sum = zeros(&stream);
    let mut temporary = stream.alloc::<u32>(1 << 20).unwrap();
    stream.fill(&mut temporary.slice_mut(..N).unwrap(), 5).unwrap();
    rig.offset(&stream, &mut sum, &temporary, 1).unwrap();
    drop(temporary);
    assert_eq!(rig.calls.during(|| rig.gpu().empty_cache().unwrap()).get("free"), Some(&1));
    assert_all(&stream, &sum, 6);
}

#[test]
fn a_dropped_temporary_is_reused_while_its_work_is_still_deferred() {
    let rig = Rig::new();
    let stream = deferring(&rig);
    let mut sum = zeros(&stream);
    let mut addresses = Vec::new();
    for value in 1..=40 {
        let temporary = stream.upload(&[value; 8]).unwrap();
        addresses.push(temporary.address().unwrap());
        let mut next = stream.alloc(8).unwrap();
        rig.add(&stream, &mut next, &sum, &temporary).unwrap();
        stream.copy(&mut sum.slice_mut(..8).unwrap(), &next).unwrap();
    }
    addresses.sort_unstable();
    addresses.dedup();
    // A small block is reused once six more have been freed.
    assert!(addresses.len() <= 8, "{addresses:x?}");
    assert_all(&stream, &sum.slice(..8).unwrap(), 820);
}

#[test]
fn blocks_come_back_from_a_stream_that_always_has_deferred_work() {
    const LEN: usize = 1 << 20;
    let rig = Rig::new();
    let consumer = deferring(&rig);
    let [producer] = rig.streams_not_deferring();
    let [mut seen, ones] = [(); 2].map(|()| zeros(&consumer));
    for _ in 0..60 {
        let mut input = producer.alloc::<u32>(LEN).unwrap();
        producer.fill(&mut input.slice_mut(..N).unwrap(), 1).unwrap();
        rig.offset(&consumer, &mut seen, &input, 0).unwrap();
        consumer.flush().unwrap();
        // The runtime does not learn from this wait that the consumer's work is complete.
        internals::backend(rig.gpu()).synchronize_device().unwrap();
        // The consumer's latest block is freed with its launch deferred.
        let mut temporary = consumer.alloc::<u32>(N).unwrap();
        rig.offset(&consumer, &mut temporary, &ones, 0).unwrap();
    }
    let reserved = rig.gpu().memory_stats().reserved_bytes;
    assert!(reserved <= 64 << 20, "{reserved} bytes are reserved");
    assert_all(&consumer, &seen, 1);
}

#[test]
fn a_copy_between_devices_follows_the_deferred_work_of_both() {
    let Some(rig) = Rig::with_devices(2) else { skip!("it needs two devices") };
    let near = deferring(&rig);
    let [far] = rig.streams_on(1);
    internals::stop_flush_timer(far.device());
    far.set_deferred(true).unwrap();
    let mut here = zeros(&near);
    let mut there = zeros(&far);
    for _ in 0..5 {
        for _ in 0..2 {
            rig.bump(&near, &mut here, 1).unwrap();
            rig.bump(&far, &mut there, 100).unwrap();
        }
        near.copy_peer(&far, &mut there, &here).unwrap();
        rig.bump(&far, &mut there, 10).unwrap();
        near.copy_peer(&far, &mut here, &there).unwrap();
    }
    assert_all(&near, &here, 60);
}

#[test]
fn a_wait_for_another_stream_does_not_hold_up_earlier_deferred_work() {
    let rig = Rig::new();
    let stream = deferring(&rig);
    let [held, reader] = rig.streams();
    let mut early = zeros(&stream);
    let mut late = zeros(&held);
    let mut gate = rig.gate(&held);
    rig.bump(&held, &mut late, 1).unwrap();
    held.flush().unwrap();
    rig.bump(&stream, &mut early, 2).unwrap();
    let launches = rig.calls.count("launch");
    rig.calls.tap({
        let calls = rig.calls.clone();
        move |name, _| {
            assert!(name != "wait_event" || calls.count("launch") > launches, "the wait came first");
            Ok(())
        }
    });
    rig.bump(&stream, &mut late, 3).unwrap();
    rig.calls.untap();
    assert_held(&stream);
    gate.open();
    assert_all(&reader, &early, 2);
    assert_all(&reader, &late, 4);
}

#[test]
fn work_starts_with_no_further_call_also_after_the_timer_has_ended() {
    let rig = Rig::new();
    let stream = deferring_with_timer(&rig);
    let mut x = zeros(&stream);
    for pause in [0, 300, 0] {
        std::thread::sleep(Duration::from_millis(pause));
        let flushes = rig.gpu().deferral_stats().timer_flushes;
        let launches = rig.calls.count("launch");
        rig.bump(&stream, &mut x, 1).unwrap();
        let deadline = Instant::now() + stretched(10_000);
        while rig.gpu().deferral_stats().timer_flushes == flushes {
            assert!(Instant::now() < deadline, "the launch is still deferred");
            std::thread::sleep(Duration::from_micros(100));
        }
        assert_eq!(rig.calls.count("launch"), launches + 1);
    }
    assert_all(&stream, &x, 3);
}

#[test]
fn a_device_that_is_dropped_issues_its_deferred_work_and_leaks_nothing() {
    let rig = Rig::new();
    let calls = rig.calls.clone();
    let stream = deferring(&rig);
    let mut x = zeros(&stream);
    rig.bump(&stream, &mut x, 1).unwrap();
    let launches = calls.count("launch");
    drop((x, stream));
    drop(rig);
    assert_eq!(calls.count("launch"), launches + 1);
}

#[test]
fn a_thread_that_is_blocked_on_a_stream_keeps_nobody_from_its_earlier_deferred_work() {
    let rig = Rig::new();
    let stream = deferring(&rig);
    let [other] = rig.streams();
    let mut x = zeros(&stream);
    rig.bump(&stream, &mut x, 4).unwrap();
    let (entered, has_entered) = mpsc::channel();
    let (release, is_released) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        let stream = &stream;
        scope.spawn(move || {
            let block = |_: &twinlane::ForeignCall<'_>| {
                entered.send(()).unwrap();
                is_released.recv_timeout(stretched(15_000)).map_err(twinlane::Error::other)
            };
            // SAFETY: the call queues nothing.
            unsafe { stream.call_foreign(Foreign::new("blocked"), block) }.unwrap();
        });
        has_entered.recv().unwrap();
        assert_all(&other, &x, 4);
        release.send(()).unwrap();
    });
}

#[test]
fn another_thread_s_capture_is_not_disturbed_by_graphs_that_are_built_and_launched() {
    let rig = Rig::new();
    let stream = deferring(&rig);
    let mut x = zeros(&stream);
    let mut y = zeros(&stream);
    let mut rounds = || {
        for by in 0..12 {
            rig.bump(&stream, &mut x, by).unwrap();
            if by % 3 == 2 {
                poll_until_idle(&stream).unwrap();
            }
        }
    };
    let (graph, ()) = rig
        .gpu()
        .capture(|captured| {
            std::thread::scope(|scope| scope.spawn(&mut rounds).join().unwrap());
            rig.bump(captured, &mut y, 1)
        })
        .unwrap();
    assert_eq!(rig.gpu().deferral_stats().replayed, 9);
    stream.replay(&graph).unwrap();
    assert_all(&stream, &x, 66);
    assert_all(&stream, &y, 1);
}
