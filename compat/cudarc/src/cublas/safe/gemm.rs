//! Products of matrices.

use std::ffi::{c_int, c_longlong};

use half::{bf16, f16};

use super::CudaBlas;
use crate::cublas::result::{Result, is_transposed};
use crate::cublas::sys::cublasComputeType_t::{CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F};
use crate::cublas::sys::cublasOperation_t;
use crate::cublas::sys::cudaDataType_t::{CUDA_R_16BF, CUDA_R_16F, CUDA_R_32F, CUDA_R_64F};
use crate::cublas::{Sizes, multiply, operand};
use crate::driver::{DevicePtr, DevicePtrMut};

/// The arguments of `c = alpha * a * b + beta * c`, as cuBLAS names them.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct GemmConfig<T> {
    pub transa: cublasOperation_t,
    pub transb: cublasOperation_t,
    pub m: c_int,
    pub n: c_int,
    pub k: c_int,
    pub alpha: T,
    pub lda: c_int,
    pub ldb: c_int,
    pub beta: T,
    pub ldc: c_int,
}

/// The arguments of a batch of products. Each stride counts the elements from one matrix to the next.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct StridedBatchedConfig<T> {
    pub gemm: GemmConfig<T>,
    pub batch_size: c_int,
    pub stride_a: c_longlong,
    pub stride_b: c_longlong,
    pub stride_c: c_longlong,
}

/// Products of matrices of `T`. Types of 16 bits are summed in single precision.
pub trait Gemm<T> {
    /// Queues one product.
    ///
    /// # Safety
    ///
    /// The matrices lie within the three slices or views.
    unsafe fn gemm<A: DevicePtr<T>, B: DevicePtr<T>, C: DevicePtrMut<T>>(
        &self,
        cfg: GemmConfig<T>,
        a: &A,
        b: &B,
        c: &mut C,
    ) -> Result {
        let batch = StridedBatchedConfig { gemm: cfg, batch_size: 1, stride_a: 0, stride_b: 0, stride_c: 0 };
        // SAFETY: the caller's.
        unsafe { self.gemm_strided_batched(batch, a, b, c) }
    }

    /// Queues a batch of products.
    ///
    /// # Safety
    ///
    /// As for [`gemm`](Self::gemm).
    unsafe fn gemm_strided_batched<A: DevicePtr<T>, B: DevicePtr<T>, C: DevicePtrMut<T>>(
        &self,
        cfg: StridedBatchedConfig<T>,
        a: &A,
        b: &B,
        c: &mut C,
    ) -> Result;
}

macro_rules! products {
    ($($type:ty: $element:ident, $compute:ident;)+) => {$(
        impl Gemm<$type> for CudaBlas {
            unsafe fn gemm_strided_batched<A: DevicePtr<$type>, B: DevicePtr<$type>, C: DevicePtrMut<$type>>(
                &self,
                cfg: StridedBatchedConfig<$type>,
                a: &A,
                b: &B,
                c: &mut C,
            ) -> Result {
                let stream = &self.state().stream;
                let gemm = cfg.gemm;
                let (a, _a_guard) = a.device_ptr(stream);
                let (b, _b_guard) = b.device_ptr(stream);
                let (c, _c_guard) = c.device_ptr_mut(stream);
                let sizes = Sizes { m: gemm.m.into(), n: gemm.n.into(), k: gemm.k.into(), batch: cfg.batch_size.into() };
                let operands = [
                    operand(a, gemm.lda.into(), cfg.stride_a, is_transposed(gemm.transa))?,
                    operand(b, gemm.ldb.into(), cfg.stride_b, is_transposed(gemm.transb))?,
                    operand(c, gemm.ldc.into(), cfg.stride_c, false)?,
                ];
                multiply(stream, $element, $compute, sizes, operands, [gemm.alpha.into(), gemm.beta.into()])
            }
        }
    )+};
}

products! {
    f16: CUDA_R_16F, CUBLAS_COMPUTE_32F;
    bf16: CUDA_R_16BF, CUBLAS_COMPUTE_32F;
    f32: CUDA_R_32F, CUBLAS_COMPUTE_32F;
    f64: CUDA_R_64F, CUBLAS_COMPUTE_64F;
}
