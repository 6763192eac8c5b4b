//! Borrowed ranges of buffers.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use bytemuck::Pod;
use twinlane_backend::{Result, bail};

use super::element::{Element, bytes_of};
use crate::device::Device;
use crate::memory::{Operand, Region};
use crate::track::Access;

/// Gives the runtime the memory behind a handle. The parameter `T` keeps users from implementing [`AsView`] for one
/// of our handles with an element type of their own.
pub(crate) trait Sealed<T> {
    fn region(&self) -> Region<'_>;
}

/// A handle with exclusive access to its memory.
pub(crate) trait Exclusive<T> {}

/// Memory that an operation can read: a [`Buffer`](crate::Buffer), a [`PinnedBuffer`](crate::PinnedBuffer)
/// or a view of one, also behind a reference or an `Arc`.
#[expect(private_bounds, reason = "the trait is sealed, and the items that it inherits are not API")]
pub trait AsView<T: Pod>: Sealed<T> {
    /// A view of all the elements.
    #[inline]
    fn view(&self) -> View<'_, T> {
        View::new(self.region())
    }
}

/// Memory that an operation can write.
#[expect(private_bounds, reason = "the trait is sealed")]
pub trait AsViewMut<T: Pod>: AsView<T> + Exclusive<T> {
    /// A writable view of all the elements.
    #[inline]
    fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut::new(self.region())
    }
}

/// Implements [`AsView`] for references and smart pointers.
macro_rules! forward_as_view {
    ($($handle:ty),+) => {$(
        impl<T, V: Sealed<T>> Sealed<T> for $handle {
            #[inline]
            fn region(&self) -> Region<'_> {
                (**self).region()
            }
        }

        impl<T: Pod, V: AsView<T>> AsView<T> for $handle {}
    )+};
}

forward_as_view!(&V, &mut V, Arc<V>);

impl<T, V: Exclusive<T>> Exclusive<T> for &mut V {}

impl<T: Pod, V: AsViewMut<T>> AsViewMut<T> for &mut V {}

/// A range of a buffer, to be read. Work on disjoint views is not ordered.
pub struct View<'a, T> {
    pub(crate) region: Region<'a>,
    element: PhantomData<&'a [T]>,
}

/// A range of a buffer, to be read or written.
pub struct ViewMut<'a, T> {
    pub(crate) region: Region<'a>,
    element: PhantomData<&'a mut [T]>,
}

/// A [`View`] or [`ViewMut`] whose element type is known only at run time. A launch still checks the type.
pub struct AnyView<'a> {
    pub(crate) region: Region<'a>,
    pub(crate) element: Element,
    pub(crate) access: Access,
}

impl<'a> Region<'a> {
    #[inline]
    pub(crate) fn slice<T>(self, range: impl RangeBounds<usize>) -> Result<Self> {
        let len = self.bytes / size_of::<T>();
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => len,
        };
        if start > end || end > len {
            bail!(InvalidArgument, "the range {start}..{end} is not within {len} elements");
        }
        Ok(self.part(start * size_of::<T>(), (end - start) * size_of::<T>()))
    }

    pub(crate) fn cast<U>(self) -> Result<Self> {
        let size = bytes_of::<U>(1)?;
        let name = type_name::<U>();
        if !self.bytes.is_multiple_of(size) {
            bail!(
                InvalidArgument,
                "{} bytes are not a whole number of `{name}`, which has {size}",
                self.bytes
            );
        }
        if !self.is_aligned(align_of::<U>()) {
            bail!(
                InvalidArgument,
                "a view at byte {} is not aligned for `{name}`, which needs {}",
                self.offset,
                align_of::<U>()
            );
        }
        Ok(self)
    }

    /// A pool buffer counts as starting at zero. Its real address is aligned for every element type.
    #[inline]
    pub(crate) fn is_aligned(self, align: usize) -> bool {
        (self.memory.address() + self.offset) & (align as u64 - 1) == 0 || self.bytes == 0
    }
}

/// The methods of everything that is [`AsView`].
macro_rules! readable {
    ($type:ty, $name:literal, [$($lifetime:lifetime)?], $result:lifetime) => {
        impl<$($lifetime,)? T: Pod> $type {
            /// The number of elements.
            #[inline]
            pub fn len(&self) -> usize {
                self.raw_region().bytes / size_of::<T>()
            }

            /// Whether there are no elements.
            #[inline]
            pub fn is_empty(&self) -> bool {
                self.len() == 0
            }

            /// The device that the memory belongs to.
            pub fn device(&self) -> &Device {
                &self.raw_region().memory.device
            }

            /// A view of all the elements.
            #[inline]
            pub fn view(&self) -> View<$result, T> {
                View::new(self.raw_region())
            }

            /// A view of a range of the elements.
            #[inline]
            pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<$result, T>> {
                self.raw_region().slice::<T>(range).map(View::new)
            }

            /// The first element's address, for a pointer table, a struct or a foreign library. Work that reaches
            /// the memory through the address must [declare](crate::Declared) the memory.
            ///
            /// Fails only in a capture, where this call may be the first use, which takes memory from the pool.
            pub fn address(&self) -> Result<u64> {
                self.raw_region().expose_address()
            }
        }

        impl<$($lifetime,)? T: Pod> $crate::buffer::view::Sealed<T> for $type {
            #[inline]
            fn region(&self) -> Region<'_> {
                self.raw_region()
            }
        }

        impl<$($lifetime,)? T: Pod> AsView<T> for $type {}

        impl<$($lifetime,)? T: Pod> fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}<{}>({} on {})", $name, std::any::type_name::<T>(), self.len(), self.device())
            }
        }
    };
}

/// The methods of everything that is [`AsViewMut`].
macro_rules! writable {
    ($type:ty, [$($lifetime:lifetime)?]) => {
        impl<$($lifetime,)? T: Pod> $type {
            /// A writable view of all the elements.
            #[inline]
            pub fn view_mut(&mut self) -> ViewMut<'_, T> {
                ViewMut::new(self.raw_region())
            }

            /// A writable view of a range of the elements.
            #[inline]
            pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, T>> {
                self.raw_region().slice::<T>(range).map(ViewMut::new)
            }

            /// The elements before index `at` and the rest, to be written independently.
            pub fn split_at_mut(&mut self, at: usize) -> Result<(ViewMut<'_, T>, ViewMut<'_, T>)> {
                self.view_mut().into_split_at(at)
            }

            /// Runs of `len` elements, to be written independently. The last may be shorter.
            pub fn chunks_mut(
                &mut self,
                len: usize,
            ) -> Result<impl ExactSizeIterator<Item = ViewMut<'_, T>> + DoubleEndedIterator> {
                if len == 0 {
                    twinlane_backend::bail!(InvalidArgument, "a chunk needs at least one element");
                }
                let region = self.raw_region();
                let step = len.saturating_mul(size_of::<T>());
                let chunk = move |start| ViewMut::new(region.part(start, step.min(region.bytes - start)));
                Ok((0..region.bytes).step_by(step).map(chunk))
            }
        }

        impl<$($lifetime,)? T: Pod> $crate::buffer::view::Exclusive<T> for $type {}

        impl<$($lifetime,)? T: Pod> AsViewMut<T> for $type {}
    };
}

pub(super) use {readable, writable};

readable!(View<'a, T>, "View", ['a], 'a);
readable!(ViewMut<'a, T>, "ViewMut", ['a], '_);
writable!(ViewMut<'a, T>, ['a]);

impl<'a, T: Pod> View<'a, T> {
    #[inline]
    pub(crate) fn new(region: Region<'a>) -> Self {
        Self { region, element: PhantomData }
    }

    #[inline]
    fn raw_region(&self) -> Region<'a> {
        self.region
    }

    /// The same bytes as elements of another type. The length and alignment must suit that type.
    pub fn cast<U: Pod>(self) -> Result<View<'a, U>> {
        self.region.cast::<U>().map(View::new)
    }

    /// Makes a tracked write through a shared handle, as a tensor library with shared storage must.
    ///
    /// ```
    /// # fn main() -> twinlane::Result<()> {
    /// # let gpu = twinlane::Device::open_default()?;
    /// # let stream = gpu.current_stream();
    /// let storage = std::sync::Arc::new(stream.zeros::<f32>(4)?);
    /// // SAFETY: no other thread has the storage.
    /// stream.fill(&mut unsafe { storage.view().assume_mut() }, 1.5)?;
    /// assert_eq!(stream.download(&storage)?, [1.5; 4]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Safety
    ///
    /// Operations are ordered as they are queued, so the caller vouches that no other thread queues a use of
    /// this range meanwhile, and that a kernel which is given the range twice does not race with itself.
    pub unsafe fn assume_mut(self) -> ViewMut<'a, T> {
        ViewMut::new(self.region)
    }
}

impl<'a, T: Pod> ViewMut<'a, T> {
    #[inline]
    pub(crate) fn new(region: Region<'a>) -> Self {
        Self { region, element: PhantomData }
    }

    #[inline]
    fn raw_region(&self) -> Region<'a> {
        self.region
    }

    /// The same bytes as elements of another type. The length and alignment must suit that type.
    pub fn cast<U: Pod>(self) -> Result<ViewMut<'a, U>> {
        self.region.cast::<U>().map(ViewMut::new)
    }

    /// An argument whose old contents the kernel does not read. So the memory may be [stale](crate::ErrorKind::Stale)
    /// scratch, or hold the result of aborted work. Whatever the kernel does not write is unspecified afterwards.
    #[inline]
    pub fn write_only(self) -> AnyView<'a> {
        AnyView { access: Access::Write, ..self.into() }
    }

    /// Like [`slice_mut`](Self::slice_mut), but the result has this view's lifetime.
    pub fn into_slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.region.slice::<T>(range).map(Self::new)
    }

    /// Like [`split_at_mut`](Self::split_at_mut), but the result has this view's lifetime.
    pub fn into_split_at(self, at: usize) -> Result<(Self, Self)> {
        Ok((Self::new(self.region.slice::<T>(..at)?), Self::new(self.region.slice::<T>(at..)?)))
    }
}

impl<T> Clone for View<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for View<'_, T> {}

impl fmt::Debug for AnyView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = (self.element.name)();
        let len = self.region.bytes / self.element.size as usize;
        write!(
            f,
            "AnyView<{name}>({len} on {}{})",
            self.region.memory.device,
            if self.is_writable() { ", writable" } else { "" }
        )
    }
}

impl<'a> AnyView<'a> {
    #[inline]
    pub(crate) fn new<T: Pod>(region: Region<'a>, writable: bool) -> Self {
        Self { region, element: Element::of::<T>(), access: Access::of_argument(writable) }
    }

    #[inline]
    pub(crate) fn is_writable(&self) -> bool {
        self.access.writes()
    }

    #[inline]
    pub(crate) fn operand(&self) -> Operand<'a> {
        self.region.operand(self.access)
    }

    /// Leaves the order of this use with work on other streams, and with the host's guards, to the program.
    ///
    /// It is for a kernel that takes all of a paged cache and touches a few pages. The memory is still kept alive, and
    /// the use is still ordered within its stream or graph. Adopted memory, and a buffer that was allocated in a
    /// capture, stay fully ordered.
    ///
    /// ```
    /// use twinlane::{AnyView, Grid, Priority};
    ///
    /// # fn main() -> twinlane::Result<()> {
    /// # let gpu = twinlane::Device::open_default()?;
    /// let append = gpu.compile(r#"extern "C" __global__ void append(int* pages, int page) { pages[page] = 7; }"#)?;
    /// let [decoder, swapper] = [gpu.stream(Priority::High)?, gpu.stream(Priority::Normal)?];
    /// let mut pages = decoder.zeros::<i32>(2)?;
    /// let one_thread = Grid::blocks(1, 1, 1).threads(1, 1, 1);
    /// // SAFETY: the kernel uses only page 0, and the other stream only page 1.
    /// unsafe { decoder.launch(&append.kernel("append")?, one_thread, (AnyView::from(&mut pages).unordered(), 0)) }?;
    /// swapper.write(&mut pages.slice_mut(1..)?, &[9])?; // does not wait for the kernel
    /// assert_eq!(decoder.download(&pages)?, [7, 9]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Safety
    ///
    /// The program orders whatever else uses the bytes that this use touches, unless both only read. In a capture that
    /// holds for every replay. After an abort, what this use has read or written is not marked as an error.
    pub unsafe fn unordered(self) -> Self {
        // The tracker keeps unordered accesses for a whole history, so that history must have one owner.
        if self.region.memory.own_history().is_none() {
            return self;
        }
        Self {
            access: if self.is_writable() { Access::UnorderedWrite } else { Access::UnorderedRead },
            ..self
        }
    }
}

/// Implements the conversion from `$type` to an [`AnyView`].
macro_rules! into_any_view {
    ($type:ty, $writable:literal, |$value:ident| $region:expr) => {
        impl<'a, T: Pod> From<$type> for AnyView<'a> {
            #[inline]
            fn from($value: $type) -> Self {
                Self::new::<T>($region, $writable)
            }
        }
    };
}

pub(super) use into_any_view;

into_any_view!(View<'a, T>, false, |view| view.region);
into_any_view!(ViewMut<'a, T>, true, |view| view.region);
into_any_view!(&'a View<'_, T>, false, |view| view.region);
into_any_view!(&'a ViewMut<'_, T>, false, |view| view.region);
into_any_view!(&'a mut ViewMut<'_, T>, true, |view| view.region);
