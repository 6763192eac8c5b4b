//! Code that would make deferred work faster, and is loaded when that is harmless.
//!
//! A driver's load waits for every running kernel, and a kernel may be waiting for the host. So a flush only notes
//! what it lacks. The first operation after a wait on the host loads that, if the whole device is idle.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::transfers::TransferKernels;
use crate::command::Function;
use crate::device::Device;
use crate::driver::gate::DRIVER_ENTRY_TIMEOUT;
use crate::driver::thread;
use crate::lock::Mutex;

/// The kernels for transfers are compiled once this many transfers have cut a segment short.
const MIN_TRANSFERS: usize = 4;

#[derive(Default)]
pub(crate) struct WantedKernels {
    /// Whether anything may be wanted.
    has_any: AtomicBool,
    /// Whether the host has waited for the device since then. An operation reads nothing else.
    is_due: AtomicBool,
    transfer_count: AtomicUsize,
    /// The kernels whose overlappable forms are wanted.
    overlappable: Mutex<Vec<Arc<Function>>>,
}

impl WantedKernels {
    /// Call after a wait on the host.
    #[inline]
    pub fn note_wait(&self) {
        if self.has_any.load(Relaxed) {
            self.is_due.store(true, Relaxed);
        }
    }

    /// Counts a transfer that has cut a segment short.
    pub fn count_transfer(&self) {
        if self.transfer_count.fetch_add(1, Relaxed) + 1 == MIN_TRANSFERS {
            self.has_any.store(true, Relaxed);
        }
    }

    pub(super) fn add_overlappable<'a>(&self, functions: impl Iterator<Item = &'a Arc<Function>>) {
        let mut list = self.overlappable.lock();
        list.retain(|function| function.kernel.is_loaded());
        for function in functions {
            if !list.iter().any(|listed| listed.id == function.id) {
                list.push(function.clone());
                self.has_any.store(true, Relaxed);
            }
        }
    }
}

/// Call before an operation on a deferring stream, with no lock held.
#[inline(always)]
pub(crate) fn load_wanted_kernels(device: &Device) {
    if device.0.deferral.wanted.is_due.load(Relaxed) {
        load_if_idle(device);
    }
}

fn is_idle(device: &Device) -> bool {
    let runtime = &device.0.runtime;
    runtime.may_block() && runtime.tracker.queues.poll_all(runtime.queued_on(device.driver()).ids())
}

#[cold]
fn load_if_idle(device: &Device) {
    let wanted = &device.0.deferral.wanted;
    wanted.is_due.store(false, Relaxed);
    if thread::is_capturing() || !is_idle(device) || !wanted.has_any.swap(false, Relaxed) {
        return;
    }
    let mut is_done = wanted.transfer_count.load(Relaxed) < MIN_TRANSFERS || load_transfer_kernels(device);
    let functions = std::mem::take(&mut *wanted.overlappable.lock());
    for function in &functions {
        if let Some(kernel) = function.kernel.upgrade() {
            is_done &= kernel.load_forms(|| is_idle(device));
        }
    }
    if !is_done {
        wanted.add_overlappable(functions.iter());
        wanted.has_any.store(true, Relaxed);
    }
}

/// Returns false if another thread has given the device work meanwhile.
fn load_transfer_kernels(device: &Device) -> bool {
    let deferral = &device.0.deferral;
    if deferral.transfers.get().is_some() || deferral.lacks_transfers.load(Relaxed) {
        return true;
    }
    let program = TransferKernels::compile(device);
    if !is_idle(device) {
        return false;
    }
    let Some(_collectives_excluded) = device.driver().collectives.try_exclude(DRIVER_ENTRY_TIMEOUT) else {
        return false;
    };
    match program.and_then(|program| TransferKernels::load(device, program)) {
        Ok(kernels) => _ = deferral.transfers.set(kernels),
        Err(error) => {
            tracing::info!(%device, %error, "copies, fills and uploads will not be deferred");
            deferral.lacks_transfers.store(true, Relaxed);
        }
    }
    true
}
