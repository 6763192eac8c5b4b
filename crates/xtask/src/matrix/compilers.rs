//! The jobs that compile kernels with the vendors' real compilers.

use std::process::Command;

use anyhow::{Result, ensure};

use super::job::Job;
use crate::fetch::packages;
use crate::vendor::{self, Hip};
use crate::{cargo, process};

pub fn nvrtc(job: &mut Job) -> Result<()> {
    job.set_all(vendor::nvrtc()?);
    job.test("--lib -- overlap::tests")?;
    job.test("--test cli -- --ignored nvrtc")
}

pub fn hiprtc(job: &mut Job, release: Hip) -> Result<()> {
    job.set_all(release.unchanged()?);
    job.test("--test cli -- --ignored hiprtc")
}

/// Compiles every `.cu` file of the repository for both vendors.
pub fn every_kernel_file(job: &mut Job) -> Result<()> {
    let twinlane = cargo::build_twinlane_command()?;
    let mut find = Command::new("find");
    find.args(["crates", "examples", "src", "tests", "-name", "*.cu"]).current_dir(cargo::root());
    let files = process::output(&mut find)?;
    ensure!(!files.is_empty(), "there is no kernel file");
    use_both_compilers(job)?;
    for file in files.lines() {
        for target in ["sm_90", "gfx942"] {
            job.check(&twinlane, &format!("compile {file} --target {target}"))?;
        }
    }
    Ok(())
}

pub fn candle(job: &mut Job) -> Result<()> {
    use_both_compilers(job)?;
    job.set("TWINLANE_CANDLE_KERNELS", packages::CANDLE_KERNELS.get()?.join("candle-kernels"));
    job.set("TWINLANE_TEST_TARGETS", "sm_90,gfx942");
    job.set("TWINLANE_BACKEND", "sim");
    job.test("--test conformance -- --ignored candle::")?;
    job.set("TWINLANE_SIM_WARP", "64");
    job.test("--test conformance -- --ignored candle:: --skip every_target")
}

pub fn use_both_compilers(job: &mut Job) -> Result<()> {
    job.set_all(vendor::nvrtc()?);
    job.set_all(Hip::V6_3.unchanged()?);
    Ok(())
}
