//! The jobs that execute AMD's machine code on the interpreter.

use anyhow::Result;

use super::job::Job;
use super::{compat, launchers};
use crate::fetch::{Unavailable, packages};
use crate::vendor::{self, Hip, Processor};

/// The modules of the suite whose tests compute something.
const COMPUTING: &str = "kernels:: portability:: random:: gemm::builtin:: interpreter:: released::";

/// The interpreter's faults, and whatever it has shown to be wrong on AMD.
const QUICK: &str = "interpreter:: portability::exact:: portability::waiting:: portability::math:: \
                     portability::random_kernels:: portability::ptx::matrix";

/// The tests that need rocBLAS.
const PRODUCTS: &str = "gemm:: decoder:: graphs::update::launches::";

pub fn quick(job: &mut Job) -> Result<()> {
    job.set("TWINLANE_BACKEND", "hip");
    for processor in [Processor::Gfx942, Processor::Gfx1100] {
        job.set_all(Hip::V6_3.executing(processor)?);
        job.test(&format!("--test conformance -- {QUICK}"))?;
    }
    Ok(())
}

pub fn whole(job: &mut Job, processor: Processor, release: Hip) -> Result<()> {
    job.set_all(release.executing(processor)?);
    job.set("TWINLANE_BACKEND", "hip");
    job.test(&format!("--test conformance -- {COMPUTING}"))?;
    job.test("--example conjugate_gradient")?;
    job.with_own_settings(launchers::with_inline_ptx)?;
    job.with_own_settings(candle_kernels)?;
    job.with_own_settings(compat::candle_on_interpreter)?;
    products(job, processor)
}

fn candle_kernels(job: &mut Job) -> Result<()> {
    job.set("TWINLANE_CANDLE_KERNELS", packages::CANDLE_KERNELS.get()?.join("candle-kernels"));
    job.set("HSA_STANDIN_CHECK_CODE", "1");
    job.test("--test conformance -- --ignored candle:: --skip every_target")
}

/// Only the release that has rocBLAS runs here, so the job does this last.
fn products(job: &mut Job, processor: Processor) -> Result<()> {
    match vendor::with_rocblas(processor) {
        Ok(variables) => job.set_all(variables),
        Err(error) if error.is::<Unavailable>() => {
            job.tally.skip_notices.push(format!("rocBLAS: {error}"));
            return Ok(());
        }
        Err(error) => return Err(error),
    }
    job.test(&format!(
        "--test conformance -- {PRODUCTS} --skip gemm::builtin::random --skip gemm::builtin::large"
    ))
}
