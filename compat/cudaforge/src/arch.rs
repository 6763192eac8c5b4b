//! Compute capabilities, by which build scripts choose sources and macros.
//!
//! Nothing is built for the compute capability, since kernels are compiled for the device that runs them.

use std::{env, fmt};

use crate::{Error, Result};

/// What is reported without `CUDA_COMPUTE_CAP`. It has bfloat16 and 8-bit floats, so a script leaves no kernel out.
const DEFAULT_COMPUTE_CAP: usize = 89;

/// An NVIDIA architecture, such as `sm_90a`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GpuArch {
    /// The compute capability without its point, such as 90.
    pub base: usize,
    /// `a` or `f`, for features that later architectures lack.
    pub suffix: Option<String>,
}

impl GpuArch {
    /// An architecture with no suffix.
    pub fn new(base: usize) -> Self {
        Self { base, suffix: None }
    }

    /// An architecture with a suffix.
    pub fn with_suffix(base: usize, suffix: &str) -> Self {
        Self { base, suffix: Some(suffix.into()) }
    }

    /// The architecture with all features of its GPUs, which from Hopper on takes the suffix `a`.
    pub fn auto_suffix(base: usize) -> Self {
        if base >= 90 { Self::with_suffix(base, "a") } else { Self::new(base) }
    }

    /// Reads forms such as `86`, `8.6`, `90a` and `sm_90a`.
    pub fn parse(text: &str) -> Result<Self> {
        let name = text.trim().to_lowercase().replace('.', "");
        let name = name.trim_start_matches("sm_");
        let digits = name.trim_end_matches(['a', 'f']);
        match (digits.parse(), &name[digits.len()..]) {
            (Ok(base), "") => Ok(Self::auto_suffix(base)),
            (Ok(base), suffix) => Ok(Self::with_suffix(base, suffix)),
            (Err(_), _) => Err(Error::ComputeCapDetectionFailed(format!(
                "`{text}` is no compute capability; give one such as 86 or 90a"
            ))),
        }
    }

    /// The compute capability without its point.
    pub fn base(&self) -> usize {
        self.base
    }

    /// The name that nvcc has for the architecture.
    pub fn to_nvcc_arch(&self) -> String {
        format!("sm_{self}")
    }

    /// nvcc's argument that builds for the architecture.
    pub fn to_gencode_arg(&self) -> String {
        format!("-gencode=arch=compute_{self},code=sm_{self}")
    }
}

impl fmt::Display for GpuArch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.base, self.suffix.as_deref().unwrap_or_default())
    }
}

impl From<usize> for GpuArch {
    fn from(base: usize) -> Self {
        Self::auto_suffix(base)
    }
}

/// The value of `CUDA_COMPUTE_CAP`, else 8.9. No GPU is asked, since the program may run on any.
pub fn detect_compute_cap() -> Result<GpuArch> {
    println!("cargo:rerun-if-env-changed=CUDA_COMPUTE_CAP");
    match env::var("CUDA_COMPUTE_CAP") {
        Ok(text) if !text.trim().is_empty() => GpuArch::parse(&text),
        _ => Ok(GpuArch::new(DEFAULT_COMPUTE_CAP)),
    }
}

/// The name that nvcc has for a compute capability.
pub fn get_gpu_arch_string(compute_cap: usize) -> String {
    GpuArch::auto_suffix(compute_cap).to_nvcc_arch()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings_are_read() {
        for (text, name) in [("86", "sm_86"), (" 8.6\n", "sm_86"), ("90", "sm_90a"), ("SM_120f", "sm_120f")] {
            assert_eq!(GpuArch::parse(text).unwrap().to_nvcc_arch(), name);
        }
        assert!(
            GpuArch::parse("gfx942").unwrap_err().to_string().contains("`gfx942` is no compute capability")
        );
    }
}
