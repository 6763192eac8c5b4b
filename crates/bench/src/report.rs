//! The table and the JSON.

use anyhow::Result;
use serde_json::{Value, json};

use crate::bench::Bench;
use crate::figure::Figure;
use crate::rows::Row;

pub struct Report {
    json: bool,
    device: String,
    is_cuda: bool,
    /// Targets are for full sizes against the CUDA driver.
    judged: bool,
    entries: Vec<Value>,
}

impl Report {
    pub fn begin(bench: &Bench, json: bool) -> Self {
        let device = format!("{} ({})", bench.gpu.properties().name, bench.gpu);
        let is_cuda = bench.is_cuda();
        let report = Self { json, device, is_cuda, judged: is_cuda && !bench.quick, entries: Vec::new() };
        report.say(&report.device);
        if !is_cuda {
            report.say(
                "Not CUDA: baselines go through Twinlane's backend, there is no cudarc, and targets are not judged.",
            );
        }
        if bench.quick {
            report.say("Quick sizes: results are checked, but the times say nothing of speed.");
        }
        if cfg!(debug_assertions) {
            report.say("This is a debug build; measure with --release.");
        }
        report.say(&format!(
            "\n{:<30}{:>11}{:>11}{:>11}    {:>9}{:>8}",
            "row", "ours", "baseline", "cudarc", "speedup", "target"
        ));
        report
    }

    pub fn say(&self, line: &str) {
        if self.json { eprintln!("{line}") } else { println!("{line}") }
    }

    pub fn add(&mut self, row: &Row, figures: &[Figure]) {
        if figures.is_empty() {
            self.say(&format!(
                "{:<30}skipped: it needs the programs of `cargo xtask bundle --candle`",
                row.name
            ));
        }
        for Figure { suffix, ours, baseline, cudarc, unit, has_target, own_target, note, against } in figures
        {
            let name = format!("{}{suffix}", row.name);
            let speedup = baseline / ours;
            let target = has_target.then_some(own_target.unwrap_or(row.target));
            let met = target.filter(|_| self.judged).map(|target| speedup >= target);
            let verdict = match met {
                Some(true) => "met",
                Some(false) => "SHORT",
                None => "",
            };
            let digits = |value| significant(value, 4);
            let line = format!(
                "{name:<30}{:>11}{:>11}{:>11} {unit:<3}{speedup:>9.3}{:>8}  {verdict:<7}{note}",
                digits(*ours),
                digits(*baseline),
                cudarc.map_or("-".to_owned(), digits),
                target.map_or("-".to_owned(), |target| format!("{target:.2}")),
            );
            self.say(line.trim_end());

            let usual =
                if self.is_cuda || !row.baseline_is_cuda() { row.baseline } else { "Twinlane's backend" };
            let mut entry = json!({
                "name": name, "ours": ours, "baseline": baseline, "unit": unit, "speedup": speedup,
                "against": against.unwrap_or(usual), "device": self.device,
            });
            let note = Some(note).filter(|note| !note.is_empty());
            for (key, value) in [
                ("cudarc", json!(cudarc)),
                ("target", json!(target)),
                ("met", json!(met)),
                ("note", json!(note)),
            ] {
                if !value.is_null() {
                    entry[key] = value;
                }
            }
            self.entries.push(entry);
        }
    }

    pub fn end(self) -> Result<()> {
        if self.json {
            println!("{}", serde_json::to_string_pretty(&self.entries)?);
        }
        Ok(())
    }
}

/// So many significant digits, or all those before the point.
pub fn significant(value: f64, digits: u32) -> String {
    let decimals = (f64::from(digits) - 1.0 - value.log10().floor()).clamp(0.0, 5.0);
    format!("{value:.*}", decimals as usize)
}
