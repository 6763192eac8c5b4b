//! The safe layer.

use std::ffi::c_int;
use std::sync::Arc;

use half::{bf16, f16};

use super::sys::cublasComputeType_t::{self, CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32};
use super::sys::cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED;
use super::sys::cudaDataType::{self, CUDA_R_16BF, CUDA_R_16F, CUDA_R_32F};
use crate::coded::Coded;
use crate::cublas::result::{CublasError, Result};
use crate::cublas::{Sizes, multiply, operand};
use crate::driver::{CudaStream, DevicePtr, DevicePtrMut, DriverError};
use crate::kernels;

/// Queues products on one stream.
#[derive(Debug)]
pub struct CudaBlasLT {
    stream: Arc<CudaStream>,
}

impl CudaBlasLT {
    /// Loads no library. The first product that needs the vendor's BLAS does.
    pub fn new(stream: Arc<CudaStream>) -> Result<Self> {
        stream.ctx.bind_to_thread().coded()?;
        Ok(Self { stream })
    }
}

/// Holds nothing, since Twinlane keeps the BLAS's workspace.
#[derive(Clone, Debug)]
pub struct Workspace(());

impl Workspace {
    /// Allocates nothing.
    pub fn new(_stream: Arc<CudaStream>) -> std::result::Result<Self, DriverError> {
        Ok(Self(()))
    }
}

/// What is applied to each element of a product, after the bias. The numbers are those of `kernels.cu`.
#[derive(Clone, Debug)]
pub enum Activation {
    /// The element, or zero if that is more.
    Relu = 1,
    /// The approximation of GELU by `tanh`.
    Gelu = 2,
}

/// The arguments of a product, as cuBLASLt names them.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct MatmulConfig {
    pub transa: bool,
    pub transb: bool,
    /// Must be false.
    pub transc: bool,
    pub m: u64,
    pub n: u64,
    pub k: u64,
    pub alpha: f32,
    pub lda: i64,
    pub ldb: i64,
    pub beta: f32,
    pub ldc: i64,
    pub stride_a: Option<i64>,
    pub stride_b: Option<i64>,
    pub stride_c: Option<i64>,
    pub stride_bias: Option<i64>,
    pub batch_size: Option<c_int>,
}

/// What products of every type need.
pub trait MatmulShared {
    /// The workspace.
    fn workspace(&self) -> &Workspace;

    /// The stream that takes the products.
    fn stream(&self) -> &Arc<CudaStream>;
}

impl MatmulShared for CudaBlasLT {
    fn workspace(&self) -> &Workspace {
        &Workspace(())
    }

    fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }
}

/// Products of matrices of `T`.
pub trait Matmul<T>: MatmulShared {
    /// cuBLAS's name for `T`.
    fn matrix_type() -> cudaDataType;

    /// The precision of the sums.
    fn compute_type() -> cublasComputeType_t;

    /// Queues `c = act(alpha * a * b + beta * c + bias)`. The bias has a number for each row.
    ///
    /// # Safety
    ///
    /// The matrices and the bias lie within their slices or views.
    unsafe fn matmul<I: DevicePtr<T>, O: DevicePtrMut<T>>(
        &self,
        cfg: MatmulConfig,
        a: &I,
        b: &I,
        c: &mut O,
        bias: Option<&I>,
        act: Option<&Activation>,
    ) -> Result {
        if cfg.transc {
            return Err(CublasError(CUBLAS_STATUS_NOT_SUPPORTED)
                .because("the output of a product cannot be transposed"));
        }
        let stream = self.stream();
        let (a, _a_guard) = a.device_ptr(stream);
        let (b, _b_guard) = b.device_ptr(stream);
        let (c, _c_guard) = c.device_ptr_mut(stream);
        let sizes = Sizes {
            m: cfg.m as i64,
            n: cfg.n as i64,
            k: cfg.k as i64,
            batch: cfg.batch_size.unwrap_or(1).into(),
        };
        let operands = [
            operand(a, cfg.lda, cfg.stride_a.unwrap_or(0), cfg.transa)?,
            operand(b, cfg.ldb, cfg.stride_b.unwrap_or(0), cfg.transb)?,
            operand(c, cfg.ldc, cfg.stride_c.unwrap_or(0), false)?,
        ];
        multiply(
            stream,
            Self::matrix_type(),
            Self::compute_type(),
            sizes,
            operands,
            [cfg.alpha.into(), cfg.beta.into()],
        )?;
        if bias.is_none() && act.is_none() {
            return Ok(());
        }

        let bias = bias.map(|bias| bias.device_ptr(stream));
        let count = cfg.m * cfg.n * sizes.batch as u64;
        let arguments = [
            c,
            bias.as_ref().map_or(0, |(address, _)| *address),
            count,
            cfg.m,
            cfg.n,
            cfg.ldc as u64,
            cfg.stride_c.unwrap_or(0) as u64,
            cfg.stride_bias.unwrap_or(0) as u64,
            act.cloned().map_or(0, |act| act as u64),
        ];
        let launch = match Self::matrix_type() {
            CUDA_R_16F => kernels::launch::<f16>,
            CUDA_R_16BF => kernels::launch::<bf16>,
            _ => kernels::launch::<f32>,
        };
        // SAFETY: the product has checked `c`, and the caller vouches for the bias.
        unsafe { launch(stream, "epilogue", count as usize, &arguments) }.coded()
    }
}

macro_rules! products {
    ($($type:ty: $element:ident, $compute:ident;)+) => {$(
        impl Matmul<$type> for CudaBlasLT {
            fn matrix_type() -> cudaDataType {
                $element
            }

            fn compute_type() -> cublasComputeType_t {
                $compute
            }
        }
    )+};
}

products! {
    f16: CUDA_R_16F, CUBLAS_COMPUTE_32F;
    bf16: CUDA_R_16BF, CUBLAS_COMPUTE_32F;
    f32: CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32;
}
