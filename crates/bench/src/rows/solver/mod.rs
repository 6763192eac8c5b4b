//! The conjugate-gradient example's iteration: replayed, against its kernels launched one by one.

mod example;
mod textbook;
mod traffic;

use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::{CudaFunction, CudaStream, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use twinlane::{CaptureOptions, Priority};

use self::example::ITERATIONS_PER_REPLAY;
use self::example::device::{BLOCK, Iteration, SOURCE};
use self::example::matrix::{Matrix, relative_norm};
use crate::bench::{Bench, Code};
use crate::figure::Figure;
use crate::measure::{each, medians, seconds};
use crate::raw::Argument::{self, Memory, Number};
use crate::raw::{Call, Raw};

/// Each kernel's name and arguments, as `Iteration::queue` passes them.
fn launches(iteration: &Iteration) -> Result<[(&'static str, Vec<Argument>); 2]> {
    let Iteration { matrix, inverse_diagonal, x, r, z, p, q, r_sums, pq_sums, goal, turned, stepped, .. } =
        iteration;
    let rows = Number(x.len() as u32);
    let mut turn = vec![rows, Number(0), Memory(matrix.starts.address()?), Memory(matrix.columns.address()?)];
    for buffer in [&matrix.values, z, goal, r_sums, stepped, turned, p, q, pq_sums] {
        turn.push(Memory(buffer.address()?));
    }
    let mut advance = vec![rows];
    for buffer in [inverse_diagonal, p, q, pq_sums, turned, stepped, x, r, z, r_sums] {
        advance.push(Memory(buffer.address()?));
    }
    Ok([("turn", turn), ("advance", advance)])
}

/// By address, so cudarc tracks nothing here.
fn launch_with_cudarc(
    stream: &Arc<CudaStream>,
    function: &CudaFunction,
    blocks: usize,
    arguments: &[Argument],
) -> Result<()> {
    let mut launch = stream.launch_builder(function);
    for argument in arguments {
        match argument {
            Number(number) => launch.arg(number),
            Memory(address) => launch.arg(address),
        };
    }
    let config = LaunchConfig {
        grid_dim: (blocks as u32, 1, 1),
        block_dim: (BLOCK as u32, 1, 1),
        shared_mem_bytes: 0,
    };
    // SAFETY: these are the example's arguments, and nothing else uses its buffers until this stream is idle.
    Ok(unsafe { launch.launch(config) }.map(drop)?)
}

pub fn solver(bench: &Bench) -> Result<Vec<Figure>> {
    // Enough iterations to converge. With a goal of zero, each does its full work.
    let (side, iterations) = bench.size((256, 512), (24, 64));
    let (gpu, matrix) = (&bench.gpu, Matrix::poisson(side));
    let (stream, ones) = (gpu.stream(Priority::Normal)?, vec![1.0; matrix.size()]);
    let mut state = Iteration::new(&stream, &matrix)?;
    let (code, launches, blocks) = (Code::compile(gpu, SOURCE)?, launches(&state)?, state.blocks());

    let mut graphs = Vec::new();
    for overlap in [true].into_iter().chain(bench.verbose.then_some(false)) {
        let body = |stream: &_| (0..ITERATIONS_PER_REPLAY).try_for_each(|_| state.queue(stream));
        graphs.push(gpu.capture_with(&CaptureOptions::new().overlap_launches(overlap), body)?.0);
    }
    let raw = Raw::new(gpu)?;
    let (raw_stream, module, mut calls) = (raw.stream()?, raw.module(&code.program.image)?, Vec::new());
    for (name, arguments) in &launches {
        calls.push(Call::new(raw.function(module, name)?, blocks, BLOCK, arguments));
    }
    let mut peer = None;
    if let Some(context) = bench.cudarc()? {
        let module = context.load_module(Ptx::from_binary(code.program.image.clone()))?;
        peer =
            Some((context.new_stream()?, [module.load_function("turn")?, module.load_function("advance")?]));
    }

    let main_sides = 2 + usize::from(peer.is_some());
    let times = medians(bench, 21, main_sides + graphs.len() - 1, |side| {
        state.start(&stream, &ones, 0.0)?;
        stream.synchronize()?;
        let time = seconds(1, || match (side, &peer) {
            (1, _) => {
                (0..iterations).flat_map(|_| &calls).try_for_each(|call| raw.launch(raw_stream, call))?;
                raw.wait(raw_stream)
            }
            (2, Some((stream, functions))) => {
                for (function, (_, arguments)) in
                    (0..iterations).flat_map(|_| functions.iter().zip(&launches))
                {
                    launch_with_cudarc(stream, function, blocks, arguments)?;
                }
                Ok(stream.synchronize()?)
            }
            _ => {
                (0..iterations / ITERATIONS_PER_REPLAY)
                    .try_for_each(|_| stream.replay(&graphs[side.min(1)]))?;
                Ok(stream.synchronize()?)
            }
        })?;
        let (progress, residual) =
            (state.progress(&stream)?, relative_norm(&matrix.residual(&stream.download(&state.x)?)));
        ensure!(
            progress.iterations == iterations as u64 && residual <= 1e-8,
            "side {side} has a true residual of {residual:e} after {iterations} iterations: {progress:?}"
        );
        Ok(time)
    })?;
    let times = each(times, iterations);
    let mut extra = Vec::new();
    if let Some(&time) = times.get(main_sides) {
        let traffic = traffic::measure(bench, &stream, &mut state, iterations)?;
        let figure = |(time, name)| Figure::time(&[time, times[1]]).extra(name);
        extra.extend([(time, "no_overlap"), (traffic, "traffic")].map(figure));
    }
    let fused = Figure::time(&times[..main_sides]).note("the example's two kernels an iteration".into());
    Ok([fused, textbook::measure(bench, &matrix, iterations)?].into_iter().chain(extra).collect())
}
