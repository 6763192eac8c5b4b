// What the statements of `tests/portability/random_kernels` use. A change needs new stored results.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

typedef unsigned long long u64;

// Three warps, so that the last wavefront of 64 lanes is half empty.
const unsigned THREADS = 96;
const unsigned COUNTERS = 8;

// NaNs differ in their bits between vendors, so all NaNs count as one.
__device__ unsigned bits(unsigned x) { return x; }
__device__ unsigned bits(u64 x) { return unsigned(x) ^ unsigned(x >> 32) * 3; }
__device__ unsigned bits(float x) { return isnan(x) ? 1 : __float_as_uint(x); }
__device__ unsigned bits(double x) { return isnan(x) ? 1 : bits(u64(__double_as_longlong(x))); }
__device__ unsigned bits(__half x) { return __hisnan(x) ? 1 : __half_as_ushort(x); }

__device__ unsigned scatter(unsigned x) {
    x = (x ^ x >> 16) * 0x45d9f3bu;
    return (x ^ x >> 15) * 0x2c1b3c6du;
}

// A number between -8 and 8.
__device__ float small(unsigned x) { return __fmul_rn(__int2float_rn(int(x)), 0x1p-28f); }

// Every value that a thread computes goes into its hash, which is the thread's result.
#define SET(variable, ...) (variable = (__VA_ARGS__), hash = hash * 31 + bits(variable))
#define RETURN { out[thread] = hash; return; }

// `live` has the lanes of the warp that have not returned.
#define BEGIN                                                                             \
    __shared__ unsigned slots[THREADS], sums[4];                                          \
    const unsigned thread = blockIdx.x * THREADS + threadIdx.x, lane = threadIdx.x % 32;  \
    unsigned* const counters = out + gridDim.x * THREADS;                                 \
    unsigned hash = scatter(thread + seed), live = ~0u;                                   \
    unsigned i0 = hash, i1 = scatter(i0), i2 = scatter(i1) >> (lane % 31), i3 = thread;   \
    u64 w0 = u64(i1) << 32 | i0, w1 = i2;                                                 \
    float f0 = small(i0), f1 = small(i1), f2 = small(i2), f3 = lane;                      \
    double d0 = f0, d1 = f1;                                                              \
    __half h0 = __float2half_rn(f0), h1 = __float2half_rn(f1);                            \
    slots[threadIdx.x] = i1;                                                              \
    if (threadIdx.x < 4) sums[threadIdx.x] = i0;                                          \
    __syncthreads();
