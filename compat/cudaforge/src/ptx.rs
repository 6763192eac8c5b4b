//! Modules, which Rust loads as it would load PTX.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use twinlane_build::compat;
use twinlane_compat_common::ModuleText;

use crate::{Error, KernelBuilder, Result};

/// The modules that [`KernelBuilder::build_ptx`] wrote.
#[derive(Debug)]
pub struct PtxOutput {
    paths: Vec<PathBuf>,
}

impl KernelBuilder {
    /// Writes `NAME.ptx` for each `NAME.cu`. The file is not PTX: it holds the source and its headers, and a binary for
    /// each target in `TWINLANE_PRECOMPILE`. The stand-in for cudarc loads it on any device.
    pub fn build_ptx(&self) -> Result<PtxOutput> {
        let files = self.begin()?;
        let folder = self.output_folder()?;
        fs::create_dir_all(&folder)?;
        let folder = std::path::absolute(folder)?;
        let mut paths = Vec::new();
        for file in &files {
            let path = folder.join(file.with_extension("ptx").file_name().unwrap_or_default());
            if let Some(earlier) = paths.iter().position(|other| *other == path) {
                return Err(Error::InvalidConfig(format!(
                    "{} and {} would both become {}; rename one, or build them apart",
                    files[earlier].display(),
                    file.display(),
                    path.display()
                )));
            }
            paths.push(path);
        }

        let targets = compat::targets_from_environment();
        let texts = compat::side_by_side(&files, |_, file| self.module_text(file, &targets));
        for ((file, path), text) in files.iter().zip(&paths).zip(texts) {
            let failed = |error: twinlane::Error| Error::CompilationFailed {
                path: file.clone(),
                message: error.to_string(),
            };
            fs::write(path, text.map_err(failed)?)?;
        }
        Ok(PtxOutput { paths })
    }

    fn module_text(&self, file: &Path, targets: &[String]) -> twinlane::Result<String> {
        let device_side = compat::device_side(&self.twinlane_build(), file)?;
        println!("cargo:rerun-if-changed={}", file.display());
        let flags = self.flags();
        let mut module = ModuleText {
            file_name: device_side.file_name,
            source: device_side.source,
            defines: flags.defines,
            fast_math: flags.fast_math,
            ..ModuleText::default()
        };
        for header in device_side.headers {
            println!("cargo:rerun-if-changed={}", header.path.display());
            module.headers.insert(header.name, header.text);
        }
        for target in targets {
            module.precompile(target)?;
        }
        Ok(module.to_text())
    }
}

impl PtxOutput {
    /// Writes Rust source that has a `&str` constant for each module, named as its file is, in capitals.
    pub fn write<P: AsRef<Path>>(&self, out: P) -> Result<()> {
        let mut constants = String::new();
        for path in &self.paths {
            let name = path
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .to_uppercase()
                .replace(['.', '-'], "_");
            // Some scripts write the constants into their crate's sources, where the path must not be this machine's.
            let location = match std::env::var_os("OUT_DIR").and_then(|dir| path.strip_prefix(dir).ok()) {
                Some(inside) => format!("concat!(env!(\"OUT_DIR\"), \"/\", {inside:?})"),
                None => format!("{path:?}"),
            };
            _ = writeln!(constants, "pub const {name}: &str = include_str!({location});");
        }
        // Writing the same text into the sources would make cargo build again, each time.
        if fs::read_to_string(&out).ok().as_ref() != Some(&constants) {
            fs::write(out, constants)?;
        }
        Ok(())
    }
}
