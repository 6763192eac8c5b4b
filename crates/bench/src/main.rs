//! Measures Twinlane beside the bare driver and cudarc. See docs/benchmark.md, and rows/mod.rs to add a row.

mod bench;
mod chart;
mod figure;
mod heap;
mod measure;
mod page;
mod plan;
mod pytorch;
mod raw;
mod report;
mod rows;
mod saved;
mod sides;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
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
    /// Use tiny sizes, which check the results and say nothing of speed. The simulator always uses them.
    #[arg(long)]
    quick: bool,
    /// Measure nothing, and draw the figures that `--json` saved.
    #[arg(long, value_name = "OUT.svg", conflicts_with_all = ["rows", "json", "list"])]
    chart: Option<PathBuf>,
    /// The saved figures. The default is standard input.
    #[arg(long, value_name = "SAVED.json", requires = "chart")]
    from: Option<PathBuf>,
    /// Measure nothing, and write the figures of PAGE.json into the table of PAGE.md and the chart PAGE.svg.
    #[arg(long, value_name = "PAGE.md", conflicts_with_all = ["rows", "json", "list", "chart"])]
    page: Option<PathBuf>,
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
    if let Some(path) = &options.page {
        let figures = saved::parse(&read(&path.with_extension("json"))?)?;
        write(path, &page::update(&read(path)?, &figures)?)?;
        return write(&path.with_extension("svg"), &chart::draw(&figures)?);
    }
    if let Some(out) = &options.chart {
        let json = match &options.from {
            Some(path) => read(path)?,
            None => std::io::read_to_string(std::io::stdin())?,
        };
        return write(out, &chart::draw(&saved::parse(&json)?)?);
    }
    let rows = rows::select(&options.rows)?;
    if options.list {
        for row in rows {
            println!("{:<22}{:>7.2}  {}", row.name, row.target, row.work);
        }
        return Ok(());
    }
    let bench = Bench::open(options.quick, options.verbose)?;
    match &options.rank_of {
        Some(row) => rows::collectives::run_rank(&bench, row),
        None => measure_rows(bench, &rows, options.json),
    }
}

fn read(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

fn write(path: &Path, text: &str) -> Result<()> {
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

fn measure_rows(mut bench: Bench, rows: &[&Row], json: bool) -> Result<()> {
    let mut report = Report::begin(&bench, json);
    bench.with_cudarc = bench.is_cuda();
    let mut first_runs = HashMap::new();
    for row in rows.iter().filter(|row| row.needs_a_fresh_context()) {
        first_runs.insert(row.name, attempt(row, &bench));
    }

    let mut failed = Vec::new();
    for row in rows {
        bench.with_cudarc = bench.is_cuda();
        loop {
            match attempt(row, &bench).and_then(|later| combine(first_runs.remove(row.name), later)) {
                Ok(figures) => {
                    report.add(row, &figures);
                    break;
                }
                Err(error) => report.say(&format!("{:<30}FAILED: {error:#}", row.name)),
            }
            failed.push(row.name);
            if !bench.with_cudarc {
                break;
            }
            // The failure may be cudarc's alone.
            bench.with_cudarc = false;
            report.say(&format!("{:<30}again, without cudarc", row.name));
        }
    }
    report.end()?;
    failed.dedup();
    if failed.is_empty() { Ok(()) } else { Err(anyhow!("these rows failed: {}", failed.join(", "))) }
}

/// A row that also ran first is judged by that run. The later run adds the figure `ROW/later`.
fn combine(first: Option<Result<Vec<Figure>>>, mut later: Vec<Figure>) -> Result<Vec<Figure>> {
    let Some(mut figures) = first.transpose()? else { return Ok(later) };
    figures.insert(1, later.swap_remove(0).extra("later"));
    Ok(figures)
}

fn attempt(row: &Row, bench: &Bench) -> Result<Vec<Figure>> {
    let figures = catch_unwind(AssertUnwindSafe(|| (row.run)(bench)))
        .unwrap_or_else(|_| Err(anyhow!("the row panicked")))?;
    bench.gpu.synchronize()?;
    Ok(figures)
}
