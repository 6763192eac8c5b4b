//! The listed files give all their kernels, for each of `TWINLANE_TEST_TARGETS`.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};
use twinlane::Binary;

use super::Crate;
use super::table::CRATES;
use crate::command::program;

/// A file with more kernels than this takes a compiler a quarter of an hour, so only a sample of them is compiled.
const MAX_KERNELS: usize = 1000;
/// The distance between a sample's instances. An odd one varies every template argument that is a `bool`.
const SAMPLE_STEP: usize = 37;

#[test]
#[ignore = "needs the crates"]
fn each_file_gives_all_its_kernels() {
    let mut failures = 0;
    for target in &targets() {
        for package in CRATES {
            for &(file, expected) in package.listed {
                let path = package.listed_path(file);
                // With NVIDIA's CUB, from CCCL 3.1 on, this file leaves out one of its kernels.
                let expected = expected - usize::from(file == "argsort.cu" && target.starts_with("sm_"));
                let check = if expected > MAX_KERNELS {
                    check_sample(package, &path, target, expected)
                } else {
                    check_whole(package, &path, target, expected)
                };
                failures += usize::from(check.is_err());
                let verdict = check.unwrap_or_else(|error| format!("FAILED: {error:#}"));
                println!("{target} {} {file}: {verdict}", package.name);
            }
        }
    }
    assert_eq!(failures, 0);
}

fn targets() -> Vec<String> {
    env::var("TWINLANE_TEST_TARGETS")
        .expect("set TWINLANE_TEST_TARGETS")
        .split(',')
        .map(String::from)
        .collect()
}

fn compile(package: &Crate, file: &Path, target: &str) -> Command {
    let mut command = Command::new(program());
    command.arg("compile").arg(file).args(["--target", target]);
    for dir in package.include_dirs {
        command.arg("-I").arg(package.path(dir));
    }
    for (name, value) in (package.defines)() {
        command.arg(format!("-D{name}={value}"));
    }
    command
}

fn check_whole(package: &Crate, file: &Path, target: &str, expected: usize) -> Result<String> {
    let output = compile(package, file, target).output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    let found = String::from_utf8(output.stdout)?.lines().count();
    ensure!(output.status.success() && found == expected, "{found} of {expected} kernels\n{log}");
    Ok(format!("{found} kernels"))
}

fn check_sample(package: &Crate, file: &Path, target: &str, expected: usize) -> Result<String> {
    let instances = package.instances(file)?;
    ensure!(instances.len() == expected, "{} of {expected} instances", instances.len());
    let options = package.options(file, instances.iter().step_by(SAMPLE_STEP));
    let compiled = Binary::compile(&fs::read_to_string(file)?, target, &options)?.signatures().count();
    ensure!(compiled == expected.div_ceil(SAMPLE_STEP), "the sample gave {compiled} kernels");
    Ok(format!("{expected} kernels found, {compiled} compiled"))
}
