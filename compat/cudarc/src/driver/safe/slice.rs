//! Slices of device memory.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use parking_lot::Mutex;

use super::memory::{Memory, Place};
use super::repr::size_of_elements;
use super::view::{range_within, views};
use super::{
    CudaContext, CudaStream, DevicePtr, DevicePtrMut, DeviceRepr, DeviceSlice, LaunchArgs, PushKernelArg,
    SyncOnDrop, ValidAsZeroBits,
};
use crate::coded::Coded;
use crate::driver::result::{DriverError, Result};
use crate::driver::sys::CUdeviceptr;

/// The memory of the slices that were [leaked](CudaSlice::leak), by address.
static LEAKED: Mutex<BTreeMap<CUdeviceptr, Memory>> = Mutex::new(BTreeMap::new());

/// Elements in a device's memory. Use the slice on any of the device's streams, and drop it at any time.
pub struct CudaSlice<T> {
    memory: Memory,
    len: usize,
    stream: Arc<CudaStream>,
    element: PhantomData<fn() -> T>,
}

views!(CudaSlice, CudaView, CudaViewMut);

impl CudaStream {
    /// A slice with no elements, whose address is null.
    pub fn null<T>(self: &Arc<Self>) -> Result<CudaSlice<T>> {
        Ok(CudaSlice::new(Memory::Owned(self.target()?.alloc(0).coded()?), 0, self))
    }

    /// A slice with unspecified contents.
    ///
    /// # Safety
    ///
    /// Each element is written before it is read.
    #[inline]
    #[track_caller]
    pub unsafe fn alloc<T: DeviceRepr>(self: &Arc<Self>, len: usize) -> Result<CudaSlice<T>> {
        Ok(CudaSlice::new(
            Memory::Owned(self.target()?.alloc(size_of_elements::<T>(len)).coded()?),
            len,
            self,
        ))
    }

    /// A slice of zeros.
    #[track_caller]
    pub fn alloc_zeros<T: DeviceRepr + ValidAsZeroBits>(
        self: &Arc<Self>,
        len: usize,
    ) -> Result<CudaSlice<T>> {
        Ok(CudaSlice::new(
            Memory::Owned(self.target()?.zeros(size_of_elements::<T>(len)).coded()?),
            len,
            self,
        ))
    }

    /// The slice at an address from [`CudaSlice::leak`]. An address inside a live slice gives a second handle to that.
    /// Any other gives a slice with no memory, and an error from the context's next call.
    ///
    /// # Safety
    ///
    /// The memory holds `len` values of `T`.
    pub unsafe fn upgrade_device_ptr<T>(
        self: &Arc<Self>,
        cu_device_ptr: CUdeviceptr,
        len: usize,
    ) -> CudaSlice<T> {
        let leaked = LEAKED.lock().remove(&cu_device_ptr);
        let memory = leaked.unwrap_or_else(|| match self.ctx.open.memory_at(cu_device_ptr) {
            Ok(found) => Memory::Borrowed(found.bytes),
            Err(error) => {
                if len > 0 {
                    self.ctx.record_err::<()>(Err(error));
                }
                Memory::Small(super::small_upload::SmallUpload::new(&[]))
            }
        });
        CudaSlice::new(memory, len, self)
    }
}

impl<T> CudaSlice<T> {
    #[inline]
    pub(super) fn new(memory: Memory, len: usize, stream: &Arc<CudaStream>) -> Self {
        Self { memory, len, stream: stream.clone(), element: PhantomData }
    }

    #[inline]
    fn place(&self) -> Place<'_> {
        Place::start_of(&self.memory, &self.stream)
    }

    /// The number of the slice's device.
    pub fn ordinal(&self) -> usize {
        self.context().ordinal()
    }

    /// The slice's context.
    pub fn context(&self) -> &Arc<CudaContext> {
        &self.stream.ctx
    }

    /// The stream that the slice was allocated on.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    /// Gives the address, and keeps the memory allocated until [`CudaStream::upgrade_device_ptr`] takes it back.
    pub fn leak(self) -> CUdeviceptr {
        let address = self.place().address(&self.stream);
        if address != 0 && !matches!(self.memory, Memory::Borrowed(_)) {
            LEAKED.lock().insert(address, self.memory);
        }
        address
    }
}

impl<T: DeviceRepr> CudaSlice<T> {
    /// A copy, made on the slice's stream.
    pub fn try_clone(&self) -> Result<Self> {
        self.stream.clone_dtod(self)
    }
}

impl<T: DeviceRepr> Clone for CudaSlice<T> {
    fn clone(&self) -> Self {
        self.try_clone().expect("the slice can be copied")
    }
}

impl<T: Clone + Default + DeviceRepr> TryFrom<CudaSlice<T>> for Vec<T> {
    type Error = DriverError;

    fn try_from(slice: CudaSlice<T>) -> Result<Self> {
        slice.stream.clone_dtoh(&slice)
    }
}
