//! The job that runs cudarc's own examples and the tests of its safe API on the stand-in.
//!
//! The tests are modules inside cudarc's sources. They are copied unchanged into a package that has the stand-in's modules.
//! Those that the stand-in's README names as unable to run are left out.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use quote::ToTokens;

use crate::cargo;
use crate::fetch::packages;
use crate::matrix::job::Job;

/// The source files with tests of the safe API.
const SOURCES: [&str; 13] = [
    "driver/safe/core",
    "driver/safe/graph",
    "driver/safe/launch",
    "driver/safe/unified_memory",
    "nvrtc/safe",
    "curand/safe",
    "cublas/safe/asum",
    "cublas/safe/gemm",
    "cublas/safe/gemv",
    "cublas/safe/grouped_gemm",
    "cublas/safe/mod",
    "cublaslt/safe",
    "nccl/safe",
];

/// This example loads PTX, which only an NVIDIA GPU runs.
const NEEDS_NVIDIA: &str = "sin.ptx";

const MANIFEST: &str = r#"[workspace]
[package]
name = "cudarc-own"
edition = "2021"
[features]
default = ["std", "nvrtc", "f16"]
std = []
nvrtc = []
f16 = []
[dependencies]
half = "2"
"#;

pub fn check(job: &mut Job) -> Result<()> {
    let package = super::target_dir().join("cudarc-own");
    let examples = write_package(&package)?;
    super::prepare(job);
    job.set_folder(&package);
    job.test_packages("--release --lib")?;
    job.require(cargo::program(), "build --release --examples")?;
    for name in examples {
        if fs::read_to_string(package.join(format!("examples/{name}.rs")))?.contains(NEEDS_NVIDIA) {
            job.tally.skip_notices.push(format!("{name}: it loads PTX, which needs an NVIDIA GPU"));
        } else {
            job.check(super::target_dir().join("release/examples").join(name), "")?;
        }
    }
    Ok(())
}

/// Returns the names of the package's examples.
fn write_package(package: &Path) -> Result<Vec<String>> {
    let cudarc = packages::CUDARC.get()?.join("cudarc");
    let readme = fs::read_to_string(super::folder().join("cudarc/README.md"))?;
    let (_, unable) =
        readme.split_once("## cudarc's own tests").context("the README lacks its list of tests")?;
    let is_unable = |name: &str| unable.contains(&format!("`{name}`"));

    if package.exists() {
        fs::remove_dir_all(package)?;
    }
    fs::create_dir_all(package.join("src"))?;
    fs::create_dir_all(package.join("examples"))?;
    let stand_in = super::folder().join("cudarc");
    fs::write(package.join("Cargo.toml"), format!("{MANIFEST}cudarc = {{ path = {stand_in:?} }}\n"))?;

    let mut library = String::from("#![allow(warnings)]\npub use cudarc::*;\n");
    for source in SOURCES {
        let module = source.split('/').next().unwrap_or_default();
        let tests = tests_of(&fs::read_to_string(cudarc.join(format!("src/{source}.rs")))?, is_unable)?;
        let imports = format!(
            "pub use cudarc::{module}::{{*, result, sys}}; pub use cudarc::driver::*; pub use std::sync::Arc;"
        );
        writeln!(library, "mod {} {{ {imports} {tests} }}", source.replace('/', "_"))?;
    }
    fs::write(package.join("src/lib.rs"), library)?;

    let mut examples = Vec::new();
    for entry in fs::read_dir(cudarc.join("examples"))? {
        let entry = entry?;
        let file = entry.file_name().to_string_lossy().into_owned();
        let example = file.strip_suffix(".rs");
        if !example.is_some_and(is_unable) {
            fs::copy(entry.path(), package.join("examples").join(&file))?;
            examples.extend(example.map(String::from));
        }
    }
    ensure!(!examples.is_empty(), "cudarc has no examples");
    Ok(examples)
}

/// The module `tests` of a source, without the functions that cannot run.
fn tests_of(source: &str, is_unable: impl Fn(&str) -> bool) -> Result<String> {
    for item in syn::parse_file(source)?.items {
        if let syn::Item::Mod(mut module) = item
            && module.ident == "tests"
            && let Some((_, items)) = &mut module.content
        {
            items.retain(
                |item| !matches!(item, syn::Item::Fn(test) if is_unable(&test.sig.ident.to_string())),
            );
            return Ok(module.to_token_stream().to_string());
        }
    }
    anyhow::bail!("one of cudarc's sources has no tests")
}
