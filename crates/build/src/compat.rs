//! What the stand-in for cudaforge needs of this crate. It is no part of the API, and changes without notice.

use std::path::Path;
use std::{env, fs};

use twinlane::Result;
use twinlane_backend::error;

use crate::Build;
pub use crate::embed::{DeviceSide, Header};
pub use crate::unit::side_by_side;

/// The targets that `TWINLANE_PRECOMPILE` names. Cargo builds again when the variable changes.
pub fn targets_from_environment() -> Vec<String> {
    println!("cargo:rerun-if-env-changed=TWINLANE_PRECOMPILE");
    let list = env::var("TWINLANE_PRECOMPILE").unwrap_or_default();
    list.split(',').map(str::trim).filter(|target| !target.is_empty()).map(String::from).collect()
}

/// A file's text with the user's headers. No C++ compiler runs.
pub fn device_side(build: &Build, file: &Path) -> Result<DeviceSide> {
    DeviceSide::gather(build, file, &[], &[])
}

/// Builds a static library at `path`, and leaves the linking to the build script.
///
/// The files are another project's, so one whose kernels do not compile for a precompiled target only gives a warning.
pub fn library(build: &Build, path: &Path) -> Result<()> {
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let objects = Build { may_lack_binaries: true, ..build.clone() }.compile_objects(&name)?;
    let failed = |cause: String| error!(Io, "cannot make the library {}: {cause}", path.display());
    let folder = tempfile::tempdir().map_err(|cause| failed(cause.to_string()))?;
    let mut archive = cc::Build::new();
    archive.cpp(true).objects(objects).cargo_metadata(false).out_dir(folder.path());
    archive.try_compile("objects").map_err(|cause| failed(cause.to_string()))?;
    fs::copy(folder.path().join("libobjects.a"), path).map_err(|cause| failed(cause.to_string()))?;
    Ok(())
}
