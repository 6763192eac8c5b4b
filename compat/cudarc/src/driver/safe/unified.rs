//! Unified memory, which here is pinned host memory. It never moves to a device, so kernels reach it over the bus.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use twinlane::PinnedBuffer;

use super::host::elements_at;
use super::memory::{Memory, Place};
use super::repr::size_of_elements;
use super::view::{range_within, views};
use super::{
    CudaContext, CudaStream, DevicePtr, DevicePtrMut, DeviceRepr, DeviceSlice, HostSlice, LaunchArgs,
    PushKernelArg, SyncOnDrop, ValidAsZeroBits,
};
use crate::coded::Coded;
use crate::driver::result::Result;
use crate::driver::sys::CUdeviceptr;
use crate::driver::sys::CUmemAttach_flags::{self, CU_MEM_ATTACH_GLOBAL, CU_MEM_ATTACH_HOST};

/// Elements that the host and every device can use.
pub struct UnifiedSlice<T> {
    /// Always [`Memory::Unified`].
    memory: Memory,
    len: usize,
    stream: Arc<CudaStream>,
    element: PhantomData<fn() -> T>,
}

views!(UnifiedSlice, UnifiedView, UnifiedViewMut);

impl<T> Clone for UnifiedView<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for UnifiedView<'_, T> {}

impl CudaContext {
    /// Allocates unified memory that is attached to all streams, or else to the host.
    ///
    /// # Safety
    ///
    /// Each element is written before it is read.
    pub unsafe fn alloc_unified<T: DeviceRepr>(
        self: &Arc<Self>,
        len: usize,
        attach_global: bool,
    ) -> Result<UnifiedSlice<T>> {
        self.bind_to_thread()?;
        let buffer = self.open.device.pinned(size_of_elements::<T>(len)).coded()?;
        let mode = if attach_global { CU_MEM_ATTACH_GLOBAL } else { CU_MEM_ATTACH_HOST };
        Ok(UnifiedSlice {
            memory: Memory::Unified(buffer, mode),
            len,
            stream: self.default_stream(),
            element: PhantomData,
        })
    }
}

impl<T> UnifiedSlice<T> {
    fn place(&self) -> Place<'_> {
        Place::start_of(&self.memory, &self.stream)
    }

    fn parts(&self) -> (&PinnedBuffer<u8>, CUmemAttach_flags) {
        let Memory::Unified(buffer, mode) = &self.memory else { unreachable!("the memory is unified") };
        (buffer, *mode)
    }

    fn parts_mut(&mut self) -> (&mut PinnedBuffer<u8>, &mut CUmemAttach_flags) {
        let Memory::Unified(buffer, mode) = &mut self.memory else { unreachable!("the memory is unified") };
        (buffer, mode)
    }

    /// What the memory is attached to.
    pub fn attach_mode(&self) -> CUmemAttach_flags {
        let (_, mode) = self.parts();
        mode
    }

    /// Attaches the memory. With `CU_MEM_ATTACH_SINGLE`, only `stream` may use it.
    pub fn attach(&mut self, stream: &Arc<CudaStream>, flags: CUmemAttach_flags) -> Result {
        stream.ctx.bind_to_thread()?;
        self.stream = stream.clone();
        let (_, mode) = self.parts_mut();
        *mode = flags;
        Ok(())
    }

    /// Has no effect.
    pub fn prefetch(&self) -> Result {
        self.stream.ctx.bind_to_thread()
    }

    /// Waits for the work that writes the memory.
    pub fn check_host_access(&self) -> Result {
        let (buffer, _) = self.parts();
        buffer.read().coded()?;
        Ok(())
    }

    /// Fails if the memory is attached to another stream.
    pub fn check_device_access(&self, stream: &CudaStream) -> Result {
        self.place().check_device_access(stream)
    }
}

impl<T: ValidAsZeroBits> UnifiedSlice<T> {
    /// Waits for the work that writes the memory, and gives the elements.
    pub fn as_slice(&self) -> Result<&[T]> {
        self.check_host_access()?;
        // SAFETY: safe code needs `&mut self` for a later write.
        Ok(unsafe { &*elements_at(self.place().address(&self.stream), self.len) })
    }

    /// Waits for all work that uses the memory, and gives the elements.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        let (buffer, _) = self.parts_mut();
        buffer.write().coded()?;
        // SAFETY: later work needs another borrow of `self`.
        Ok(unsafe { &mut *elements_at(self.place().address(&self.stream), self.len) })
    }
}

macro_rules! host_slices {
    ($($type:ty, is_writable: $is_writable:literal;)+) => {$(
        impl<T> HostSlice<T> for $type {
            fn len(&self) -> usize {
                self.len
            }

            unsafe fn stream_synced_slice<'a>(&'a self, stream: &'a CudaStream) -> (&'a [T], SyncOnDrop<'a>) {
                // SAFETY: the caller's.
                (unsafe { &*elements_at(self.place().address(stream), self.len) }, SyncOnDrop::NOTHING)
            }

            unsafe fn stream_synced_mut_slice<'a>(&'a mut self, stream: &'a CudaStream) -> (&'a mut [T], SyncOnDrop<'a>) {
                if !$is_writable {
                    panic!("a `UnifiedView` cannot be written; take a `UnifiedViewMut`");
                }
                // SAFETY: the caller's.
                (unsafe { &mut *elements_at(self.place().address(stream), self.len) }, SyncOnDrop::NOTHING)
            }
        }
    )+};
}

host_slices! {
    UnifiedSlice<T>, is_writable: true;
    UnifiedView<'_, T>, is_writable: false;
    UnifiedViewMut<'_, T>, is_writable: true;
}
