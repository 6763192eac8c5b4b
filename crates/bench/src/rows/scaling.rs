//! How the runtime's own time and heap grow with ten times the work. What happens inside the backend is left out.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use twinlane::Module;
use twinlane::internals::{Phase, isolated_devices};

use crate::bench::Bench;
use crate::figure::Figure;
use crate::heap;
use crate::measure::medians;
use crate::plan::Plan;
use crate::sides::{Capturing, Ours, Side};

const LEN: usize = 256;

thread_local! {
    /// When the current call to the backend began, and whether the heap was being counted.
    static ENTERED: Cell<Option<(Instant, bool)>> = const { Cell::new(None) };
    static IN_BACKEND: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// The kernels on a device with empty caches, whose backend stops the clock and the count.
fn fresh(bench: &Bench) -> Result<Module> {
    let hook = |_, _, phase| {
        if matches!(phase, Phase::Before) {
            ENTERED.set(Some((Instant::now(), heap::count(false))));
        } else if let Some((start, was_counting)) = ENTERED.take() {
            heap::count(was_counting);
            IN_BACKEND.set(IN_BACKEND.get() + start.elapsed());
        }
        Ok(())
    };
    let gpu = isolated_devices(1, Some(Arc::new(hook)))?.pop().context("there is no device")?;
    Ok(gpu.load(&bench.code.binary)?)
}

/// The runtime's own seconds in `action`.
fn bookkeeping<R>(action: impl FnOnce() -> R) -> (R, f64) {
    IN_BACKEND.take();
    let (start, result) = (Instant::now(), action());
    (result, start.elapsed().saturating_sub(IN_BACKEND.take()).as_secs_f64())
}

/// Takes the streams and buffers, runs the plan eagerly, and again: as a graph if it has one stream.
fn work<'a>(module: &Module, plan: &'a Plan, as_graph: bool) -> Result<Ours<'a>> {
    let mut side = Ours::new(module, plan)?;
    side.queue()?;
    if as_graph {
        side.capture()?;
    }
    side.queue()?;
    side.wait().map(|()| side)
}

fn scale(bench: &Bench, size: usize, plan: impl Fn(usize) -> Plan) -> Result<Vec<Figure>> {
    let (plans, modules) = ([plan(10 * size), plan(size)], [fresh(bench)?, fresh(bench)?]);
    let run = |which: usize| work(&modules[which], &plans[which], plans[which].streams() == 1);
    let mut peaks = [0.0; 2];
    for (which, peak) in peaks.iter_mut().enumerate() {
        heap::take_peak();
        heap::count(true);
        let side = run(which);
        heap::count(false);
        *peak = heap::take_peak() as f64 / 1024.0;
        ensure!(side?.contents()? == plans[which].expected(2), "the result differs from the host's");
    }
    let times = medians(bench, 25, 2, |which| {
        let (outcome, time) = bookkeeping(|| run(which).map(drop));
        outcome.map(|()| time)
    })?;
    let growth = |pair: &[f64]| format!("{:.1} times the cost", pair[0] / pair[1]);
    Ok(vec![
        Figure::time(&[times[0], 10.0 * times[1]]).named("time").note(growth(&times)),
        Figure::new(&[peaks[0], 10.0 * peaks[1]], "KiB").named("memory").note(growth(&peaks)),
    ])
}

pub fn scale_kernels(bench: &Bench) -> Result<Vec<Figure>> {
    scale(bench, bench.size(1000, 21), |kernels| Plan::diamonds(LEN, kernels.div_ceil(7)))
}

pub fn scale_buffers(bench: &Bench) -> Result<Vec<Figure>> {
    scale(bench, bench.size(1000, 20), |buffers| Plan::ring(LEN, buffers, buffers))
}

pub fn scale_streams(bench: &Bench) -> Result<Vec<Figure>> {
    // Each stream reads what the one before it wrote, and all read one buffer.
    scale(bench, bench.size(10, 3), |streams| {
        let mut plan = Plan::ring(LEN, streams * bench.size(20, 2), streams + 1);
        plan.steps.iter_mut().enumerate().for_each(|(at, step)| step.stream = at % streams);
        plan
    })
}
