//! Measures Twinlane beside the bare driver and cudarc. See docs/benchmark.md, and rows/mod.rs to add a row.

mod bench;
mod chart;
mod figure;
mod heap;
mod measure;
mod plan;
mod raw;
mod report;
mod rows;
mod sides;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use clap::Parser;

use self::bench::Bench;
use self::figure::Figure;
use self::report::Report;
use self::rows::Row;

/// Measures Twinlane beside the bare driver and cudarc, on the default device.
#[derive(Parser)]
#[command(name = "twinlane-bench")]
struct Options {
    /// The rows to run. The default is all.
    #[arg(value_name = "ROW", value_delimiter = ',')]
    rows: Vec<String>,
    /// List the rows and their targets.
    #[arg(long)]
    list: bool,
    /// Print the figures as JSON, and the table on standard error.
    #[arg(long)]
    json: bool,
    /// Add figures for tuning: each way to shape each graph, and chains of larger kernels.
    #[arg(long)]
    verbose: bool,
    /// Use tiny sizes, which check the results and say nothing of speed. The simulator always does.
    #[arg(long)]
    quick: bool,
    /// Measure nothing, and draw the figures that `--json` saved.
    #[arg(long, value_name = "OUT.svg", conflicts_with_all = ["rows", "json", "list"])]
    chart: Option<PathBuf>,
    /// The saved figures. The default is standard input.
    #[arg(long, value_name = "SAVED.json", requires = "chart")]
    from: Option<PathBuf>,
    /// Be one of the processes that this row starts.
    #[arg(long, hide = true)]
    rank_of: Option<String>,
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    if let Some(out) = &options.chart {
        let saved = match &options.from {
            Some(path) => {
                std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?
            }
            None => std::io::read_to_string(std::io::stdin())?,
        };
        return std::fs::write(out, chart::draw(&saved)?)
            .with_context(|| format!("cannot write {}", out.display()));
    }
    let rows = rows::select(&options.rows)?;
    if options.list {
        rows.iter().for_each(|row| println!("{:<16}{:>7.2}  {}", row.name, row.target, row.work));
        return Ok(());
    }

    let mut bench = Bench::open(options.quick, options.verbose)?;
    if let Some(row) = &options.rank_of {
        return rows::collectives::be_rank(&bench, row);
    }
    let (mut report, mut failed) = (Report::begin(&bench, options.json), Vec::new());
    bench.with_cudarc = bench.is_cuda();
    let first = rows.iter().filter(|row| row.needs_a_fresh_context());
    let mut fresh: HashMap<_, _> = first.map(|row| (row.name, attempt(row, &bench))).collect();
    for row in rows {
        bench.with_cudarc = bench.is_cuda();
        // A failure may be cudarc's alone, so the row gets a second chance without it.
        loop {
            match attempt(row, &bench).and_then(|later| combine(fresh.remove(row.name), later)) {
                Ok(figures) => break report.add(row, &figures),
                Err(error) => report.say(&format!("{:<30}FAILED: {error:#}", row.name)),
            }
            failed.push(row.name);
            if !std::mem::take(&mut bench.with_cudarc) {
                break;
            }
            report.say(&format!("{:<30}again, without cudarc", row.name));
        }
    }
    report.end()?;
    failed.dedup();
    if failed.is_empty() { Ok(()) } else { Err(anyhow!("these rows failed: {}", failed.join(", "))) }
}

/// A row that was also run first is judged by that run.
fn combine(first: Option<Result<Vec<Figure>>>, mut later: Vec<Figure>) -> Result<Vec<Figure>> {
    let Some(mut figures) = first.transpose()? else { return Ok(later) };
    figures.insert(1, later.swap_remove(0).extra("later"));
    Ok(figures)
}

fn attempt(row: &Row, bench: &Bench) -> Result<Vec<Figure>> {
    let figures = catch_unwind(AssertUnwindSafe(|| (row.run)(bench)))
        .unwrap_or_else(|_| Err(anyhow!("it panicked")))?;
    bench.gpu.synchronize()?;
    Ok(figures)
}
