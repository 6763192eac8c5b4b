//! What a deferred launch must know of its kernel.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use twinlane_backend::{FunctionInfo, RawFunction};

use super::LaunchShape;
use crate::kernel::WeakKernel;

/// A kernel as the driver knows it. A `Function` does not keep its module loaded, so its handles may be used only for a
/// launch that has been tracked and is not yet complete.
pub(crate) struct Function {
    /// No other function of the process ever has this id. A driver reuses the handles of an unloaded module.
    pub id: u64,
    pub name: String,
    pub raw: RawFunction,
    /// The form for programmatic dependent launch. Unset until the form is loaded or known not to exist.
    pub overlappable: OnceLock<Option<RawFunction>>,
    /// Set after `overlappable`, once the form is loaded or known not to exist.
    pub low_latency: OnceLock<Option<LowLatencyFunction>>,
    /// Whether the kernel places its own wait for its parents, and so does work before it.
    pub has_own_wait: bool,
    pub max_threads_per_block: u32,
    pub static_shared_memory: u32,
    /// Whether the driver has accepted a launch from a deferring stream.
    pub has_launched: AtomicBool,
    pub kernel: WeakKernel,
}

/// The kernel of a [`LowLatencyModule`](twinlane_backend::LowLatencyModule), whose fields these are.
#[derive(Clone, Copy)]
pub(crate) struct LowLatencyFunction {
    pub raw: RawFunction,
    pub early_parameters: u64,
    pub splits_blocks: bool,
}

impl Function {
    pub fn new(name: &str, raw: RawFunction, info: &FunctionInfo, kernel: WeakKernel) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            name: name.into(),
            raw,
            overlappable: OnceLock::new(),
            low_latency: OnceLock::new(),
            has_own_wait: false,
            max_threads_per_block: info.max_threads_per_block,
            static_shared_memory: info.static_shared_memory,
            has_launched: AtomicBool::new(false),
            kernel,
        }
    }

    /// The static and dynamic shared memory of one block.
    #[inline(always)]
    pub fn shared_memory(&self, shape: &LaunchShape) -> u32 {
        self.static_shared_memory + shape.shared_memory
    }
}
