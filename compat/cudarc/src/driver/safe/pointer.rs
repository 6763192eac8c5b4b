//! Device memory of any kind, and its address.

use std::sync::Arc;

use super::{CudaEvent, CudaStream};
use crate::driver::sys::CUdeviceptr;

/// Elements that a device can use.
pub trait DeviceSlice<T> {
    /// The number of elements.
    fn len(&self) -> usize;

    /// The size of the elements in bytes.
    fn num_bytes(&self) -> usize {
        self.len() * size_of::<T>()
    }

    /// Whether there are no elements.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The stream that the memory was allocated on.
    fn stream(&self) -> &Arc<CudaStream>;
}

/// Memory whose address can be given to a kernel, a product or a launcher.
///
/// Each of those traces the address back to the memory, and is ordered by it. So the guard has nothing to do.
pub trait DevicePtr<T>: DeviceSlice<T> {
    /// The first element's address, for work on `stream`.
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>);
}

/// Like [`DevicePtr`], for memory that can be written.
pub trait DevicePtrMut<T>: DeviceSlice<T> {
    /// The first element's address, for work on `stream`.
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>);
}

/// What to do once the work that uses an address is queued.
#[derive(Debug)]
#[must_use]
pub enum SyncOnDrop<'a> {
    /// Record this event on this stream.
    Record(Option<(&'a CudaEvent, &'a CudaStream)>),
    /// Wait for this stream.
    Sync(Option<&'a CudaStream>),
}

impl<'a> SyncOnDrop<'a> {
    pub(super) const NOTHING: Self = Self::Record(None);

    /// A guard that records the event, if there is one.
    pub fn record_event(event: &'a Option<CudaEvent>, stream: &'a CudaStream) -> Self {
        Self::Record(event.as_ref().map(|event| (event, stream)))
    }

    /// A guard that waits for the stream.
    pub fn sync_stream(stream: &'a CudaStream) -> Self {
        Self::Sync(Some(stream))
    }
}

impl Drop for SyncOnDrop<'_> {
    #[inline]
    fn drop(&mut self) {
        match *self {
            Self::Record(Some((event, stream))) => stream.ctx.record_err(event.record(stream)),
            Self::Sync(Some(stream)) => stream.ctx.record_err(stream.synchronize()),
            Self::Record(None) | Self::Sync(None) => {}
        }
    }
}
