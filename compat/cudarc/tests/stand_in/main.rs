//! What is particular to the stand-in. cudarc's own tests run on it in the matrix job `cudarc-own`.
//!
//! Without a GPU, set `TWINLANE_BACKEND=sim`. The simulator then also reports each pair of accesses that nothing orders.

mod captures;
mod launches;
mod libraries;
mod loading;
mod memory;

use std::io::Write;
use std::process::Command;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::compile_ptx;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const KERNELS: &str = r#"
typedef unsigned long long u64;
extern "C" __global__ void add(int* sum, const int* x, int by) { sum[threadIdx.x] = x[threadIdx.x] + by; }
extern "C" __global__ void add_at(u64 sum, int by) { ((int*)sum)[threadIdx.x] += by; }
extern "C" __global__ void add_through(const u64* table, int by) { ((int*)table[0])[threadIdx.x] += by; }
extern "C" __global__ void find_null(int* found, float (**functions)(float)) { found[threadIdx.x] = !functions[threadIdx.x]; }
"#;

/// The threads of each launch, and the elements of most slices.
const LEN: usize = 4;
const CONFIG: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (LEN as u32, 1, 1), shared_mem_bytes: 0 };

fn stream() -> Arc<CudaStream> {
    CudaContext::new(0).unwrap().new_stream().unwrap()
}

fn function(stream: &CudaStream, name: &str) -> CudaFunction {
    stream.context().load_module(compile_ptx(KERNELS).unwrap()).unwrap().load_function(name).unwrap()
}

/// Passes the output by `&`, as candle does.
fn add(
    stream: &CudaStream,
    kernel: &CudaFunction,
    sum: &CudaSlice<i32>,
    x: &CudaSlice<i32>,
    by: i32,
) -> Result {
    // SAFETY: both slices have an element for each thread.
    unsafe { stream.launch_builder(kernel).arg(sum).arg(x).arg(&by).launch(CONFIG) }?;
    Ok(())
}

fn twinlane_device() -> twinlane::Device {
    twinlane::Device::open_default().unwrap()
}

fn test_name() -> String {
    std::thread::current().name().unwrap().into()
}

/// Prints past the test runner's capture.
fn skip(reason: &str) {
    writeln!(std::io::stderr().lock(), "\nskipped: {}: {reason}", test_name()).unwrap();
}

/// Runs the calling test again in a process of its own, which `prepare` sets up. Returns true in that process.
fn is_child(prepare: impl FnOnce(&mut Command) -> &mut Command) -> bool {
    if std::env::var_os("IS_CHILD").is_some() {
        return true;
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = prepare(child.args(["--exact", &test_name()]).env("IS_CHILD", "1")).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("ok. 1 passed"), "{printed}");
    false
}
