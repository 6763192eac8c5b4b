//! Counts the host instructions of a warm launch and other operations, with valgrind's callgrind and no GPU.
//!
//! ```sh
//! cargo run --release -p twinlane-instructions
//! ```
//!
//! With a case's name as its argument, the program runs that case without valgrind, for use under any profiler.

mod cases;
mod null;

use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::cases::{CASES, Fixture, OPERATIONS};

fn main() -> Result<()> {
    if let Some(wanted) = std::env::args().nth(1) {
        let names: Vec<_> = CASES.iter().map(|(name, _)| *name).collect();
        let found = CASES.iter().find(|(name, _)| *name == wanted);
        let (_, case) =
            found.with_context(|| format!("there is no case `{wanted}`; choose from {names:?}"))?;
        return Ok(case(&mut Fixture::new()?)?);
    }
    ensure!(!cfg!(debug_assertions), "a debug build's counts mean nothing; pass --release");
    println!("{:<22} instructions", "case");
    for (name, _) in CASES {
        println!("{name:<22} {:>12}", count(name)? / OPERATIONS);
    }
    Ok(())
}

/// Runs one case under callgrind, and returns the instructions of its counted loop.
fn count(case: &str) -> Result<usize> {
    let profile = tempfile::NamedTempFile::new()?;
    let status = Command::new("valgrind")
        .args(["--quiet", "--tool=callgrind", "--toggle-collect=*::counted_loop"])
        .arg(format!("--callgrind-out-file={}", profile.path().display()))
        .arg(std::env::current_exe()?)
        .arg(case)
        .status()
        .context("cannot start `valgrind`; is it installed?")?;
    ensure!(status.success(), "case `{case}` failed ({status})");
    let profile = std::fs::read_to_string(profile.path())?;
    let total = profile.lines().find_map(|line| line.strip_prefix("totals: "));
    let total = total.context("callgrind's output has no total")?.parse()?;
    ensure!(total > 0, "callgrind did not find the counted loop");
    Ok(total)
}
