//! A backend that accepts all work and runs none, so that only the runtime's instructions are counted.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use twinlane_backend::*;

const MEMORY: usize = 1 << 40;

pub struct NullBackend {
    properties: Properties,
    capabilities: Capabilities,
    /// The source of handles and addresses.
    counter: AtomicUsize,
}

impl NullBackend {
    /// The device has an NVIDIA card's limits and capabilities. It loads the simulator's builds, which need no toolkit.
    pub fn new() -> Self {
        let mut properties = Properties::default();
        properties.architecture = "sim".into();
        properties.total_memory = MEMORY;
        properties.multiprocessors = 132;
        properties.warp_size = 32;
        properties.max_threads_per_block = 1024;
        properties.max_block = [1024, 1024, 64];
        properties.max_grid = [i32::MAX as usize, 65535, 65535];
        properties.max_shared_memory = 227 << 10;
        let mut capabilities = Capabilities::default();
        capabilities.shared_memory_without_opt_in = 48 << 10;
        capabilities.max_argument_bytes = 4096;
        capabilities.inline_upload_bytes = 64_000;
        Self { properties, capabilities, counter: AtomicUsize::new(1) }
    }

    fn next(&self) -> usize {
        self.counter.fetch_add(1, Relaxed)
    }
}

/// Defines methods that ignore their arguments and succeed.
macro_rules! succeed {
    ($([$($unsafe:tt)?] $name:ident($($argument:ty),*) -> $result:ty = $value:expr;)+) => {$(
        $($unsafe)? fn $name(&self, $(_: $argument),*) -> Result<$result> {
            Ok($value)
        }
    )+};
}

struct NullLink;

impl Link for NullLink {
    fn interrupt(&self) {}

    succeed! {
        [] health() -> () = ();
        [] close() -> () = ();
    }
}

impl Backend for NullBackend {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn context(&self) -> RawContext {
        RawContext(1)
    }

    fn alloc(&self, _: usize) -> Result<Address> {
        Ok((self.next() as u64) << 32)
    }

    fn alloc_pinned(&self, _: usize) -> Result<Address> {
        bail!(Unsupported, "the null backend has no pinned memory")
    }

    fn create_stream(&self, _: Priority) -> Result<RawStream> {
        Ok(RawStream(self.next() + 16))
    }

    unsafe fn capture_tail(&self, _: RawStream, nodes: &mut Vec<RawNode>) -> Result<()> {
        nodes.push(RawNode(self.next()));
        Ok(())
    }

    unsafe fn function(&self, _: RawModule, _: &str) -> Result<(RawFunction, FunctionInfo)> {
        Ok((RawFunction(1), FunctionInfo { max_threads_per_block: 1024, ..FunctionInfo::default() }))
    }

    unsafe fn build_kernel_graph(
        &self,
        nodes: &[KernelNode<'_>],
        handles: &mut Vec<RawNode>,
    ) -> Result<Option<RawGraph>> {
        handles.extend(nodes.iter().map(|_| RawNode(self.next())));
        Ok(Some(RawGraph(1)))
    }

    succeed! {
        [] make_current() -> () = ();
        [] synchronize_device() -> () = ();
        [] memory_info() -> MemoryInfo = MemoryInfo { free: MEMORY as u64, total: MEMORY as u64 };
        [unsafe] free(Address) -> () = ();
        [unsafe] free_pinned(Address) -> () = ();
        [unsafe] enable_peer(RawContext) -> bool = false;
        [unsafe] destroy_stream(RawStream) -> () = ();
        [unsafe] query_stream(RawStream) -> bool = true;
        [unsafe] synchronize_stream(RawStream) -> () = ();
        [] create_event(bool) -> RawEvent = RawEvent(1);
        [unsafe] destroy_event(RawEvent) -> () = ();
        [unsafe] record_event(RawEvent, RawStream) -> () = ();
        [unsafe] wait_event(RawStream, RawEvent) -> () = ();
        [unsafe] query_event(RawEvent) -> bool = true;
        [unsafe] synchronize_event(RawEvent) -> () = ();
        [unsafe] elapsed_ms(RawEvent, RawEvent) -> f32 = 0.0;
        [unsafe] copy(RawStream, Address, Address, usize, Direction) -> () = ();
        [unsafe] copy_peer(RawStream, (RawContext, Address), (RawContext, Address), usize) -> () = ();
        [unsafe] fill(RawStream, Address, Pattern, usize) -> () = ();
        [unsafe] launch(RawStream, &Launch<'_>) -> () = ();
        [unsafe] launch_host(RawStream, HostFn, *mut c_void) -> () = ();
        [unsafe] load_module(&[u8]) -> RawModule = RawModule(1);
        [unsafe] unload_module(RawModule) -> () = ();
        [unsafe] global(RawModule, &str) -> (Address, usize) = (0, 0);
        [unsafe] allow_shared_memory(RawFunction, u32) -> () = ();
        [unsafe] begin_capture(RawStream) -> () = ();
        [unsafe] end_capture(RawStream) -> RawGraph = RawGraph(1);
        [unsafe] set_capture_tail(RawStream, &[RawNode]) -> () = ();
        [unsafe] capture_graph(RawStream, RawGraph) -> () = ();
        [unsafe] destroy_graph(RawGraph) -> () = ();
        [unsafe] instantiate(RawGraph, bool) -> RawExec = RawExec(1);
        [unsafe] update_exec(RawExec, RawGraph) -> bool = true;
        [unsafe] patch_kernel(RawExec, RawNode, &Launch<'_>) -> bool = true;
        [unsafe] launch_graph(RawExec, RawStream) -> () = ();
        [unsafe] destroy_exec(RawExec) -> () = ();
        [] unique_id() -> UniqueId = [0; 128];
        [] join(&Membership) -> Arc<dyn Link> = Arc::new(NullLink);
        [unsafe] communicate(&dyn Link, RawStream, &[Collective]) -> () = ();
    }
}
