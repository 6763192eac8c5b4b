//! An opened device, and making it current.

use std::collections::HashMap;

use parking_lot::Mutex;
use twinlane_backend::{Capabilities, Properties, RawModule, Result};
use twinlane_hip_sys::runtime::*;
use twinlane_loader::ffi::Image;

use crate::call::{call, relaxed_capture};
use crate::describe::describe;
use crate::exit::{CallGuard, LazyInitCalls, exit_error};
use crate::retired_streams::RetiredStreams;
use crate::status::Status;
use crate::wide_kernels::WideKernels;

/// What `hipGraphExecDestroy` does with an executable that has been launched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ExecRelease {
    /// Frees the executable even while a launch is running.
    AtOnce,
    /// Keeps the executable, with a pointer to its stream, in a table until a later synchronize.
    AtSynchronize,
    /// Frees the executable when its launches are done.
    WhenDone,
}

pub(crate) struct Device {
    pub hip: &'static Runtime,
    pub ordinal: i32,
    pub properties: Properties,
    pub capabilities: Capabilities,
    pub exec_release: ExecRelease,
    /// The range of stream priorities, as `hipDeviceGetStreamPriorityRange` gives it.
    pub least_priority: i32,
    pub greatest_priority: i32,
    /// Each module's image, which HIP points into and does not copy.
    pub images: Mutex<HashMap<RawModule, Image>>,
    pub retired_streams: RetiredStreams,
    pub wide_kernels: WideKernels,
}

impl Device {
    pub fn open(hip: &'static Runtime, ordinal: usize) -> Result<Self> {
        static OPENS: LazyInitCalls = LazyInitCalls::new(exit_error);
        let _call = OPENS.begin()?;
        let ordinal = ordinal.try_into().unwrap_or(-1);
        let (properties, capabilities) = describe(hip, ordinal)?;
        crate::exit_wait::register_device(hip, ordinal);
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
            least_priority: 0,
            greatest_priority: 0,
            images: Mutex::default(),
            retired_streams: RetiredStreams::default(),
            wide_kernels: WideKernels::default(),
        };
        let mut least = 0;
        let mut greatest = 0;
        // SAFETY: the pointers are to locals.
        unsafe { relaxed_capture!(device, hipDeviceGetStreamPriorityRange(&mut least, &mut greatest)) }
            .check()?;
        device.least_priority = least;
        device.greatest_priority = greatest;
        Ok(device)
    }

    /// Makes the device current until the guard is dropped. Even a call that names a stream needs the guard: HIP 7
    /// refuses a launch on a stream of a device that is not current.
    #[inline]
    pub fn enter(&self) -> Result<DeviceGuard, Status> {
        DeviceGuard::new(self.hip, self.ordinal)
    }
}

/// Keeps a device current, and makes a process exit wait. Restores the previous device when dropped.
pub(crate) struct DeviceGuard {
    previous: Option<(&'static Runtime, i32)>,
    _call: CallGuard,
}

impl DeviceGuard {
    #[inline]
    pub fn new(hip: &'static Runtime, ordinal: i32) -> Result<Self, Status> {
        let Some(call) = CallGuard::begin() else { return Err(Status::refused(hip)) };
        let mut current = -1;
        // SAFETY: the pointer is to a local. A failure leaves `current` at -1, and `hipSetDevice` then reports the error.
        unsafe { (hip.hipGetDevice)(&mut current) };
        if current == ordinal {
            return Ok(Self { previous: None, _call: call });
        }
        // SAFETY: the call has no precondition.
        let status = unsafe { call!(hip, hipSetDevice(ordinal)) };
        if status.code == hipSuccess {
            Ok(Self { previous: (current >= 0).then_some((hip, current)), _call: call })
        } else {
            Err(status)
        }
    }
}

impl Drop for DeviceGuard {
    #[inline]
    fn drop(&mut self) {
        if let Some((hip, ordinal)) = self.previous {
            // SAFETY: the call has no precondition.
            unsafe { (hip.hipSetDevice)(ordinal) };
        }
    }
}
