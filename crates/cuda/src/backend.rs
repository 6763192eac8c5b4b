//! `Backend` for CUDA. A method that needs more than a few driver calls is in a module of its own.

// `Backend` states one safety contract for all its unsafe methods, and the driver asks for nothing more.
#![allow(unsafe_op_in_unsafe_fn)]

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use twinlane_backend::{
    Address, Backend, Capabilities, Collective, Direction, ErrorKind, FunctionInfo, Gemm, GemmElement,
    HostFn, IpcKey, KernelAttributes, KernelNode, KernelStart, Launch, Link, LowLatencyModule, Membership,
    MemoryInfo, Pattern, PitchedCopy, Priority, Properties, RawContext, RawEvent, RawExec, RawFunction,
    RawGraph, RawModule, RawNode, RawStream, Result, Step, TiledTensor, UniqueId,
};
use twinlane_cuda_sys::driver::*;
use twinlane_cuda_sys::nvtx::Nvtx;
use twinlane_loader::ffi;

use crate::call::{call, in_context, relaxed_capture, retry_in_context};
use crate::device::Device;
use crate::status::Status;
use crate::{
    blas, comm, conditional, edges, extras, graph, grid_sync, hopper, kernel_node, memory, module, overlap,
    stack,
};

impl Backend for Device {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn context(&self) -> RawContext {
        self.context
    }

    fn make_current(&self) -> Result<()> {
        // SAFETY: the context lives as long as the device.
        unsafe { call!(self.driver, cuCtxSetCurrent(self.raw())) }.check()
    }

    fn synchronize_device(&self) -> Result<()> {
        // SAFETY: the call has no precondition.
        unsafe { relaxed_capture!(self, cuCtxSynchronize()) }.check()
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        let mut free = 0;
        let mut total = 0;
        // SAFETY: the pointers are to locals.
        unsafe { relaxed_capture!(self, cuMemGetInfo_v2(&mut free, &mut total)) }.check()?;
        Ok(MemoryInfo { free: free as u64, total: total as u64 })
    }

    fn alloc(&self, bytes: usize) -> Result<Address> {
        let mut address = 0;
        // SAFETY: the pointer is to a local.
        unsafe { relaxed_capture!(self, cuMemAlloc_v2(&mut address, bytes)) }.allocated()?;
        Ok(address)
    }

    unsafe fn free(&self, address: Address) -> Result<()> {
        relaxed_capture!(self, cuMemFree_v2(address)).released()
    }

    fn alloc_pinned(&self, bytes: usize) -> Result<Address> {
        let flags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
        let mut pointer = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { relaxed_capture!(self, cuMemHostAlloc(&mut pointer, bytes, flags)) }.allocated()?;
        Ok(pointer as Address)
    }

    unsafe fn free_pinned(&self, address: Address) -> Result<()> {
        relaxed_capture!(self, cuMemFreeHost(address as _)).released()
    }

    unsafe fn enable_peer(&self, peer: RawContext) -> Result<bool> {
        if peer == self.context {
            return Ok(true);
        }
        let status = relaxed_capture!(self, cuCtxEnablePeerAccess(peer.0 as _, 0));
        match (status.code, status.kind()) {
            (CUDA_SUCCESS | CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, _) => Ok(true),
            (_, ErrorKind::DeviceLost | ErrorKind::OutOfMemory) => Err(status.error()),
            // The code depends on the reason: no interconnect, too many peers, or two contexts of one card.
            _ => {
                tracing::debug!(why = status.describe(), "no direct access to a peer");
                Ok(false)
            }
        }
    }

    fn reserve_addresses(&self, bytes: usize) -> Result<Address> {
        // SAFETY: the call has no precondition.
        unsafe { memory::reserve(self, bytes) }
    }

    unsafe fn free_addresses(&self, address: Address, bytes: usize) -> Result<()> {
        memory::free_addresses(self, address, bytes)
    }

    unsafe fn map(&self, address: Address, bytes: usize) -> Result<()> {
        memory::map(self, address, bytes)
    }

    unsafe fn allow_access(&self, address: Address, bytes: usize) -> Result<()> {
        memory::allow_access(self, address, bytes)
    }

    unsafe fn unmap(&self, address: Address, bytes: usize) -> Result<()> {
        memory::unmap(self, address, bytes)
    }

    fn alloc_ipc(&self, bytes: usize) -> Result<(Address, IpcKey)> {
        // SAFETY: the call has no precondition.
        unsafe { memory::alloc_ipc(self, bytes) }
    }

    unsafe fn open_ipc(&self, key: &IpcKey, _bytes: usize) -> Result<Address> {
        memory::open_ipc(self, key)
    }

    unsafe fn close_ipc(&self, address: Address) -> Result<()> {
        memory::close_ipc(self, address)
    }

    fn create_stream(&self, priority: Priority) -> Result<RawStream> {
        let level = if priority == Priority::High { self.high_priority } else { 0 };
        let mut stream = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe {
            relaxed_capture!(self, cuStreamCreateWithPriority(&mut stream, CU_STREAM_NON_BLOCKING, level))
        }
        .check()?;
        Ok(RawStream(stream as usize))
    }

    unsafe fn destroy_stream(&self, stream: RawStream) -> Result<()> {
        relaxed_capture!(self, cuStreamDestroy_v2(stream.0 as _)).released()
    }

    unsafe fn query_stream(&self, stream: RawStream) -> Result<bool> {
        relaxed_capture!(self, cuStreamQuery(stream.0 as _)).ready()
    }

    unsafe fn synchronize_stream(&self, stream: RawStream) -> Result<()> {
        relaxed_capture!(self, cuStreamSynchronize(stream.0 as _)).check()
    }

    fn create_event(&self, timing: bool) -> Result<RawEvent> {
        let flags = if timing { CU_EVENT_DEFAULT } else { CU_EVENT_DISABLE_TIMING };
        let mut event = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { relaxed_capture!(self, cuEventCreate(&mut event, flags)) }.check()?;
        Ok(RawEvent(event as usize))
    }

    unsafe fn destroy_event(&self, event: RawEvent) -> Result<()> {
        relaxed_capture!(self, cuEventDestroy_v2(event.0 as _)).released()
    }

    unsafe fn record_event(&self, event: RawEvent, stream: RawStream) -> Result<()> {
        retry_in_context!(self, stream.0 as _, cuEventRecord(event.0 as _, stream.0 as _)).check()
    }

    unsafe fn wait_event(&self, stream: RawStream, event: RawEvent) -> Result<()> {
        retry_in_context!(self, stream.0 as _, cuStreamWaitEvent(stream.0 as _, event.0 as _, 0)).check()
    }

    unsafe fn query_event(&self, event: RawEvent) -> Result<bool> {
        relaxed_capture!(self, cuEventQuery(event.0 as _)).ready()
    }

    unsafe fn synchronize_event(&self, event: RawEvent) -> Result<()> {
        relaxed_capture!(self, cuEventSynchronize(event.0 as _)).check()
    }

    unsafe fn elapsed_ms(&self, start: RawEvent, end: RawEvent) -> Result<f32> {
        let mut ms = 0.0;
        relaxed_capture!(self, cuEventElapsedTime(&mut ms, start.0 as _, end.0 as _)).check()?;
        Ok(ms)
    }

    unsafe fn copy(
        &self,
        stream: RawStream,
        dst: Address,
        src: Address,
        bytes: usize,
        direction: Direction,
    ) -> Result<()> {
        let stream = stream.0 as CUstream;
        match direction {
            Direction::Upload => {
                retry_in_context!(self, stream, cuMemcpyHtoDAsync_v2(dst, src as _, bytes, stream))
            }
            Direction::Download => in_context!(self, cuMemcpyDtoHAsync_v2(dst as _, src, bytes, stream)),
            Direction::Device => in_context!(self, cuMemcpyDtoDAsync_v2(dst, src, bytes, stream)),
        }
        .check()
    }

    unsafe fn copy_peer(
        &self,
        stream: RawStream,
        (dst_context, dst): (RawContext, Address),
        (src_context, src): (RawContext, Address),
        bytes: usize,
    ) -> Result<()> {
        let stream = stream.0 as CUstream;
        let mut capture = CU_STREAM_CAPTURE_STATUS_NONE;
        in_context!(self, cuStreamIsCapturing(stream, &mut capture)).check()?;
        // A capture refuses `cuMemcpyPeerAsync`. `cuMemcpyAsync` infers the contexts from the addresses, which fails
        // for a foreign pool's memory, so `cuMemcpyAsync` is used only in captures.
        if capture == CU_STREAM_CAPTURE_STATUS_NONE {
            in_context!(
                self,
                cuMemcpyPeerAsync(dst, dst_context.0 as _, src, src_context.0 as _, bytes, stream)
            )
        } else {
            in_context!(self, cuMemcpyAsync(dst, src, bytes, stream))
        }
        .check()
    }

    unsafe fn copy_pitched(&self, stream: RawStream, copy: &PitchedCopy) -> Result<()> {
        extras::copy_pitched(self, stream, copy)
    }

    unsafe fn fill(&self, stream: RawStream, dst: Address, pattern: Pattern, count: usize) -> Result<()> {
        let stream = stream.0 as CUstream;
        match pattern {
            Pattern::U8(value) => in_context!(self, cuMemsetD8Async(dst, value, count, stream)),
            Pattern::U16(value) => in_context!(self, cuMemsetD16Async(dst, value, count, stream)),
            Pattern::U32(value) => in_context!(self, cuMemsetD32Async(dst, value, count, stream)),
        }
        .check()
    }

    unsafe fn launch(&self, stream: RawStream, launch: &Launch<'_>) -> Result<()> {
        let handle = stream.0 as CUstream;
        if launch.overlap
            || !self.may_skip_context_check(handle)
            || launch_kernel(self, handle, launch).code != CUDA_SUCCESS
        {
            return launch_in_context(self, stream, launch);
        }
        Ok(())
    }

    unsafe fn launch_cooperative(&self, stream: RawStream, launch: &Launch<'_>) -> Result<()> {
        extras::launch_cooperative(self, stream, launch)
    }

    unsafe fn launch_clusters(
        &self,
        stream: RawStream,
        launch: &Launch<'_>,
        cluster: [u32; 3],
    ) -> Result<()> {
        hopper::launch_clusters(self, stream, launch, cluster)
    }

    unsafe fn encode_tensor_map(&self, tensor: &TiledTensor<'_>) -> Result<[u64; 16]> {
        hopper::encode_tensor_map(self, tensor)
    }

    unsafe fn launch_host(&self, stream: RawStream, function: HostFn, data: *mut c_void) -> Result<()> {
        in_context!(self, cuLaunchHostFunc(stream.0 as _, Some(function), data)).check()
    }

    unsafe fn load_module(&self, image: &[u8]) -> Result<RawModule> {
        module::load(self, image)
    }

    unsafe fn load_overlapped(&self, ptx: &[u8]) -> Result<Option<RawModule>> {
        module::load_overlapped(self, ptx)
    }

    unsafe fn load_low_latency(&self, ptx: &[u8], symbol: &str) -> Result<Option<LowLatencyModule>> {
        module::load_low_latency(self, ptx, symbol)
    }

    unsafe fn unload_module(&self, module: RawModule) -> Result<()> {
        relaxed_capture!(self, cuModuleUnload(module.0 as _)).released()
    }

    unsafe fn function(&self, module: RawModule, symbol: &str) -> Result<(RawFunction, FunctionInfo)> {
        module::function(self, module, symbol)
    }

    unsafe fn function_symbols(&self, module: RawModule) -> Result<Option<Vec<String>>> {
        module::function_symbols(self, module)
    }

    fn grid_synchronizing_kernels(&self, image: &[u8], ptx: Option<&[u8]>) -> Vec<String> {
        grid_sync::kernels(ptx.unwrap_or(image))
    }

    fn kernels_with_own_wait(&self, ptx: &[u8]) -> Vec<String> {
        overlap::kernels_with_own_wait(ptx)
    }

    unsafe fn kernel_attributes(&self, function: RawFunction) -> Result<KernelAttributes> {
        module::kernel_attributes(self, function)
    }

    unsafe fn blocks_per_multiprocessor(
        &self,
        function: RawFunction,
        threads: u32,
        shared_memory: u32,
    ) -> Result<u32> {
        extras::blocks_per_multiprocessor(self, function, threads, shared_memory)
    }

    unsafe fn global(&self, module: RawModule, symbol: &str) -> Result<(Address, usize)> {
        module::global(self, module, symbol)
    }

    unsafe fn allow_shared_memory(&self, function: RawFunction, bytes: u32) -> Result<()> {
        module::allow_shared_memory(self, function, bytes)
    }

    unsafe fn needs_larger_stack(&self, function: RawFunction) -> Result<bool> {
        stack::larger_size(self, function).map(|size| size.is_some())
    }

    unsafe fn reserve_stack(&self, function: RawFunction) -> Result<()> {
        stack::reserve(self, function)
    }

    unsafe fn begin_capture(&self, stream: RawStream) -> Result<()> {
        in_context!(self, cuStreamBeginCapture_v2(stream.0 as _, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))
            .check()?;
        self.captures.fetch_add(1, Relaxed);
        Ok(())
    }

    unsafe fn end_capture(&self, stream: RawStream) -> Result<RawGraph> {
        let mut graph = null_mut();
        let status = in_context!(self, cuStreamEndCapture(stream.0 as _, &mut graph));
        // `CUDA_ERROR_ILLEGAL_STATE` means that the capture never began.
        if status.code != CUDA_ERROR_ILLEGAL_STATE {
            self.captures.fetch_sub(1, Relaxed);
        }
        status.check().map(|()| RawGraph(graph as usize))
    }

    unsafe fn capture_tail(&self, stream: RawStream, nodes: &mut Vec<RawNode>) -> Result<()> {
        graph::capture_state(self, stream, nodes).map(drop)
    }

    unsafe fn set_capture_tail(&self, stream: RawStream, nodes: &[RawNode]) -> Result<()> {
        graph::set_tail(self, stream, nodes)
    }

    unsafe fn capture_graph(&self, stream: RawStream, child: RawGraph) -> Result<()> {
        graph::capture_child(self, stream, child)
    }

    unsafe fn set_kernel_start(
        &self,
        stream: RawStream,
        nodes: &[RawNode],
        start: KernelStart,
    ) -> Result<()> {
        edges::set_kernel_start(self, stream, nodes, start)
    }

    unsafe fn build_kernel_graph(
        &self,
        nodes: &[KernelNode<'_>],
        handles: &mut Vec<RawNode>,
    ) -> Result<Option<RawGraph>> {
        kernel_node::build_graph(self, nodes, handles)
    }

    unsafe fn build_conditional_graph(&self, steps: &[Step<RawGraph>]) -> Result<RawGraph> {
        conditional::build_graph(self, steps)
    }

    unsafe fn destroy_graph(&self, graph: RawGraph) -> Result<()> {
        relaxed_capture!(self, cuGraphDestroy(graph.0 as _)).released()
    }

    unsafe fn instantiate(&self, graph: RawGraph, auto_free: bool) -> Result<RawExec> {
        graph::instantiate(self, graph, auto_free)
    }

    unsafe fn update_exec(&self, exec: RawExec, graph: RawGraph) -> Result<bool> {
        graph::update(self, exec, graph)
    }

    unsafe fn patch_kernel(&self, exec: RawExec, node: RawNode, launch: &Launch<'_>) -> Result<bool> {
        kernel_node::patch(self, exec, node, launch)
    }

    unsafe fn launch_graph(&self, exec: RawExec, stream: RawStream) -> Result<()> {
        in_context!(self, cuGraphLaunch(exec.0 as _, stream.0 as _)).check()
    }

    unsafe fn destroy_exec(&self, exec: RawExec) -> Result<()> {
        graph::destroy_exec(self, exec)
    }

    fn gemm_workspace_bytes(&self) -> usize {
        blas::workspace_bytes(self)
    }

    unsafe fn gemm(&self, stream: RawStream, gemm: &Gemm, workspace: Address) -> Result<()> {
        blas::gemm(self, stream, gemm, gemm.element, workspace)
    }

    unsafe fn gemm_to_f32(&self, stream: RawStream, gemm: &Gemm, workspace: Address) -> Result<()> {
        blas::gemm(self, stream, gemm, GemmElement::F32, workspace)
    }

    fn unique_id(&self) -> Result<UniqueId> {
        comm::unique_id(self)
    }

    fn join(&self, membership: &Membership) -> Result<Arc<dyn Link>> {
        comm::join(self, membership)
    }

    unsafe fn communicate(&self, comm: &dyn Link, stream: RawStream, work: &[Collective]) -> Result<()> {
        comm::communicate(comm, stream, work)
    }

    fn push_range(&self, name: &CStr) {
        if let Ok(profiler) = Nvtx::load() {
            profiler.push(name);
        }
    }

    fn pop_range(&self) {
        if let Ok(profiler) = Nvtx::load() {
            profiler.pop();
        }
    }
}

#[inline(always)]
unsafe fn launch_kernel(device: &Device, stream: CUstream, launch: &Launch<'_>) -> Status {
    let &Launch { grid: [gx, gy, gz], block: [bx, by, bz], shared_memory, .. } = launch;
    let function = launch.function.0 as CUfunction;
    let values = ffi::list(launch.values);
    call!(
        device.driver,
        cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared_memory, stream, values, null_mut())
    )
}

/// The slow path of a launch, as in `retry_in_context!`. Not inlined, so that the fast path saves no registers for it.
#[inline(never)]
unsafe fn launch_in_context(device: &Device, stream: RawStream, launch: &Launch<'_>) -> Result<()> {
    if launch.overlap {
        edges::overlap_tail(device, stream)?;
    }
    let _current = device.enter().map_err(|status| status.error())?;
    launch_kernel(device, stream.0 as _, launch).check()
}
