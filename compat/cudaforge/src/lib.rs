//! This is not cudaforge. It has the API of cudaforge's builder, and builds CUDA files with Twinlane, for the stand-in for
//! cudarc. It needs a C++ compiler for libraries of launchers, and no CUDA toolkit or GPU.

mod arch;
mod builder;
mod error;
mod library;
mod ptx;
mod sources;

pub use self::arch::{GpuArch, detect_compute_cap, get_gpu_arch_string};
pub use self::builder::KernelBuilder;
pub use self::error::{Error, Result};
pub use self::ptx::PtxOutput;

/// Another name for [`KernelBuilder`].
pub type Builder = KernelBuilder;
/// Another name for [`PtxOutput`].
pub type Bindings = PtxOutput;
