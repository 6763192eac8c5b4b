//! The compiler's error.

use super::sys::nvrtcResult;

/// A result code of NVRTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NvrtcError(pub nvrtcResult);

impl std::fmt::Display for NvrtcError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for NvrtcError {}
