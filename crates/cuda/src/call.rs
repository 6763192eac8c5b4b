//! Calling the driver from a thread whose state other libraries own as much as we do.

use std::ptr::null_mut;
use std::sync::atomic::Ordering;

use twinlane_cuda_sys::driver::*;
use twinlane_loader::ffi::Relaxed;

use crate::device::Device;
use crate::status::Status;

/// Calls a driver function as the thread stands. `name = function(..)` calls an optional one.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $crate::call::call!($driver, $name = ($driver.$name)($($argument),*))
    };
    ($driver:expr, $name:ident = $call:expr) => {
        $crate::status::Status { driver: $driver, call: stringify!($name), code: $call }
    };
}

/// Calls a driver function in the device's context. For work on a stream, which a capture allows.
macro_rules! queue {
    ($device:expr, $($call:tt)+) => {
        match $device.enter() {
            Ok(_entered) => $crate::call::call!($device.driver, $($call)+),
            Err(status) => status,
        }
    };
}

/// Like `queue`, for the calls of every launch: asking which context is current costs a hundredth of one.
///
/// A stream other than the null stream has a context of its own, so with another one current such a call either
/// acts on the right one or fails and does nothing. Only then is the question asked.
macro_rules! hasten {
    ($device:expr, $stream:expr, $($call:tt)+) => {
        match $device.may_hasten($stream).then(|| $crate::call::call!($device.driver, $($call)+)) {
            Some(status) if status.code == CUDA_SUCCESS => status,
            _ => $crate::call::queue!($device, $($call)+),
        }
    };
}

/// Calls a driver function in the device's context, so that it disturbs no capture.
macro_rules! aside {
    ($device:expr, $($call:tt)+) => {
        match $device.enter() {
            Ok(_entered) => {
                let _relaxed = $crate::call::relax($device.driver);
                $crate::call::call!($device.driver, $($call)+)
            }
            Err(status) => status,
        }
    };
}

pub(crate) use {aside, call, hasten, queue};

/// While it lives, the device's context is current. A context that it displaced comes back after it.
pub(crate) struct Entered(Option<&'static Driver>);

impl Device {
    /// Not during a capture, which a failed call could invalidate, nor once threads switch between contexts.
    #[inline]
    pub(crate) fn may_hasten(&self, stream: CUstream) -> bool {
        /// The null stream, and the handles of the legacy and the per-thread stream.
        const IMPLICIT: usize = 2;
        stream.addr() > IMPLICIT
            && self.captures.load(Ordering::Relaxed) == 0
            && !self.displaces.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn enter(&self) -> Result<Entered, Status> {
        let mut current = null_mut();
        // SAFETY: the pointer is to a local. A failure leaves it null, and shows again in the switch.
        unsafe { (self.driver.cuCtxGetCurrent)(&mut current) };
        if current == self.raw() { Ok(Entered(None)) } else { self.switch(current) }
    }

    fn switch(&self, from: CUcontext) -> Result<Entered, Status> {
        // A thread with no context keeps the primary one, as under the CUDA runtime, so later calls are fast.
        let keep = from.is_null() && !self.separate;
        if !keep && !self.displaces.load(Ordering::Relaxed) {
            self.displaces.store(true, Ordering::Relaxed);
        }
        // SAFETY: the context lives as long as the device.
        let status = unsafe {
            match keep {
                true => call!(self.driver, cuCtxSetCurrent(self.raw())),
                false => call!(self.driver, cuCtxPushCurrent_v2(self.raw())),
            }
        };
        if status.code == CUDA_SUCCESS { Ok(Entered((!keep).then_some(self.driver))) } else { Err(status) }
    }
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        if let Some(driver) = self.0 {
            // SAFETY: this undoes the push that made the guard.
            unsafe { (driver.cuCtxPopCurrent_v2)(&mut null_mut()) };
        }
    }
}

#[inline]
pub(crate) fn relax(driver: &'static Driver) -> Relaxed {
    // SAFETY: the function and the mode are those of one library, which stays loaded.
    unsafe { Relaxed::new(driver.cuThreadExchangeStreamCaptureMode, CU_STREAM_CAPTURE_MODE_RELAXED) }
}
