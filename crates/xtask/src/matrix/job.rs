//! One run of a job: its environment, its log and its counts.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::tally::Tally;
use crate::vendor::Variables;
use crate::{cargo, process};

/// No step takes nearly this long unless it hangs.
const STEP_TIMEOUT: &str = "15m";

pub struct Job {
    pub tally: Tally,
    pub log: PathBuf,
    /// Otherwise the log is printed only if the job fails.
    pub always_print_log: bool,
    variables: Variables,
    folder: PathBuf,
    step_timeout: &'static str,
}

impl Job {
    pub fn new(name: &str) -> Result<Self> {
        let folder = cargo::target_dir().join("matrix");
        fs::create_dir_all(&folder)?;
        let log = folder.join(format!("{name}.log"));
        File::create(&log)?;
        // All jobs share one kernel cache.
        let variables = vec![("TWINLANE_CACHE_DIR", folder.join("kernels").into())];
        Ok(Self {
            tally: Tally::default(),
            log,
            always_print_log: false,
            variables,
            folder: cargo::root().into(),
            step_timeout: STEP_TIMEOUT,
        })
    }

    /// Sets a variable for the steps that follow.
    pub fn set(&mut self, name: &'static str, value: impl Into<OsString>) -> &mut Self {
        self.variables.push((name, value.into()));
        self
    }

    /// Sets variables for the steps that follow.
    pub fn set_all(&mut self, variables: Variables) {
        self.variables.extend(variables);
    }

    /// Sets the working directory for the steps that follow.
    pub fn set_folder(&mut self, folder: impl Into<PathBuf>) {
        self.folder = folder.into();
    }

    /// Gives the steps that follow another time limit, as `timeout` reads it.
    pub fn set_step_timeout(&mut self, limit: &'static str) {
        self.step_timeout = limit;
    }

    /// Runs `steps`, and then puts the variables, the folder and the time limit back.
    pub fn with_own_settings(&mut self, steps: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let settings = (self.variables.clone(), self.folder.clone(), self.step_timeout);
        let result = steps(self);
        (self.variables, self.folder, self.step_timeout) = settings;
        result
    }

    /// Runs `cargo test` with these arguments.
    ///
    /// Naming the whole workspace keeps features, and so the build, the same as in `cargo test --workspace`.
    pub fn test(&mut self, arguments: &str) -> Result<()> {
        self.test_packages(&format!("--workspace {arguments}"))
    }

    /// Runs `cargo test` on the packages that the arguments name, for a job that needs a build of its own anyway.
    pub fn test_packages(&mut self, arguments: &str) -> Result<()> {
        let before = self.tally.clone();
        let (success, output) = self.run(cargo::program(), &format!("test --no-fail-fast {arguments}"))?;
        self.tally.add(&output);
        if self.tally.failed == before.failed {
            ensure!(success, "`cargo test {arguments}` did not build, crashed or hung");
            ensure!(self.tally.passed > before.passed, "`cargo test {arguments}` passed no test");
        }
        Ok(())
    }

    /// Runs a program, which counts as one test.
    pub fn check(&mut self, program: impl Into<OsString>, arguments: &str) -> Result<()> {
        let (success, _) = self.run(program.into(), arguments)?;
        self.tally.count(success);
        Ok(())
    }

    /// Counts a check that xtask made itself, and adds its `report` to the log.
    pub fn record(&mut self, success: bool, report: &str) -> Result<()> {
        self.tally.count(success);
        Ok(writeln!(File::options().append(true).open(&self.log)?, "{report}")?)
    }

    /// Like [`check`](Self::check), for a step that the rest of the job builds on. Returns its output.
    pub fn require(&mut self, program: impl Into<OsString>, arguments: &str) -> Result<String> {
        let program = program.into();
        let (success, output) = self.run(program.clone(), arguments)?;
        ensure!(success, "`{} {arguments}` failed", program.display());
        self.tally.passed += 1;
        Ok(output)
    }

    /// Runs one step, and returns whether it succeeded and what it printed.
    pub fn run(&self, program: OsString, arguments: &str) -> Result<(bool, String)> {
        let mut log = File::options().append(true).open(&self.log)?;
        for (name, value) in &self.variables {
            writeln!(log, "# {name}={}", value.display())?;
        }
        writeln!(log, "# {} {arguments}", program.display())?;
        let start = log.metadata()?.len() as usize;

        let mut command = Command::new("timeout");
        cargo::prepare(&mut command);
        command.current_dir(&self.folder);
        // What a developer has exported must not turn one job into another.
        process::remove_variables(&mut command, "TWINLANE_");
        command
            .args(["--verbose", "--kill-after=10", self.step_timeout])
            .arg(program)
            .args(arguments.split_whitespace());
        command.envs(self.variables.iter().cloned()).env("CARGO_TERM_COLOR", "never");
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let status = command.status().context("cannot start `timeout`")?;
        let output = String::from_utf8_lossy(&fs::read(&self.log)?[start..]).into_owned();
        Ok((status.success(), output))
    }
}
