//! Memory that the program has dropped never causes an out-of-memory error, and every cache has a bound.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use twinlane::internals::Phase;
use twinlane::{
    BackendKind, Buffer, CaptureOptions, Device, Error, ErrorKind, GraphPool, GraphTree, Input, Matrix,
    Priority, Result, Stream,
};

use super::{MIB, Pipeline, lend};
use crate::collectives::job::ranks;
use crate::support::{Rig, assert_all, assert_error, backend, child, lacks_rocblas};

/// A rig with room for one buffer of [`MAX`] bytes, and not for two.
fn tight_rig() -> (Rig, Stream) {
    let rig = Rig::new();
    let [stream] = rig.streams();
    rig.gpu().set_memory_limit(Some(48 * MIB)).unwrap();
    (rig, stream)
}

const MAX: usize = 32 * MIB;

#[test]
fn an_allocation_waits_for_deleted_exports() {
    let (rig, stream) = tight_rig();
    for _ in 0..20 {
        lend(&stream, MAX).unwrap();
    }
    assert_eq!(rig.gpu().memory_stats().out_of_memory_errors, 0);
}

#[test]
fn an_allocation_in_a_capture_gets_the_exports_deleted_before_it() {
    let (rig, stream) = tight_rig();
    stream.host_fn(|| std::thread::sleep(Duration::from_millis(100))).unwrap();
    lend(&stream, MAX).unwrap();
    rig.gpu().capture(|stream| stream.zeros::<u8>(MAX)).unwrap();
}

#[test]
fn an_allocation_waits_for_deleted_exports_in_a_loop_with_collectives() {
    ranks(&[1, 2], |job| {
        let comm = job.join();
        job.gpu().set_memory_limit(Some(48 * MIB)).unwrap();
        let mut pipeline = Pipeline::new(&comm);
        for _ in 0..20 {
            lend(&pipeline.stream, MAX).unwrap();
            pipeline.step(Duration::from_millis(3));
        }
        pipeline.stream.synchronize().unwrap();
    });
}

#[cfg(feature = "sim")]
#[test]
fn an_allocation_does_not_wait_for_an_export_that_a_stalled_collective_holds_up() {
    let rig = Rig::simulated(2, |options| options);
    let [stuck, free] = rig.streams();
    let mut x = stuck.zeros::<u32>(4).unwrap();
    let ranks = rig.stuck_all_reduce(&stuck, &mut x);
    rig.gpu().set_memory_limit(Some(48 * MIB)).unwrap();
    lend(&free, MAX).unwrap();
    let allocate = || free.alloc::<u8>(MAX);
    let refused = super::assert_returns_before("the allocation", allocate, || _ = ranks[0].abort());
    assert_error(refused, ErrorKind::OutOfMemory, &[]);
}

#[test]
fn an_allocation_waits_for_a_buffer_that_a_finished_host_function_owns() {
    let (_rig, stream) = tight_rig();
    for _ in 0..10 {
        let owned = stream.alloc::<u8>(MAX).unwrap();
        stream.host_fn(move || assert_eq!(owned.len(), MAX)).unwrap();
    }
}

#[test]
fn an_allocation_takes_what_a_pool_holds_for_an_output_dropped_after_its_graph() {
    let (rig, stream) = tight_rig();
    let pool = GraphPool::new(rig.gpu());
    let options = CaptureOptions::new().pool(&pool);
    let (graph, output) = rig.gpu().capture_with(&options, |stream| stream.zeros::<u8>(MAX)).unwrap();
    drop(graph);
    drop(output);
    stream.alloc::<u8>(MAX).unwrap();
}

#[test]
fn a_tree_lets_go_of_dropped_fixed_inputs_and_keeps_the_other_recordings() {
    let (rig, stream) = tight_rig();
    let tree = GraphTree::new(rig.gpu()).unwrap();
    let step = tree
        .wrap(|stream, _: &(), inputs| rig.bump(stream, &mut inputs.get_mut::<u32>(0)?.slice_mut(..4)?, 1));
    let mut lasting = stream.zeros::<u32>(4).unwrap();
    let call_thrice = |cache: &mut Buffer<u32>| {
        for _ in 0..3 {
            step.call(&stream, &(), [Input::fixed(&mut *cache)]).unwrap();
        }
    };
    for _ in 0..5 {
        let mut cache = stream.zeros::<u32>(MAX / 4).unwrap();
        call_thrice(&mut cache);
        call_thrice(&mut lasting);
        assert_all(&stream, &cache.slice(..4).unwrap(), 3);
    }
    assert_eq!(tree.stats().recordings, 5 + 1);
}

#[test]
fn a_tree_gives_up_a_temporary_outside_its_pool_even_while_another_thread_is_in_a_call() {
    let (rig, stream) = tight_rig();
    let tree = GraphTree::new(rig.gpu()).unwrap();
    let hog = tree.wrap(|stream, _: &(), _| stream.fill(&mut stream.alloc_unshared::<u8>(MAX)?, 1));
    let (recording, is_recording) = std::sync::mpsc::channel();
    let slow = tree.wrap(|stream, _: &(), _| {
        if stream.is_capturing() {
            recording.send(()).unwrap();
            std::thread::sleep(Duration::from_millis(200));
        }
        Ok(())
    });
    for _ in 0..2 {
        hog.call(&stream, &(), []).unwrap();
    }
    std::thread::scope(|scope| {
        scope.spawn(|| [(); 2].map(|()| slow.call(&stream, &(), []).unwrap()));
        is_recording.recv().unwrap();
        stream.alloc::<u8>(MAX).unwrap();
    });
}

/// Makes a call of each kind that takes memory of the driver's own, each after `fill_the_cache`.
fn use_the_drivers_memory(rig: &Rig, fill_the_cache: impl Fn()) {
    let gpu = rig.gpu();
    let [stream] = rig.streams();
    let mut x = stream.zeros::<u32>(4).unwrap();
    let a = stream.zeros::<f32>(4).unwrap();
    let mut c = stream.zeros::<f32>(4).unwrap();
    let attempt = |what: &str, call: &mut dyn FnMut() -> Result<()>| {
        fill_the_cache();
        call().unwrap_or_else(|error| panic!("{what}: {error}"));
    };
    attempt("a dedicated stream", &mut || gpu.dedicated_stream(Priority::High)?.fill(&mut x, 0));
    attempt("a pool stream", &mut || gpu.stream(Priority::High)?.fill(&mut x, 0));
    attempt("an event", &mut || stream.record_timed().map(drop));
    attempt("a module", &mut || gpu.compile(r#"extern "C" __global__ void f() {}"#)?.kernel("f").map(drop));
    for _ in 0..2 {
        attempt("a launch", &mut || rig.bump(&stream, &mut x, 1));
    }
    attempt("a deferred launch", &mut || {
        let deferring = gpu.dedicated_stream(Priority::High)?;
        deferring.set_deferred(true)?;
        rig.bump(&deferring, &mut x, 1)?;
        fill_the_cache();
        rig.bump(&deferring, &mut x, 1)?;
        deferring.flush()
    });
    attempt("an upload", &mut || stream.write(&mut x, &[2; 4]));
    let mut graph = None;
    attempt("a graph", &mut || {
        let body = |stream: &Stream| {
            for _ in 0..2000 {
                stream.fill(&mut c, 1.0)?;
            }
            Ok(())
        };
        gpu.capture(body).map(|captured| graph = Some(captured.0))
    });
    attempt("a replay", &mut || stream.replay(graph.as_ref().unwrap()));
    if !lacks_rocblas() {
        attempt("a product", &mut || {
            stream.gemm(Matrix::new(&mut c, 2, 2), Matrix::new(&a, 2, 2), Matrix::new(&a, 2, 2))
        });
    }
    assert_all(&stream, &x, 2);
}

/// The driver calls that can run out of memory in [`use_the_drivers_memory`].
const ALLOCATING_CALLS: [&str; 9] = [
    "create_stream",
    "create_event",
    "load_module",
    "function",
    "launch",
    "copy",
    "instantiate",
    "launch_graph",
    "gemm",
];

/// Runs [`use_the_drivers_memory`] while `calls` run out of memory whenever the cache is full. Returns how often they did.
fn count_refusals(rig: &Rig, calls: &'static [&'static str]) -> usize {
    let gpu = rig.gpu();
    let refusals = Arc::new(AtomicUsize::new(0));
    let fill_the_cache = || {
        rig.calls.untap();
        drop([(); 2].map(|()| gpu.default_stream().alloc::<u8>(200 * MIB).unwrap()));
        let gpu = gpu.clone();
        let refusals = refusals.clone();
        rig.calls.tap(move |call, phase| {
            if phase == Phase::Before
                && calls.contains(&call)
                && gpu.memory_stats().reserved_bytes >= 400 * MIB
            {
                refusals.fetch_add(1, SeqCst);
                return Err(Error::new(ErrorKind::OutOfMemory, format!("no room for {call}")));
            }
            Ok(())
        });
    };
    use_the_drivers_memory(rig, fill_the_cache);
    refusals.load(SeqCst)
}

#[test]
fn each_driver_call_that_runs_out_of_memory_gets_it_from_the_cache() {
    assert!(count_refusals(&Rig::new(), &ALLOCATING_CALLS) >= 9);
}

/// When every call can run out, an operation's first call empties the cache, and its later calls are never refused.
#[cfg(feature = "sim")]
#[test]
fn a_later_driver_call_of_an_operation_gets_memory_from_the_cache_too() {
    for call in &["function", "instantiate"] {
        let rig = Rig::simulated(1, |options| options);
        assert!(count_refusals(&rig, std::slice::from_ref(call)) > 0, "{call} was never refused");
    }
}

/// Leaves all of the device's memory in the cache.
fn fill_the_device(gpu: &Device) {
    let stream = gpu.default_stream();
    let mut all = Vec::new();
    for size in [gpu.properties().total_memory / 16, 32 * MIB, MIB] {
        all.extend(std::iter::from_fn(|| stream.alloc::<u8>(size).ok()));
    }
}

#[test]
fn a_card_that_is_full_of_cached_blocks_still_makes_everything() {
    if backend() != BackendKind::Cuda {
        skip!("only a real driver takes device memory for its own objects");
    }
    ranks(&[1], |job| {
        use_the_drivers_memory(job, || fill_the_device(job.gpu()));
        fill_the_device(job.gpu());
        let comm = job.join();
        fill_the_device(job.gpu());
        job.warm_up(&comm);
    });
}

#[cfg(feature = "sim")]
#[test]
fn libraries_that_allocate_by_themselves_find_free_memory() {
    let rig = Rig::simulated(1, |options| options.memory(256 * MIB));
    let gpu = rig.gpu();
    let stream = rig.gpu().default_stream();
    let a = stream.zeros::<f32>(4).unwrap();
    let mut c = stream.zeros::<f32>(4).unwrap();
    let (_never_replayed, mut stale) = gpu.capture(|stream| stream.zeros::<f32>(4)).unwrap();
    let observed = gpu.clone();
    rig.calls.tap(move |call, phase| {
        let allocates = phase == Phase::Before && ["join", "communicate", "gemm"].contains(&call);
        match allocates && observed.memory_stats().reserved_bytes > 240 * MIB {
            true => Err(Error::new(ErrorKind::Driver, format!("{call} failed, and does not say why"))),
            false => Ok(()),
        }
    });
    fill_the_device(gpu);
    let comm = twinlane::Communicator::for_devices(std::slice::from_ref(gpu)).unwrap().remove(0);
    // A call that is refused makes no connection, so the next call still needs the memory.
    assert_error(comm.all_reduce(&stream, &mut stale, twinlane::Reduction::Sum), ErrorKind::Stale, &[]);
    fill_the_device(gpu);
    comm.all_reduce(&stream, &mut c, twinlane::Reduction::Sum).unwrap();
    fill_the_device(gpu);
    let multiply = |stream: &Stream| {
        stream.gemm(Matrix::new(&mut c, 2, 2), Matrix::new(&a, 2, 2), Matrix::new(&a, 2, 2))
    };
    gpu.capture(multiply).unwrap();
    stream.synchronize().unwrap();
}

#[cfg(feature = "sim")]
#[test]
fn the_cache_is_flushed_before_a_driver_that_never_refuses_would_spill() {
    let rig = Rig::simulated(1, |options| options.memory(128 * MIB));
    twinlane::internals::machine(rig.simulator.as_ref().unwrap()).spill_to_host();
    let stream = rig.gpu().default_stream();
    for step in 10..=40 {
        drop(stream.alloc::<u8>(2 * step * MIB).unwrap());
    }
    assert!(rig.gpu().memory_stats().peak_reserved_bytes <= 128 * MIB);
    // What the program really needs may still spill.
    stream.alloc::<u8>(200 * MIB).unwrap();
}

#[test]
fn pinned_buffers_of_growing_size_do_not_pile_up() {
    let rig = Rig::new();
    for step in 1..=32 {
        drop(rig.gpu().pinned::<u8>(2 * step * MIB).unwrap());
    }
    assert!(rig.gpu().memory_stats().pinned_bytes <= 4 * 64 * MIB);
    rig.settle();
    assert!(rig.calls.count("free_pinned") >= 16);
    let again = rig.calls.during(|| drop(rig.gpu().pinned::<u8>(64 * MIB).unwrap()));
    assert!(!again.contains_key("alloc_pinned"));
}

#[test]
fn pinned_buffers_that_are_dropped_together_are_not_all_kept() {
    let rig = Rig::new();
    drop([(); 5].map(|()| rig.gpu().pinned::<u8>(256 * MIB).unwrap()));
    assert!(rig.gpu().memory_stats().pinned_bytes <= 1024 * MIB);
}

#[test]
fn an_update_that_runs_out_of_memory_makes_a_new_executable() {
    let rig = Rig::new();
    let [stream] = rig.streams();
    let mut x = stream.zeros::<u32>(4).unwrap();
    let (mut graph, ()) = rig.gpu().capture(|stream| rig.bump(stream, &mut x, 1)).unwrap();
    rig.calls.tap(|call, phase| match (call, phase) == ("update_exec", Phase::Before) {
        true => Err(Error::new(ErrorKind::OutOfMemory, "no room for the update")),
        false => Ok(()),
    });
    graph.update(|stream| rig.bump(stream, &mut x, 5)).unwrap();
    stream.replay(&graph).unwrap();
    assert_all(&stream, &x, 5);
}

#[test]
fn pinned_memory_is_taken_from_another_devices_cache() {
    let Some(rig) = Rig::with_devices(2) else { skip!("it needs two devices") };
    drop(rig.device(1).pinned::<u8>(8 * MIB).unwrap());
    let other = rig.device(1).clone();
    rig.calls.tap(move |call, phase| {
        match (call, phase) == ("alloc_pinned", Phase::Before) && other.memory_stats().pinned_bytes > 0 {
            true => Err(Error::new(ErrorKind::OutOfMemory, "the host can pin no more")),
            false => Ok(()),
        }
    });
    rig.gpu().pinned::<u8>(8 * MIB).unwrap();
}

#[test]
fn dropped_events_are_not_all_kept() {
    let rig = Rig::new();
    let [stream] = rig.streams();
    drop((0..6000).map(|_| stream.record().unwrap()).collect::<Vec<_>>());
    assert!(rig.calls.count("destroy_event") > 1000);
}

#[test]
fn an_out_of_memory_observer_may_allocate() {
    child::isolated(|| {
        let gpu = Device::open_default().unwrap();
        let stream = gpu.default_stream();
        gpu.set_memory_limit(Some(2 * MIB)).unwrap();
        let _all = stream.alloc::<u8>(2 * MIB).unwrap();
        let calls = Arc::new(AtomicUsize::new(0));
        let counted = calls.clone();
        let observers = stream.clone();
        gpu.on_out_of_memory(move |_| {
            counted.fetch_add(1, SeqCst);
            assert_error(observers.alloc::<u8>(4), ErrorKind::OutOfMemory, &[]);
        });
        assert_error(stream.alloc::<u8>(4), ErrorKind::OutOfMemory, &[]);
        assert_error(gpu.capture(|stream| stream.zeros::<u8>(4)), ErrorKind::OutOfMemory, &[]);
        assert_eq!(calls.load(SeqCst), 2);
    });
}
