//! A device with a stream, and shorthand for the operations that the tests use.

use std::ffi::c_void;
use std::io::Write;
use std::sync::Arc;

use twinlane_backend::*;
use twinlane_compile::{CompileOptions, Program, Target, build};

use crate::vendor;

pub const KERNELS: &str = r#"
__device__ int counter[3];
extern "C" __global__ void add(int* p, int v) { p[threadIdx.x] += v; }
extern "C" __global__ void scale(int* p, int v) { p[threadIdx.x] *= v; }
extern "C" __global__ void count() { counter[0]++; }
"#;

/// Prints that the running test is skipped, bypassing the harness's output capture, and returns `None`.
pub fn skip<T>(why: impl std::fmt::Display) -> Option<T> {
    let thread = std::thread::current();
    let why = why.to_string();
    let line =
        format!("skipped: {}: {}\n", thread.name().unwrap_or("test"), why.lines().next().unwrap_or(""));
    std::io::stderr().write_all(line.as_bytes()).unwrap();
    None
}

/// Skips when the library or the device is absent, unless `TWINLANE_BACKEND` names this backend.
fn present<T>(result: Result<T>) -> Option<T> {
    let demanded = std::env::var("TWINLANE_BACKEND").is_ok_and(|name| name == crate::BACKEND);
    match result {
        Err(e) if !demanded && matches!(e.kind(), ErrorKind::MissingLibrary | ErrorKind::NoDevice) => skip(e),
        result => Some(result.unwrap()),
    }
}

/// The arguments of `add` or `scale`.
pub fn values(data: &Address, value: &i32) -> [*const c_void; 2] {
    [std::ptr::from_ref(data).cast(), std::ptr::from_ref(value).cast()]
}

/// A launch of `add` or `scale` on four integers.
pub fn launch_of(function: RawFunction, values: &[*const c_void; 2]) -> Launch<'_> {
    Launch {
        function,
        grid: [1; 3],
        block: [4, 1, 1],
        shared_memory: 0,
        values,
        sizes: &[8, 4],
        accesses: &[],
        overlap: false,
    }
}

pub struct Rig {
    pub gpu: Arc<dyn Backend>,
    pub stream: RawStream,
}

impl Rig {
    pub fn new() -> Option<Self> {
        Some(Self::on(present(vendor::platform())?.open(0, Context::Primary).unwrap()))
    }

    /// A second card, or else a second context on the first card.
    pub fn second() -> Option<Self> {
        let platform = vendor::platform().unwrap();
        match platform.device_count() {
            1 => match platform.open(0, Context::Separate) {
                Ok(gpu) => Some(Self::on(gpu)),
                Err(error) => skip(error),
            },
            _ => Some(Self::on(platform.open(1, Context::Primary).unwrap())),
        }
    }

    fn on(gpu: Arc<dyn Backend>) -> Self {
        Self { stream: gpu.create_stream(Priority::Normal).unwrap(), gpu }
    }

    pub fn compile(&self, source: &str) -> Program {
        let target = &Target::parse(&self.gpu.properties().architecture).unwrap();
        build(&*vendor::compiler().unwrap(), target, source, &CompileOptions::default()).unwrap()
    }

    pub unsafe fn kernel(&self, name: &str) -> RawFunction {
        let module = self.gpu.load_module(&self.compile(KERNELS).image).unwrap();
        self.gpu.function(module, name).unwrap().0
    }

    /// Launches `add` or `scale` on four integers.
    pub unsafe fn launch(&self, stream: RawStream, function: RawFunction, data: Address, value: i32) {
        self.gpu.launch(stream, &launch_of(function, &values(&data, &value))).unwrap();
    }

    /// Builds a template of `add` or `scale` without a capture. Each step has a kernel, its arguments and its parents.
    pub unsafe fn build(&self, steps: &[(RawFunction, Address, i32, &[u32])]) -> (RawGraph, Vec<RawNode>) {
        let arguments: Vec<_> = steps.iter().map(|(_, data, value, _)| values(data, value)).collect();
        let mut nodes = Vec::new();
        for (&(function, _, _, parents), values) in steps.iter().zip(&arguments) {
            nodes.push(KernelNode { launch: launch_of(function, values), parents });
        }
        let mut handles = Vec::new();
        (self.gpu.build_kernel_graph(&nodes, &mut handles).unwrap().unwrap(), handles)
    }

    pub unsafe fn upload<T: Copy>(&self, values: &[T]) -> Address {
        let bytes = size_of_val(values);
        let data = self.gpu.alloc(bytes).unwrap();
        let pinned = self.gpu.alloc_pinned(bytes).unwrap();
        (pinned as *mut T).copy_from(values.as_ptr(), values.len());
        self.gpu.copy(self.stream, data, pinned, bytes, Direction::Upload).unwrap();
        self.gpu.synchronize_stream(self.stream).unwrap();
        data
    }

    pub unsafe fn download<T: Copy>(&self, data: Address) -> T {
        let pinned = self.gpu.alloc_pinned(size_of::<T>()).unwrap();
        self.gpu.copy(self.stream, pinned, data, size_of::<T>(), Direction::Download).unwrap();
        self.gpu.synchronize_stream(self.stream).unwrap();
        (pinned as *const T).read()
    }

    /// Blocks a stream with a host function that sleeps.
    pub unsafe fn pause(&self, stream: RawStream, milliseconds: usize) {
        unsafe extern "C" fn sleep(milliseconds: *mut c_void) {
            std::thread::sleep(std::time::Duration::from_millis(milliseconds.addr() as u64));
        }
        self.gpu.launch_host(stream, sleep, std::ptr::without_provenance_mut(milliseconds)).unwrap();
    }

    /// Captures on a new stream.
    pub unsafe fn capture(&self, work: impl FnOnce(RawStream)) -> Result<RawGraph> {
        let stream = self.gpu.create_stream(Priority::High).unwrap();
        self.gpu.begin_capture(stream).unwrap();
        work(stream);
        let graph = self.gpu.end_capture(stream);
        self.gpu.destroy_stream(stream).unwrap();
        graph
    }

    pub unsafe fn tail(&self, stream: RawStream) -> Vec<RawNode> {
        let mut nodes = Vec::new();
        self.gpu.capture_tail(stream, &mut nodes).unwrap();
        nodes
    }

    /// Instantiates a template, and launches the executable `times` times.
    pub unsafe fn replay(&self, graph: RawGraph, times: usize) -> RawExec {
        let exec = self.gpu.instantiate(graph, true).unwrap();
        for _ in 0..times {
            self.gpu.launch_graph(exec, self.stream).unwrap();
        }
        exec
    }
}
