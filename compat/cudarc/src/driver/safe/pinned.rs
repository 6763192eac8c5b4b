//! Pinned host memory.

use std::marker::PhantomData;
use std::sync::Arc;

use twinlane::PinnedBuffer;

use super::host::elements_at;
use super::repr::size_of_elements;
use super::{CudaContext, CudaStream, DeviceRepr, HostSlice, SyncOnDrop, ValidAsZeroBits};
use crate::coded::Coded;
use crate::driver::result::Result;

/// Host memory whose copies never block the host. The host's own access waits for those copies.
#[derive(Debug)]
pub struct PinnedHostSlice<T> {
    buffer: PinnedBuffer<u8>,
    address: u64,
    len: usize,
    ctx: Arc<CudaContext>,
    element: PhantomData<fn() -> T>,
}

impl CudaContext {
    /// Allocates pinned memory.
    ///
    /// # Safety
    ///
    /// Each element is written before it is read.
    pub unsafe fn alloc_pinned<T: DeviceRepr>(self: &Arc<Self>, len: usize) -> Result<PinnedHostSlice<T>> {
        self.bind_to_thread()?;
        let buffer = self.open.device.pinned(size_of_elements::<T>(len)).coded()?;
        Ok(PinnedHostSlice {
            address: buffer.address().coded()?,
            buffer,
            len,
            ctx: self.clone(),
            element: PhantomData,
        })
    }

    /// Like [`alloc_pinned`](Self::alloc_pinned). The flags have no effect: the memory is portable, mapped and never
    /// write-combined.
    ///
    /// # Safety
    ///
    /// As for `alloc_pinned`.
    pub unsafe fn alloc_pinned_with_flags<T: DeviceRepr>(
        self: &Arc<Self>,
        len: usize,
        _flags: u32,
    ) -> Result<PinnedHostSlice<T>> {
        // SAFETY: the caller's.
        unsafe { self.alloc_pinned(len) }
    }
}

impl<T> PinnedHostSlice<T> {
    /// The context that allocated the memory.
    pub fn context(&self) -> &Arc<CudaContext> {
        &self.ctx
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// The size of the elements in bytes.
    pub fn num_bytes(&self) -> usize {
        self.buffer.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl<T: ValidAsZeroBits> PinnedHostSlice<T> {
    /// Like [`as_slice`](Self::as_slice).
    pub fn as_ptr(&self) -> Result<*const T> {
        Ok(self.as_slice()?.as_ptr())
    }

    /// Like [`as_mut_slice`](Self::as_mut_slice).
    pub fn as_mut_ptr(&mut self) -> Result<*mut T> {
        Ok(self.as_mut_slice()?.as_mut_ptr())
    }

    /// Waits for the copies that write the memory, and gives the elements.
    pub fn as_slice(&self) -> Result<&[T]> {
        self.buffer.read().coded()?;
        // SAFETY: a later write needs `&mut self`.
        Ok(unsafe { &*elements_at(self.address, self.len) })
    }

    /// Waits for all copies that use the memory, and gives the elements.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        self.buffer.write().coded()?;
        // SAFETY: a later copy needs another borrow of `self`.
        Ok(unsafe { &mut *elements_at(self.address, self.len) })
    }
}

impl<T> HostSlice<T> for PinnedHostSlice<T> {
    fn len(&self) -> usize {
        self.len
    }

    unsafe fn stream_synced_slice<'a>(&'a self, _: &'a CudaStream) -> (&'a [T], SyncOnDrop<'a>) {
        // SAFETY: the caller's.
        (unsafe { &*elements_at(self.address, self.len) }, SyncOnDrop::NOTHING)
    }

    unsafe fn stream_synced_mut_slice<'a>(&'a mut self, _: &'a CudaStream) -> (&'a mut [T], SyncOnDrop<'a>) {
        // SAFETY: the caller's.
        (unsafe { &mut *elements_at(self.address, self.len) }, SyncOnDrop::NOTHING)
    }
}
