//! An opened device, and what it is.

use std::collections::HashMap;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicU32};

use parking_lot::Mutex;
use twinlane_backend::{Capabilities, Context, Properties, RawContext, RawExec, Result};
use twinlane_cuda_sys::driver::*;
use twinlane_loader::ffi;

use crate::blas::Handle;
use crate::call::{aside, call, relax};
use crate::graph::Edges;

pub(crate) struct Device {
    pub driver: &'static Driver,
    pub context: RawContext,
    /// Whether the context is our own. The primary one is retained for good, since other libraries count on it.
    pub separate: bool,
    pub properties: Properties,
    pub capabilities: Capabilities,
    pub compute_major: u32,
    pub high_priority: i32,
    /// How many captures are open.
    pub captures: AtomicU32,
    /// Whether a call has ever had to put another context aside.
    pub displaces: AtomicBool,
    /// Held while a kernel's limit of shared memory is raised.
    pub shared_memory_limit: Mutex<()>,
    pub overlapped_edges: Mutex<HashMap<RawExec, Edges>>,
    /// The cuBLAS handles that no thread is using.
    pub blas: Mutex<Vec<Handle>>,
}

impl Device {
    pub fn open(driver: &'static Driver, ordinal: usize, context: Context) -> Result<Self> {
        let _relaxed = relax(driver);
        let (mut card, mut raw) = (0, null_mut());
        // SAFETY: the pointer is to a local.
        unsafe { call!(driver, cuDeviceGet(&mut card, ordinal.try_into().unwrap_or(-1))) }.check()?;
        let (properties, capabilities, compute_major) = describe(driver, card)?;
        let separate = context == Context::Separate;
        // SAFETY: the pointers are to locals, and the pop undoes the push that creating a context makes.
        unsafe {
            if separate {
                call!(driver, cuCtxCreate_v2(&mut raw, 0, card)).check()?;
                call!(driver, cuCtxPopCurrent_v2(&mut null_mut())).check()?;
            } else {
                call!(driver, cuDevicePrimaryCtxRetain(&mut raw, card)).check()?;
            }
        }
        let mut device = Self {
            driver,
            context: RawContext(raw as usize),
            separate,
            properties,
            capabilities,
            compute_major,
            high_priority: 0,
            captures: AtomicU32::new(0),
            displaces: AtomicBool::new(false),
            shared_memory_limit: Mutex::default(),
            overlapped_edges: Mutex::default(),
            blas: Mutex::default(),
        };
        let (mut least, mut greatest) = (0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { aside!(device, cuCtxGetStreamPriorityRange(&mut least, &mut greatest)) }.check()?;
        device.high_priority = greatest;
        Ok(device)
    }

    #[inline]
    pub fn raw(&self) -> CUcontext {
        self.context.0 as _
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if self.separate {
            let _relaxed = relax(self.driver);
            // SAFETY: the context is ours, and whatever used it held the device.
            if let Err(error) = unsafe { call!(self.driver, cuCtxDestroy_v2(self.raw())) }.released() {
                tracing::warn!(%error, "a context was not destroyed");
            }
        }
    }
}

fn describe(driver: &'static Driver, card: CUdevice) -> Result<(Properties, Capabilities, u32)> {
    let attribute = |attribute| -> Result<usize> {
        let mut value = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(driver, cuDeviceGetAttribute(&mut value, attribute, card)) }.check()?;
        Ok(value as usize)
    };
    let axes = |x: CUdevice_attribute| -> Result<[usize; 3]> {
        Ok([attribute(x)?, attribute(x + 1)?, attribute(x + 2)?])
    };
    let (mut name, mut total) = ([0; 256], 0);
    // SAFETY: the pointers are to locals, and the name's length is its buffer's.
    unsafe {
        call!(driver, cuDeviceGetName(name.as_mut_ptr(), name.len() as i32, card)).check()?;
        call!(driver, cuDeviceTotalMem_v2(&mut total, card)).check()?;
    }
    let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let shared = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?;

    let mut properties = Properties::default();
    properties.name = ffi::buffer_text(&name);
    properties.architecture =
        format!("sm_{major}{}", attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?);
    properties.total_memory = total;
    properties.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    properties.warp_size = attribute(CU_DEVICE_ATTRIBUTE_WARP_SIZE)?;
    properties.max_threads_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
    properties.max_block = axes(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?;
    properties.max_grid = axes(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?;
    properties.max_shared_memory =
        attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?.max(shared);

    let mut capabilities = Capabilities::default();
    capabilities.shared_memory_without_opt_in = shared as u32;
    capabilities.max_argument_bytes =
        if major >= 7 && driver.version() >= Some(12010) { 32764 } else { 4096 };
    // Graphs hold such launches from CUDA 12.3 on, which brought edge data.
    capabilities.overlapped_launch = major >= 9 && driver.cuGraphGetEdges_v2.is_some();
    // The programming guide lists uploads of at most 64 KB among the calls that do not wait for the device.
    capabilities.inline_upload_bytes = 64_000;
    capabilities.profiled = twinlane_cuda_sys::nvtx::Nvtx::load().is_ok();
    Ok((properties, capabilities, major as u32))
}
