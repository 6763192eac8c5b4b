//! The errors of a build.

use std::fmt;
use std::path::PathBuf;

/// The result of this crate's functions.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a build failed. Some variants exist only for build scripts that match on them.
#[derive(thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("no nvcc: {0}")]
    NvccNotFound(String),
    #[error("no CUDA toolkit in {0}")]
    CudaToolkitNotFound(PathBuf),
    #[error("{0}")]
    ComputeCapDetectionFailed(String),
    #[error("cannot build {path}: {message}")]
    CompilationFailed { path: PathBuf, message: String },
    #[error("{0}")]
    LinkingFailed(String),
    #[error("there is no source {0}")]
    SourcePathNotFound(PathBuf),
    #[error("{0}")]
    GitOperationFailed(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("{0}")]
    CacheError(String),
    #[error("{0}")]
    InvalidConfig(String),
}

/// A build script that returns an error prints this form, so a compiler's log keeps its lines.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
