//! Stream pools, dedicated and foreign streams, the current stream, and events.

use std::collections::HashSet;
use std::thread;
use std::time::Duration;

use twinlane::{Device, ErrorKind, Grid, Priority, Stream, internals};

use crate::support::{Rig, assert_all, assert_error, backend, take_turn};

fn take(gpu: &Device, priority: Priority, count: usize) -> Vec<Stream> {
    (0..count).map(|_| gpu.stream(priority).unwrap()).collect()
}

fn handles(streams: &[Stream]) -> HashSet<usize> {
    streams.iter().map(|stream| stream.raw().addr()).collect()
}

#[test]
fn a_graph_replays_in_order_on_two_streams_and_keeps_its_input() {
    let rig = Rig::new();
    let gpu = rig.gpu();
    let axpy = rig.kernel(rig.gpu(), "axpy");
    let first = gpu.stream(Priority::Normal).unwrap();
    let second = gpu.stream(Priority::High).unwrap();
    let x = first.upload(&[1.0f32; 1024]).unwrap();
    let mut y = first.zeros::<f32>(1024).unwrap();
    // SAFETY: the kernel stays below 1024.
    let launch =
        |stream: &Stream| unsafe { stream.launch(&axpy, Grid::cover(1024), (2.0f32, &x, &mut y, 1024u32)) };
    let (graph, ()) = gpu.capture(launch).unwrap();
    drop(x);
    let _would_reuse_x = first.upload(&[9.0f32; 1024]).unwrap();
    first.replay(&graph).unwrap();
    second.replay(&graph).unwrap();
    assert_eq!(second.download(&y).unwrap(), [4.0; 1024]);
}

#[test]
fn each_pool_has_32_streams_that_come_round_in_order() {
    let rig = Rig::new();
    let [normal, high] = [Priority::Normal, Priority::High].map(|priority| take(rig.gpu(), priority, 200));
    for (streams, priority) in [(&normal, Priority::Normal), (&high, Priority::High)] {
        assert_eq!(handles(streams).len(), 32);
        assert_eq!(streams[32..], streams[..168]);
        assert!(streams.iter().all(|stream| stream.priority() == priority && stream.device() == rig.gpu()));
        assert!(!streams.contains(&rig.gpu().default_stream()));
    }
    assert!(handles(&normal).is_disjoint(&handles(&high)));
}

#[test]
fn pool_streams_are_made_when_first_taken_and_then_cost_no_driver_call() {
    let rig = Rig::new();
    assert_eq!(rig.calls.count("create_stream"), 1);
    assert_eq!(rig.calls.during(|| drop(take(rig.gpu(), Priority::High, 3))), [("create_stream", 3)].into());
    take(rig.gpu(), Priority::High, 29);
    assert_eq!(rig.calls.during(|| drop(take(rig.gpu(), Priority::High, 100))), [].into());
}

#[test]
fn the_round_goes_on_when_the_counter_wraps() {
    let rig = Rig::new();
    internals::set_pool_counter(rig.gpu(), Priority::Normal, usize::MAX - 10);
    let streams = take(rig.gpu(), Priority::Normal, 64);
    assert_eq!(handles(&streams[..32]).len(), 32);
    assert_eq!(streams[..32], streams[32..]);
}

#[test]
fn threads_that_take_streams_at_once_share_one_pool_evenly() {
    let rig = Rig::new();
    let gpu = rig.gpu();
    let all: Vec<_> = thread::scope(|scope| {
        let takers: Vec<_> = (0..8).map(|_| scope.spawn(|| take(gpu, Priority::Normal, 40))).collect();
        takers.into_iter().flat_map(|taker| taker.join().unwrap()).collect()
    });
    assert!(all.iter().all(|stream| all.iter().filter(|other| *other == stream).count() == 10));
    assert_eq!(rig.calls.count("create_stream"), 1 + 32);
}

#[test]
fn a_held_stream_holds_up_no_other() {
    let rig = Rig::new();
    let [pooled] = rig.streams();
    let default = rig.gpu().default_stream();
    for (held, free) in [(&default, &pooled), (&pooled, &default)] {
        let _gate = rig.gate(held);
        assert_all(free, &free.upload(&[3u32; 64]).unwrap(), 3);
        assert!(!held.is_idle().unwrap());
    }
}

#[test]
fn a_dedicated_stream_is_given_to_nobody_else() {
    let rig = Rig::new();
    let dedicated: Vec<_> = (0..3).map(|_| rig.gpu().dedicated_stream(Priority::High).unwrap()).collect();
    let clone = dedicated[0].clone();
    assert_eq!((handles(&dedicated).len(), clone.priority()), (3, Priority::High));
    assert!(handles(&dedicated).is_disjoint(&handles(&take(rig.gpu(), Priority::High, 64))));
    drop(dedicated);
    let later: Vec<_> = (0..4).map(|_| rig.gpu().dedicated_stream(Priority::High).unwrap()).collect();
    assert!(!later.contains(&clone));
}

#[test]
fn dedicated_streams_are_reused_but_not_while_they_have_work() {
    let rig = Rig::new();
    let dedicated = || rig.gpu().dedicated_stream(Priority::Normal).unwrap();
    drop(dedicated());
    assert_eq!(
        rig.calls
            .during(|| {
                for _ in 0..32 {
                    drop(dedicated());
                }
            })
            .get("create_stream"),
        None
    );

    let busy = dedicated();
    let _gate = rig.gate(&busy);
    let raw = busy.raw();
    drop(busy);
    assert_ne!(dedicated().raw(), raw);
}

#[test]
fn streams_that_come_back_busy_are_not_all_polled_for_each_new_one() {
    const COUNT: usize = 48;
    let rig = Rig::new();
    let [held] = rig.streams();
    let driver = internals::backend(rig.gpu());
    // CUDA waits for running kernels when a context first has this many streams.
    for stream in [(); 2 * COUNT].map(|()| driver.create_stream(Priority::Normal).unwrap()) {
        // SAFETY: nothing uses the stream.
        unsafe { driver.destroy_stream(stream) }.unwrap();
    }
    let raw = driver.create_stream(Priority::Normal).unwrap();
    // SAFETY: the stream is destroyed only after its wrappers are dropped.
    let foreign = || unsafe { rig.gpu().foreign_stream(raw.0 as *mut _) }.unwrap();
    let dedicated = || rig.gpu().dedicated_stream(Priority::Normal).unwrap();
    for take in [&foreign as &dyn Fn() -> Stream, &dedicated] {
        let mut x = held.zeros::<u32>(8).unwrap();
        let mut gate = rig.gate(&held);
        rig.bump(&held, &mut x, 1).unwrap();
        let calls = rig.calls.during(|| {
            for _ in 0..COUNT {
                rig.bump(&take(), &mut x, 1).unwrap();
            }
        });
        assert!(calls["query_event"] <= 4 * COUNT, "{calls:?}");
        gate.open();
        assert_all(&held, &x, COUNT as u32 + 1);
    }
    // They are found again once idle.
    let mut again = Vec::new();
    let calls = rig.calls.during(|| again.extend((0..COUNT).map(|_| dedicated())));
    assert!(calls.get("create_stream").is_none_or(|&made| made <= COUNT / 3), "{calls:?}");
    // SAFETY: nothing uses the stream any more.
    unsafe { driver.destroy_stream(raw) }.unwrap();
}

#[test]
fn a_foreign_stream_is_ordered_like_any_other_and_is_not_destroyed() {
    let rig = Rig::new();
    let [ours] = rig.streams();
    let driver = internals::backend(rig.gpu());
    let raw = driver.create_stream(Priority::Normal).unwrap();
    // SAFETY: the stream is destroyed only after its wrappers are dropped.
    let wrap = || unsafe { rig.gpu().foreign_stream(raw.0 as *mut _) }.unwrap();
    let mut x = ours.zeros::<u32>(256).unwrap();
    let mut gate = {
        let foreign = wrap();
        let _current = foreign.make_current();
        assert_eq!((rig.gpu().current_stream(), foreign.raw().addr()), (wrap(), raw.0));
        let gate = rig.gate(&foreign);
        rig.bump(&foreign, &mut x, 1).unwrap();
        gate
    };
    // The wrapper is gone, so this can only use an event that was recorded at once.
    let calls = rig.calls.during(|| rig.bump(&ours, &mut x, 2).unwrap());
    assert_eq!(calls.get("wait_event"), Some(&1));
    gate.open();
    assert_all(&ours, &x, 3);
    assert_eq!(rig.calls.count("destroy_stream"), 0);
    // SAFETY: nothing uses the stream any more.
    unsafe { driver.destroy_stream(raw) }.unwrap();
    assert_all(&rig.gpu().default_stream(), &x, 3);
    rig.gpu().synchronize().unwrap();
}

#[test]
fn the_null_stream_can_be_wrapped_and_the_per_thread_stream_cannot() {
    let rig = Rig::new();
    let [ours] = rig.streams();
    // SAFETY: the null stream always lives.
    let null = unsafe { rig.gpu().foreign_stream(std::ptr::null_mut()) }.unwrap();
    let mut x = ours.zeros::<u32>(256).unwrap();
    rig.bump(&null, &mut x, 5).unwrap();
    assert_all(&ours, &x, 5);
    // SAFETY: it is refused.
    assert_error(
        unsafe { rig.gpu().foreign_stream(2 as *mut _) },
        ErrorKind::InvalidArgument,
        &["per-thread"],
    );
}

#[test]
fn each_thread_has_its_own_current_stream() {
    let rig = Rig::new();
    let gpu = rig.gpu();
    let ours = rig.gpu().stream(Priority::Normal).unwrap();
    let guard = ours.make_current();
    let run = || {
        assert_eq!(gpu.current_stream(), gpu.default_stream());
        let _current = gpu.stream(Priority::Normal).unwrap().make_current();
        gpu.current_stream()
    };
    let [a, b] =
        thread::scope(|scope| [scope.spawn(run), scope.spawn(run)].map(|thread| thread.join().unwrap()));
    assert!(a != b && a != ours && b != ours);
    assert_eq!(gpu.current_stream(), ours);
    drop(guard);
    assert_eq!(gpu.current_stream(), gpu.default_stream());
}

#[test]
fn guards_nest_across_devices_and_may_be_dropped_in_any_order() {
    let Some(rig) = Rig::with_devices(2) else { skip!("needs two devices") };
    let [a, b] = rig.streams_on(0);
    let [far] = rig.streams_on(1);
    let current = || (rig.device(0).current_stream(), rig.device(1).current_stream());
    let defaults = current();
    assert_ne!(defaults.0, defaults.1);
    assert_eq!(
        HashSet::from([defaults.0.clone(), rig.device(0).default_stream(), defaults.1.clone()]).len(),
        2
    );

    let outer = a.make_current();
    let middle = far.make_current();
    let inner = b.make_current();
    assert_eq!(current(), (b.clone(), far.clone()));
    drop(inner);
    assert_eq!(current(), (a.clone(), far.clone()));
    let inner = b.make_current();
    drop(outer);
    assert_eq!(current(), (b.clone(), far));
    drop(middle);
    assert_eq!(current(), (b, defaults.1.clone()));
    drop(inner);
    assert_eq!(current(), defaults);
}

#[test]
fn a_panic_restores_the_current_stream() {
    let rig = Rig::new();
    let [stream] = rig.streams();
    let panics = std::panic::AssertUnwindSafe(|| {
        let _current = stream.make_current();
        panic!("on purpose");
    });
    assert!(std::panic::catch_unwind(panics).is_err());
    assert_eq!(rig.gpu().current_stream(), rig.gpu().default_stream());
}

#[test]
fn an_event_completes_with_its_work_and_holds_up_the_streams_that_wait_for_it() {
    let Some(rig) = Rig::with_devices(2) else { skip!("needs two devices") };
    let [source, near] = rig.streams_on(0);
    let [far] = rig.streams_on(1);
    let mut gate = rig.gate(&source);
    let event = source.record().unwrap();
    assert_eq!(event.device(), rig.device(0));
    let followers = [&near, &far].map(|stream| stream.wait(&event).and_then(|()| stream.record()).unwrap());
    for _ in 0..10 {
        thread::sleep(Duration::from_millis(2));
        assert!(followers.iter().chain([&event]).all(|event| !event.is_complete().unwrap()));
    }
    gate.open();
    far.synchronize().unwrap();
    assert!(event.is_complete().unwrap() && far.is_idle().unwrap());
}

#[test]
fn an_event_keeps_its_point_however_many_come_after() {
    let rig = Rig::new();
    let [stream] = rig.streams();
    let early = stream.record().unwrap();
    let _gate = rig.gate(&stream);
    for _ in 0..200 {
        drop(stream.record().unwrap());
    }
    early.synchronize().unwrap();
}

#[test]
fn timed_events_measure_the_work_between_them() {
    let rig = Rig::new();
    let [stream] = rig.streams();
    let start = stream.record_timed().unwrap();
    start.synchronize().unwrap();
    let mut gate = rig.gate(&stream);
    let end = stream.record_timed().unwrap();
    thread::sleep(Duration::from_millis(50));
    assert!(!end.is_complete().unwrap());
    gate.open();
    let elapsed = end.elapsed_since(&start).unwrap();
    assert!((Duration::from_millis(40)..Duration::from_secs(20)).contains(&elapsed), "{elapsed:?}");
    assert_eq!(start.elapsed_since(&end).unwrap(), Duration::ZERO);
    assert_error(
        stream.record().unwrap().elapsed_since(&start),
        ErrorKind::InvalidArgument,
        &["record_timed"],
    );
}

#[test]
fn events_of_two_devices_cannot_be_timed_against_each_other() {
    let Some(rig) = Rig::with_devices(2) else { skip!("needs two devices") };
    let [a, b] = [0, 1].map(|index| rig.device(index).default_stream().record_timed().unwrap());
    assert_error(a.elapsed_since(&b), ErrorKind::InvalidArgument, &["share no clock"]);
}

#[test]
fn waiting_makes_no_events_once_warm() {
    let rig = Rig::new();
    let [a, b] = rig.streams();
    let rounds = |count| {
        for _ in 0..count {
            b.wait_stream(&a).unwrap();
        }
    };
    rounds(100);
    assert_eq!(rig.calls.during(|| rounds(10_000)).get("create_event"), None);
}

#[test]
fn a_device_synchronize_waits_for_every_stream_without_the_drivers() {
    let rig = Rig::new();
    let streams: [Stream; 3] = rig.streams();
    let (done, finished) = std::sync::mpsc::channel();
    for stream in &streams {
        let done = done.clone();
        let slowly = move || {
            thread::sleep(Duration::from_millis(20));
            done.send(()).unwrap();
        };
        stream.host_fn(slowly).unwrap();
    }
    rig.gpu().synchronize().unwrap();
    assert_eq!((finished.try_iter().count(), rig.calls.count("synchronize_device")), (3, 0));
}

#[test]
fn opening_a_device_again_gives_the_same_one_and_a_bad_ordinal_is_an_error() {
    let _turn = take_turn();
    let gpu = Device::open_default().unwrap();
    let all = Device::all().unwrap();
    assert_eq!((&gpu, &gpu, gpu.backend()), (&all[0], &Device::open(backend(), 0).unwrap(), backend()));
    let properties = gpu.properties();
    assert!(
        !properties.name.is_empty()
            && properties.multiprocessors > 0
            && [32, 64].contains(&properties.warp_size)
    );
    assert!((1..=properties.total_memory).contains(&gpu.free_memory().unwrap()));
    assert_error(Device::open(backend(), all.len()), ErrorKind::NoDevice, &[&format!("has {}", all.len())]);
}
