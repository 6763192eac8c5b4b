//! What `twinlane-cudart` and the stand-in for cudarc in `compat/` need beyond the API. It changes without notice.

use twinlane_backend::{BackendKind, BufferEvent, Result};

use crate::buffer::View;
use crate::capture::CaptureGuard;
use crate::device::Device;
use crate::graph::{CaptureOptions, Graph, GraphPool};
use crate::interop::FoundMemory;
pub use crate::kernel::{RawArgument, launch_raw_arguments};
use crate::stream::Stream;
use crate::vendors;

/// The backend of [`Device::open_default`], and how many devices it has. The simulator is taken only if
/// `TWINLANE_BACKEND` names it.
pub fn gpu_backend() -> Result<(BackendKind, usize)> {
    let backend = vendors::preferred_gpu()?;
    Ok((backend.runtime.kind, backend.platform.device_count()))
}

/// Whether the device is a simulator that checks kernels.
pub fn checks_kernels(device: &Device) -> bool {
    device.0.capabilities.checks_kernels
}

/// Whether those checks report reads of memory that was never written.
pub fn checks_unwritten(device: &Device) -> bool {
    device.0.capabilities.checks_unwritten
}

/// Tells the kernel checks whether any kernel may access `memory` without declaring it, which CUDA's APIs have no way to do.
pub fn set_reachable(memory: View<'_, u8>, is_reachable: bool) {
    if checks_kernels(memory.device())
        && let Ok(address) = memory.address()
    {
        let event = if is_reachable { BufferEvent::Reachable } else { BufferEvent::Unreachable };
        memory.device().driver().observe_buffer(event, address..address + memory.len() as u64);
    }
}

/// Like [`Device::memory_at`], for pinned memory only. It is much faster for an address that is in no buffer.
///
/// # Safety
///
/// As for [`Device::memory_at`].
pub unsafe fn pinned_at(device: &Device, address: u64) -> Option<FoundMemory> {
    device.look_up(|addresses| addresses.find_pinned(address))
}

/// [`Device::capture`] as two calls of one thread. Dropping the value abandons the capture.
pub struct OpenCapture {
    guard: CaptureGuard,
    pool: GraphPool,
}

impl OpenCapture {
    /// Begins a capture with the default options.
    pub fn begin(device: &Device) -> Result<Self> {
        device.driver().check_alive()?;
        let pool = GraphPool::for_one_graph(device);
        Ok(Self { guard: CaptureGuard::begin(&pool.0, CaptureOptions::new().edges, None)?, pool })
    }

    /// The stream whose work is recorded.
    pub fn stream(&self) -> &Stream {
        self.guard.stream()
    }

    /// Ends the capture, and instantiates its graph.
    pub fn end(self) -> Result<Graph> {
        let (recording, _) = self.guard.end()?;
        Graph::new(recording, self.pool, &CaptureOptions::new())
    }
}
