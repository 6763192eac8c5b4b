//! Finds the GPU tests in candle's published packages, and lists them as modules for `tests/candle.rs`.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use serde_json::Value;

/// Each package's test files that have GPU tests.
const TEST_FILES: [(&str, &[&str]); 2] = [
    (
        "candle-core",
        &[
            "bilinear_tests",
            "conv_tests",
            "grad_tests",
            "layout_tests",
            "matmul_tests",
            "pool_tests",
            "quantized_tests",
            "tensor_tests",
        ],
    ),
    ("candle-nn", &["ops"]),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=Cargo.toml");
    let mut cargo = Command::new(env::var("CARGO")?);
    let output =
        cargo.args(["metadata", "--format-version=1", "--filter-platform", &env::var("TARGET")?]).output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    let metadata: Value = serde_json::from_slice(&output.stdout)?;
    let packages = metadata["packages"].as_array().ok_or("cargo lists no packages")?;

    let mut modules = String::new();
    for (name, files) in TEST_FILES {
        let package = packages.iter().find(|package| package["name"] == name);
        let manifest = package
            .and_then(|package| package["manifest_path"].as_str())
            .ok_or("cargo does not list candle")?;
        for file in files {
            let path = Path::new(manifest).with_file_name("tests").join(file).with_extension("rs");
            writeln!(modules, "#[path = {path:?}]\nmod {file};")?;
        }
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("tests.rs"), modules)?)
}
