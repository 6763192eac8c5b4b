//! Copies and fills.
//!
//! Each side is known by its address, so these work for a program's own implementations of the traits too.

use std::sync::Arc;

use twinlane::{FoundMemory, Stream, View, ViewMut};
use twinlane_cudart::compat::Context;

use super::memory::Memory;
use super::repr::{bytes_of, bytes_of_mut};
use super::small_upload::{self, SmallUpload};
use super::{CudaSlice, CudaStream, DevicePtr, DevicePtrMut, DeviceRepr, HostSlice, ValidAsZeroBits};
use crate::coded::Coded;
use crate::driver::result::Result;

/// The first bytes of memory that was found by its address.
pub(crate) struct Extent {
    memory: FoundMemory,
    bytes: usize,
}

impl Extent {
    /// `None` if `data` is in pageable memory.
    fn of_pinned(data: &[u8]) -> Option<Self> {
        let memory = Context::locate_pinned(data.as_ptr().expose_provenance() as u64)?;
        Some(Self { memory, bytes: data.len() })
    }

    pub fn view(&self) -> twinlane::Result<View<'_, u8>> {
        self.memory.bytes.slice(..self.bytes)
    }

    pub fn view_mut(&mut self) -> twinlane::Result<ViewMut<'_, u8>> {
        self.memory.bytes.slice_mut(..self.bytes)
    }

    /// Twinlane copies pinned memory only to and from a device, so a copy between two such goes through one.
    pub fn copy_from(&mut self, stream: &Stream, source: &Self) -> twinlane::Result<()> {
        if !(self.memory.is_pinned && source.memory.is_pinned) {
            return stream.copy(&mut self.view_mut()?, &source.view()?);
        }
        let mut between = stream.alloc(self.bytes)?;
        stream.copy(&mut between, &source.view()?)?;
        stream.copy(&mut self.view_mut()?, &between)
    }

    pub fn write(&mut self, stream: &Stream, data: &[u8]) -> twinlane::Result<()> {
        if self.memory.is_pinned {
            return stream.copy(&mut self.view_mut()?, &stream.upload(data)?);
        }
        stream.write(&mut self.view_mut()?, data)
    }

    pub fn read(&self, stream: &Stream, data: &mut [u8]) -> twinlane::Result<()> {
        if !self.memory.is_pinned && self.memory.bytes.device() == stream.device() {
            return stream.download_into(data, &self.view()?);
        }
        let mut between = stream.alloc(self.bytes)?;
        stream.copy(&mut between, &self.view()?)?;
        stream.download_into(data, &between)
    }

    fn zero(&mut self, stream: &Stream) -> twinlane::Result<()> {
        if self.memory.is_pinned {
            let zeros = stream.zeros(self.bytes)?;
            return stream.copy(&mut self.view_mut()?, &zeros);
        }
        stream.fill(&mut self.view_mut()?, 0)
    }
}

impl CudaStream {
    /// The bytes at an address from `device_ptr`, whose failure this reports. `None` for no bytes.
    pub(crate) fn extent(&self, address: u64, bytes: usize) -> Result<Option<Extent>> {
        self.ctx.check_err()?;
        if bytes == 0 {
            return Ok(None);
        }
        Ok(Some(Extent { memory: self.ctx.open.memory_at(address)?, bytes }))
    }

    /// Sets every element to zero.
    pub fn memset_zeros<T: DeviceRepr + ValidAsZeroBits, Dst: DevicePtrMut<T>>(
        self: &Arc<Self>,
        dst: &mut Dst,
    ) -> Result {
        let bytes = dst.num_bytes();
        let (address, _guard) = dst.device_ptr_mut(self);
        match self.extent(address, bytes)? {
            Some(mut dst) => Ok(dst.zero(&*self.target()?).coded()?),
            None => Ok(()),
        }
    }

    /// Like [`clone_htod`](Self::clone_htod).
    #[deprecated = "Use clone_htod"]
    pub fn memcpy_stod<T: DeviceRepr, Src: HostSlice<T> + ?Sized>(
        self: &Arc<Self>,
        src: &Src,
    ) -> Result<CudaSlice<T>> {
        self.clone_htod(src)
    }

    /// A new slice that holds `src`. Pageable memory is read before the call returns, in a capture too.
    #[inline]
    #[track_caller]
    pub fn clone_htod<T: DeviceRepr, Src: HostSlice<T> + ?Sized>(
        self: &Arc<Self>,
        src: &Src,
    ) -> Result<CudaSlice<T>> {
        // SAFETY: the host reads only pageable memory.
        let (data, _guard) = unsafe { src.stream_synced_slice(self) };
        Ok(CudaSlice::new(self.upload(bytes_of(data))?, data.len(), self))
    }

    #[track_caller]
    fn upload(&self, data: &[u8]) -> Result<Memory> {
        let stream = self.target()?;
        if let Some(pinned) = Extent::of_pinned(data) {
            let mut buffer = stream.alloc(data.len()).coded()?;
            stream.copy(&mut buffer, &pinned.view().coded()?).coded()?;
            return Ok(Memory::Owned(buffer));
        }
        self.ctx.open.note_upload(data);
        if (1..=small_upload::MAX_BYTES).contains(&data.len()) && !stream.is_capturing() {
            return Ok(Memory::Small(SmallUpload::new(data)));
        }
        Ok(Memory::Owned(stream.upload(data).coded()?))
    }

    /// Copies `src` to the start of `dst`. Panics if `dst` is shorter.
    pub fn memcpy_htod<T: DeviceRepr, Src: HostSlice<T> + ?Sized, Dst: DevicePtrMut<T>>(
        self: &Arc<Self>,
        src: &Src,
        dst: &mut Dst,
    ) -> Result {
        check_fits(src.len(), dst.len());
        // SAFETY: the host reads only pageable memory.
        let (data, _src_guard) = unsafe { src.stream_synced_slice(self) };
        let (address, _dst_guard) = dst.device_ptr_mut(self);
        self.write(address, bytes_of(data))
    }

    fn write(&self, address: u64, data: &[u8]) -> Result {
        let Some(mut dst) = self.extent(address, data.len())? else { return Ok(()) };
        let stream = self.target()?;
        if let Some(pinned) = Extent::of_pinned(data) {
            return dst.copy_from(&stream, &pinned).coded();
        }
        self.ctx.open.note_upload(data);
        dst.write(&stream, data).coded()
    }

    /// Like [`clone_dtoh`](Self::clone_dtoh).
    #[deprecated = "Use clone_dtoh"]
    pub fn memcpy_dtov<T: DeviceRepr, Src: DevicePtr<T>>(self: &Arc<Self>, src: &Src) -> Result<Vec<T>> {
        self.clone_dtoh(src)
    }

    /// Waits for the stream and for whatever writes `src`, and gives the elements.
    pub fn clone_dtoh<T: DeviceRepr, Src: DevicePtr<T>>(self: &Arc<Self>, src: &Src) -> Result<Vec<T>> {
        let len = src.len();
        let mut elements = Vec::<T>::with_capacity(len);
        // SAFETY: the vector has room for these bytes, which are initialized before a slice of them is made.
        let data = unsafe {
            elements.as_mut_ptr().write_bytes(0, len);
            std::slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), len * size_of::<T>())
        };
        let (address, _guard) = src.device_ptr(self);
        self.read(address, data)?;
        // SAFETY: the elements have been copied.
        unsafe { elements.set_len(len) };
        Ok(elements)
    }

    /// Copies `src` to the start of `dst`, and waits unless `dst` is pinned. Panics if `dst` is shorter.
    pub fn memcpy_dtoh<T: DeviceRepr, Src: DevicePtr<T>, Dst: HostSlice<T> + ?Sized>(
        self: &Arc<Self>,
        src: &Src,
        dst: &mut Dst,
    ) -> Result {
        check_fits(src.len(), dst.len());
        let (address, _src_guard) = src.device_ptr(self);
        // SAFETY: the host writes only pageable memory.
        let (data, _dst_guard) = unsafe { dst.stream_synced_mut_slice(self) };
        self.ctx.check_err()?;
        self.read(address, bytes_of_mut(&mut data[..src.len()]))
    }

    fn read(&self, address: u64, data: &mut [u8]) -> Result {
        let Some(src) = self.extent(address, data.len())? else { return Ok(()) };
        let stream = self.target()?;
        match Extent::of_pinned(data) {
            Some(mut pinned) => Ok(pinned.copy_from(&stream, &src).coded()?),
            None => Ok(src.read(&stream, data).coded()?),
        }
    }

    /// Copies `src` to the start of `dst`. One of them may be on another device. Panics if `dst` is shorter.
    pub fn memcpy_dtod<T, Src: DevicePtr<T>, Dst: DevicePtrMut<T>>(
        self: &Arc<Self>,
        src: &Src,
        dst: &mut Dst,
    ) -> Result {
        check_fits(src.len(), dst.len());
        let (from, _src_guard) = src.device_ptr(self);
        let (to, _dst_guard) = dst.device_ptr_mut(self);
        self.copy(from, to, src.num_bytes())
    }

    pub(crate) fn copy(&self, from: u64, to: u64, bytes: usize) -> Result {
        match self.extent(from, bytes)?.zip(self.extent(to, bytes)?) {
            Some((src, mut dst)) => Ok(dst.copy_from(&*self.target()?, &src).coded()?),
            None => Ok(()),
        }
    }

    /// A new slice of this stream's device that holds `src`.
    #[track_caller]
    pub fn clone_dtod<T: DeviceRepr, Src: DevicePtr<T>>(self: &Arc<Self>, src: &Src) -> Result<CudaSlice<T>> {
        // SAFETY: the copy writes every element.
        let mut dst = unsafe { self.alloc(src.len()) }?;
        self.memcpy_dtod(src, &mut dst)?;
        Ok(dst)
    }
}

fn check_fits(src: usize, dst: usize) {
    assert!(src <= dst, "cannot copy {src} elements into {dst}");
}
