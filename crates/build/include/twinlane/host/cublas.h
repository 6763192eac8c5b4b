// <cublas_v2.h> and <cublasLt.h>. Twinlane has handles, copies and matrix products.
#pragma once

#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

// Helper headers test this macro before they use the statuses.
#define CUBLAS_API_H_
#define CUBLAS_VER_MAJOR 12
#define CUBLAS_VER_MINOR 8

enum cublasStatus_t {
    CUBLAS_STATUS_SUCCESS, CUBLAS_STATUS_NOT_INITIALIZED, CUBLAS_STATUS_ALLOC_FAILED, CUBLAS_STATUS_INVALID_VALUE,
    CUBLAS_STATUS_ARCH_MISMATCH, CUBLAS_STATUS_MAPPING_ERROR, CUBLAS_STATUS_EXECUTION_FAILED, CUBLAS_STATUS_INTERNAL_ERROR,
    CUBLAS_STATUS_NOT_SUPPORTED, CUBLAS_STATUS_LICENSE_ERROR
};
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C };
enum cublasMath_t { CUBLAS_DEFAULT_MATH, CUBLAS_TENSOR_OP_MATH, CUBLAS_PEDANTIC_MATH, CUBLAS_TF32_TENSOR_OP_MATH };
enum cublasGemmAlgo_t { CUBLAS_GEMM_DEFAULT, CUBLAS_GEMM_DEFAULT_TENSOR_OP };
enum cublasSideMode_t { CUBLAS_SIDE_LEFT, CUBLAS_SIDE_RIGHT };
enum cublasFillMode_t { CUBLAS_FILL_MODE_LOWER, CUBLAS_FILL_MODE_UPPER };
enum cublasDiagType_t { CUBLAS_DIAG_NON_UNIT, CUBLAS_DIAG_UNIT };
enum cublasComputeType_t {
    CUBLAS_COMPUTE_16F, CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_16F, CUBLAS_COMPUTE_32F_FAST_16BF,
    CUBLAS_COMPUTE_32F_FAST_TF32, CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_32I
};

inline namespace __twinlane_runtime {

typedef struct cublasContext { cudaStream_t stream; cublasMath_t math; }* cublasHandle_t;
typedef struct cublasLtContext {}* cublasLtHandle_t;

inline const char* cublasGetStatusString(cublasStatus_t status) {
    switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "no error";
    case CUBLAS_STATUS_NOT_INITIALIZED: return "the handle is null";
    case CUBLAS_STATUS_INVALID_VALUE: return "invalid argument";
    default: return "the operation failed; cudaGetLastError has the cause";
    }
}

template <class Context> cublasStatus_t __tl_create(Context** handle) {
    if (!handle) return CUBLAS_STATUS_INVALID_VALUE;
    *handle = new Context();
    return CUBLAS_STATUS_SUCCESS;
}
template <class Context, class Action> cublasStatus_t __tl_with(Context* handle, Action action) {
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    action();
    return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasCreate(cublasHandle_t* handle) { return __tl_create(handle); }
inline cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return __tl_create(handle); }
inline cublasStatus_t cublasDestroy(cublasHandle_t handle) { return __tl_with(handle, [=] { delete handle; }); }
inline cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return __tl_with(handle, [=] { delete handle; }); }
inline cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    return __tl_with(handle, [=] { handle->stream = stream; });
}
inline cublasStatus_t cublasGetStream(cublasHandle_t handle, cudaStream_t* stream) {
    return __tl_with(handle, [=] { *stream = handle->stream; });
}

// A math mode only allows less precision, and Twinlane has workspaces of its own. So neither changes a product.
inline cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t math) { return __tl_with(handle, [=] { handle->math = math; }); }
inline cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t* math) { return __tl_with(handle, [=] { *math = handle->math; }); }
inline cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void*, size_t) { return __tl_with(handle, [] {}); }

inline cublasStatus_t __tl_status(cudaError_t error) {
    if (error == cudaErrorInvalidValue) return CUBLAS_STATUS_INVALID_VALUE;
    if (error == cudaErrorNotSupported) return CUBLAS_STATUS_NOT_SUPPORTED;
    return error ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}

// A copy's direction follows from its addresses, and a vector is a matrix with one row.
inline cublasStatus_t cublasSetMatrix(int rows, int columns, int size, const void* src, int src_step, void* dst, int dst_step) {
    if (rows < 0 || columns < 0 || size <= 0 || src_step <= 0 || dst_step <= 0) return CUBLAS_STATUS_INVALID_VALUE;
    const size_t bytes = size;
    return __tl_status(cudaMemcpy2D(dst, dst_step * bytes, src, src_step * bytes, rows * bytes, columns, cudaMemcpyDefault));
}
inline cublasStatus_t cublasGetMatrix(int rows, int columns, int size, const void* src, int src_step, void* dst, int dst_step) {
    return cublasSetMatrix(rows, columns, size, src, src_step, dst, dst_step);
}
inline cublasStatus_t cublasSetVector(int count, int size, const void* src, int src_step, void* dst, int dst_step) {
    return cublasSetMatrix(1, count, size, src, src_step, dst, dst_step);
}
inline cublasStatus_t cublasGetVector(int count, int size, const void* src, int src_step, void* dst, int dst_step) {
    return cublasSetMatrix(1, count, size, src, src_step, dst, dst_step);
}

// The type of a product's factors `alpha` and `beta`, from either way of giving the precision of its arithmetic.
struct __tl_factor_type {
    cudaDataType type;
    __tl_factor_type(cudaDataType type) : type(type) {}
    __tl_factor_type(cublasComputeType_t compute)
        : type(compute == CUBLAS_COMPUTE_16F ? CUDA_R_16F : compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F) {}

    double read(const void* factor) const {
        if (type == CUDA_R_16F) return __half2float(*static_cast<const __half*>(factor));
        return type == CUDA_R_64F ? *static_cast<const double*>(factor) : *static_cast<const float*>(factor);
    }
};

inline cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t a_form, cublasOperation_t b_form, int m, int n, int k, const void* alpha,
    const void* a, cudaDataType a_type, int lda, long long a_stride, const void* b, cudaDataType b_type, int ldb,
    long long b_stride, const void* beta, void* c, cudaDataType c_type, int ldc, long long c_stride, int batch,
    __tl_factor_type factors, cublasGemmAlgo_t) {
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    if ((m | n | k | lda | ldb | ldc | batch | a_stride | b_stride | c_stride) < 0 || !alpha || !beta) {
        return CUBLAS_STATUS_INVALID_VALUE;
    }
    const cudaDataType element_types[] = {CUDA_R_32F, CUDA_R_64F, CUDA_R_16F, CUDA_R_16BF};
    int element = 0;
    while (element < 4 && element_types[element] != c_type) ++element;
    if (element == 4 || a_type != c_type || b_type != c_type) {
        return __tl_status(twinlane_cudart_fail(cudaErrorNotSupported, "a product's three matrices need one real floating-point type"));
    }
    if (m == 0 || n == 0 || batch == 0) return CUBLAS_STATUS_SUCCESS;
    const __tl::product product{{a, size_t(lda), size_t(a_stride), a_form != CUBLAS_OP_N},
                                {b, size_t(ldb), size_t(b_stride), b_form != CUBLAS_OP_N},
                                {c, size_t(ldc), size_t(c_stride), false},
                                size_t(m), size_t(n), size_t(k), size_t(batch),
                                factors.read(alpha), factors.read(beta), __tl::element(element)};
    return __tl_status(twinlane_cudart_multiply(&product, handle->stream));
}

inline cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_form, cublasOperation_t b_form, int m, int n, int k,
                                   const void* alpha, const void* a, cudaDataType a_type, int lda, const void* b,
                                   cudaDataType b_type, int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                                   __tl_factor_type factors, cublasGemmAlgo_t algorithm) {
    return cublasGemmStridedBatchedEx(handle, a_form, b_form, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta, c,
                                      c_type, ldc, 0, 1, factors, algorithm);
}

#define __TL_PRODUCTS(letter, T, type)                                                                                    \
    inline cublasStatus_t cublas##letter##gemmStridedBatched(                                                             \
        cublasHandle_t handle, cublasOperation_t a_form, cublasOperation_t b_form, int m, int n, int k, const T* alpha,   \
        const T* a, int lda, long long a_stride, const T* b, int ldb, long long b_stride, const T* beta, T* c, int ldc,   \
        long long c_stride, int batch) {                                                                                  \
        return cublasGemmStridedBatchedEx(handle, a_form, b_form, m, n, k, alpha, a, type, lda, a_stride, b, type, ldb,   \
                                          b_stride, beta, c, type, ldc, c_stride, batch, type, CUBLAS_GEMM_DEFAULT);      \
    }                                                                                                                     \
    inline cublasStatus_t cublas##letter##gemm(cublasHandle_t handle, cublasOperation_t a_form, cublasOperation_t b_form, \
                                               int m, int n, int k, const T* alpha, const T* a, int lda, const T* b,      \
                                               int ldb, const T* beta, T* c, int ldc) {                                   \
        return cublas##letter##gemmStridedBatched(handle, a_form, b_form, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1); \
    }
__TL_PRODUCTS(S, float, CUDA_R_32F)
__TL_PRODUCTS(D, double, CUDA_R_64F)
__TL_PRODUCTS(H, __half, CUDA_R_16F)
#undef __TL_PRODUCTS

#define __TL_CUBLAS(name) __TL_LACKS("cuBLAS") cublasStatus_t cublas##name(...);
__TL_CUBLAS(Sgemv) __TL_CUBLAS(SgemmBatched) __TL_CUBLAS(StrsmBatched) __TL_CUBLAS(GemmBatchedEx)
#undef __TL_CUBLAS

}  // namespace __twinlane_runtime
