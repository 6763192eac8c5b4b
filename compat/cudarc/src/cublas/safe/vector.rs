//! Products with a vector, and sums of magnitudes.

use std::ffi::c_int;

use super::CudaBlas;
use crate::coded::Coded;
use crate::cublas::result::{Result, is_transposed};
use crate::cublas::sys::cublasComputeType_t::{CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F};
use crate::cublas::sys::cublasOperation_t;
use crate::cublas::sys::cudaDataType_t::{CUDA_R_32F, CUDA_R_64F};
use crate::cublas::{Sizes, multiply, operand};
use crate::driver::{DevicePtr, DevicePtrMut};
use crate::kernels;

/// The arguments of `y = alpha * a * x + beta * y`, as cuBLAS names them. The increments must be positive.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct GemvConfig<T> {
    pub trans: cublasOperation_t,
    pub m: c_int,
    pub n: c_int,
    pub alpha: T,
    pub lda: c_int,
    pub incx: c_int,
    pub beta: T,
    pub incy: c_int,
}

/// Products of a matrix and a vector of `T`.
pub trait Gemv<T> {
    /// Queues one product.
    ///
    /// # Safety
    ///
    /// The matrix and the vectors lie within the three slices or views.
    unsafe fn gemv<A: DevicePtr<T>, X: DevicePtr<T>, Y: DevicePtrMut<T>>(
        &self,
        cfg: GemvConfig<T>,
        a: &A,
        x: &X,
        y: &mut Y,
    ) -> Result;
}

/// Which elements to sum.
#[derive(Clone, Copy, Debug)]
pub struct AsumConfig {
    /// How many.
    pub n: c_int,
    /// The elements from one to the next.
    pub incx: c_int,
}

/// Sums of the magnitudes of `T`.
pub trait Asum<T> {
    /// Waits for the sum. It is zero unless both numbers of `cfg` are positive.
    ///
    /// # Safety
    ///
    /// The elements lie within `x`.
    unsafe fn asum<X: DevicePtr<T>>(&self, cfg: AsumConfig, x: &X, result: &mut T) -> Result;
}

macro_rules! vectors {
    ($($type:ty: $element:ident, $compute:ident;)+) => {$(
        impl Gemv<$type> for CudaBlas {
            /// This is the transposed product, in which each vector is one row whose leading dimension is its increment.
            unsafe fn gemv<A: DevicePtr<$type>, X: DevicePtr<$type>, Y: DevicePtrMut<$type>>(
                &self,
                cfg: GemvConfig<$type>,
                a: &A,
                x: &X,
                y: &mut Y,
            ) -> Result {
                let stream = &self.state().stream;
                let (a, _a_guard) = a.device_ptr(stream);
                let (x, _x_guard) = x.device_ptr(stream);
                let (y, _y_guard) = y.device_ptr_mut(stream);
                let [outputs, inputs] = if is_transposed(cfg.trans) { [cfg.n, cfg.m] } else { [cfg.m, cfg.n] };
                let sizes = Sizes { m: 1, n: outputs.into(), k: inputs.into(), batch: 1 };
                let operands = [
                    operand(x, cfg.incx.into(), 0, false)?,
                    operand(a, cfg.lda.into(), 0, !is_transposed(cfg.trans))?,
                    operand(y, cfg.incy.into(), 0, false)?,
                ];
                multiply(stream, $element, $compute, sizes, operands, [cfg.alpha.into(), cfg.beta.into()])
            }
        }

        impl Asum<$type> for CudaBlas {
            unsafe fn asum<X: DevicePtr<$type>>(&self, cfg: AsumConfig, x: &X, result: &mut $type) -> Result {
                let stream = &self.state().stream;
                let mut sum = stream.alloc_zeros::<$type>(1).coded()?;
                if cfg.n > 0 && cfg.incx > 0 {
                    let (x, _x_guard) = x.device_ptr(stream);
                    let (sum, _sum_guard) = sum.device_ptr_mut(stream);
                    let arguments = [sum, x, cfg.n as u64, cfg.incx as u64];
                    // SAFETY: the caller's, and the count gives one block.
                    unsafe { kernels::launch::<$type>(stream, "sum_of_magnitudes", kernels::THREADS, &arguments) }.coded()?;
                }
                stream.memcpy_dtoh(&sum, std::slice::from_mut(result)).coded()
            }
        }
    )+};
}

vectors! {
    f32: CUDA_R_32F, CUBLAS_COMPUTE_32F;
    f64: CUDA_R_64F, CUBLAS_COMPUTE_64F;
}
