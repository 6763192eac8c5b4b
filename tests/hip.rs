//! The ways in which HIP departs from CUDA, as a user would meet them. Most of these tests hold on any backend, and
//! run on all. Tests that need the `Backend` trait are in `crates/hip/tests/traps.rs`.

use std::thread;
use std::time::Duration;

use twinlane::{BackendKind, CompileOptions, Device, ErrorKind, Grid, Priority, Stream};

use crate::support::{Rig, assert_all, assert_error, backend, child};

/// HIP 7 would dispatch such a grid modulo 2^32, and report success.
#[test]
fn a_grid_of_more_threads_than_hip_can_count_is_refused() {
    if backend() != BackendKind::Hip {
        skip!("only HIP has this limit");
    }
    let rig = Rig::new();
    let [stream] = rig.streams();
    let bump = rig.kernel(rig.gpu(), "bump");
    let mut x = stream.zeros::<u32>(256).unwrap();
    // SAFETY: the kernel stays below 256.
    let launched = unsafe { stream.launch(&bump, Grid::cover((1 << 32) + 256), (&mut x, 1u32, 256u32)) };
    assert_error(launched, ErrorKind::InvalidArgument, &["4294967295 threads"]);
    assert_all(&stream, &x, 0);
}

/// `hipMemcpyPeerAsync` would copy at once, and leave the copy out of the graph.
#[test]
fn a_copy_from_another_device_is_captured() {
    let Some(rig) = Rig::with_devices(2) else { skip!("there is one device") };
    let [here] = rig.streams_on(0);
    let [there] = rig.streams_on(1);
    let mut dst = here.zeros::<u32>(64).unwrap();
    let mut src = there.upload(&[1u32; 64]).unwrap();
    there.synchronize().unwrap();
    here.synchronize().unwrap();
    let (graph, ()) = rig.gpu().capture(|stream| stream.copy(&mut dst, &src)).unwrap();
    assert_all(&here, &dst, 0);
    there.fill(&mut src, 2).unwrap();
    here.replay(&graph).unwrap();
    assert_all(&here, &dst, 2);
}

/// `hipGraphLaunch` would run the inner graph at once.
#[test]
fn a_replay_inside_a_capture_is_captured() {
    let rig = Rig::new();
    let [stream] = rig.streams();
    let mut x = stream.zeros::<u32>(64).unwrap();
    let (inner, ()) = rig.gpu().capture(|stream| rig.bump(stream, &mut x, 1)).unwrap();
    stream.synchronize().unwrap();
    let (outer, ()) = rig.gpu().capture(|stream| stream.replay(&inner)).unwrap();
    assert_all(&stream, &x, 0);
    for _ in 0..2 {
        stream.replay(&outer).unwrap();
    }
    assert_all(&stream, &x, 2);
}

/// A graph's destructor ends with `hipDeviceSynchronize`, which invalidates every thread's capture.
#[test]
fn dropping_a_launched_graph_spares_another_threads_capture() {
    let rig = Rig::new();
    let [stream] = rig.streams();
    let mut x = stream.zeros::<u32>(64).unwrap();
    let mut y = stream.zeros::<u32>(64).unwrap();
    let (launched, ()) = rig.gpu().capture(|stream| rig.bump(stream, &mut x, 1)).unwrap();
    stream.replay(&launched).unwrap();
    stream.synchronize().unwrap();
    let captured = rig.gpu().capture(|stream| {
        rig.bump(stream, &mut y, 1)?;
        thread::spawn(|| drop(launched)).join().unwrap();
        rig.bump(stream, &mut y, 2)
    });
    stream.replay(&captured.unwrap().0).unwrap();
    assert_all(&stream, &y, 3);
}

/// `hipMalloc` would invalidate the capture, and so would HIP 7's `hipEventQuery`.
#[test]
fn the_capturing_thread_may_allocate_and_query_an_event() {
    let rig = Rig::new();
    let [stream] = rig.streams();
    let mut x = stream.zeros::<u32>(64).unwrap();
    let event = stream.record().unwrap();
    stream.synchronize().unwrap();
    let captured = rig.gpu().capture(|stream| {
        assert!(event.is_complete()?);
        let mut large = stream.zeros::<u32>(8 << 20)?;
        rig.bump(stream, &mut large.slice_mut(..64)?, 5)?;
        stream.copy(&mut x, &large.slice(..64)?)
    });
    stream.replay(&captured.unwrap().0).unwrap();
    assert_all(&stream, &x, 5);
}

/// HIP 7 refuses a launch unless the stream's device is the thread's current one.
#[test]
fn a_new_thread_launches_on_the_second_device() {
    let Some(rig) = Rig::with_devices(2) else { skip!("there is one device") };
    let [stream] = rig.streams_on(1);
    let mut x = stream.zeros::<u32>(64).unwrap();
    let bump = rig.kernel(rig.device(1), "bump");
    // SAFETY: the kernel stays below 64.
    let launch = || unsafe { stream.launch(&bump, Grid::cover(64), (&mut x, 3u32, 64u32)) };
    thread::scope(|scope| scope.spawn(launch).join()).unwrap().unwrap();
    assert_all(&stream, &x, 3);
}

/// HIP 6.3 makes an "asynchronous" copy from pageable memory wait for the stream, however small the copy is.
#[test]
fn a_small_upload_does_not_wait_for_its_stream() {
    let rig = Rig::new();
    let [stream] = rig.streams();
    let mut x = stream.upload(&[1u32; 4]).unwrap();
    let mut gate = rig.gate(&stream);
    stream.write(&mut x, &[2; 4]).unwrap();
    gate.open();
    assert_all(&stream, &x, 2);
}

/// `hipFree` and `hipStreamDestroy` wait for pending work.
#[test]
fn dropping_a_busy_stream_and_its_buffer_does_not_wait() {
    let rig = Rig::new();
    let [other] = rig.streams();
    let stream = rig.gpu().dedicated_stream(Priority::Normal).unwrap();
    let x = stream.upload(&[7u32; 64]).unwrap();
    let mut y = stream.zeros::<u32>(64).unwrap();
    let mut gate = rig.gate(&stream);
    rig.offset(&stream, &mut y, &x, 1).unwrap();
    drop((x, stream));
    gate.open();
    assert_all(&other, &y, 8);
}

/// HIP reports `gfx90a:sramecc+:xnack-`, and has two property structs with similar names.
#[test]
fn the_architecture_has_no_feature_suffix_and_gives_the_warp_size() {
    if backend() != BackendKind::Hip {
        skip!("these are AMD's names");
    }
    let rig = Rig::new();
    let card = rig.gpu().properties();
    let number = card.architecture.strip_prefix("gfx").unwrap();
    assert!(u32::from_str_radix(number, 16).is_ok(), "{card:?}");
    assert_eq!(card.warp_size, if number.starts_with('9') { 64 } else { 32 });
    assert_eq!(card.max_threads_per_block, 1024);
}

/// AMD's argument buffer has its own padding and hidden arguments, and AMD's symbols spell vector types differently.
#[test]
fn arguments_of_mixed_sizes_and_vector_types_arrive() {
    let source = "__device__ int base;
        template <class T> __global__ void pack(char a, double b, short c, T* out, unsigned char d) {
            extern __shared__ int dynamic[];
            __shared__ int fixed[3];
            fixed[threadIdx.x] = a, dynamic[threadIdx.x] = c;
            __syncthreads();
            *out = make_int4(fixed[0] + base, (int)b, dynamic[0], d);
        }";
    let rig = Rig::new();
    let [stream] = rig.streams();
    let module = rig.gpu().compile_with(source, &CompileOptions::new().instantiate("pack<int4>")).unwrap();
    stream.write(&mut module.global::<i32>("base").unwrap(), &[100]).unwrap();
    let pack = module.kernel("pack<int4>").unwrap();
    let mut out = stream.zeros::<i32>(4).unwrap();
    let grid = Grid::blocks(1, 1, 1).threads(1, 1, 1).shared_memory(4);
    // SAFETY: the one thread writes the one vector.
    unsafe { stream.launch(&pack, grid, (1i8, 2.0f64, 3i16, &mut out, 4u8)) }.unwrap();
    assert_eq!(stream.download(&out).unwrap(), [101, 2, 3, 4]);
}

#[test]
fn empty_graphs_can_be_put_inside_another() {
    let rig = Rig::new();
    let [stream] = rig.streams();
    let mut x = stream.zeros::<u32>(8).unwrap();
    let (empty, ()) = rig.gpu().capture(|_| Ok(())).unwrap();
    let body = |stream: &Stream| {
        rig.bump(stream, &mut x, 1)?;
        for _ in 0..3 {
            stream.replay(&empty)?;
        }
        rig.bump(stream, &mut x, 2)
    };
    stream.replay(&rig.gpu().capture(body).unwrap().0).unwrap();
    assert_all(&stream, &x, 3);
}

/// HIP's exit handlers free what HIP's callbacks use, and no HIP call waits for a callback. The HSA stand-in aborts
/// a process that exits during a callback.
#[test]
fn no_callback_is_still_running_when_the_process_exits() {
    if let Some(role) = child::role() {
        let stream = Device::open_default().unwrap().current_stream();
        if role == "busy" {
            stream.host_fn(|| ()).unwrap();
        }
        return;
    }
    if !crate::collectives::job::is_over_standin() {
        skip!("only the stand-in sees a callback that is still running");
    }
    let _turn = crate::support::take_turn();
    for role in ["idle", "busy"] {
        child::pass(child::command(role).env("HSA_STANDIN_SLOW_CALLBACKS", "1"), Duration::from_secs(60));
    }
}

/// HIP 7.2 crashes launching a graph with eight child graphs.
#[test]
fn a_graph_can_hold_many_others_at_several_depths() {
    let rig = Rig::new();
    let [stream] = rig.streams();
    let mut x = stream.zeros::<u32>(8).unwrap();
    let (mut graph, ()) = rig.gpu().capture(|stream| rig.bump(stream, &mut x, 1)).unwrap();
    let mut sum = 1;
    for copies in [9, 1, 3] {
        let round = |stream: &Stream| {
            for _ in 0..copies {
                rig.bump(stream, &mut x, 100)?;
                stream.replay(&graph)?;
            }
            Ok(())
        };
        graph = rig.gpu().capture(round).unwrap().0;
        sum = copies * (100 + sum);
        stream.fill(&mut x, 0).unwrap();
        stream.replay(&graph).unwrap();
        assert_all(&stream, &x, sum);
    }
}

/// HIP recurses once for each node of a chain.
#[test]
fn a_long_graph_can_be_made_on_a_small_stack() {
    let rig = Rig::new();
    let [stream] = rig.streams();
    let mut x = stream.zeros::<u32>(8).unwrap();
    let body = |stream: &Stream| {
        for _ in 0..8000 {
            rig.bump(stream, &mut x, 1)?;
        }
        Ok(())
    };
    let capture = || rig.gpu().capture(body);
    let small = thread::Builder::new().stack_size(512 << 10);
    let captured = thread::scope(|scope| small.spawn_scoped(scope, capture).unwrap().join().unwrap());
    stream.replay(&captured.unwrap().0).unwrap();
    assert_all(&stream, &x, 8000);
}

/// The CI jobs give HIP 128 hardware queues, so this test runs in a child process with HIP's default of four.
#[test]
fn branches_that_wait_hold_up_no_other_stream() {
    if child::role().is_none() {
        let _turn = crate::support::take_turn();
        child::pass(child::command("few queues").env("GPU_MAX_HW_QUEUES", "4"), Duration::from_secs(120));
        return;
    }
    let rig = Rig::new();
    let [held, other] = rig.streams();
    let mut x = other.zeros::<u32>(8).unwrap();
    let mut buffers = [(); 4].map(|()| held.zeros::<u32>(8).unwrap());
    let wide = |stream: &Stream| {
        for buffer in &mut buffers {
            rig.bump(stream, buffer, 1)?;
        }
        Ok(())
    };
    let (graph, ()) = rig.gpu().capture(wide).unwrap();
    held.replay(&graph).unwrap();
    held.synchronize().unwrap();
    assert_all(&other, &x, 0);
    let _gate = rig.gate(&held);
    held.replay(&graph).unwrap();
    rig.bump(&other, &mut x, 1).unwrap();
    other.synchronize().unwrap();
}

/// The stand-in for AMD's card has a copy of the simulator's loader, as any second library built on Twinlane would.
#[cfg(feature = "sim")]
#[test]
fn a_simulator_beside_hip_runs_its_own_modules() {
    child::isolated(|| {
        let rig = Rig::new();
        let simulated =
            twinlane::Simulator::new(&twinlane::SimulatorOptions::new()).unwrap().device(0).unwrap();
        let mut kernels = Vec::new();
        for (value, device) in (1..).zip([rig.gpu(), rig.gpu(), &simulated, &simulated]) {
            let source = format!(r#"extern "C" __global__ void set(unsigned* x) {{ *x = {value}; }}"#);
            let kernel = device.compile(&source).unwrap().kernel("set").unwrap();
            let stream = device.default_stream();
            let mut x = stream.zeros::<u32>(1).unwrap();
            // SAFETY: one thread writes the one element.
            unsafe { stream.launch(&kernel, Grid::blocks(1, 1, 1).threads(1, 1, 1), (&mut x,)) }.unwrap();
            assert_all(&stream, &x, value);
            kernels.push(kernel);
        }
    });
}
