//! Captures, with event tracking left on.

use std::sync::Arc;
use std::thread;

use cudarc::curand::CudaRng;
use cudarc::driver::sys::CUgraphInstantiate_flags;
use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
use cudarc::driver::sys::CUstreamCaptureStatus::{
    CU_STREAM_CAPTURE_STATUS_ACTIVE, CU_STREAM_CAPTURE_STATUS_NONE,
};
use cudarc::driver::{CudaGraph, CudaStream};

use crate::{LEN, Result, add, function, stream};

const NO_FLAGS: CUgraphInstantiate_flags = CUgraphInstantiate_flags(0);

fn capture<R>(stream: &Arc<CudaStream>, body: impl FnOnce() -> Result<R>) -> Result<(CudaGraph, R)> {
    stream.begin_capture(CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    let result = body()?;
    Ok((stream.end_capture(NO_FLAGS)?.unwrap(), result))
}

#[test]
fn a_graph_reads_and_writes_small_uploads_from_before_its_capture() -> Result {
    let stream = stream();
    let kernel = function(&stream, "add");
    let mut input = stream.clone_htod(&[0; LEN])?;
    let counter = stream.clone_htod(&[0; LEN])?;
    let (graph, output) = capture(&stream, || {
        let output = stream.clone_htod(&[-1; LEN])?;
        add(&stream, &kernel, &output, &input, 1)?;
        add(&stream, &kernel, &counter, &counter, 1)?;
        Ok(output)
    })?;
    for round in 1..4 {
        stream.memcpy_htod(&[10 * round; LEN], &mut input)?;
        graph.launch()?;
        assert_eq!(stream.clone_dtoh(&output)?, [10 * round + 1; LEN]);
        assert_eq!(stream.clone_dtoh(&counter)?, [round; LEN]);
    }
    Ok(())
}

#[test]
fn a_fork_joins_the_capture_and_is_an_ordinary_stream_after_it() -> Result {
    let stream = stream();
    let kernel = function(&stream, "add");
    let x = stream.alloc_zeros::<i32>(LEN)?;
    let (graph, fork) = capture(&stream, || {
        let fork = stream.fork()?;
        assert_eq!(fork.capture_status()?, CU_STREAM_CAPTURE_STATUS_ACTIVE);
        add(&fork, &kernel, &x, &x, 1)?;
        assert_eq!(fork.end_capture(NO_FLAGS).err().unwrap().0, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
        stream.join(&fork)?;
        add(&stream, &kernel, &x, &x, 10)?;
        Ok(fork)
    })?;
    add(&fork, &kernel, &x, &x, 100)?;
    graph.launch()?;
    graph.launch()?;
    assert_eq!(fork.clone_dtoh(&x)?, [122; LEN]);
    Ok(())
}

#[test]
fn a_generator_that_is_first_used_in_a_capture_goes_on_at_each_launch() -> Result {
    let stream = stream();
    let mut numbers = stream.alloc_zeros::<f32>(LEN)?;
    let captured = CudaRng::new(7, stream.clone())?;
    let (graph, ()) = capture(&stream, || Ok(captured.fill_with_uniform(&mut numbers)?))?;
    let eager = CudaRng::new(7, stream.clone())?;
    let mut expected = stream.alloc_zeros::<f32>(LEN)?;
    for _ in 0..3 {
        graph.launch()?;
        eager.fill_with_uniform(&mut expected)?;
        assert_eq!(stream.clone_dtoh(&numbers)?, stream.clone_dtoh(&expected)?);
    }
    Ok(())
}

#[test]
fn misuse_is_an_error_and_a_thread_that_ends_abandons_its_capture() -> Result {
    let stream = stream();
    assert_eq!(stream.end_capture(NO_FLAGS).err().unwrap().0, CUDA_ERROR_ILLEGAL_STATE);
    let capturing = stream.clone();
    let abandon = move || {
        capturing.begin_capture(CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
        assert_eq!(capturing.synchronize().unwrap_err().0, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        let end = || capturing.end_capture(NO_FLAGS).err().unwrap().0;
        assert_eq!(
            thread::scope(|scope| scope.spawn(end).join().unwrap()),
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD
        );
    };
    thread::spawn(abandon).join().unwrap();
    assert_eq!(stream.capture_status()?, CU_STREAM_CAPTURE_STATUS_NONE);
    let (graph, zeros) = capture(&stream, || Ok(stream.alloc_zeros::<i32>(LEN)?))?;
    graph.launch()?;
    assert_eq!(stream.clone_dtoh(&zeros)?, [0; LEN]);
    Ok(())
}
