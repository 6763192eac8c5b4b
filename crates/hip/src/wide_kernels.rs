//! Kernels that give each warp of 32 a whole wavefront of 64, under `TWINLANE_WARP_PER_WAVEFRONT`.
//!
//! Such a kernel is launched with blocks of twice the width. `hip/coordinates.h` has the kernel's side.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use twinlane_backend::{Launch, RawFunction, RawModule, Result, bail};

#[derive(Default)]
pub(crate) struct WideKernels {
    /// Whether a module with such kernels was ever loaded. Until then, a launch takes no lock.
    is_used: AtomicBool,
    modules: Mutex<HashSet<RawModule>>,
    functions: Mutex<HashMap<RawFunction, RawModule>>,
}

impl WideKernels {
    pub fn add_module(&self, module: RawModule, image: &[u8]) {
        if twinlane_compile::has_a_wavefront_for_each_warp(image) {
            self.modules.lock().insert(module);
            self.is_used.store(true, Ordering::Release);
        }
    }

    pub fn remove_module(&self, module: RawModule) {
        if self.modules.lock().remove(&module) {
            self.functions.lock().retain(|_, owner| *owner != module);
        }
    }

    pub fn add_function(&self, module: RawModule, function: RawFunction) {
        if self.modules.lock().contains(&module) {
            self.functions.lock().insert(function, module);
        }
    }

    /// The lanes that the kernel takes for each of its threads.
    pub fn lanes_per_thread(&self, function: RawFunction) -> u32 {
        if self.is_used.load(Ordering::Acquire) && self.functions.lock().contains_key(&function) {
            2
        } else {
            1
        }
    }

    /// The block to give HIP for a launch.
    pub fn block(&self, launch: &Launch<'_>) -> Result<[u32; 3]> {
        let [width, height, depth] = launch.block;
        let lanes = width * self.lanes_per_thread(launch.function);
        // HIP 7.2 would silently launch fewer threads.
        if lanes != width && lanes.checked_mul(launch.grid[0]).is_none() {
            bail!(
                InvalidArgument,
                "under TWINLANE_WARP_PER_WAVEFRONT a grid has less than 2^31 threads along x"
            );
        }
        Ok([lanes, height, depth])
    }
}
