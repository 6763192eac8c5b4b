// <curand.h>. Every kind of generator gives Twinlane's Philox numbers, and each call takes a sequence of its own.
#pragma once

#include <cuda_runtime.h>

// Helper headers test this macro before they use the statuses.
#define CURAND_H_

typedef enum curandStatus {
    CURAND_STATUS_SUCCESS, CURAND_STATUS_VERSION_MISMATCH = 100, CURAND_STATUS_NOT_INITIALIZED,
    CURAND_STATUS_ALLOCATION_FAILED, CURAND_STATUS_TYPE_ERROR, CURAND_STATUS_OUT_OF_RANGE, CURAND_STATUS_LENGTH_NOT_MULTIPLE,
    CURAND_STATUS_DOUBLE_PRECISION_REQUIRED, CURAND_STATUS_LAUNCH_FAILURE = 201, CURAND_STATUS_PREEXISTING_FAILURE,
    CURAND_STATUS_INITIALIZATION_FAILED, CURAND_STATUS_ARCH_MISMATCH, CURAND_STATUS_INTERNAL_ERROR = 999
} curandStatus_t;
typedef enum curandRngType {
    CURAND_RNG_PSEUDO_DEFAULT = 100, CURAND_RNG_PSEUDO_XORWOW, CURAND_RNG_PSEUDO_MRG32K3A = 121,
    CURAND_RNG_PSEUDO_MTGP32 = 141, CURAND_RNG_PSEUDO_MT19937, CURAND_RNG_PSEUDO_PHILOX4_32_10 = 161
} curandRngType_t;

inline namespace __twinlane_runtime {

typedef struct curandGenerator_st { unsigned long long seed, sequence; cudaStream_t stream; }* curandGenerator_t;

inline curandStatus_t curandCreateGenerator(curandGenerator_t* generator, curandRngType_t) {
    if (!generator) return CURAND_STATUS_INITIALIZATION_FAILED;
    *generator = new curandGenerator_st();
    return CURAND_STATUS_SUCCESS;
}

inline curandStatus_t curandDestroyGenerator(curandGenerator_t generator) {
    if (!generator) return CURAND_STATUS_NOT_INITIALIZED;
    delete generator;
    return CURAND_STATUS_SUCCESS;
}

inline curandStatus_t curandSetStream(curandGenerator_t generator, cudaStream_t stream) {
    if (!generator) return CURAND_STATUS_NOT_INITIALIZED;
    generator->stream = stream;
    return CURAND_STATUS_SUCCESS;
}

inline curandStatus_t curandSetPseudoRandomGeneratorSeed(curandGenerator_t generator, unsigned long long seed) {
    if (!generator) return CURAND_STATUS_NOT_INITIALIZED;
    *generator = {seed, 0, generator->stream};
    return CURAND_STATUS_SUCCESS;
}

template <class T>
curandStatus_t __tl_generate(curandGenerator_t generator, T* dst, size_t count, __tl::distribution kind, double mean = 0,
                             double deviation = 1) {
    if (!generator) return CURAND_STATUS_NOT_INITIALIZED;
    if (count == 0) return CURAND_STATUS_SUCCESS;
    const __tl::random_fill fill{dst, count, generator->seed, generator->sequence++, mean, deviation, kind, sizeof(T) == 8};
    return twinlane_cudart_fill_random(&fill, generator->stream) ? CURAND_STATUS_LAUNCH_FAILURE : CURAND_STATUS_SUCCESS;
}

inline curandStatus_t curandGenerate(curandGenerator_t generator, unsigned* dst, size_t count) {
    return __tl_generate(generator, dst, count, __tl::distribution::bits);
}

#define __TL_GENERATORS(suffix, T)                                                                                       \
    inline curandStatus_t curandGenerateUniform##suffix(curandGenerator_t generator, T* dst, size_t count) {             \
        return __tl_generate(generator, dst, count, __tl::distribution::uniform);                                        \
    }                                                                                                                    \
    inline curandStatus_t curandGenerateNormal##suffix(curandGenerator_t generator, T* dst, size_t count, T mean, T deviation) { \
        return __tl_generate(generator, dst, count, __tl::distribution::normal, mean, deviation);                        \
    }
__TL_GENERATORS(, float)
__TL_GENERATORS(Double, double)
#undef __TL_GENERATORS

}  // namespace __twinlane_runtime
