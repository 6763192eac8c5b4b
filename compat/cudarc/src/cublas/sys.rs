//! The types of cuBLAS that its products take. None of the library's functions is offered.

#![allow(missing_docs, non_camel_case_types)]

pub use self::{cudaDataType_t as cublasDataType_t, cudaDataType_t as cudaDataType};

/// Points at what a [`CudaBlas`](super::CudaBlas) holds. Only the functions of [`result`](super::result) accept this handle.
pub type cublasHandle_t = *mut cublasContext;

#[derive(Debug)]
pub enum cublasContext {}

c_enums! {
    cublasStatus_t: u32 {
        CUBLAS_STATUS_SUCCESS = 0,
        CUBLAS_STATUS_NOT_INITIALIZED = 1,
        CUBLAS_STATUS_ALLOC_FAILED = 3,
        CUBLAS_STATUS_INVALID_VALUE = 7,
        CUBLAS_STATUS_ARCH_MISMATCH = 8,
        CUBLAS_STATUS_MAPPING_ERROR = 11,
        CUBLAS_STATUS_EXECUTION_FAILED = 13,
        CUBLAS_STATUS_INTERNAL_ERROR = 14,
        CUBLAS_STATUS_NOT_SUPPORTED = 15,
        CUBLAS_STATUS_LICENSE_ERROR = 16,
    }

    cublasOperation_t: u32 {
        CUBLAS_OP_N = 0,
        CUBLAS_OP_T = 1,
        CUBLAS_OP_C = 2,
        CUBLAS_OP_CONJG = 3,
    }

    cublasComputeType_t: u32 {
        CUBLAS_COMPUTE_16F = 64,
        CUBLAS_COMPUTE_16F_PEDANTIC = 65,
        CUBLAS_COMPUTE_32F = 68,
        CUBLAS_COMPUTE_32F_PEDANTIC = 69,
        CUBLAS_COMPUTE_32F_FAST_16F = 74,
        CUBLAS_COMPUTE_32F_FAST_16BF = 75,
        CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
        CUBLAS_COMPUTE_32F_EMULATED_16BFX9 = 78,
        CUBLAS_COMPUTE_64F = 70,
        CUBLAS_COMPUTE_64F_PEDANTIC = 71,
        CUBLAS_COMPUTE_64F_EMULATED_FIXEDPOINT = 79,
        CUBLAS_COMPUTE_32I = 72,
        CUBLAS_COMPUTE_32I_PEDANTIC = 73,
    }

    cublasPointerMode_t: u32 {
        CUBLAS_POINTER_MODE_HOST = 0,
        CUBLAS_POINTER_MODE_DEVICE = 1,
    }

    cudaDataType_t: u32 {
        CUDA_R_16F = 2,
        CUDA_C_16F = 6,
        CUDA_R_16BF = 14,
        CUDA_C_16BF = 15,
        CUDA_R_32F = 0,
        CUDA_C_32F = 4,
        CUDA_R_64F = 1,
        CUDA_C_64F = 5,
        CUDA_R_4I = 16,
        CUDA_C_4I = 17,
        CUDA_R_4U = 18,
        CUDA_C_4U = 19,
        CUDA_R_8I = 3,
        CUDA_C_8I = 7,
        CUDA_R_8U = 8,
        CUDA_C_8U = 9,
        CUDA_R_16I = 20,
        CUDA_C_16I = 21,
        CUDA_R_16U = 22,
        CUDA_C_16U = 23,
        CUDA_R_32I = 10,
        CUDA_C_32I = 11,
        CUDA_R_32U = 12,
        CUDA_C_32U = 13,
        CUDA_R_64I = 24,
        CUDA_C_64I = 25,
        CUDA_R_64U = 26,
        CUDA_C_64U = 27,
        CUDA_R_8F_E4M3 = 28,
        CUDA_R_8F_E5M2 = 29,
        CUDA_R_8F_UE8M0 = 30,
        CUDA_R_6F_E2M3 = 31,
        CUDA_R_6F_E3M2 = 32,
        CUDA_R_4F_E2M1 = 33,
        CUDA_R_8F_UE5M3 = 34,
    }

    cublasGemmAlgo_t: i32 {
        CUBLAS_GEMM_DFALT = -1,
        CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99,
    }
}

impl cublasGemmAlgo_t {
    pub const CUBLAS_GEMM_DEFAULT: Self = Self::CUBLAS_GEMM_DFALT;
    pub const CUBLAS_GEMM_DFALT_TENSOR_OP: Self = Self::CUBLAS_GEMM_DEFAULT_TENSOR_OP;
}
