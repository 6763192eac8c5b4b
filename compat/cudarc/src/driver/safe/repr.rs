//! The types that device memory and kernels' arguments can have.

/// A type that a kernel can take, and a slice can hold.
///
/// # Safety
///
/// The type has the layout of its counterpart in C++.
pub unsafe trait DeviceRepr {}

/// A type for which zeroed memory is a value.
///
/// # Safety
///
/// Bytes that are all zero are a valid value of the type.
pub unsafe trait ValidAsZeroBits {}

macro_rules! numbers {
    ($($type:ty),+) => {$(
        // SAFETY: C++ has the same number.
        unsafe impl DeviceRepr for $type {}
        // SAFETY: zero bytes are a number.
        unsafe impl ValidAsZeroBits for $type {}
    )+};
}

numbers!(
    bool,
    i8,
    i16,
    i32,
    i64,
    i128,
    isize,
    u8,
    u16,
    u32,
    u64,
    u128,
    usize,
    f32,
    f64,
    half::f16,
    half::bf16
);
#[cfg(feature = "f8")]
numbers!(float8::F8E4M3, float8::F8E5M2);
#[cfg(feature = "f4")]
numbers!(float4::F4E2M1, float4::F4E2M1x2, float4::E8M0);

// SAFETY: arrays have C's layout.
unsafe impl<T: DeviceRepr, const N: usize> DeviceRepr for [T; N] {}
// SAFETY: each element is valid.
unsafe impl<T: ValidAsZeroBits, const N: usize> ValidAsZeroBits for [T; N] {}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        // SAFETY: each field is valid.
        unsafe impl<$first: ValidAsZeroBits, $($rest: ValidAsZeroBits),*> ValidAsZeroBits for ($first, $($rest,)*) {}
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L);

/// The bytes of values, which are only ever copied to a device.
#[inline]
pub(super) fn bytes_of<T: DeviceRepr>(values: &[T]) -> &[u8] {
    // SAFETY: the range is that of the slice.
    unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}

/// The bytes of values, to be overwritten with other values from a device.
pub(super) fn bytes_of_mut<T: DeviceRepr>(values: &mut [T]) -> &mut [u8] {
    // SAFETY: the range is that of the slice.
    unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values)) }
}

/// The size of `len` elements. Panics if that overflows, as cudarc does.
#[inline]
pub(super) fn size_of_elements<T>(len: usize) -> usize {
    len.checked_mul(size_of::<T>()).expect("the size of the allocation overflows")
}
