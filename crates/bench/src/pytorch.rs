//! Running a script that times PyTorch.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::bench::Bench;

/// Names the interpreter that has PyTorch. Empty leaves PyTorch out, which saves minutes of compiling.
pub const PYTHON: &str = "TWINLANE_BENCH_PYTHON";

pub struct BestMode {
    pub microseconds: f64,
    /// Every mode's time.
    pub note: String,
}

/// `None` if PyTorch is left out.
pub fn best_mode(bench: &Bench, script: &str, arguments: &[&str]) -> Result<Option<BestMode>> {
    let python = std::env::var_os(PYTHON).unwrap_or("python3".into());
    if bench.quick || python.is_empty() {
        return Ok(None);
    }
    let mut command = Command::new(&python);
    command.arg("-").args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot start {}", python.display()))?;
    let sent = child.stdin.take().context("no pipe")?.write_all(script.as_bytes());
    let output = child.wait_with_output()?;
    let last_line = |bytes| String::from_utf8_lossy(bytes).lines().last().unwrap_or_default().to_owned();
    ensure!(output.status.success() && sent.is_ok(), "{}", last_line(&output.stderr));

    let report: Value = serde_json::from_str(&last_line(&output.stdout))?;
    let time = |mode: &str| report["us"][mode].as_f64().with_context(|| format!("no time for `{mode}`"));
    let eager = time("eager")?;
    let graph = time("graph")?;
    let compiled = time("compiled")?;
    let version = report["version"].as_str().unwrap_or_default();
    let note = format!("PyTorch {version}: eager {eager:.0}, graph {graph:.0}, compiled {compiled:.0}");
    Ok(Some(BestMode { microseconds: eager.min(graph).min(compiled), note }))
}
