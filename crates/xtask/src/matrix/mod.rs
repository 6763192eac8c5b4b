//! `cargo xtask matrix`: every way of testing that needs no GPU. See `docs/testing.md`.

mod abi;
mod amd;
mod checks;
mod compat;
mod compilers;
mod cross;
mod install;
mod job;
mod launchers;
mod report;
mod schedule;
mod suites;
mod table;
mod tally;

use std::io::Write;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::fetch::Unavailable;
use job::Job;
use report::{Outcome, Row};
use table::{JOBS, JobSpec, Tier};

#[derive(clap::Args)]
pub struct Options {
    /// Run only the short tier, as `.ci/run` does.
    #[arg(long, conflicts_with = "only")]
    short: bool,
    /// Run only these jobs.
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Vec<String>,
    /// Print the chosen jobs' names, and run nothing.
    #[arg(long)]
    list: bool,
}

impl Options {
    fn chooses(&self, job: &JobSpec) -> bool {
        if self.short {
            return job.tier == Tier::Short;
        }
        self.only.is_empty() || self.only.iter().any(|name| name == job.name)
    }
}

pub fn run(options: &Options) -> Result<()> {
    let names: Vec<_> = JOBS.iter().map(|job| job.name).collect();
    for name in &options.only {
        ensure!(names.contains(&name.as_str()), "there is no job `{name}`; there are: {}", names.join(", "));
    }
    let chosen: Vec<_> = JOBS.iter().filter(|job| options.chooses(job)).collect();
    if options.list {
        for job in chosen {
            println!("{}", job.name);
        }
        return Ok(());
    }

    let rows = schedule::run_all(&chosen, run_job)?;
    print!("\n{}", report::table(&rows));
    let summary = report::summary(&rows, JOBS.len() - rows.len());
    ensure!(rows.iter().all(|row| row.outcome != Outcome::Failed), "{summary}. Logs are in target/matrix");
    println!("{summary}");
    Ok(())
}

fn run_job(spec: &JobSpec) -> Result<Row> {
    let name = spec.name;
    eprintln!("== {name} started");
    let start = Instant::now();
    let mut job = Job::new(name)?;
    let (mut outcome, note) = match (spec.body)(&mut job) {
        Ok(()) => (Outcome::Passed, String::new()),
        Err(error) if error.is::<Unavailable>() => {
            eprintln!("!!!! JOB {name} WAS SKIPPED: {error:#}");
            (Outcome::Skipped, format!("SKIPPED: {error}"))
        }
        Err(error) => {
            job.tally.failed = job.tally.failed.max(1);
            (Outcome::Failed, format!("FAILED: {error:#}"))
        }
    };
    if job.tally.failed > 0 {
        outcome = Outcome::Failed;
    }

    // The lock keeps the other running job's lines out of this block.
    let mut stderr = std::io::stderr().lock();
    if outcome == Outcome::Failed || job.always_print_log {
        stderr.write_all(&std::fs::read(&job.log)?)?;
    } else {
        for notice in &job.tally.skip_notices {
            writeln!(stderr, "skipped: {notice}")?;
        }
    }
    let seconds = start.elapsed().as_secs();
    writeln!(stderr, "== {name} {outcome} after {seconds} s")?;
    Ok(Row { name, outcome, tally: job.tally, seconds, note })
}
