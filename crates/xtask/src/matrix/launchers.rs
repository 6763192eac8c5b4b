//! The jobs on host code: whole programs, and the `.cu` files of published crates. None of those files is committed.

use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use super::compilers::use_both_compilers;
use super::job::Job;
use crate::fetch::{Download, packages};
use crate::process;
use crate::vendor::{self, Hip};

/// One test of the `real-files-*` jobs compiles a thousand kernels.
const REAL_FILES_TIMEOUT: &str = "60m";

/// The crates that `crates/cli/tests/cli/launchers` calls into.
const LAUNCHED_CRATES: [Download; 5] = [
    packages::CANDLE_KERNELS,
    packages::CANDLE_ROTARY,
    packages::MISTRALRS_CORE,
    packages::MISTRALRS_PAGED_ATTN,
    packages::MISTRALRS_QUANT,
];
/// The further crates of `crates/cli/tests/cli/real_files/table.rs`.
const COMPILED_CRATES: [Download; 3] =
    [packages::CANDLE_LAYER_NORM, packages::DFDX, packages::LLAMA_CPP_SYS_2];

pub fn on_both_backends(job: &mut Job) -> Result<()> {
    let _crates = provide_crates(job, &LAUNCHED_CRATES)?;
    let tests = "--test cli -- --include-ignored launchers:: run::";
    job.set("TWINLANE_BACKEND", "sim").test(tests)?;
    job.set_all(Hip::V6_3.over_standin()?);
    job.set("TWINLANE_BACKEND", "hip").test(tests)
}

/// The launchers whose kernels have inline PTX or `wmma`, on the backend that the job has already chosen.
pub fn with_inline_ptx(job: &mut Job) -> Result<()> {
    let _crates = provide_crates(job, &LAUNCHED_CRATES)?;
    job.test("--test cli -- --ignored launchers::real_ptx::")
}

pub fn listed_files(job: &mut Job, target: &str) -> Result<()> {
    use_both_compilers(job)?;
    job.set("TWINLANE_TEST_TARGETS", target);
    test_real_files(job, "listed")
}

pub fn other_files(job: &mut Job) -> Result<()> {
    job.set_all(vendor::nvrtc()?);
    test_real_files(job, "others")
}

fn test_real_files(job: &mut Job, module: &str) -> Result<()> {
    let _crates = provide_crates(job, LAUNCHED_CRATES.iter().chain(&COMPILED_CRATES))?;
    job.set_step_timeout(REAL_FILES_TIMEOUT);
    job.test(&format!("--test cli -- --ignored --nocapture --test-threads 1 real_files::{module}::"))
}

/// Gives the job's tests a folder that holds each crate as `NAME-VERSION`, until the result is dropped.
fn provide_crates<'a>(job: &mut Job, downloads: impl IntoIterator<Item = &'a Download>) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    for download in downloads {
        let package = download.packages[0];
        let name = package.split('@').next().unwrap_or(package);
        let link = folder.path().join(package.replace('@', "-"));
        process::run(Command::new("ln").arg("-s").arg(download.get()?.join(name)).arg(link))?;
    }
    job.set("TWINLANE_TEST_CRATES", folder.path());
    Ok(folder)
}
