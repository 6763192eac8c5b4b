//! A wrapper that lets a test count, pause or fail the calls that reach any backend.

use std::ffi::{CStr, c_void};
use std::sync::Arc;

use crate::{
    Access, Address, Backend, Capabilities, Collective, Direction, FunctionInfo, Gemm, HostFn, IpcKey,
    KernelAttributes, KernelNode, KernelStart, Launch, Link, LowLatencyModule, Membership, MemoryInfo,
    Pattern, PitchedCopy, Priority, Properties, RawContext, RawEvent, RawExec, RawFunction, RawGraph,
    RawModule, RawNode, RawStream, Result, Step, TiledTensor, UniqueId,
};

/// On which side of a call a hook runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    /// The call is about to be made.
    Before,
    /// The call was made, and may have failed.
    After,
}

/// A backend that calls a hook before and after each method that would reach a driver.
pub struct Intercept<H> {
    inner: Arc<dyn Backend>,
    hook: H,
}

impl<H: Fn(&'static str, Phase) -> Result<()> + Send + Sync + 'static> Intercept<H> {
    /// Wraps a backend. The hook gets the method's name. The getters and `observe_*` reach no driver, so
    /// the hook does not see them.
    ///
    /// An error from [`Phase::Before`] fails the call without making it. Methods that free or destroy, and
    /// `end_capture`, still take effect, as they do in a driver. An error from [`Phase::After`] replaces the
    /// call's result. Whatever a failed call created is released, since the caller never learns the handle.
    pub fn wrap(inner: Arc<dyn Backend>, hook: H) -> Arc<dyn Backend> {
        Arc::new(Self { inner, hook })
    }

    fn around<T>(
        &self,
        name: &'static str,
        always_call: bool,
        call: impl FnOnce() -> Result<T>,
        undo: impl FnOnce(T) -> Result<()>,
    ) -> Result<T> {
        let before = (self.hook)(name, Phase::Before);
        if !always_call {
            before.clone()?;
        }
        let result = call();
        let after = (self.hook)(name, Phase::After);
        match before.and(after) {
            Ok(()) => result,
            Err(error) => {
                if let Ok(created) = result {
                    _ = undo(created);
                }
                Err(error)
            }
        }
    }
}

/// Forwards each method. `[true]` marks a method that takes effect even if the hook fails. A second entry in the
/// brackets names the method that releases the result.
macro_rules! forward {
    ($([$always:literal $(, $undo:ident)?] $($word:ident)+ ($($arg:ident: $type:ty),*) -> $result:ty;)+) => {
        $(forward!(@one [$always $(, $undo)?] $($word)+ ($($arg: $type),*) -> $result);)+
    };
    (@one $how:tt unsafe fn $name:ident $($rest:tt)+) => { forward!(@emit $how [unsafe] $name $($rest)+); };
    (@one $how:tt fn $name:ident $($rest:tt)+) => { forward!(@emit $how [] $name $($rest)+); };
    (@emit [$always:literal $(, $undo:ident)?] [$($unsafe:tt)?] $name:ident ($($arg:ident: $type:ty),*) -> $result:ty) => {
        #[allow(unused_unsafe)]
        $($unsafe)? fn $name(&self, $($arg: $type),*) -> Result<$result> {
            // SAFETY: the caller keeps the inner backend's contract, and `$undo` gets a handle that was just made.
            unsafe {
                self.around(stringify!($name), $always, || self.inner.$name($($arg),*), |_made| {
                    $(self.inner.$undo(_made)?;)?
                    Ok(())
                })
            }
        }
    };
}

// A provided method that was not forwarded would silently skip the wrapped backend.
#[deny(clippy::missing_trait_methods)]
impl<H: Fn(&'static str, Phase) -> Result<()> + Send + Sync + 'static> Backend for Intercept<H> {
    fn properties(&self) -> &Properties {
        self.inner.properties()
    }

    fn capabilities(&self) -> &Capabilities {
        self.inner.capabilities()
    }

    fn context(&self) -> RawContext {
        self.inner.context()
    }

    fn gemm_workspace_bytes(&self) -> usize {
        self.inner.gemm_workspace_bytes()
    }

    fn blas_supports_device(&self) -> bool {
        self.inner.blas_supports_device()
    }

    fn kernels_with_own_wait(&self, ptx: &[u8]) -> Vec<String> {
        self.inner.kernels_with_own_wait(ptx)
    }

    fn grid_synchronizing_kernels(&self, image: &[u8], ptx: Option<&[u8]>) -> Vec<String> {
        self.inner.grid_synchronizing_kernels(image, ptx)
    }

    fn push_range(&self, name: &CStr) {
        self.inner.push_range(name);
    }

    fn pop_range(&self) {
        self.inner.pop_range();
    }

    fn observe_host_access(&self, access: Access) -> Result<()> {
        self.inner.observe_host_access(access)
    }

    fn observe_buffer(&self, event: crate::BufferEvent, range: std::ops::Range<Address>) {
        self.inner.observe_buffer(event, range);
    }

    unsafe fn observe_alloc(&self, stream: RawStream, address: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller keeps the inner backend's contract.
        unsafe { self.inner.observe_alloc(stream, address, bytes) }
    }

    unsafe fn load_overlapped(&self, ptx: &[u8]) -> Result<Option<RawModule>> {
        // SAFETY: the caller keeps the inner backend's contract, and the undo gets a module just loaded.
        unsafe {
            let undo = |loaded| match loaded {
                Some(module) => self.inner.unload_module(module),
                None => Ok(()),
            };
            self.around("load_overlapped", false, || self.inner.load_overlapped(ptx), undo)
        }
    }

    unsafe fn load_low_latency(&self, ptx: &[u8], symbol: &str) -> Result<Option<LowLatencyModule>> {
        // SAFETY: the caller keeps the inner backend's contract, and the undo gets a module just loaded.
        unsafe {
            let undo = |loaded| match loaded {
                Some(LowLatencyModule { module, .. }) => self.inner.unload_module(module),
                None => Ok(()),
            };
            self.around("load_low_latency", false, || self.inner.load_low_latency(ptx, symbol), undo)
        }
    }

    unsafe fn build_kernel_graph(
        &self,
        nodes: &[KernelNode<'_>],
        handles: &mut Vec<RawNode>,
    ) -> Result<Option<RawGraph>> {
        // SAFETY: the caller keeps the inner backend's contract, and the undo gets a template just built.
        unsafe {
            let undo = |built| match built {
                Some(graph) => self.inner.destroy_graph(graph),
                None => Ok(()),
            };
            self.around("build_kernel_graph", false, || self.inner.build_kernel_graph(nodes, handles), undo)
        }
    }

    fn reserve_addresses(&self, bytes: usize) -> Result<Address> {
        // SAFETY: the undo gets a reservation just made.
        let undo = |address| unsafe { self.inner.free_addresses(address, bytes) };
        self.around("reserve_addresses", false, || self.inner.reserve_addresses(bytes), undo)
    }

    unsafe fn map(&self, address: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller keeps the inner backend's contract, and the undo gets a mapping just made.
        unsafe {
            self.around(
                "map",
                false,
                || self.inner.map(address, bytes),
                |()| self.inner.unmap(address, bytes),
            )
        }
    }

    fn alloc_ipc(&self, bytes: usize) -> Result<(Address, IpcKey)> {
        // SAFETY: the undo gets an allocation just made.
        let undo = |(address, _)| unsafe { self.inner.free(address) };
        self.around("alloc_ipc", false, || self.inner.alloc_ipc(bytes), undo)
    }

    fn join(&self, membership: &Membership) -> Result<Arc<dyn Link>> {
        self.around("join", false, || self.inner.join(membership), |comm| comm.close())
    }

    forward! {
        [false] fn make_current() -> ();
        [false] fn synchronize_device() -> ();

        [false] fn memory_info() -> MemoryInfo;
        [false, free] fn alloc(bytes: usize) -> Address;
        [true] unsafe fn free(address: Address) -> ();
        [false, free_pinned] fn alloc_pinned(bytes: usize) -> Address;
        [true] unsafe fn free_pinned(address: Address) -> ();
        [false] unsafe fn enable_peer(peer: RawContext) -> bool;
        [true] unsafe fn free_addresses(address: Address, bytes: usize) -> ();
        [false] unsafe fn allow_access(address: Address, bytes: usize) -> ();
        [true] unsafe fn unmap(address: Address, bytes: usize) -> ();
        [false, close_ipc] unsafe fn open_ipc(key: &IpcKey, bytes: usize) -> Address;
        [true] unsafe fn close_ipc(address: Address) -> ();

        [false, destroy_stream] fn create_stream(priority: Priority) -> RawStream;
        [true] unsafe fn destroy_stream(stream: RawStream) -> ();
        [false] unsafe fn query_stream(stream: RawStream) -> bool;
        [false] unsafe fn synchronize_stream(stream: RawStream) -> ();

        [false, destroy_event] fn create_event(timing: bool) -> RawEvent;
        [true] unsafe fn destroy_event(event: RawEvent) -> ();
        [false] unsafe fn record_event(event: RawEvent, stream: RawStream) -> ();
        [false] unsafe fn wait_event(stream: RawStream, event: RawEvent) -> ();
        [false] unsafe fn query_event(event: RawEvent) -> bool;
        [false] unsafe fn synchronize_event(event: RawEvent) -> ();
        [false] unsafe fn elapsed_ms(start: RawEvent, end: RawEvent) -> f32;

        [false] unsafe fn copy(stream: RawStream, dst: Address, src: Address, bytes: usize, direction: Direction) -> ();
        [false] unsafe fn copy_peer(stream: RawStream, dst: (RawContext, Address), src: (RawContext, Address), bytes: usize) -> ();
        [false] unsafe fn copy_pitched(stream: RawStream, copy: &PitchedCopy) -> ();
        [false] unsafe fn fill(stream: RawStream, dst: Address, pattern: Pattern, count: usize) -> ();
        [false] unsafe fn launch(stream: RawStream, launch: &Launch<'_>) -> ();
        [false] unsafe fn launch_cooperative(stream: RawStream, launch: &Launch<'_>) -> ();
        [false] unsafe fn gemm(stream: RawStream, gemm: &Gemm, workspace: Address) -> ();
        [false] unsafe fn gemm_to_f32(stream: RawStream, gemm: &Gemm, workspace: Address) -> ();
        [false] unsafe fn launch_clusters(stream: RawStream, launch: &Launch<'_>, cluster: [u32; 3]) -> ();
        [false] unsafe fn encode_tensor_map(tensor: &TiledTensor<'_>) -> [u64; 16];
        [false] unsafe fn launch_host(stream: RawStream, function: HostFn, data: *mut c_void) -> ();

        [false, unload_module] unsafe fn load_module(image: &[u8]) -> RawModule;
        [true] unsafe fn unload_module(module: RawModule) -> ();
        [false] unsafe fn function(module: RawModule, symbol: &str) -> (RawFunction, FunctionInfo);
        [false] unsafe fn function_symbols(module: RawModule) -> Option<Vec<String>>;
        [false] unsafe fn global(module: RawModule, symbol: &str) -> (Address, usize);
        [false] unsafe fn kernel_attributes(function: RawFunction) -> KernelAttributes;
        [false] unsafe fn blocks_per_multiprocessor(function: RawFunction, threads: u32, shared_memory: u32) -> u32;
        [false] unsafe fn allow_shared_memory(function: RawFunction, bytes: u32) -> ();
        [false] unsafe fn needs_larger_stack(function: RawFunction) -> bool;
        [false] unsafe fn reserve_stack(function: RawFunction) -> ();

        [false] unsafe fn begin_capture(stream: RawStream) -> ();
        [true, destroy_graph] unsafe fn end_capture(stream: RawStream) -> RawGraph;
        [false] unsafe fn capture_tail(stream: RawStream, nodes: &mut Vec<RawNode>) -> ();
        [false] unsafe fn set_capture_tail(stream: RawStream, nodes: &[RawNode]) -> ();
        [false] unsafe fn capture_graph(stream: RawStream, child: RawGraph) -> ();
        [false] unsafe fn set_kernel_start(stream: RawStream, nodes: &[RawNode], start: KernelStart) -> ();
        [false, destroy_graph] unsafe fn build_conditional_graph(steps: &[Step<RawGraph>]) -> RawGraph;
        [true] unsafe fn destroy_graph(graph: RawGraph) -> ();
        [false, destroy_exec] unsafe fn instantiate(graph: RawGraph, auto_free: bool) -> RawExec;
        [false] unsafe fn update_exec(exec: RawExec, graph: RawGraph) -> bool;
        [false] unsafe fn patch_kernel(exec: RawExec, node: RawNode, launch: &Launch<'_>) -> bool;
        [false] unsafe fn launch_graph(exec: RawExec, stream: RawStream) -> ();
        [true] unsafe fn destroy_exec(exec: RawExec) -> ();
        [false] fn release_graphs() -> ();

        [false] fn unique_id() -> UniqueId;
        [false] unsafe fn communicate(comm: &dyn Link, stream: RawStream, work: &[Collective]) -> ();
    }
}
