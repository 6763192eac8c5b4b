//! Launching this crate's own kernels, which are in `kernels.cu`.

use twinlane::compat::{RawArgument, launch_raw_arguments};
use twinlane::{CompileOptions, Grid};

use crate::coded::Coded;
use crate::driver::CudaStream;
use crate::driver::result::Result;
use crate::types::CudaTypeName;

pub const THREADS: usize = 256;
const MAX_BLOCKS: usize = 1024;

/// Launches the instance of the template `name` for `T`, with threads for `count` elements. Each argument is an address or
/// an integer.
///
/// # Safety
///
/// The arguments are what the kernel needs.
pub unsafe fn launch<T: CudaTypeName>(
    stream: &CudaStream,
    name: &str,
    count: usize,
    arguments: &[u64],
) -> Result {
    let target = stream.target()?;
    if count == 0 {
        return Ok(());
    }
    let open = stream.ctx.open;
    let module = match open.own_kernels.get() {
        Some(module) => module,
        None => {
            let options = CompileOptions::new().file_name("kernels.cu").lazy(true);
            let module = open.device.compile_with(include_str!("kernels.cu"), &options).coded()?;
            open.own_kernels.get_or_init(|| module)
        }
    };
    let kernel = module.kernel(&format!("{name}<{}>", T::NAME)).coded()?;
    let grid = Grid::blocks(count.div_ceil(THREADS).min(MAX_BLOCKS), 1, 1).threads(THREADS, 1, 1);
    let arguments: Vec<_> =
        arguments.iter().map(|word| RawArgument::Bytes(bytemuck::bytes_of(word))).collect();
    // SAFETY: the caller's.
    unsafe { launch_raw_arguments(&target, &kernel, grid, &arguments, &[], false) }.coded()
}
