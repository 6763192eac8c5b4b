//! cuBLAS's error, and its products on raw addresses.

#![allow(clippy::too_many_arguments)]

use std::ffi::{c_int, c_longlong, c_void};

use half::f16;

use super::safe::BlasState;
use super::sys::cublasComputeType_t::{self, *};
use super::sys::cublasOperation_t::{self, CUBLAS_OP_C, CUBLAS_OP_T};
use super::sys::cublasStatus_t::{self, *};
use super::sys::cudaDataType_t::{self, *};
use super::sys::{cublasGemmAlgo_t, cublasHandle_t};
use super::{Sizes, multiply, operand};
use crate::coded::FromError;
use crate::driver::DriverError;
use crate::driver::sys::CUresult::{
    CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_NOT_SUPPORTED, CUDA_ERROR_OUT_OF_MEMORY,
};

/// A result code of cuBLAS. It prints with Twinlane's latest message for that code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CublasError(pub cublasStatus_t);

error_with_cause!(CublasError);

pub(crate) type Result<T = ()> = std::result::Result<T, CublasError>;

impl cublasStatus_t {
    /// The code as a result.
    pub fn result(self) -> Result {
        if self == CUBLAS_STATUS_SUCCESS { Ok(()) } else { Err(CublasError(self)) }
    }
}

impl FromError<DriverError> for CublasError {
    #[cold]
    fn from_error(error: DriverError) -> Self {
        let code = match error.0 {
            CUDA_ERROR_OUT_OF_MEMORY => CUBLAS_STATUS_ALLOC_FAILED,
            CUDA_ERROR_INVALID_VALUE => CUBLAS_STATUS_INVALID_VALUE,
            CUDA_ERROR_NOT_SUPPORTED => CUBLAS_STATUS_NOT_SUPPORTED,
            _ => CUBLAS_STATUS_EXECUTION_FAILED,
        };
        Self(code).because(error.cause())
    }
}

pub(super) fn is_transposed(operation: cublasOperation_t) -> bool {
    matches!(operation, CUBLAS_OP_T | CUBLAS_OP_C)
}

/// Queues `c = alpha * a * b + beta * c` for a batch of matrices, which all have one type. `algo` has no effect.
///
/// # Safety
///
/// `handle` is that of a live [`CudaBlas`](super::CudaBlas). `alpha` and `beta` point at numbers of the compute type.
pub unsafe fn gemm_strided_batched_ex(
    handle: cublasHandle_t,
    transa: cublasOperation_t,
    transb: cublasOperation_t,
    m: c_int,
    n: c_int,
    k: c_int,
    alpha: *const c_void,
    a: *const c_void,
    a_type: cudaDataType_t,
    lda: c_int,
    stride_a: c_longlong,
    b: *const c_void,
    b_type: cudaDataType_t,
    ldb: c_int,
    stride_b: c_longlong,
    beta: *const c_void,
    c: *mut c_void,
    c_type: cudaDataType_t,
    ldc: c_int,
    stride_c: c_longlong,
    batch_count: c_int,
    compute_type: cublasComputeType_t,
    _algo: cublasGemmAlgo_t,
) -> Result {
    if a_type != c_type || b_type != c_type {
        let cause =
            format!("Twinlane multiplies matrices of one type, not {a_type:?} by {b_type:?} into {c_type:?}");
        return Err(CublasError(CUBLAS_STATUS_NOT_SUPPORTED).because(cause));
    }
    // SAFETY: the caller's.
    let blas = unsafe { &*handle.cast::<BlasState>() };
    // SAFETY: the caller's.
    let factor = |pointer: *const c_void| unsafe {
        match compute_type {
            CUBLAS_COMPUTE_16F | CUBLAS_COMPUTE_16F_PEDANTIC => {
                blas.read_scalar::<f16>(pointer.cast()).map(f64::from)
            }
            CUBLAS_COMPUTE_64F | CUBLAS_COMPUTE_64F_PEDANTIC | CUBLAS_COMPUTE_64F_EMULATED_FIXEDPOINT => {
                blas.read_scalar::<f64>(pointer.cast())
            }
            _ => blas.read_scalar::<f32>(pointer.cast()).map(f64::from),
        }
    };
    let sizes = Sizes { m: m.into(), n: n.into(), k: k.into(), batch: batch_count.into() };
    let operands = [
        operand(a.addr() as u64, lda.into(), stride_a, is_transposed(transa))?,
        operand(b.addr() as u64, ldb.into(), stride_b, is_transposed(transb))?,
        operand(c.addr() as u64, ldc.into(), stride_c, false)?,
    ];
    multiply(&blas.stream, c_type, compute_type, sizes, operands, [factor(alpha)?, factor(beta)?])
}

/// Like [`gemm_strided_batched_ex`], for one product.
///
/// # Safety
///
/// As for that function.
pub unsafe fn gemm_ex(
    handle: cublasHandle_t,
    transa: cublasOperation_t,
    transb: cublasOperation_t,
    m: c_int,
    n: c_int,
    k: c_int,
    alpha: *const c_void,
    a: *const c_void,
    a_type: cudaDataType_t,
    lda: c_int,
    b: *const c_void,
    b_type: cudaDataType_t,
    ldb: c_int,
    beta: *const c_void,
    c: *mut c_void,
    c_type: cudaDataType_t,
    ldc: c_int,
    compute_type: cublasComputeType_t,
    algo: cublasGemmAlgo_t,
) -> Result {
    // SAFETY: the caller's.
    unsafe {
        gemm_strided_batched_ex(
            handle,
            transa,
            transb,
            m,
            n,
            k,
            alpha,
            a,
            a_type,
            lda,
            0,
            b,
            b_type,
            ldb,
            0,
            beta,
            c,
            c_type,
            ldc,
            0,
            1,
            compute_type,
            algo,
        )
    }
}

macro_rules! typed_products {
    ($($type:ty, $element:ident, $compute:ident: $single:ident, $batched:ident;)+) => {$(
        /// Like [`gemm_strided_batched_ex`], for this type.
        ///
        /// # Safety
        ///
        /// As for that function.
        pub unsafe fn $batched(
            handle: cublasHandle_t, transa: cublasOperation_t, transb: cublasOperation_t, m: c_int, n: c_int, k: c_int,
            alpha: *const $type, a: *const $type, lda: c_int, stride_a: c_longlong,
            b: *const $type, ldb: c_int, stride_b: c_longlong,
            beta: *const $type, c: *mut $type, ldc: c_int, stride_c: c_longlong, batch_size: c_int,
        ) -> Result {
            // SAFETY: the caller's.
            unsafe {
                gemm_strided_batched_ex(
                    handle, transa, transb, m, n, k, alpha.cast(), a.cast(), $element, lda, stride_a,
                    b.cast(), $element, ldb, stride_b, beta.cast(), c.cast(), $element, ldc, stride_c,
                    batch_size, $compute, cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
                )
            }
        }

        /// Like [`gemm_ex`], for this type.
        ///
        /// # Safety
        ///
        /// As for that function.
        pub unsafe fn $single(
            handle: cublasHandle_t, transa: cublasOperation_t, transb: cublasOperation_t, m: c_int, n: c_int, k: c_int,
            alpha: *const $type, a: *const $type, lda: c_int, b: *const $type, ldb: c_int,
            beta: *const $type, c: *mut $type, ldc: c_int,
        ) -> Result {
            // SAFETY: the caller's.
            unsafe { $batched(handle, transa, transb, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1) }
        }
    )+};
}

typed_products! {
    f16, CUDA_R_16F, CUBLAS_COMPUTE_16F: hgemm, hgemm_strided_batched;
    f32, CUDA_R_32F, CUBLAS_COMPUTE_32F: sgemm, sgemm_strided_batched;
    f64, CUDA_R_64F, CUBLAS_COMPUTE_64F: dgemm, dgemm_strided_batched;
}
