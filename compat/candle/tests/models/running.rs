//! Threads, captures, and what reaches the driver.

use std::process::Command;
use std::{env, thread};

use candle_core::cuda::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use candle_core::{DType, Device, Error, Result, Tensor};
use twinlane::DeferralStats;
use twinlane_candle::llama::{Llama, LlamaShape, greedy};

use crate::{assert_near, gpu, input, llama};

#[test]
fn threads_share_a_device_and_each_others_tensors() -> Result<()> {
    let run = |device: &Device| llama::logits(Llama::plain(LlamaShape::TINY, DType::F32, device)?, device);
    let expected = run(&Device::Cpu)?;
    let device = gpu();
    // No thread waits for its stream, and each has its own.
    let results = thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| run(&device))).map(|thread| thread.join().unwrap())
    });
    let sum = thread::spawn(move || results.into_iter().reduce(|sum, next| sum? + next?).unwrap())
        .join()
        .unwrap()?;
    assert_near(&(sum / 4.0)?, &expected, 1e-4);
    Ok(())
}

#[test]
fn a_step_is_captured_with_event_tracking_on_and_no_cache_of_uploads() -> Result<()> {
    let step = |x: &Tensor| x.t()?.matmul(&x.exp()?)?.broadcast_add(&x.sum_keepdim(0)?);
    let device = gpu();
    let stream = device.as_cuda_device()?.cuda_stream();
    let x = Tensor::from_vec(vec![0f32; 12], (3, 4), &device)?;
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).map_err(Error::wrap)?;
    let output = step(&x)?;
    let graph = stream.end_capture(CUgraphInstantiate_flags(0)).map_err(Error::wrap)?.unwrap();
    for scale in [1.0, -2.0] {
        let next = (input(&[3, 4], &Device::Cpu)? * scale)?;
        x.slice_set(&next.to_device(&device)?, 0, 0)?;
        graph.launch().map_err(Error::wrap)?;
        assert_near(&output, &step(&next)?, 1e-5);
    }
    Ok(())
}

/// The statistics are the device's, so the test has a process of its own.
#[test]
fn decoding_runs_as_graphs_with_few_uploads_and_flat_memory() -> Result<()> {
    const NAME: &str = "running::decoding_runs_as_graphs_with_few_uploads_and_flat_memory";
    if env::var_os("IS_CHILD").is_none() {
        let mut child = Command::new(env::current_exe()?);
        let output =
            child.args(["--exact", NAME]).env("IS_CHILD", "1").env_remove("TWINLANE_DEFER").output()?;
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(printed.contains("1 passed"), "{printed}");
        return Ok(());
    }

    let device = gpu();
    let twinlane = twinlane::Device::open_default().unwrap();
    // The timer would cut segments wherever the host happens to pause.
    twinlane::internals::stop_flush_timer(&twinlane);
    let shape = LlamaShape { hidden: 32, inner: 32, layers: 6, ..LlamaShape::TINY };
    let mut model = Llama::plain(shape, DType::F32, &device)?;
    let mut decode = || -> Result<()> {
        let mut token = 1;
        for position in 0..20 {
            token = greedy(&model.logits(&[token], position, &device)?)?;
        }
        Ok(())
    };
    decode()?;
    decode()?;
    let before = twinlane.deferral_stats();
    let reserved = twinlane.memory_stats().reserved_bytes;
    decode()?;
    let after = twinlane.deferral_stats();
    let replayed = after.replayed - before.replayed;
    let not_replayed = |stats: &DeferralStats| {
        let in_segments = stats.issued_as_new
            + stats.issued_in_back_off
            + stats.issued_while_busy
            + stats.issued_without_graph;
        in_segments + stats.issued_alone + stats.issued_at_once
    };
    let others = not_replayed(&after) - not_replayed(&before);
    assert!(replayed > 9 * others, "{before:?} {after:?}");
    // A layer has 33 operations, and uploads strides for five of them.
    assert!(replayed + others < 20 * 6 * 36, "{before:?} {after:?}");
    assert_eq!(twinlane.memory_stats().reserved_bytes, reserved);
    Ok(())
}
