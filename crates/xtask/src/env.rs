//! `cargo xtask env`: the shell exports that point at the vendors' real libraries.

use anyhow::Result;

use crate::process::quote;
use crate::vendor::{self, Hip, Processor};

#[derive(clap::Args)]
pub struct Options {
    /// The release of HIP. The programs of 6.4 and 7.2 must be started by `cargo run` or `cargo test`.
    #[arg(long, value_name = "RELEASE", default_value = "6.3")]
    hip: Hip,
    /// Leave the HSA stand-in out, so that HIP sees only real cards.
    #[arg(long)]
    no_standin: bool,
    /// Have the stand-in present this processor, and execute AMD's machine code in place of the simulator's build.
    #[arg(long, value_name = "PROCESSOR", conflicts_with_all = ["no_standin", "rccl"])]
    execute: Option<Processor>,
    /// HIP 7.2 with its rocBLAS, whose kernels only `--execute` can run.
    #[arg(long, requires = "execute", conflicts_with = "hip")]
    rocblas: bool,
    /// HIP 7.2 over the stand-in, with its RCCL.
    #[arg(long, conflicts_with_all = ["hip", "no_standin"])]
    rccl: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let hip = if options.rccl {
        vendor::rccl::over_standin()?
    } else if options.no_standin {
        options.hip.unchanged()?
    } else if let Some(processor) = options.execute {
        if options.rocblas { vendor::with_rocblas(processor)? } else { options.hip.executing(processor)? }
    } else {
        options.hip.over_standin()?
    };
    for (name, value) in [hip, vendor::nvrtc()?].concat() {
        let old_value =
            if name == "LD_LIBRARY_PATH" { r#""${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}""# } else { "" };
        println!("export {name}={}{old_value}", quote(value));
    }
    Ok(())
}
