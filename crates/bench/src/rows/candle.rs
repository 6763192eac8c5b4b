//! candle's models on the stand-ins, against stock candle straight afterwards.
//!
//! Both sides are `compat/candle/src/bin/speed.rs`, which `cargo xtask bundle --candle` builds.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::bench::Bench;
use crate::figure::Figure;
use crate::pytorch::{self, PYTHON};

/// Names the folder of the two programs. The default is `candle` beside the folder of this one.
const FOLDER: &str = "TWINLANE_BENCH_CANDLE";
const OURS: &str = "candle-speed";
const STOCK: &str = "candle-speed-stock";

/// Ours may take 1.25 times the memory.
const MEMORY_TARGET: f64 = 0.8;
const FIRST_TOKEN_SECONDS: f64 = 10.0;
/// How far the two sides' outputs may differ, relative to their length as vectors. Sums in another order round otherwise,
/// and the layers of a model in bf16 or with quantized activations add that up.
const MAX_DIFFERENCE: f64 = 0.15;

struct Measured {
    microseconds: f64,
    queueing_microseconds: f64,
    device_microseconds: f64,
    first_seconds: f64,
    peak_kib: f64,
    values: Vec<f64>,
}

fn measure(bench: &Bench, command: &mut Command, workload: &str) -> Result<Measured> {
    let program = command.get_program().display().to_string();
    let output = command.arg(workload).args(bench.quick.then_some("--quick")).output();
    let output = output.with_context(|| format!("cannot start {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr));
    let report: Value = serde_json::from_slice(&output.stdout)?;
    let number = |key: &str| report[key].as_f64().with_context(|| format!("{program} gave no `{key}`"));
    Ok(Measured {
        microseconds: number("us")?,
        queueing_microseconds: number("queueing_us")?,
        device_microseconds: number("device_us")?,
        first_seconds: number("first_seconds")?,
        peak_kib: number("peak_bytes")? / 1024.0,
        values: serde_json::from_value(report["values"].clone())?,
    })
}

/// `None` if the programs have not been built. A bundle's programs count only on CUDA, which stock candle needs.
fn folder(bench: &Bench) -> Result<Option<PathBuf>> {
    if let Some(named) = std::env::var_os(FOLDER) {
        return Ok(Some(named.into()));
    }
    let beside = std::env::current_exe()?.ancestors().nth(2).map(|bundle| bundle.join("candle"));
    Ok(beside.filter(|folder| bench.is_cuda() && folder.join(OURS).exists()))
}

fn relative_difference(ours: &[f64], stock: &[f64]) -> f64 {
    let squared_distance: f64 = ours.iter().zip(stock).map(|(ours, stock)| (ours - stock).powi(2)).sum();
    (squared_distance / stock.iter().map(|stock| stock * stock).sum::<f64>()).sqrt()
}

fn against_stock(bench: &Bench, workload: &str) -> Result<Vec<Figure>> {
    let Some(folder) = folder(bench)? else { return Ok(Vec::new()) };
    let ours = measure(bench, &mut Command::new(folder.join(OURS)), workload)?;
    let stock = measure(bench, &mut Command::new(folder.join(STOCK)), workload)?;
    let difference = relative_difference(&ours.values, &stock.values);
    ensure!(
        difference <= MAX_DIFFERENCE,
        "the outputs differ from stock candle's by {difference:.2} of their length"
    );

    let note = format!(
        "the host alone {:.0} us, against {:.0}; the device alone {:.0}, against {:.0}",
        ours.queueing_microseconds,
        stock.queueing_microseconds,
        ours.device_microseconds,
        stock.device_microseconds
    );
    let memory = Figure::new(&[ours.peak_kib, stock.peak_kib], "KiB").named("memory");
    Ok(vec![
        Figure::new(&[ours.microseconds, stock.microseconds], "us").note(note),
        Figure { own_target: Some(MEMORY_TARGET), ..memory },
    ])
}

fn against_stock_and_pytorch(bench: &Bench, workload: &str) -> Result<Vec<Figure>> {
    let mut figures = against_stock(bench, workload)?;
    let Some(main) = figures.first_mut() else { return Ok(figures) };
    match pytorch::best_mode(bench, include_str!("../../llama_torch.py"), &[workload]) {
        Ok(Some(best)) => {
            let figure = Figure::new(&[main.ours, best.microseconds], "us").named("pytorch").note(best.note);
            figures.push(Figure { own_target: Some(1.0), ..figure.against("PyTorch's best mode") });
        }
        Ok(None) => {}
        Err(error) => main.note += &format!("; PyTorch was not run ({error:#}; set {PYTHON})"),
    }
    Ok(figures)
}

/// From the program's start, with nothing in Twinlane's cache or the driver's, and then again with what that run left.
fn first_token(bench: &Bench, folder: &Path) -> Result<Figure> {
    let caches = tempfile::tempdir()?;
    let run = || {
        let mut command = Command::new(folder.join(OURS));
        command
            .env("TWINLANE_CACHE_DIR", caches.path().join("twinlane"))
            .env("CUDA_CACHE_PATH", caches.path().join("cuda"));
        measure(bench, &mut command, "135m").map(|measured| measured.first_seconds)
    };
    let figure =
        Figure::new(&[run()?, FIRST_TOKEN_SECONDS], "s").named("first_token").against("the limit of 10 s");
    Ok(Figure { own_target: Some(1.0), ..figure.note(format!("{:.1} s with warm caches", run()?)) })
}

pub fn candle_135m(bench: &Bench) -> Result<Vec<Figure>> {
    let mut figures = against_stock_and_pytorch(bench, "135m")?;
    if let Some(folder) = folder(bench)? {
        figures.push(first_token(bench, &folder)?);
    }
    Ok(figures)
}

pub fn candle_1b(bench: &Bench) -> Result<Vec<Figure>> {
    against_stock_and_pytorch(bench, "1b")
}

pub fn candle_bert(bench: &Bench) -> Result<Vec<Figure>> {
    against_stock(bench, "bert")
}

pub fn candle_quantized(bench: &Bench) -> Result<Vec<Figure>> {
    against_stock(bench, "quantized")
}

pub fn candle_large(bench: &Bench) -> Result<Vec<Figure>> {
    against_stock(bench, "large")
}
