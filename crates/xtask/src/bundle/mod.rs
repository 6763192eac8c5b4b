//! `cargo xtask bundle`: stripped programs and a runner script, for a GPU machine that has no Rust.

mod candle;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cargo::{self, Target};
use crate::process;

/// Packages whose tests and programs never reach a GPU.
const HOST_ONLY: [&str; 5] =
    ["xtask", "twinlane-instructions", "amd-interpreter", "hsa-standin", "twinlane-sim"];

#[derive(clap::Args)]
pub struct Options {
    /// Pack only these tests, examples and programs, such as `conformance,twinlane-bench`.
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Vec<String>,
    /// The cargo profile. `dev` builds sooner, but is no use for benchmarks.
    #[arg(long, default_value = "release")]
    profile: String,
    /// Also pack candle's tests, and the two programs of the benchmark's `candle_` rows. This fetches NVIDIA's toolkit.
    #[arg(long)]
    candle: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let targets = select(cargo::targets()?, &options.only)?;

    // The whole workspace is named so that features, and so the build, are the same for any selection.
    let mut build = cargo::command();
    build.args(["build", "--workspace", "--profile", &options.profile]);
    for target in &targets {
        build.arg(format!("--{}={}", target.kind, target.name));
    }
    let built = cargo::build(&mut build)?;

    let bundle = cargo::root().join("bundle");
    if bundle.exists() {
        fs::remove_dir_all(&bundle)?;
    }
    for target in &targets {
        let artifact = built
            .iter()
            .find(|artifact| artifact.target.src_path == target.source)
            .with_context(|| format!("cargo did not build `{}`", target.name))?;
        let packed = bundle.join(packed_path(target));
        fs::create_dir_all(packed.parent().unwrap_or(&bundle))?;
        process::run(Command::new("strip").arg("-o").arg(&packed).arg(&artifact.filenames[0]))?;
    }
    if options.candle {
        candle::pack(&bundle)?;
    }
    fs::copy(cargo::root().join("crates/xtask/src/bundle-run.sh"), bundle.join("run"))?;
    println!("bundle/ is packed. Start with `bundle/run --help`.");
    Ok(())
}

fn select(mut targets: Vec<Target>, only: &[String]) -> Result<Vec<Target>> {
    targets.retain(|target| {
        matches!(&*target.kind, "test" | "example" | "bin") && !HOST_ONLY.contains(&&*target.package)
    });
    let names: Vec<String> = targets.iter().map(packed_name).collect();
    for name in only {
        ensure!(
            names.contains(name),
            "nothing to bundle is called `{name}`; there are: {}",
            names.join(", ")
        );
    }
    targets.retain(|target| only.is_empty() || only.contains(&packed_name(target)));
    ensure!(!targets.is_empty(), "the workspace has nothing to bundle");
    Ok(targets)
}

/// The runner starts whatever is in a kind's folder, so a library goes elsewhere.
fn packed_path(target: &Target) -> PathBuf {
    let name = packed_name(target);
    let path = if target.is_shared { format!("lib/lib{name}.so") } else { format!("{}/{name}", target.kind) };
    path.into()
}

/// Two members may each have a test of one name, so a member's test is prefixed with the member: `cuda-backend`.
fn packed_name(target: &Target) -> String {
    match target.package.strip_prefix("twinlane-") {
        Some(member) if target.kind != "bin" && member != target.name => format!("{member}-{}", target.name),
        _ => target.name.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_example_that_is_a_library_is_not_among_the_programs() {
        let only = ["dlpack", "conjugate_gradient"].map(String::from);
        let mut paths: Vec<_> =
            select(cargo::targets().unwrap(), &only).unwrap().iter().map(packed_path).collect();
        paths.sort();
        assert_eq!(paths, ["example/conjugate_gradient", "lib/libdlpack.so"].map(PathBuf::from));
    }
}
