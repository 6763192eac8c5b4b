//! Calling the runtime from a thread whose state other libraries own as much as we do.

use twinlane_hip_sys::runtime::*;
use twinlane_loader::ffi::Relaxed;

/// Calls a runtime function as the thread stands.
macro_rules! call {
    ($hip:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $crate::status::Status::new($hip, stringify!($name), ($hip.$name)($($argument),*))
    };
}

/// Calls a runtime function with the device current. For work on a stream, which a capture allows.
macro_rules! queue {
    ($device:expr, $($call:tt)+) => {
        match $device.enter() {
            Ok(_entered) => $crate::call::call!($device.hip, $($call)+),
            Err(status) => status,
        }
    };
}

/// Calls a runtime function with the device current, so that it disturbs no capture.
macro_rules! aside {
    ($device:expr, $($call:tt)+) => {
        match $device.enter() {
            Ok(_entered) => {
                let _relaxed = $crate::call::relax($device.hip);
                $crate::call::call!($device.hip, $($call)+)
            }
            Err(status) => status,
        }
    };
}

/// Releases something, unless the process is exiting: the runtime has then freed it, and crashes if called.
macro_rules! release {
    ($device:expr, $($call:tt)+) => {
        if $crate::exit::exiting() { Ok(()) } else { $crate::call::aside!($device, $($call)+).released() }
    };
}

pub(crate) use {aside, call, queue, release};

#[inline]
pub(crate) fn relax(hip: &'static Runtime) -> Relaxed {
    // SAFETY: the function and the mode are those of one library, which stays loaded.
    unsafe { Relaxed::new(hip.hipThreadExchangeStreamCaptureMode, hipStreamCaptureModeRelaxed) }
}
