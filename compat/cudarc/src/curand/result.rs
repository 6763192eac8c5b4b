//! The generator's error, and the distributions that each type has.

use super::safe::Generator;
use super::sys::curandGenerator_t;
use super::sys::curandStatus::{self, *};
use crate::coded::FromError;
use crate::driver::DriverError;
use crate::driver::sys::CUresult::{CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_OUT_OF_MEMORY};

/// A result code of cuRAND. It prints with Twinlane's latest message for that code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CurandError(pub curandStatus);

error_with_cause!(CurandError);

pub(super) type Result<T = ()> = std::result::Result<T, CurandError>;

impl FromError<DriverError> for CurandError {
    fn from_error(error: DriverError) -> Self {
        let code = match error.0 {
            CUDA_ERROR_OUT_OF_MEMORY => CURAND_STATUS_ALLOCATION_FAILED,
            CUDA_ERROR_INVALID_VALUE => CURAND_STATUS_OUT_OF_RANGE,
            _ => CURAND_STATUS_LAUNCH_FAILURE,
        };
        Self(code).because(error.cause())
    }
}

/// Uniform numbers: floats above 0 and at most 1, or any integers.
pub trait UniformFill<T> {
    /// Fills `num` elements.
    ///
    /// # Safety
    ///
    /// `self` is the generator of a live [`CudaRng`](super::CudaRng).
    unsafe fn fill(self, out: *mut T, num: usize) -> Result;
}

/// Normal numbers.
pub trait NormalFill<T> {
    /// Fills `n` elements, with the mean `m` and the standard deviation `s`.
    ///
    /// # Safety
    ///
    /// As for [`UniformFill::fill`].
    unsafe fn fill(self, o: *mut T, n: usize, m: T, s: T) -> Result;
}

/// Numbers whose logarithms are normal.
pub trait LogNormalFill<T> {
    /// Fills `n` elements, whose logarithms have the mean `m` and the standard deviation `s`.
    ///
    /// # Safety
    ///
    /// As for [`UniformFill::fill`].
    unsafe fn fill(self, o: *mut T, n: usize, m: T, s: T) -> Result;
}

macro_rules! floats {
    ($($type:ty),+) => {$(
        impl UniformFill<$type> for curandGenerator_t {
            unsafe fn fill(self, out: *mut $type, num: usize) -> Result {
                // SAFETY: the caller's.
                let generator = unsafe { &*self.cast::<Generator>() };
                generator.fill(out, num, |stream, dst, state| stream.fill_uniform(dst, state, 0.0..1.0))?;
                generator.map("one_minus", out, num)
            }
        }

        impl NormalFill<$type> for curandGenerator_t {
            unsafe fn fill(self, o: *mut $type, n: usize, m: $type, s: $type) -> Result {
                // SAFETY: the caller's.
                let generator = unsafe { &*self.cast::<Generator>() };
                generator.fill(o, n, |stream, dst, state| stream.fill_normal(dst, state, m.into(), s.abs().into()))
            }
        }

        impl LogNormalFill<$type> for curandGenerator_t {
            unsafe fn fill(self, o: *mut $type, n: usize, m: $type, s: $type) -> Result {
                // SAFETY: the caller's.
                unsafe { NormalFill::fill(self, o, n, m, s) }?;
                // SAFETY: the caller's.
                unsafe { &*self.cast::<Generator>() }.map("exponential", o, n)
            }
        }
    )+};
}

floats!(f32, f64);

impl UniformFill<u32> for curandGenerator_t {
    unsafe fn fill(self, out: *mut u32, num: usize) -> Result {
        // SAFETY: the caller's.
        unsafe { &*self.cast::<Generator>() }
            .fill(out, num, |stream, dst, state| stream.fill_bits(dst, state))
    }
}

impl UniformFill<u64> for curandGenerator_t {
    unsafe fn fill(self, out: *mut u64, num: usize) -> Result {
        // SAFETY: the caller's.
        unsafe { UniformFill::<u32>::fill(self, out.cast(), 2 * num) }
    }
}
