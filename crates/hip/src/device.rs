//! An opened device, and what it is.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use twinlane_backend::{Backend, Capabilities, Properties, RawExec, RawModule, RawStream, Result};
use twinlane_hip_sys::runtime::*;
use twinlane_loader::ffi::{self, Image};

use crate::blas::Handle;
use crate::call::{aside, call, release};
use crate::exit::exiting;
use crate::graph::crew::Crews;
use crate::graph::executable::Executable;
use crate::recordings::Recordings;

/// What destroying an executable does when it has been launched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ExecRelease {
    /// Frees it even in flight.
    AtOnce,
    /// Leaves it, with a pointer to its stream, in a table until a later synchronize.
    AtSynchronize,
    /// Frees it when its launches are done.
    WhenDone,
}

pub(crate) struct Device {
    pub hip: &'static Runtime,
    pub ordinal: i32,
    pub properties: Properties,
    pub capabilities: Capabilities,
    pub exec_release: ExecRelease,
    /// The least urgent level of a stream, and the most.
    pub priorities: [i32; 2],
    /// Each module's image, which the runtime points into and does not copy.
    pub images: Mutex<HashMap<RawModule, Image>>,
    pub executables: Mutex<HashMap<RawExec, Arc<Executable>>>,
    pub crews: Crews,
    pub recordings: Recordings,
    /// The rocBLAS handles that no thread is using.
    pub blas: Mutex<Vec<Handle>>,
}

impl Device {
    pub fn open(hip: &'static Runtime, ordinal: usize) -> Result<Self> {
        let ordinal = ordinal.try_into().unwrap_or(-1);
        let (properties, capabilities) = describe(hip, ordinal)?;
        crate::exit::watch(hip, ordinal);
        let mut device = Self {
            hip,
            ordinal,
            properties,
            capabilities,
            exec_release: match hip.version() {
                Some(..60_200_000) => ExecRelease::AtOnce,
                // Up to the HIP of ROCm 6.3.2.
                Some(..60_342_134) => ExecRelease::AtSynchronize,
                _ => ExecRelease::WhenDone,
            },
            priorities: [0; 2],
            images: Mutex::default(),
            executables: Mutex::default(),
            crews: Crews::default(),
            recordings: Recordings::default(),
            blas: Mutex::default(),
        };
        let (mut least, mut greatest) = (0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { aside!(device, hipDeviceGetStreamPriorityRange(&mut least, &mut greatest)) }.check()?;
        device.priorities = [least, greatest];
        Ok(device)
    }

    pub fn create_stream_at(&self, level: i32) -> Result<RawStream> {
        let mut stream = std::ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { aside!(self, hipStreamCreateWithPriority(&mut stream, hipStreamNonBlocking, level)) }
            .check()?;
        Ok(RawStream(stream as usize))
    }
}

/// Each stream holds megabytes of pinned memory, and no event is left to name the retired ones.
impl Drop for Device {
    fn drop(&mut self) {
        if !exiting() {
            // SAFETY: helpers are live, and nobody else's.
            unsafe {
                self.crews.idle(self).into_iter().for_each(|stream| _ = self.crews.disband(self, stream))
            };
        }
        for stream in self.recordings.close() {
            // SAFETY: a retired stream is live, and nobody else's. One with work is left, as destroying waits.
            unsafe {
                if !exiting() && self.query_stream(stream).unwrap_or(false) {
                    let _ = release!(self, hipStreamDestroy(stream.0 as _));
                }
            }
        }
    }
}

fn describe(hip: &'static Runtime, ordinal: i32) -> Result<(Properties, Capabilities)> {
    let mut card = hipDeviceProp_tR0600::default();
    // SAFETY: the pointer is to a local. The symbol without the suffix fills HIP 5's smaller struct.
    unsafe { call!(hip, hipGetDevicePropertiesR0600(&mut card, ordinal)) }.check()?;
    // As in `gfx90a:sramecc+:xnack-`.
    let target = ffi::buffer_text(&card.gcnArchName);
    let architecture = target.split(':').next().unwrap_or_default();

    let mut properties = Properties::default();
    properties.name = ffi::buffer_text(&card.name);
    if properties.name.is_empty() {
        properties.name = format!("AMD {architecture}");
    }
    properties.architecture = architecture.to_owned();
    properties.total_memory = card.totalGlobalMem;
    properties.multiprocessors = card.multiProcessorCount as usize;
    properties.warp_size = card.warpSize as usize;
    properties.max_threads_per_block = card.maxThreadsPerBlock as usize;
    properties.max_block = card.maxThreadsDim.map(|threads| threads as usize);
    properties.max_grid = card.maxGridSize.map(|blocks| blocks as usize);
    properties.max_shared_memory = card.sharedMemPerBlock;

    let mut capabilities = Capabilities::default();
    capabilities.max_threads_per_axis = Some(u32::MAX.into());
    capabilities.shared_memory_without_opt_in = card.sharedMemPerBlock as u32;
    capabilities.max_argument_bytes = 4096;
    // Only `AtSynchronize` needs it, but a version number does not show what a
    // distribution has patched, and the hang has no other way out.
    capabilities.graph_release_needs_device_sync = true;
    // RCCL's proxy thread does so as it ends, which an abort's flag is enough to cause.
    capabilities.link_release_spoils_captures = true;
    capabilities.profiled = crate::platform::profiler().is_some();
    Ok((properties, capabilities))
}
