//! Work is ordered by what it reads and writes, and by nothing else.

mod pairs;
mod peers;
mod unordered;

use std::sync::{Mutex, mpsc};
use std::thread;

use twinlane::internals::Phase;
use twinlane::{BackendKind, Buffer, Grid, Stream};

use crate::support::{Rig, assert_all, assert_held, backend, heap};

const N: usize = 256;

fn buffers<const COUNT: usize>(stream: &Stream, value: u32) -> [Buffer<u32>; COUNT] {
    let buffers = std::array::from_fn(|_| stream.upload(&[value; N]).unwrap());
    stream.synchronize().unwrap();
    buffers
}

/// The simulator stands for a driver, whose own allocations are not counted either.
fn ignore_the_simulators_heap(rig: &Rig) {
    if backend() == BackendKind::Sim {
        rig.calls.tap(|_, phase| {
            heap::pause(phase == Phase::Before);
            Ok(())
        });
    }
}

#[test]
fn a_write_waits_for_every_reader() {
    let rig = Rig::new();
    let streams: [Stream; 3] = rig.streams();
    for slow in 0..2 {
        let [mut x] = buffers(&streams[0], 1);
        let mut seen = buffers::<2>(&streams[0], 0);
        let mut gate = rig.gate(&streams[slow]);
        for (stream, seen) in streams.iter().zip(&mut seen) {
            rig.offset(stream, seen, &x, 0).unwrap();
        }
        streams[2].fill(&mut x, 9).unwrap();
        assert_held(&streams[2]);
        gate.open();
        assert_all(&streams[2], &x, 9);
        for seen in seen.iter() {
            assert_all(&streams[2], seen, 1);
        }
    }
}

#[test]
fn a_write_waits_for_more_readers_than_a_pool_has_streams() {
    let rig = Rig::new();
    let [writer] = rig.streams();
    let readers: Vec<_> = (0..40).map(|_| rig.gpu().dedicated_stream(Default::default()).unwrap()).collect();
    let [mut x] = buffers(&writer, 1);
    let mut seen = buffers::<40>(&writer, 0);
    for (reader, seen) in readers.iter().zip(&mut seen) {
        rig.offset(reader, seen, &x, 0).unwrap();
    }
    assert_eq!(rig.calls.during(|| writer.fill(&mut x, 9).unwrap()).get("wait_event"), Some(&40));
    for seen in seen.iter() {
        assert_all(&writer, seen, 1);
    }
}

#[test]
fn every_reader_waits_for_the_write_and_not_only_the_first() {
    let rig = Rig::new();
    let [writer, first, second] = rig.streams();
    let [mut x, mut a, mut b] = buffers(&writer, 1);
    let mut gate = rig.gate(&writer);
    rig.bump(&writer, &mut x, 1).unwrap();
    rig.offset(&first, &mut a, &x, 0).unwrap();
    rig.offset(&second, &mut b, &x, 0).unwrap();
    assert_held(&second);
    gate.open();
    assert_all(&second, &b, 2);
    assert_all(&second, &a, 2);
}

#[test]
fn views_that_share_one_byte_are_ordered_and_neighbours_are_not() {
    let rig = Rig::new();
    let [a, b] = rig.streams();
    let mut x = a.zeros::<u8>(300).unwrap();
    a.synchronize().unwrap();
    for shared in [99..100, 199..200] {
        let mut gate = rig.gate(&a);
        a.fill(&mut x.slice_mut(100..200).unwrap(), 1).unwrap();
        b.fill(&mut x.slice_mut(..100).unwrap(), 2).unwrap();
        b.fill(&mut x.slice_mut(200..).unwrap(), 2).unwrap();
        b.synchronize().unwrap();
        b.fill(&mut x.slice_mut(shared.start..=shared.end).unwrap(), 3).unwrap();
        assert_held(&b);
        gate.open();
        let mut expected = [[2; 100], [1; 100], [2; 100]].concat();
        expected[shared.start..=shared.end].fill(3);
        assert_eq!(b.download(&x).unwrap(), expected);
    }
}

#[test]
fn a_buffer_written_in_a_thousand_pieces_forgets_none() {
    let rig = Rig::new();
    let [a, b, reader] = rig.streams();
    let mut cache = a.zeros::<u32>(1000).unwrap();
    let mut seen = a.zeros::<u32>(1000).unwrap();
    a.synchronize().unwrap();
    let mut gate = rig.gate(&a);
    for at in 0..1000 {
        let stream = if at % 50 < 5 { &a } else { &b };
        stream.fill(&mut cache.slice_mut(at..=at).unwrap(), at as u32 + 1).unwrap();
    }
    // The last of the first five pieces, which have long since been joined.
    reader.copy(&mut seen.slice_mut(..1).unwrap(), &cache.slice(4..5).unwrap()).unwrap();
    assert_held(&reader);
    gate.open();
    assert_all(&reader, &seen.slice(..1).unwrap(), 5);
    assert_eq!(reader.download(&cache).unwrap(), (1..=1000).collect::<Vec<_>>());
}

#[test]
fn a_hazard_older_than_all_kept_events_is_still_waited_for() {
    let rig = Rig::new();
    let [a, b] = rig.streams();
    let [mut x] = buffers(&a, 1);
    let mut gate = rig.gate(&a);
    rig.bump(&a, &mut x, 1).unwrap();
    for _ in 0..100 {
        drop(a.record().unwrap());
    }
    rig.bump(&b, &mut x, 2).unwrap();
    assert_held(&b);
    gate.open();
    assert_all(&b, &x, 4);
}

#[test]
fn a_stream_waits_once_for_what_one_event_covers_and_never_for_finished_work() {
    let rig = Rig::new();
    let [a, b] = rig.streams();
    let [mut x, mut y, mut z] = buffers(&a, 1);
    let waits = |x: &mut Buffer<u32>| {
        rig.calls.during(|| rig.bump(&b, x, 1).unwrap()).get("wait_event").copied().unwrap_or(0)
    };
    assert_eq!(waits(&mut z), 0);
    rig.bump(&a, &mut x, 1).unwrap();
    rig.bump(&a, &mut y, 1).unwrap();
    assert_eq!((waits(&mut x), waits(&mut y)), (1, 0));
    rig.bump(&a, &mut z, 1).unwrap();
    assert_eq!(waits(&mut z), 1);
    assert_all(&b, &z, 4);
}

#[test]
fn an_operation_waits_for_one_that_another_thread_has_not_yet_got_to_the_driver() {
    let rig = Rig::new();
    let [a, b] = rig.streams();
    let [mut x, mut seen] = buffers(&a, 1);
    let (graph, ()) = rig.gpu().capture(|stream| rig.bump(stream, &mut x, 1)).unwrap();
    let (arrive, arrived) = mpsc::channel();
    let (leave, left) = mpsc::channel::<()>();
    let left = Mutex::new(left);
    rig.calls.tap(move |name, phase| {
        if (name, phase) == ("launch_graph", Phase::Before) {
            arrive.send(()).unwrap();
            _ = left.lock().unwrap().recv();
        }
        Ok(())
    });
    thread::scope(|scope| {
        let leave = leave;
        scope.spawn(|| a.replay(&graph).unwrap());
        arrived.recv().unwrap();
        // A thread that is stuck in the driver holds up no unrelated work.
        rig.bump(&b, &mut seen, 1).unwrap();
        let reader = scope.spawn(|| rig.offset(&b, &mut seen, &x, 0).unwrap());
        thread::sleep(std::time::Duration::from_millis(50));
        assert!(!reader.is_finished());
        drop(leave);
    });
    assert_all(&b, &seen, 2);
}

#[test]
fn threads_that_pass_a_buffer_round_lose_no_update() {
    let rig = Rig::new();
    let streams: [Stream; 3] = rig.streams();
    let x = Mutex::new(streams[0].zeros::<u32>(N).unwrap());
    thread::scope(|scope| {
        for stream in streams.iter().chain(&streams) {
            scope.spawn(|| {
                for _ in 0..50 {
                    rig.bump(stream, &mut *x.lock().unwrap(), 1).unwrap();
                }
            });
        }
    });
    assert_all(&streams[0], &*x.lock().unwrap(), 300);
}

#[test]
fn a_dropped_graph_still_orders_what_comes_after_its_last_replay() {
    let rig = Rig::new();
    let [a, b] = rig.streams();
    for later in ["read", "write", "older graph", "newer graph"] {
        let [mut x, mut y, mut seen] = buffers(&a, 1);
        let (graph, ()) = rig.gpu().capture(|stream| rig.offset(stream, &mut y, &x, 1)).unwrap();
        let (older, ()) = rig.gpu().capture(|stream| rig.offset(stream, &mut seen, &y, 0)).unwrap();
        let mut gate = rig.gate(&a);
        a.replay(&graph).unwrap();
        // In a capture the drop does not wait.
        let (newer, ()) = rig
            .gpu()
            .capture(|stream| {
                drop(graph);
                rig.offset(stream, &mut seen, &y, 0)
            })
            .unwrap();
        match later {
            "read" => rig.offset(&b, &mut seen, &y, 0),
            "write" => b.fill(&mut x, 7).and_then(|()| b.fill(&mut seen, 2)),
            "older graph" => b.replay(&older),
            _ => b.replay(&newer),
        }
        .unwrap();
        assert_held(&b);
        gate.open();
        assert_all(&b, &seen, 2);
        assert_all(&b, &y, 2);
        rig.settle();
    }
}

#[test]
fn a_replay_waits_for_work_from_before_its_capture_and_for_its_own_last_replay() {
    let rig = Rig::new();
    let [a, b] = rig.streams();
    let [mut x, mut y] = buffers(&a, 1);
    let mut gate = rig.gate(&a);
    a.fill(&mut x, 5).unwrap();
    rig.offset(&a, &mut y, &x, 0).unwrap();
    let (graph, ()) = rig.gpu().capture(|stream| rig.bump(stream, &mut x, 1)).unwrap();
    b.replay(&graph).unwrap();
    assert_held(&b);
    gate.open();
    assert_all(&b, &y, 5);

    let mut gate = rig.gate(&a);
    a.replay(&graph).unwrap();
    // Some drivers order an executable's launches by themselves, which would hide a missing wait.
    assert_eq!(rig.calls.during(|| b.replay(&graph).unwrap()).get("wait_event"), Some(&1));
    assert_held(&b);
    gate.open();
    assert_all(&b, &x, 8);
}

#[test]
fn a_double_buffered_pipeline_overlaps_with_no_events_written() {
    let rig = Rig::new();
    let [mover, worker] = rig.streams();
    let mut hosts: Vec<_> = (0..9).map(|_| rig.gpu().pinned::<u32>(N).unwrap()).collect();
    for (host, value) in hosts.iter_mut().zip(1..) {
        host.write().unwrap().fill(value);
    }
    let mut slots = buffers::<2>(&mover, 0);
    let mut results = buffers::<9>(&worker, 0);
    let load = |slots: &mut [Buffer<u32>; 2], i: usize| mover.copy(&mut slots[i % 2], &hosts[i]).unwrap();
    let mut work =
        |slots: &[Buffer<u32>; 2], i: usize| rig.offset(&worker, &mut results[i], &slots[i % 2], 0).unwrap();

    // Work on one batch does not wait for the upload of the next, though that was queued first.
    load(&mut slots, 0);
    let mut gate = rig.gate(&mover);
    load(&mut slots, 1);
    work(&slots, 0);
    worker.synchronize().unwrap();
    gate.open();
    work(&slots, 1);

    // An upload waits for the work on its own slot, and not for the later work on the other.
    for i in [2, 5] {
        load(&mut slots, i);
        work(&slots, i);
        load(&mut slots, i + 1);
        let mut gate = rig.gate(&worker);
        work(&slots, i + 1);
        load(&mut slots, i + 2);
        mover.synchronize().unwrap();
        assert_held(&worker);
        gate.open();
        work(&slots, i + 2);
    }
    for (result, value) in results[..8].iter().zip(1..) {
        assert_all(&worker, result, value);
    }
}

#[test]
fn a_warm_launch_is_one_driver_call_and_no_heap_allocation() {
    let rig = Rig::new();
    let [stream, other] = rig.streams_not_deferring();
    let add = rig.kernel(rig.gpu(), "add");
    // The buffers come from another stream, so this also shows that memory which settles stops costing events.
    let [mut out, a, b] = [0, 1, 2].map(|value| other.upload(&[value; N]).unwrap());
    let mut launches = || {
        for _ in 0..100 {
            // SAFETY: the kernel stays below `N`.
            unsafe { stream.launch(&add, Grid::cover(N), (&mut out, &a, &b, N as u32)) }.unwrap();
        }
    };
    launches();
    assert_eq!(rig.calls.during(&mut launches), [("launch", 100)].into());
    ignore_the_simulators_heap(&rig);
    assert_eq!(heap::allocations_in(launches), 0);
    assert_eq!(heap::allocations_in(|| assert_all(&stream, &out, 3)).min(1), 1);
}

#[test]
fn a_pipeline_of_replays_overlaps_too() {
    let rig = Rig::new();
    let [mover, worker] = rig.streams();
    let [mut slot, mut result] = buffers(&mover, 0);
    let (graph, ()) = rig.gpu().capture(|stream| rig.offset(stream, &mut result, &slot, 0)).unwrap();
    mover.fill(&mut slot, 1).and_then(|()| worker.replay(&graph)).unwrap();
    let mut gate = rig.gate(&worker);
    mover.fill(&mut slot, 2).and_then(|()| mover.synchronize()).unwrap();
    gate.open();
    assert_all(&worker, &result, 1);
}

#[test]
fn dropping_a_graph_does_not_hide_work_that_came_after_its_last_replay() {
    let rig = Rig::new();
    let [a, b] = rig.streams();
    let [mut x, mut seen] = buffers(&a, 1);
    let (graph, ()) = rig.gpu().capture(|stream| rig.bump(stream, &mut x, 1)).unwrap();
    a.replay(&graph).and_then(|()| a.synchronize()).unwrap();
    let mut gate = rig.gate(&a);
    rig.bump(&a, &mut x, 1).unwrap();
    rig.in_a_capture(|| drop(graph));
    rig.offset(&b, &mut seen, &x, 0).unwrap();
    assert_held(&b);
    gate.open();
    assert_all(&b, &seen, 3);
}

#[test]
fn a_hazard_on_a_foreign_stream_does_not_touch_that_stream_again() {
    let rig = Rig::new();
    let [ours] = rig.streams();
    // SAFETY: the null stream always lives.
    let x = unsafe { rig.gpu().foreign_stream(std::ptr::null_mut()) }.unwrap().zeros::<u32>(N).unwrap();
    let mut seen = ours.alloc::<u32>(N).unwrap();
    let calls = std::sync::Arc::new(Mutex::new(Vec::new()));
    let log = calls.clone();
    rig.calls.tap(move |name, _| {
        log.lock().unwrap().push(name);
        Ok(())
    });
    ours.copy(&mut seen, &x).unwrap();
    assert_eq!(calls.lock().unwrap().first(), Some(&"wait_event"));
    assert_all(&ours, &seen, 0);
}

#[test]
fn a_refused_operation_hides_no_earlier_write() {
    let rig = Rig::new();
    let [slow, fast] = rig.streams();
    let (_never_replayed, stale) = rig.gpu().capture(|stream| stream.zeros::<u32>(N)).unwrap();
    let mut x = slow.zeros::<u32>(N).unwrap();
    let mut gate = rig.gate(&slow);
    rig.bump(&slow, &mut x, 1).unwrap();
    assert_eq!(rig.offset(&fast, &mut x, &stale, 1).unwrap_err().kind(), twinlane::ErrorKind::Stale);
    rig.bump(&fast, &mut x, 1).unwrap();
    assert_held(&fast);
    gate.open();
    assert_all(&fast, &x, 2);
}
