//! Products with a bias and an activation. Those are a second kernel here, so the product is rounded before them.

pub mod safe;

pub use self::safe::*;

/// cuBLASLt's error, which is cuBLAS's.
pub mod result {
    pub use crate::cublas::result::CublasError;
}

/// The types that the safe layer names. None of the library's functions is offered.
pub mod sys {
    pub use crate::cublas::sys::{cublasComputeType_t, cublasStatus_t, cudaDataType, cudaDataType_t};
}
