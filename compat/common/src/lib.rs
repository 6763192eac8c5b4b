//! What the stand-ins for cudarc and cudaforge share. Programs do not use this crate, and it changes without notice.

mod flags;
mod text;

pub use self::flags::Flags;
pub use self::text::ModuleText;

/// The `__CUDA_ARCH__` of launchers' kernels on AMD and the simulator, and so the compute capability that such a
/// device reports.
///
/// A launcher chooses its tiling by the compute capability that Rust passes it, so the two must agree. Compute
/// capability 6.1 is the last without tensor cores. Launchers then multiply integers with `__dp4a`, which AMD has an
/// instruction for, and not with `mma`, which takes shuffles there.
pub const LAUNCHER_ARCH_OFF_NVIDIA: u32 = 610;
