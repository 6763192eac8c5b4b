//! Static libraries of launchers.

use std::fs;
use std::path::PathBuf;

use twinlane_build::compat;
use twinlane_compat_common::LAUNCHER_ARCH_OFF_NVIDIA;

use crate::{Error, KernelBuilder, Result};

/// A static library with no members.
const EMPTY_ARCHIVE: &str = "!<arch>\n";

impl KernelBuilder {
    /// Builds the files' host code into a static library, such as `OUT_DIR/libkernels.a`, which the script then links.
    ///
    /// The library holds the kernels' source, and their binaries for the targets in `TWINLANE_PRECOMPILE`. Its calls of the
    /// CUDA runtime API go to Twinlane, which the stand-in for cudarc brings into the program.
    pub fn build_lib<P: Into<PathBuf>>(&self, out_file: P) -> Result<()> {
        let path = out_file.into();
        let files = self.begin()?;
        let folder = std::path::absolute(&path)?.parent().map(PathBuf::from).unwrap_or_default();
        fs::create_dir_all(&folder)?;
        // Scripts ask for NVIDIA's runtime by name, and add this folder to the linker's search.
        fs::write(folder.join("libcudart.a"), EMPTY_ARCHIVE)?;
        if files.is_empty() {
            return Ok(fs::write(path, EMPTY_ARCHIVE)?);
        }
        let mut build = self.twinlane_build();
        build.files(files).cuda_arch(LAUNCHER_ARCH_OFF_NVIDIA);
        compat::library(&build, &path)
            .map_err(|error| Error::CompilationFailed { path, message: error.to_string() })
    }
}
