//! The one product that every function of cuBLAS and cuBLASLt here comes down to.

use twinlane::{GemmCompute, GemmOptions};
use twinlane_cudart::compat::{Element, Operand, Product};

use super::result::{CublasError, Result};
use super::sys::cublasComputeType_t::{self, *};
use super::sys::cublasStatus_t::{CUBLAS_STATUS_INVALID_VALUE, CUBLAS_STATUS_NOT_SUPPORTED};
use super::sys::cudaDataType_t::{self, *};
use crate::coded::Coded;
use crate::driver::{CudaStream, DriverError};

/// As cuBLAS names them: `c` has `m` rows and `n` columns, and `a` has `k` columns.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub m: i64,
    pub n: i64,
    pub k: i64,
    pub batch: i64,
}

#[inline]
fn size(name: &str, value: i64) -> Result<usize> {
    let negative = |_| {
        CublasError(CUBLAS_STATUS_INVALID_VALUE)
            .because(format!("{name} is {value}, and must not be negative"))
    };
    value.try_into().map_err(negative)
}

#[inline]
pub fn operand(
    address: u64,
    leading_dimension: i64,
    batch_stride: i64,
    is_transposed: bool,
) -> Result<Operand> {
    Ok(Operand {
        address,
        leading_dimension: size("a leading dimension", leading_dimension)?,
        batch_stride: size("a stride", batch_stride)?,
        is_transposed,
    })
}

/// Queues `c = alpha * a * b + beta * c`.
pub fn multiply(
    stream: &CudaStream,
    element: cudaDataType_t,
    compute: cublasComputeType_t,
    sizes: Sizes,
    [a, b, c]: [Operand; 3],
    [alpha, beta]: [f64; 2],
) -> Result {
    let product = Product {
        a,
        b,
        c,
        m: size("m", sizes.m)?,
        n: size("n", sizes.n)?,
        k: size("k", sizes.k)?,
        batch: size("the batch's size", sizes.batch)?,
        alpha,
        beta,
        element: match element {
            CUDA_R_16F => Element::F16,
            CUDA_R_16BF => Element::Bf16,
            CUDA_R_32F => Element::F32,
            CUDA_R_64F => Element::F64,
            _ => {
                return Err(CublasError(CUBLAS_STATUS_NOT_SUPPORTED)
                    .because(format!("Twinlane has no products of {element:?}")));
            }
        },
    };
    let precision = match (element, compute) {
        (CUDA_R_16F, CUBLAS_COMPUTE_16F | CUBLAS_COMPUTE_16F_PEDANTIC) => GemmCompute::F16,
        (
            CUDA_R_32F,
            CUBLAS_COMPUTE_32F_FAST_TF32 | CUBLAS_COMPUTE_32F_FAST_16F | CUBLAS_COMPUTE_32F_FAST_16BF,
        ) => GemmCompute::Tf32,
        (CUDA_R_64F, _) => GemmCompute::F64,
        _ => GemmCompute::F32,
    };
    let queued = product.queue(
        stream.ctx.open.runtime,
        &*stream.target().coded()?,
        GemmOptions::new().compute(precision),
    );
    queued.coded::<DriverError>().coded()
}
