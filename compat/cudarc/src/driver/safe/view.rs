//! What the slices and views of device memory and of unified memory have in common.

use std::ops::{Bound, Range, RangeBounds};

/// `None` unless `bounds` lie within `len` elements.
#[inline]
pub(super) fn range_within(bounds: impl RangeBounds<usize>, len: usize) -> Option<Range<usize>> {
    let start = match bounds.start_bound() {
        Bound::Included(&first) => first,
        Bound::Excluded(&before) => before.checked_add(1)?,
        Bound::Unbounded => 0,
    };
    let end = match bounds.end_bound() {
        Bound::Included(&last) => last.checked_add(1)?,
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    (start <= end && end <= len).then_some(start..end)
}

/// Declares `$view` and `$view_mut`, and gives them and `$slice` their methods. `$slice` has `len` and `place()`.
macro_rules! views {
    ($slice:ident, $view:ident, $view_mut:ident) => {
        /// A range of a slice, to be read.
        pub struct $view<'a, T> {
            place: Place<'a>,
            len: usize,
            element: PhantomData<&'a [T]>,
        }

        /// A range of a slice, to be read or written.
        pub struct $view_mut<'a, T> {
            place: Place<'a>,
            len: usize,
            element: PhantomData<&'a mut [T]>,
        }

        views!(@view $view);
        views!(@view $view_mut);
        views!(@readable $slice<T>, [], $view, '_);
        views!(@readable $view<'a, T>, ['a], $view, 'a);
        views!(@readable $view_mut<'a, T>, ['a], $view, '_);
        views!(@writable $slice<T>, [], $view_mut);
        views!(@writable $view_mut<'a, T>, ['a], $view_mut);

        impl<'a, T> $view<'a, T> {
            /// Runs of `chunk_size` elements. Panics unless that divides the length.
            pub fn chunks_exact(&self, chunk_size: usize) -> impl Iterator<Item = $view<'a, T>> + '_ {
                assert!(self.len.is_multiple_of(chunk_size), "{chunk_size} does not divide {} elements", self.len);
                (0..self.len).step_by(chunk_size).map(move |start| Self::new(self.place, start..start + chunk_size))
            }

            /// Like [`DevicePtr::device_ptr`], with a guard that outlives the view.
            pub fn view_ptr(self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
                (self.place.address(stream), SyncOnDrop::NOTHING)
            }
        }

        impl<'a, T> $view_mut<'a, T> {
            /// The same range, to be read.
            pub fn into_view(self) -> $view<'a, T> {
                $view::new(self.place, 0..self.len)
            }

            /// Runs of `chunk_size` elements. Panics unless that divides the length.
            pub fn chunks_exact_mut(self, chunk_size: usize) -> impl Iterator<Item = $view_mut<'a, T>> {
                assert!(self.len.is_multiple_of(chunk_size), "{chunk_size} does not divide {} elements", self.len);
                (0..self.len).step_by(chunk_size).map(move |start| Self::new(self.place, start..start + chunk_size))
            }

            /// Like [`DevicePtr::device_ptr`], with a guard that outlives the view.
            pub fn view_ptr(self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
                (self.place.address(stream), SyncOnDrop::NOTHING)
            }

            /// Like [`DevicePtrMut::device_ptr_mut`], with a guard that outlives the view.
            pub fn view_ptr_mut(self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
                self.view_ptr(stream)
            }
        }

        // SAFETY: a view gives the host no access to the elements.
        unsafe impl<T> Send for $view<'_, T> {}
        // SAFETY: as above.
        unsafe impl<T> Sync for $view<'_, T> {}
        // SAFETY: as above.
        unsafe impl<T> Send for $view_mut<'_, T> {}
        // SAFETY: as above.
        unsafe impl<T> Sync for $view_mut<'_, T> {}
    };

    (@view $view:ident) => {
        impl<'a, T> $view<'a, T> {
            /// The elements of `range`, counted from `place`.
            #[inline]
            pub(super) fn new(place: Place<'a>, range: std::ops::Range<usize>) -> Self {
                Self { place: place.advance::<T>(range.start), len: range.len(), element: PhantomData }
            }

            #[inline]
            pub(super) fn place(&self) -> Place<'a> {
                self.place
            }
        }
    };

    (@readable $type:ty, [$($lifetime:lifetime)?], $view:ident, $result:lifetime) => {
        impl<$($lifetime,)? T> $type {
            /// The number of elements.
            #[inline]
            pub fn len(&self) -> usize {
                self.len
            }

            /// Whether there are no elements.
            pub fn is_empty(&self) -> bool {
                self.len == 0
            }

            /// The size of the elements in bytes.
            pub fn num_bytes(&self) -> usize {
                self.len * size_of::<T>()
            }

            /// A view of all the elements.
            #[inline]
            pub fn as_view(&self) -> $view<$result, T> {
                $view::new(self.place(), 0..self.len)
            }

            /// A view of a range. Panics if the range is out of bounds.
            #[inline]
            #[track_caller]
            pub fn slice(&self, bounds: impl RangeBounds<usize>) -> $view<$result, T> {
                self.try_slice(bounds).expect("the range is within the slice")
            }

            /// A view of a range, unless the range is out of bounds.
            #[inline]
            pub fn try_slice(&self, bounds: impl RangeBounds<usize>) -> Option<$view<$result, T>> {
                Some($view::new(self.place(), range_within(bounds, self.len)?))
            }

            /// The elements before `mid`, and the rest. Panics if `mid` is out of bounds.
            #[track_caller]
            pub fn split_at(&self, mid: usize) -> ($view<$result, T>, $view<$result, T>) {
                (self.slice(..mid), self.slice(mid..))
            }

            /// The elements before `mid`, and the rest, unless `mid` is out of bounds.
            pub fn try_split_at(&self, mid: usize) -> Option<($view<$result, T>, $view<$result, T>)> {
                self.try_slice(..mid).zip(self.try_slice(mid..))
            }

            /// The first bytes as `len` elements of another type, unless there are too few.
            ///
            /// # Safety
            ///
            /// The bytes are valid values of `S`.
            pub unsafe fn transmute<S>(&self, len: usize) -> Option<$view<$result, S>> {
                (len.checked_mul(size_of::<S>())? <= self.num_bytes()).then(|| $view::new(self.place(), 0..len))
            }
        }

        impl<$($lifetime,)? T> DeviceSlice<T> for $type {
            #[inline]
            fn len(&self) -> usize {
                self.len
            }

            #[inline]
            fn stream(&self) -> &Arc<CudaStream> {
                self.place().stream
            }
        }

        impl<$($lifetime,)? T> DevicePtr<T> for $type {
            #[inline]
            fn device_ptr<'s>(&'s self, stream: &'s CudaStream) -> (CUdeviceptr, SyncOnDrop<'s>) {
                (self.place().address(stream), SyncOnDrop::NOTHING)
            }
        }

        // SAFETY: the kernel gets the memory's address, and the builder borrows the memory.
        unsafe impl<'l, 'b: 'l, $($lifetime: 'b,)? T> PushKernelArg<&'b $type> for LaunchArgs<'l> {
            #[inline]
            fn arg(&mut self, arg: &'b $type) -> &mut Self {
                self.push_memory(arg.place(), false)
            }
        }

        impl<$($lifetime,)? T> fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{} x {} on {}", self.len, std::any::type_name::<T>(), self.place().stream.ctx.open.device)
            }
        }
    };

    (@writable $type:ty, [$($lifetime:lifetime)?], $view_mut:ident) => {
        impl<$($lifetime,)? T> $type {
            /// A writable view of all the elements.
            #[inline]
            pub fn as_view_mut(&mut self) -> $view_mut<'_, T> {
                $view_mut::new(self.place(), 0..self.len)
            }

            /// A writable view of a range. Panics if the range is out of bounds.
            #[inline]
            #[track_caller]
            pub fn slice_mut(&mut self, bounds: impl RangeBounds<usize>) -> $view_mut<'_, T> {
                self.try_slice_mut(bounds).expect("the range is within the slice")
            }

            /// A writable view of a range, unless the range is out of bounds.
            #[inline]
            pub fn try_slice_mut(&mut self, bounds: impl RangeBounds<usize>) -> Option<$view_mut<'_, T>> {
                Some($view_mut::new(self.place(), range_within(bounds, self.len)?))
            }

            /// The elements before `mid`, and the rest, to be written. Panics if `mid` is out of bounds.
            #[track_caller]
            pub fn split_at_mut(&mut self, mid: usize) -> ($view_mut<'_, T>, $view_mut<'_, T>) {
                self.try_split_at_mut(mid).expect("the index is within the slice")
            }

            /// The elements before `mid`, and the rest, to be written, unless `mid` is out of bounds.
            pub fn try_split_at_mut(&mut self, mid: usize) -> Option<($view_mut<'_, T>, $view_mut<'_, T>)> {
                let back = range_within(mid.., self.len)?;
                Some(($view_mut::new(self.place(), 0..mid), $view_mut::new(self.place(), back)))
            }

            /// The first bytes as `len` writable elements of another type, unless there are too few.
            ///
            /// # Safety
            ///
            /// The bytes are valid values of `S`, and what is written is valid as `T`.
            pub unsafe fn transmute_mut<S>(&mut self, len: usize) -> Option<$view_mut<'_, S>> {
                (len.checked_mul(size_of::<S>())? <= self.num_bytes()).then(|| $view_mut::new(self.place(), 0..len))
            }
        }

        impl<$($lifetime,)? T> DevicePtrMut<T> for $type {
            #[inline]
            fn device_ptr_mut<'s>(&'s mut self, stream: &'s CudaStream) -> (CUdeviceptr, SyncOnDrop<'s>) {
                (self.place().address(stream), SyncOnDrop::NOTHING)
            }
        }

        // SAFETY: the kernel gets the memory's address, and the builder borrows the memory.
        unsafe impl<'l, 'b: 'l, $($lifetime: 'b,)? T> PushKernelArg<&'b mut $type> for LaunchArgs<'l> {
            #[inline]
            fn arg(&mut self, arg: &'b mut $type) -> &mut Self {
                self.push_memory(<$type>::place(arg), true)
            }
        }
    };
}

pub(super) use views;
