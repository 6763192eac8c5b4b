//! This is not cudarc. It has the names and signatures of cudarc 0.19's safe API, and runs on Twinlane: on NVIDIA GPUs, on AMD
//! GPUs and on a simulator. The README lists the differences.

#[macro_use]
mod macros;

mod cause;
mod coded;
pub mod cublas;
pub mod cublaslt;
pub mod curand;
pub mod driver;
mod kernels;
pub mod nccl;
#[doc(hidden)]
pub mod not_offered;
pub mod nvrtc;
pub mod types;
