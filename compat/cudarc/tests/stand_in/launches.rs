//! What a launch reads and writes, and its arguments.

use cudarc::driver::sys::CUresult::{CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_NOT_FOUND};
use cudarc::driver::{DevicePtr, PushKernelArg};

use crate::{CONFIG, LEN, Result, add, function, is_child, stream, twinlane_device};

const ROUNDS: i32 = 300;

#[test]
fn streams_are_ordered_by_outputs_that_are_passed_by_reference_address_or_integer() -> Result {
    let streams = [stream(), stream(), stream()];
    let add_kernel = function(&streams[0], "add");
    let add_at = function(&streams[0], "add_at");
    let x = streams[0].alloc_zeros::<i32>(LEN)?;
    let y = streams[0].alloc_zeros::<i32>(LEN)?;
    let (address, _guard) = x.device_ptr(&streams[1]);
    for _ in 0..ROUNDS {
        add(&streams[0], &add_kernel, &y, &x, 1)?;
        // SAFETY: each slice has an element for each thread.
        unsafe { streams[1].launch_builder(&add_kernel).arg(&address).arg(&y).arg(&10).launch(CONFIG) }?;
        // SAFETY: as above.
        unsafe { streams[2].launch_builder(&add_at).arg(&address).arg(&100).launch(CONFIG) }?;
    }
    assert_eq!(streams[0].clone_dtoh(&x)?, [111 * ROUNDS; LEN]);
    Ok(())
}

#[test]
fn a_table_of_function_pointers_is_memory_like_any_other() -> Result {
    let stream = stream();
    let find_null = function(&stream, "find_null");
    let found = stream.alloc_zeros::<i32>(LEN)?;
    let table = stream.clone_htod(&[0u64, 8, 0, 8])?;
    // SAFETY: each slice has an element for each thread, and no function is called.
    unsafe { stream.launch_builder(&find_null).arg(&found).arg(&table).launch(CONFIG) }?;
    assert_eq!(stream.clone_dtoh(&found)?, [1, 0, 1, 0]);
    Ok(())
}

/// A table makes every later launch of the device a barrier, so the test has a process of its own.
#[test]
fn a_kernel_that_goes_through_an_uploaded_table_keeps_its_place_in_a_graph() -> Result {
    if !is_child(|child| child) {
        return Ok(());
    }
    let stream = stream();
    let add_kernel = function(&stream, "add");
    let add_through = function(&stream, "add_through");
    let x = stream.alloc_zeros::<i32>(LEN)?;
    let y = stream.alloc_zeros::<i32>(LEN)?;
    let (address, _guard) = x.device_ptr(&stream);
    let table = stream.clone_htod(&[address])?;
    stream.begin_capture(cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    for _ in 0..20 {
        add(&stream, &add_kernel, &y, &x, 1)?;
        add(&stream, &add_kernel, &x, &y, 1)?;
        // SAFETY: the table leads to a slice with an element for each thread.
        unsafe { stream.launch_builder(&add_through).arg(&table).arg(&100).launch(CONFIG) }?;
    }
    let graph = stream.end_capture(cudarc::driver::sys::CUgraphInstantiate_flags(0))?.unwrap();
    graph.launch()?;
    assert_eq!(stream.clone_dtoh(&y)?, [19 * 102 + 1; LEN]);
    Ok(())
}

#[test]
fn arguments_are_taken_as_a_driver_takes_them_or_refused_by_name() -> Result {
    let stream = stream();
    let kernel = function(&stream, "add");
    let x = stream.alloc_zeros::<i32>(LEN)?;
    // SAFETY: the slice has an element for each thread, and no launch that is refused runs.
    unsafe {
        stream.launch_builder(&kernel).arg(&x).arg(&x).arg(&7usize).arg(&"extra".len()).launch(CONFIG)?;
        for (result, code, cause) in [
            (stream.launch_builder(&kernel).arg(&x).arg(&x).launch(CONFIG), CUDA_ERROR_INVALID_VALUE, None),
            (
                stream.launch_builder(&kernel).arg(&x).arg(&x).arg(&7u8).launch(CONFIG),
                CUDA_ERROR_INVALID_VALUE,
                None,
            ),
            (
                stream.launch_builder(&kernel).arg(&x).arg(&0xbad0u64).arg(&7).launch(CONFIG),
                CUDA_ERROR_NOT_FOUND,
                Some("0xbad0"),
            ),
        ] {
            let error = result.unwrap_err();
            assert_eq!(error.0, code);
            assert!(cause.is_none_or(|cause| error.to_string().contains(cause)), "{error}");
        }
    }
    assert_eq!(stream.clone_dtoh(&x)?, [7; LEN]);
    Ok(())
}

/// Launches that read the same few small uploads, as a tensor library makes them. Gives the device's statistics.
fn run_steps() -> Result<twinlane::DeferralStats> {
    let stream = stream();
    twinlane::internals::stop_flush_timer(&twinlane_device());
    let kernel = function(&stream, "add");
    let sum = stream.alloc_zeros::<i32>(LEN)?;
    for step in 0..10 {
        for launch in 0..40 {
            add(&stream, &kernel, &sum, &stream.clone_htod(&[launch % 4; LEN])?, step)?;
        }
        assert_eq!(stream.clone_dtoh(&sum)?, [3 + step; LEN]);
    }
    Ok(twinlane_device().deferral_stats())
}

#[test]
fn streams_defer_and_equal_small_uploads_reach_the_device_once() -> Result {
    if is_child(|child| child.env_remove("TWINLANE_DEFER")) {
        let stats = run_steps()?;
        assert!((7 * 40..=10 * 40).contains(&stats.replayed) && stats.issued_at_once < 30, "{stats:?}");
    }
    Ok(())
}

#[test]
fn the_variable_turns_deferral_off() -> Result {
    if is_child(|child| child.env("TWINLANE_DEFER", "0")) {
        assert_eq!(run_steps()?.graph_launches, 0);
    }
    Ok(())
}
