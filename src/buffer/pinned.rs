//! Host memory that devices reach directly.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, RangeBounds};
use std::panic::Location;
use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::Pod;
use twinlane_backend::{Result, bail};

use super::element::bytes_of;
use super::handle::BufferHandle;
use super::view::{AnyView, AsView, AsViewMut, View, ViewMut, into_any_view, readable, writable};
use crate::device::Device;
use crate::driver::thread;
use crate::memory::{Region, Resource};
use crate::track::{Access, HostGuard};

/// Pinned host memory. [Copies](crate::Stream::copy) from and to it never block the host, and kernels can
/// take it as an argument.
///
/// The host accesses the memory through the guards of [`read`](Self::read) and [`write`](Self::write), which wait
/// for conflicting work. While a guard lives, queueing conflicting work is an error.
///
/// ```
/// # fn main() -> twinlane::Result<()> {
/// let gpu = twinlane::Device::open_default()?;
/// let stream = gpu.current_stream();
/// let mut host = gpu.pinned::<u32>(4)?;
/// let mut device = stream.alloc::<u32>(4)?;
/// host.write()?.fill(7);
/// stream.copy(&mut device, &host)?;
/// host.write()?.fill(8); // waits for the copy
/// assert_eq!(stream.download(&device)?, [7; 4]);
/// # Ok(()) }
/// ```
pub struct PinnedBuffer<T> {
    memory: BufferHandle,
    bytes: usize,
    element: PhantomData<T>,
}

readable!(PinnedBuffer<T>, "PinnedBuffer", [], '_);
writable!(PinnedBuffer<T>, []);
into_any_view!(&'a PinnedBuffer<T>, false, |buffer| buffer.raw_region());
into_any_view!(&'a Arc<PinnedBuffer<T>>, false, |buffer| buffer.raw_region());
into_any_view!(&'a mut PinnedBuffer<T>, true, |buffer| PinnedBuffer::raw_region(buffer));

impl Device {
    /// Allocates zeroed pinned memory, from a cache. Every device of this backend can use it.
    #[track_caller]
    pub fn pinned<T: Pod>(&self, len: usize) -> Result<PinnedBuffer<T>> {
        self.pinned_with(len, bytemuck::fill_zeroes)
    }

    /// Like [`pinned`](Self::pinned), holding a copy of `data`.
    #[track_caller]
    pub fn pinned_from<T: Pod>(&self, data: &[T]) -> Result<PinnedBuffer<T>> {
        self.pinned_with(data.len(), |elements| elements.copy_from_slice(data))
    }

    #[track_caller]
    fn pinned_with<T: Pod>(&self, len: usize, fill: impl FnOnce(&mut [T])) -> Result<PinnedBuffer<T>> {
        let bytes = bytes_of::<T>(len)?;
        let memory = Resource::pinned(self, bytes, Location::caller())?;
        fill(HostAccess::new(Region::first(&memory, bytes), Access::Write)?.slice_mut());
        Ok(PinnedBuffer { memory: BufferHandle::new(memory), bytes, element: PhantomData })
    }
}

impl<T: Pod> PinnedBuffer<T> {
    #[inline]
    fn raw_region(&self) -> Region<'_> {
        Region::first(&self.memory, self.bytes)
    }

    fn access(&self, range: impl RangeBounds<usize>, access: Access) -> Result<HostAccess<'_, T>> {
        if thread::is_capturing() {
            bail!(
                Capture,
                "captured work has not run, so the host cannot use pinned memory in a capture; fill it before a \
                 replay and read it after one, or `upload` the data"
            );
        }
        HostAccess::new(self.raw_region().slice::<T>(range)?, access)
    }

    /// Waits for the work that writes the buffer, and returns a guard for reading the elements.
    pub fn read(&self) -> Result<PinnedRead<'_, T>> {
        self.read_range(..)
    }

    /// Like [`read`](Self::read), for a range of the elements. Work on the others is neither waited for nor refused.
    pub fn read_range(&self, range: impl RangeBounds<usize>) -> Result<PinnedRead<'_, T>> {
        self.access(range, Access::Read).map(PinnedRead)
    }

    /// Waits for all work that uses the buffer, and returns a guard for writing the elements.
    pub fn write(&mut self) -> Result<PinnedWrite<'_, T>> {
        self.write_range(..)
    }

    /// Like [`write`](Self::write), for a range of the elements. Work on the others is neither waited for nor refused.
    pub fn write_range(&mut self, range: impl RangeBounds<usize>) -> Result<PinnedWrite<'_, T>> {
        self.access(range, Access::ReadWrite).map(PinnedWrite)
    }

    /// Waits for all work that uses the buffer, and replaces all the elements. Unlike [`write`](Self::write), this
    /// works on the result of aborted work.
    pub fn copy_from_slice(&mut self, data: &[T]) -> Result<()> {
        if data.len() != self.len() {
            bail!(InvalidArgument, "cannot copy {} elements into {}", data.len(), self.len());
        }
        self.access(.., Access::Write)?.slice_mut().copy_from_slice(data);
        Ok(())
    }
}

/// The host's access to pinned memory.
pub(crate) struct HostAccess<'a, T> {
    elements: NonNull<[T]>,
    _guard: Option<HostGuard<'a>>,
}

// SAFETY: the access stands for a borrowed slice of plain data.
unsafe impl<T: Pod> Send for HostAccess<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Sync for HostAccess<'_, T> {}

impl<'a, T: Pod> HostAccess<'a, T> {
    /// Waits for conflicting work. The caller's borrows must prevent conflicts between two host accesses.
    pub fn new(region: Region<'a>, access: Access) -> Result<Self> {
        let device = &region.memory.device;
        thread::check_not_in_callback()?;
        device.driver().check_alive()?;
        let operand = region.operand(access).resolve()?;
        let Some(start) = NonNull::new(operand.range.start as *mut T).filter(|_| region.bytes > 0) else {
            return Ok(Self {
                elements: NonNull::slice_from_raw_parts(NonNull::dangling(), 0),
                _guard: None,
            });
        };
        let guard = device.tracker().use_on_host(operand.range_access())?;
        if device.0.capabilities.observes_accesses {
            let access = twinlane_backend::Access {
                address: operand.range.start,
                bytes: region.bytes,
                write: access.writes(),
            };
            device.driver().observe_host_access(access)?;
        }
        Ok(Self {
            elements: NonNull::slice_from_raw_parts(start, region.bytes / size_of::<T>()),
            _guard: Some(guard),
        })
    }

    pub fn slice(&self) -> &[T] {
        // SAFETY: the memory is pinned and aligned, earlier writes are complete, and the guard refuses new ones.
        unsafe { self.elements.as_ref() }
    }

    /// Only for an access that writes.
    pub fn slice_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `slice`, and the same holds for reads.
        unsafe { self.elements.as_mut() }
    }
}

/// A guard for reading the elements of a [`PinnedBuffer`].
pub struct PinnedRead<'a, T>(HostAccess<'a, T>);

/// A guard for writing the elements of a [`PinnedBuffer`].
pub struct PinnedWrite<'a, T>(HostAccess<'a, T>);

macro_rules! deref_to_slice {
    ($($guard:ident),+) => {$(
        impl<T: Pod> Deref for $guard<'_, T> {
            type Target = [T];

            fn deref(&self) -> &[T] {
                self.0.slice()
            }
        }

        impl<T: Pod + fmt::Debug> fmt::Debug for $guard<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.slice().fmt(f)
            }
        }
    )+};
}

deref_to_slice!(PinnedRead, PinnedWrite);

impl<T: Pod> DerefMut for PinnedWrite<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        self.0.slice_mut()
    }
}
