// CUDA's qualifiers and vector types on AMD.
//
// hipRTC runs without its built-in header. That header changes between versions, takes names that
// CUDA leaves free or defines otherwise (`__half`, `uint64_t`, parts of `std`), and has warps of 64.
#pragma once

// nvcc accepts the code that these diagnostics reject.
#pragma clang diagnostic ignored "-Wc++11-narrowing"
#pragma clang diagnostic ignored "-Wabstract-final-class"
#pragma clang diagnostic ignored "-Wregister"
#pragma clang diagnostic ignored "-Wduplicate-decl-specifier"
#pragma clang diagnostic ignored "-Wpass-failed"
#pragma clang diagnostic ignored "-Wkeyword-macro"
#pragma clang diagnostic ignored "-Wmacro-redefined"
#pragma clang diagnostic ignored "-Winline-new-delete"

#ifdef __device__
#error "hipRTC included its built-in header, which these headers replace; is there a hiprtc_runtime.h in the current folder?"
#endif

// Sources test these macros before they use a feature.
#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 8
#define __CUDACC_VER_BUILD__ 0

// A source written for both vendors must take its CUDA branch. The HIP branch needs HIP's headers, and may
// assume 64 lanes.
#undef __HIP__
#undef __HIPCC__
#undef __HIPCC_RTC__
#undef __HIP_DEVICE_COMPILE__
#undef __HIP_PLATFORM_AMD__
#undef __AMDGCN_WAVEFRONT_SIZE
#undef __AMDGCN_WAVEFRONT_SIZE__

#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_align__(n) __align__(n)
#define __grid_constant__
#define __inline_hint__
#define __maxnreg__(n)

// Lanes that only receive often pass a shuffle a variable that they never set.
#define __TL_MAYBE_UNSET __attribute__((maybe_undef))

typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;

#define __TL_VECTORS(name, T)                                                                        \
    struct name##1 { T x; };                                                                         \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                               \
    struct name##3 { T x, y, z; };                                                                   \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };                    \
    __host__ __device__ __forceinline__ name##1 make_##name##1(T x) { return {x}; }                  \
    __host__ __device__ __forceinline__ name##2 make_##name##2(T x, T y) { return {x, y}; }          \
    __host__ __device__ __forceinline__ name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }  \
    __host__ __device__ __forceinline__ name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
__TL_VECTORS(char, signed char)
__TL_VECTORS(uchar, unsigned char)
__TL_VECTORS(short, short)
__TL_VECTORS(ushort, unsigned short)
__TL_VECTORS(int, int)
__TL_VECTORS(uint, unsigned)
__TL_VECTORS(long, long)
__TL_VECTORS(ulong, unsigned long)
__TL_VECTORS(longlong, long long)
__TL_VECTORS(ulonglong, unsigned long long)
__TL_VECTORS(float, float)
__TL_VECTORS(double, double)
#undef __TL_VECTORS

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
    constexpr operator uint3() const { return {x, y, z}; }
};
