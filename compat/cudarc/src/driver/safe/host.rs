//! Host memory of any kind.

use super::{CudaStream, SyncOnDrop};

/// Elements on the host, which copies read or write.
pub trait HostSlice<T> {
    /// The number of elements.
    fn len(&self) -> usize;

    /// Whether there are no elements.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The elements, for a copy on `stream` to read.
    ///
    /// # Safety
    ///
    /// The host does not wait. Earlier work may still be writing pinned memory.
    unsafe fn stream_synced_slice<'a>(&'a self, stream: &'a CudaStream) -> (&'a [T], SyncOnDrop<'a>);

    /// The elements, for a copy on `stream` to write.
    ///
    /// # Safety
    ///
    /// The host does not wait. Earlier work may still be using pinned memory.
    unsafe fn stream_synced_mut_slice<'a>(
        &'a mut self,
        stream: &'a CudaStream,
    ) -> (&'a mut [T], SyncOnDrop<'a>);
}

macro_rules! pageable {
    ($([$($generics:tt)*] $type:ty;)+) => {$(
        impl<$($generics)*> HostSlice<T> for $type {
            fn len(&self) -> usize {
                <[T]>::len(self)
            }

            unsafe fn stream_synced_slice<'a>(&'a self, _: &'a CudaStream) -> (&'a [T], SyncOnDrop<'a>) {
                (self, SyncOnDrop::NOTHING)
            }

            unsafe fn stream_synced_mut_slice<'a>(&'a mut self, _: &'a CudaStream) -> (&'a mut [T], SyncOnDrop<'a>) {
                (self, SyncOnDrop::NOTHING)
            }
        }
    )+};
}

pageable! {
    [T] [T];
    [T] Vec<T>;
    [T, const N: usize] [T; N];
}

/// The elements of pinned memory, whose address is the same on the host and on a device. Null gives none.
pub(super) fn elements_at<T>(address: u64, len: usize) -> *mut [T] {
    match address {
        0 => std::ptr::slice_from_raw_parts_mut(std::ptr::dangling_mut(), 0),
        _ => std::ptr::slice_from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(address as usize), len),
    }
}
