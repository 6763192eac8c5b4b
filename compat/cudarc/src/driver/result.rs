//! The driver's error, and the questions about a device that need no context.

use std::ffi::CStr;

use twinlane::{Error, ErrorKind};

use super::sys::CUresult::{self, *};
use crate::coded::{Coded, FromError};

/// A result code of the driver. It prints with Twinlane's latest message for that code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct DriverError(pub CUresult);

error_with_cause!(DriverError);

pub(crate) type Result<T = ()> = std::result::Result<T, DriverError>;

impl CUresult {
    /// The code as a result.
    pub fn result(self) -> Result {
        if self == CUDA_SUCCESS { Ok(()) } else { Err(DriverError(self)) }
    }

    /// Fails with this code and a message that names the cause.
    #[cold]
    pub(crate) fn fail<T>(self, cause: impl ToString) -> Result<T> {
        Err(DriverError(self).because(cause))
    }
}

impl DriverError {
    /// The code's name, such as `CUDA_ERROR_OUT_OF_MEMORY`.
    pub fn error_name(&self) -> Result<&CStr> {
        Ok(self.0.c_name())
    }

    /// The code's name too. Print the error itself for the cause.
    pub fn error_string(&self) -> Result<&CStr> {
        self.error_name()
    }
}

impl FromError<Error> for DriverError {
    #[cold]
    fn from_error(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::InvalidArgument | ErrorKind::Signature => CUDA_ERROR_INVALID_VALUE,
            ErrorKind::OutOfMemory => CUDA_ERROR_OUT_OF_MEMORY,
            ErrorKind::NoDevice => CUDA_ERROR_NO_DEVICE,
            ErrorKind::MissingLibrary => CUDA_ERROR_SHARED_OBJECT_INIT_FAILED,
            ErrorKind::Compile => CUDA_ERROR_INVALID_SOURCE,
            ErrorKind::InvalidBinary => CUDA_ERROR_INVALID_IMAGE,
            ErrorKind::NotFound => CUDA_ERROR_NOT_FOUND,
            ErrorKind::Capture => CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            ErrorKind::Stale | ErrorKind::InUse => CUDA_ERROR_ILLEGAL_STATE,
            ErrorKind::Timeout => CUDA_ERROR_TIMEOUT,
            ErrorKind::Unsupported => CUDA_ERROR_NOT_SUPPORTED,
            ErrorKind::Io => CUDA_ERROR_OPERATING_SYSTEM,
            ErrorKind::DeviceLost | ErrorKind::Race => match twinlane_cudart::compat::fault_code(&error) {
                code if code == CUDA_ERROR_ASSERT as i32 => CUDA_ERROR_ASSERT,
                code if code == CUDA_ERROR_MISALIGNED_ADDRESS as i32 => CUDA_ERROR_MISALIGNED_ADDRESS,
                code if code == CUDA_ERROR_ILLEGAL_ADDRESS as i32 => CUDA_ERROR_ILLEGAL_ADDRESS,
                _ => CUDA_ERROR_LAUNCH_FAILED,
            },
            _ => CUDA_ERROR_UNKNOWN,
        };
        Self(code).because(error)
    }
}

/// Loads the driver of the first backend that has a GPU.
pub fn init() -> Result {
    twinlane::compat::gpu_backend().coded()?;
    Ok(())
}

/// Questions about a device. A `CUdevice` is the device's ordinal.
pub mod device {
    use crate::coded::Coded;
    use std::ffi::c_int;

    use super::Result;
    use crate::driver::safe::OpenDevice;
    use crate::driver::sys::{CUdevice, CUdevice_attribute};

    fn open(device: CUdevice) -> Result<&'static OpenDevice> {
        OpenDevice::numbered(device.try_into().unwrap_or(usize::MAX))
    }

    /// The device of an ordinal.
    pub fn get(ordinal: c_int) -> Result<CUdevice> {
        open(ordinal).map(|_| ordinal)
    }

    /// How many devices there are.
    pub fn get_count() -> Result<c_int> {
        Ok(twinlane::compat::gpu_backend().coded()?.1 as c_int)
    }

    /// The device's model.
    pub fn get_name(dev: CUdevice) -> Result<String> {
        Ok(open(dev)?.device.properties().name.clone())
    }

    /// The device's memory in bytes.
    ///
    /// # Safety
    ///
    /// Any argument is safe here.
    pub unsafe fn total_mem(dev: CUdevice) -> Result<usize> {
        Ok(open(dev)?.device.properties().total_memory)
    }

    /// As [`CudaContext::attribute`](crate::driver::CudaContext::attribute).
    ///
    /// # Safety
    ///
    /// Any argument is safe here.
    pub unsafe fn get_attribute(dev: CUdevice, attrib: CUdevice_attribute) -> Result<i32> {
        open(dev)?.attribute(attrib)
    }
}
