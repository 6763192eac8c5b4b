//! The programs of `compat/` for a bundle.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::fetch::packages;
use crate::{cargo, process};

/// Stock candle is built for Hopper, unless `CUDA_COMPUTE_CAP` names another card.
const COMPUTE_CAP: &str = "90";

pub fn pack(bundle: &Path) -> Result<()> {
    let mut ours = build_in("compat");
    ours.args([
        "--workspace",
        "--features=models",
        "--bin=candle-speed",
        "--test=candle",
        "--test=models",
        "--test=stand_in",
    ]);
    let packed = [
        ("candle-speed", "candle/candle-speed"),
        ("candle", "test/candle-own"),
        ("models", "test/candle-models"),
        ("stand_in", "test/cudarc-stand-in"),
    ];
    strip_into(bundle, &mut ours, &packed)?;

    let toolkit = packages::CUDA_TOOLKIT.get()?;
    let home = toolkit.join("targets/x86_64-linux");
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut stock = build_in("compat/candle/stock");
    stock.env(
        "PATH",
        std::env::join_paths([toolkit.join("bin")].into_iter().chain(std::env::split_paths(&path)))?,
    );
    stock.env("LIBRARY_PATH", std::env::join_paths([home.join("lib"), home.join("lib/stubs")])?);
    stock.env("CUDA_HOME", home).env("NVCC", toolkit.join("bin/nvcc"));
    stock.env("CUDA_COMPUTE_CAP", std::env::var_os("CUDA_COMPUTE_CAP").unwrap_or(COMPUTE_CAP.into()));
    strip_into(bundle, &mut stock, &[("candle-speed-stock", "candle/candle-speed-stock")])
}

fn build_in(folder: &str) -> Command {
    let mut build = cargo::command();
    build.current_dir(cargo::root().join(folder)).env("CARGO_TARGET_DIR", cargo::target_dir().join(folder));
    build.args(["build", "--release"]);
    build
}

/// Runs a build. Each pair is the name of one of its programs, and that program's path in the bundle.
fn strip_into(bundle: &Path, build: &mut Command, packed: &[(&str, &str)]) -> Result<()> {
    let built = cargo::build(build)?;
    for (name, path) in packed {
        let program = built
            .iter()
            .filter(|artifact| artifact.target.name == *name)
            .find_map(|artifact| artifact.executable.as_ref());
        let path = bundle.join(path);
        fs::create_dir_all(path.parent().unwrap_or(bundle))?;
        process::run(
            Command::new("strip")
                .arg("-o")
                .arg(path)
                .arg(program.with_context(|| format!("cargo did not build `{name}`"))?),
        )?;
    }
    Ok(())
}
