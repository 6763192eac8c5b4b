//! Calling the driver from a thread whose state other libraries own as much as we do.

use twinlane_cuda_sys::driver::*;
use twinlane_loader::ffi::Relaxed;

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

/// Like `queue`, for the calls of every launch and upload: asking which context is current costs a hundredth of one.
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

#[inline]
pub(crate) fn relax(driver: &'static Driver) -> Relaxed {
    // SAFETY: the function and the mode are those of one library, which stays loaded.
    unsafe { Relaxed::new(driver.cuThreadExchangeStreamCaptureMode, CU_STREAM_CAPTURE_MODE_RELAXED) }
}
