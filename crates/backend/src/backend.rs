//! The traits between Twinlane's runtime and a vendor's driver.
//!
//! A *template* is a graph as it was captured (`CUgraph`), and an *executable* is an instantiated graph
//! (`CUgraphExec`). A capturing stream's *tail* is its set of capture dependencies: the nodes that the stream's next
//! operation will depend on.

use std::ffi::{CStr, c_void};
use std::sync::Arc;

use crate::{
    Access, Address, Capabilities, Collective, Direction, FunctionInfo, Gemm, HostFn, IpcKey,
    KernelAttributes, KernelNode, KernelStart, Launch, Link, LowLatencyModule, Membership, MemoryInfo,
    Pattern, PitchedCopy, Priority, Properties, RawContext, RawEvent, RawExec, RawFunction, RawGraph,
    RawModule, RawNode, RawStream, Result, Step, TiledTensor, UniqueId,
};

/// Which of a card's contexts to open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Context {
    /// The primary context, which other libraries in the process share.
    Primary,
    /// A new context, which acts as a second device on the same card. `Unsupported` where the vendor has none.
    Separate,
}

/// A loaded driver: a set of devices that can wait for each other's events.
pub trait Platform: Send + Sync {
    /// How many devices there are. At least one.
    fn device_count(&self) -> usize;

    /// Opens the device of an ordinal below [`device_count`](Self::device_count).
    fn open(&self, ordinal: usize, context: Context) -> Result<Arc<dyn Backend>>;
}

/// One opened device.
///
/// Every implementation keeps these rules:
///
/// - Any method may be called from any thread, whatever context or device is current there.
/// - No method invalidates an open capture, on this thread or another. The exceptions are a method that is given
///   the capturing stream, and [`synchronize_device`](Self::synchronize_device).
/// - Methods that take a stream queue their work and return, and are captured if the stream is capturing.
/// - Exhausted memory is `OutOfMemory`, and changes no state. A fault that the device cannot recover from
///   is `DeviceLost`.
/// - A method that frees or destroys never fails in a way that the caller could repair. Such a method tolerates a
///   lost device and a driver that is shutting down.
///
/// # Safety
///
/// One contract covers every `unsafe` method: handles are live and of this device (of this platform, for
/// an event that is waited for), and memory is live, large enough and free of races until the work is done.
#[allow(clippy::missing_safety_doc)]
pub trait Backend: Send + Sync {
    /// The device's name and limits.
    fn properties(&self) -> &Properties;
    /// The behaviour in which this vendor or version differs from others.
    fn capabilities(&self) -> &Capabilities;
    /// Identifies the device among its platform's devices.
    fn context(&self) -> RawContext;
    /// Makes the device current on this thread, for a foreign library about to be called.
    fn make_current(&self) -> Result<()>;
    /// Waits for all work on the device. The caller ensures that the platform has no open capture.
    fn synchronize_device(&self) -> Result<()>;

    /// Free and total memory.
    fn memory_info(&self) -> Result<MemoryInfo>;
    /// Allocates device memory, aligned to at least 256 bytes. `bytes` is not zero.
    fn alloc(&self, bytes: usize) -> Result<Address>;
    /// Frees device memory. May wait for the whole device.
    unsafe fn free(&self, address: Address) -> Result<()>;
    /// Allocates pinned host memory, aligned to at least 256 bytes, which the host and all of the platform's
    /// devices, their kernels included, reach at the same address.
    fn alloc_pinned(&self, bytes: usize) -> Result<Address>;
    /// Frees pinned memory. May wait for the whole device.
    unsafe fn free_pinned(&self, address: Address) -> Result<()>;
    /// Enables peer access to `peer`'s memory, and returns whether access is possible. May be called again.
    unsafe fn enable_peer(&self, peer: RawContext) -> Result<bool>;

    /// Reserves addresses with no memory behind them. Only with [`Properties::growable_buffers`].
    ///
    /// Every size and offset in the calls for virtual memory is a multiple of 2 MiB.
    fn reserve_addresses(&self, _bytes: usize) -> Result<Address> {
        crate::bail!(Unsupported, "this backend has no virtual memory")
    }
    /// Gives back a whole reservation, of which nothing is mapped.
    unsafe fn free_addresses(&self, _address: Address, _bytes: usize) -> Result<()> {
        Ok(())
    }
    /// Puts new memory behind reserved addresses that have never been mapped. No device can access the memory yet.
    unsafe fn map(&self, _address: Address, _bytes: usize) -> Result<()> {
        crate::bail!(Unsupported, "this backend has no virtual memory")
    }
    /// Lets this device access exactly what one [`map`](Self::map) has mapped, on any device of the platform.
    unsafe fn allow_access(&self, _address: Address, _bytes: usize) -> Result<()> {
        crate::bail!(Unsupported, "this backend has no virtual memory")
    }
    /// Frees exactly what one [`map`](Self::map) has mapped. May wait for the whole device.
    unsafe fn unmap(&self, _address: Address, _bytes: usize) -> Result<()> {
        Ok(())
    }

    /// Like [`alloc`](Self::alloc), for memory that other processes can open. [`free`](Self::free) frees it.
    fn alloc_ipc(&self, _bytes: usize) -> Result<(Address, IpcKey)> {
        crate::bail!(Unsupported, "this backend cannot share memory between processes")
    }
    /// Makes another process's allocation of `bytes` accessible to this device.
    unsafe fn open_ipc(&self, _key: &IpcKey, _bytes: usize) -> Result<Address> {
        crate::bail!(Unsupported, "this backend cannot share memory between processes")
    }
    /// Undoes one [`open_ipc`](Self::open_ipc). May wait for the whole device.
    unsafe fn close_ipc(&self, _address: Address) -> Result<()> {
        Ok(())
    }

    /// Creates a stream that has no implicit ordering with the null stream.
    fn create_stream(&self, priority: Priority) -> Result<RawStream>;
    /// Destroys a stream. May wait for the stream's work.
    unsafe fn destroy_stream(&self, stream: RawStream) -> Result<()>;
    /// Whether all of a stream's work is done.
    unsafe fn query_stream(&self, stream: RawStream) -> Result<bool>;
    /// Waits for all of a stream's work.
    unsafe fn synchronize_stream(&self, stream: RawStream) -> Result<()>;

    /// Creates an event.
    fn create_event(&self, timing: bool) -> Result<RawEvent>;
    /// Destroys an event, complete or not, without blocking. Waits already queued still hold.
    unsafe fn destroy_event(&self, event: RawEvent) -> Result<()>;
    /// Records an event on a stream that is not capturing. Waits that are already queued are not affected.
    unsafe fn record_event(&self, event: RawEvent, stream: RawStream) -> Result<()>;
    /// Makes a stream that is not capturing wait for an event of any device of the platform.
    unsafe fn wait_event(&self, stream: RawStream, event: RawEvent) -> Result<()>;
    /// Whether an event is complete.
    unsafe fn query_event(&self, event: RawEvent) -> Result<bool>;
    /// Waits for an event.
    unsafe fn synchronize_event(&self, event: RawEvent) -> Result<()>;
    /// Milliseconds between two complete timing events.
    unsafe fn elapsed_ms(&self, start: RawEvent, end: RawEvent) -> Result<f32>;

    /// Queues a copy of `bytes`, which is not zero.
    unsafe fn copy(
        &self,
        stream: RawStream,
        dst: Address,
        src: Address,
        bytes: usize,
        direction: Direction,
    ) -> Result<()>;
    /// Queues a copy between this device and another, in either direction, with or without peer access.
    unsafe fn copy_peer(
        &self,
        stream: RawStream,
        dst: (RawContext, Address),
        src: (RawContext, Address),
        bytes: usize,
    ) -> Result<()>;
    /// Queues a copy of rows, as any number of operations.
    unsafe fn copy_pitched(&self, stream: RawStream, copy: &PitchedCopy) -> Result<()> {
        for (dst, src) in copy.rows() {
            // SAFETY: the caller's contract covers each row.
            unsafe { self.copy(stream, dst, src, copy.width, copy.direction) }?;
        }
        Ok(())
    }
    /// Queues `count` repeats of a pattern in device memory.
    unsafe fn fill(&self, stream: RawStream, dst: Address, pattern: Pattern, count: usize) -> Result<()>;
    /// Queues a kernel.
    unsafe fn launch(&self, stream: RawStream, launch: &Launch<'_>) -> Result<()>;
    /// Queues a kernel whose blocks are all resident at once. The grid is within the kernel's
    /// [occupancy](Self::blocks_per_multiprocessor), and [`Launch::overlap`] is not set.
    unsafe fn launch_cooperative(&self, _stream: RawStream, _launch: &Launch<'_>) -> Result<()> {
        crate::bail!(Unsupported, "this backend has no cooperative launch")
    }
    /// Queues a kernel whose blocks form clusters of this shape, which divides the grid and is within
    /// [`Properties::max_blocks_per_cluster`]. [`Launch::overlap`] is not set.
    unsafe fn launch_clusters(
        &self,
        _stream: RawStream,
        _launch: &Launch<'_>,
        _cluster: [u32; 3],
    ) -> Result<()> {
        crate::bail!(Unsupported, "this backend has no clusters")
    }
    /// The words of a `CUtensorMap`. Only on a device that has clusters.
    unsafe fn encode_tensor_map(&self, _tensor: &TiledTensor<'_>) -> Result<[u64; 16]> {
        crate::bail!(Unsupported, "this backend has no tensor maps")
    }
    /// Queues a host function. Later work on the stream waits for the function to return.
    unsafe fn launch_host(&self, stream: RawStream, function: HostFn, data: *mut c_void) -> Result<()>;

    /// Loads PTX (with or without its final NUL), a cubin, a fatbin, a code object or the simulator's build.
    /// The caller has checked that the image is complete. An image for another device is `InvalidBinary`.
    unsafe fn load_module(&self, image: &[u8]) -> Result<RawModule>;
    /// Loads a module for programmatic dependent launch, from rewritten PTX. Its kernels wait for their predecessors before they touch
    /// memory, so that they can be launched with [`Launch::overlap`]. `None` where that cannot be
    /// done or shown safe.
    unsafe fn load_overlapped(&self, _ptx: &[u8]) -> Result<Option<RawModule>> {
        Ok(None)
    }
    /// Like [`load_overlapped`](Self::load_overlapped), for one kernel of PTX for which that call has succeeded. `None` where
    /// the kernel would end no sooner.
    unsafe fn load_low_latency(&self, _ptx: &[u8], _symbol: &str) -> Result<Option<LowLatencyModule>> {
        Ok(None)
    }
    /// Unloads a module whose kernels are done. May wait for the whole device.
    unsafe fn unload_module(&self, module: RawModule) -> Result<()>;
    /// Finds a kernel by its symbol, and loads the kernel now instead of at its first launch. `NotFound` if absent.
    unsafe fn function(&self, module: RawModule, symbol: &str) -> Result<(RawFunction, FunctionInfo)>;
    /// The symbols of a module's kernels, if the driver can list them.
    unsafe fn function_symbols(&self, _module: RawModule) -> Result<Option<Vec<String>>> {
        Ok(None)
    }
    /// The symbols of the kernels that synchronize their grid, as far as a module's image or its PTX tells.
    /// Calls no driver.
    fn grid_synchronizing_kernels(&self, _image: &[u8], _ptx: Option<&[u8]>) -> Vec<String> {
        Vec::new()
    }
    /// The symbols of the kernels in `ptx` that place their own wait for their predecessors, and so do work before it.
    /// Calls no driver.
    fn kernels_with_own_wait(&self, _ptx: &[u8]) -> Vec<String> {
        Vec::new()
    }
    /// A kernel's registers, local memory and constant memory. The caller fills in the shared memory.
    unsafe fn kernel_attributes(&self, _function: RawFunction) -> Result<KernelAttributes> {
        crate::bail!(Unsupported, "this backend reports no kernel attributes")
    }
    /// How many blocks of a kernel can be resident on one multiprocessor. The kernel can be launched with such blocks.
    unsafe fn blocks_per_multiprocessor(
        &self,
        _function: RawFunction,
        _threads: u32,
        _shared_memory: u32,
    ) -> Result<u32> {
        crate::bail!(Unsupported, "this backend reports no occupancy")
    }
    /// The address and size of a `__device__` or `__constant__` variable. `NotFound` if absent.
    unsafe fn global(&self, module: RawModule, symbol: &str) -> Result<(Address, usize)>;
    /// Lets a kernel be launched with this much dynamic shared memory.
    unsafe fn allow_shared_memory(&self, function: RawFunction, bytes: u32) -> Result<()>;
    /// Whether a kernel's first launch would have to enlarge the device's local memory, and so wait for the
    /// whole device. Never waits.
    unsafe fn needs_larger_stack(&self, _function: RawFunction) -> Result<bool> {
        Ok(false)
    }
    /// Enlarges the device's local memory for a kernel, so that no launch has to. Never shrinks local memory.
    /// May wait for the whole device.
    unsafe fn reserve_stack(&self, _function: RawFunction) -> Result<()> {
        Ok(())
    }

    /// Begins a capture in thread-local mode. No event has ever been recorded on `stream`.
    unsafe fn begin_capture(&self, stream: RawStream) -> Result<()>;
    /// Ends a capture, on the thread that began the capture. After an error the caller destroys the stream.
    unsafe fn end_capture(&self, stream: RawStream) -> Result<RawGraph>;
    /// Appends the nodes that the capturing stream's next operation would depend on.
    unsafe fn capture_tail(&self, stream: RawStream, nodes: &mut Vec<RawNode>) -> Result<()>;
    /// Replaces the nodes that the capturing stream's next operation depends on. `nodes` may be empty.
    unsafe fn set_capture_tail(&self, stream: RawStream, nodes: &[RawNode]) -> Result<()>;
    /// Adds a copy of another graph to a capture as one operation.
    unsafe fn capture_graph(&self, stream: RawStream, child: RawGraph) -> Result<()>;
    /// Changes when some nodes of an open capture may start. Each is a kernel that was launched with
    /// [`Launch::overlap`], or a child graph, which stands for all such kernels in the capture's copy of that graph.
    unsafe fn set_kernel_start(
        &self,
        _stream: RawStream,
        _nodes: &[RawNode],
        _start: KernelStart,
    ) -> Result<()> {
        Ok(())
    }
    /// Builds a template of kernels without a capture, and appends each node's handle to `handles`. `None` where the
    /// backend cannot. Never waits for the device.
    ///
    /// The template and its executables keep no module and no memory alive. Both can be destroyed after the modules
    /// have been unloaded and the memory has been freed.
    unsafe fn build_kernel_graph(
        &self,
        _nodes: &[KernelNode<'_>],
        _handles: &mut Vec<RawNode>,
    ) -> Result<Option<RawGraph>> {
        Ok(None)
    }
    /// Builds one template from copies of several, with conditional nodes. Only with
    /// [`Capabilities::conditional_nodes`]. May load a module. The result is instantiated once, and is never a child.
    ///
    /// This call, or the instantiation, fails if a body has a node that the driver does not allow there.
    unsafe fn build_conditional_graph(&self, _steps: &[Step<RawGraph>]) -> Result<RawGraph> {
        crate::bail!(Unsupported, "this backend has no conditional nodes")
    }
    /// Destroys a template.
    unsafe fn destroy_graph(&self, graph: RawGraph) -> Result<()>;
    /// Instantiates a template, with or without auto-free-on-launch. The template must outlive the executable's
    /// first update.
    unsafe fn instantiate(&self, graph: RawGraph, auto_free: bool) -> Result<RawExec>;
    /// Gives an executable the parameters of another template, leaving queued launches as they are.
    /// Returns false if the topologies differ; the caller then never launches the executable again.
    ///
    /// A driver need not compare the types of edges, nor the edges of child graphs. The caller has compared both for
    /// the edges that it created.
    unsafe fn update_exec(&self, exec: RawExec, graph: RawGraph) -> Result<bool>;
    /// Gives one kernel node of an executable new arguments, grid, block and shared memory, leaving queued launches
    /// and the template as they are. Returns false, and changes nothing, where the backend cannot. Never waits for the
    /// device.
    ///
    /// `node` is of the template that was instantiated, which is still alive. The function is the node's own, and
    /// [`Launch::overlap`] is ignored. One thread at a time patches or launches an executable.
    unsafe fn patch_kernel(&self, _exec: RawExec, _node: RawNode, _launch: &Launch<'_>) -> Result<bool> {
        Ok(false)
    }
    /// Queues an executable on a stream that is not capturing.
    unsafe fn launch_graph(&self, exec: RawExec, stream: RawStream) -> Result<()>;
    /// Destroys an executable, without waiting for its launches.
    unsafe fn destroy_exec(&self, exec: RawExec) -> Result<()>;

    /// How many bytes of workspace [`gemm`](Self::gemm) takes. May be zero.
    fn gemm_workspace_bytes(&self) -> usize {
        0
    }
    /// False if the vendor's BLAS is known to lack kernels for this device. [`gemm`](Self::gemm) may then end the process.
    fn blas_supports_device(&self) -> bool {
        true
    }
    /// Queues a batch of matrix products, as any number of operations. The first call loads the vendor's BLAS.
    /// `workspace` is device memory, aligned to 256 bytes, and is the only scratch memory that the work writes.
    unsafe fn gemm(&self, _stream: RawStream, _gemm: &Gemm, _workspace: Address) -> Result<()> {
        crate::bail!(Unsupported, "this backend has no matrix products")
    }
    /// Like [`gemm`](Self::gemm), with an output of `f32` whatever the inputs' type. The sums are in `f32` too.
    unsafe fn gemm_to_f32(&self, _stream: RawStream, _gemm: &Gemm, _workspace: Address) -> Result<()> {
        crate::bail!(Unsupported, "this backend has no matrix products of mixed types")
    }

    /// Makes the id of a new communicator. The first call loads the vendor's collectives library.
    fn unique_id(&self) -> Result<UniqueId> {
        crate::bail!(Unsupported, "this backend has no collectives")
    }
    /// Joins a communicator, and waits for the other ranks. `Timeout` at the deadline.
    fn join(&self, _membership: &Membership) -> Result<Arc<dyn Link>> {
        crate::bail!(Unsupported, "this backend has no collectives")
    }
    /// Queues a group of operations, which progress concurrently, on a communicator of this device. One thread at a
    /// time calls this method for each communicator.
    ///
    /// May block until the peers make their matching calls, or until the communicator is interrupted.
    unsafe fn communicate(&self, _comm: &dyn Link, _stream: RawStream, _work: &[Collective]) -> Result<()> {
        crate::bail!(Unsupported, "this backend has no collectives")
    }
    /// Releases the destroyed executables whose launches are done, where the driver would otherwise hold them until a
    /// device synchronize. For use while an open capture forbids that synchronize.
    fn release_graphs(&self) -> Result<()> {
        Ok(())
    }

    /// Opens a named profiler range on this thread. Does nothing when no profiler is attached.
    fn push_range(&self, _name: &CStr) {}
    /// Closes this thread's innermost range.
    fn pop_range(&self) {}

    /// Tells a backend that observes accesses that the host touches pinned memory now.
    fn observe_host_access(&self, _access: Access) -> Result<()> {
        Ok(())
    }
    /// Tells a backend that [checks kernels](crate::Capabilities::checks_kernels) of a buffer.
    fn observe_buffer(&self, _event: crate::BufferEvent, _range: std::ops::Range<Address>) {}
    /// Tells a backend that observes accesses that a range of device memory has a new owner from this point of
    /// the stream on, so that the backend can poison the contents. The call counts as a write.
    unsafe fn observe_alloc(&self, _stream: RawStream, _address: Address, _bytes: usize) -> Result<()> {
        Ok(())
    }
}
