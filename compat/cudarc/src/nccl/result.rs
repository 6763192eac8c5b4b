//! NCCL's error, and its groups.

use super::operation;
use super::sys::ncclResult_t::{self, *};
use crate::coded::FromError;
use crate::driver::DriverError;

/// A result code of NCCL. It prints with Twinlane's latest message for that code.
#[derive(Clone, PartialEq, Eq)]
pub struct NcclError(pub ncclResult_t);

error_with_cause!(NcclError);

pub(super) type Result<T = NcclStatus> = std::result::Result<T, NcclError>;

/// How a call has ended well. This crate gives only `Success`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum NcclStatus {
    Success,
    InProgress,
    NumResults,
}

impl FromError<DriverError> for NcclError {
    fn from_error(error: DriverError) -> Self {
        Self(ncclUnhandledCudaError).because(error.cause())
    }
}

impl FromError<twinlane::Error> for NcclError {
    fn from_error(error: twinlane::Error) -> Self {
        let code = match error.kind() {
            twinlane::ErrorKind::InvalidArgument => ncclInvalidArgument,
            twinlane::ErrorKind::Aborted => ncclRemoteError,
            twinlane::ErrorKind::Timeout => ncclTimeout,
            twinlane::ErrorKind::DeviceLost | twinlane::ErrorKind::OutOfMemory => ncclUnhandledCudaError,
            _ => ncclSystemError,
        };
        Self(code).because(error)
    }
}

/// Holds back this thread's operations until the matching [`group_end`]. Groups nest.
pub fn group_start() -> Result {
    operation::begin_group();
    Ok(NcclStatus::Success)
}

/// Ends a group. The outermost one queues its operations together.
pub fn group_end() -> Result {
    operation::end_group()?;
    Ok(NcclStatus::Success)
}
