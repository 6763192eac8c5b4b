// One `mma` instruction for each type of `wmma`.
#pragma once

#include <cuda_bf16.h>
#ifndef TWINLANE_CUDA
#include <twinlane/ptx/ptx.h>
#endif

#define __TL_TILE __device__ __forceinline__

namespace __tl {

template <int = 0> __TL_TILE int tile_lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32; }

template <class Sum, class T> __TL_TILE Sum sum_from(T x) {
    if constexpr (is_same<T, __half>) return __half2float(x);
    else return x;
}

// With `saturates`, a float that is not finite becomes the largest of its sign, or zero.
template <class T, class Sum> __TL_TILE T sum_to(Sum x, bool saturates) {
    if constexpr (is_same<Sum, float>) {
        const float largest = is_same<T, __half> ? 65504.0f : 3.40282347e38f;
        if (saturates) x = x != x ? 0 : x > largest ? largest : x < -largest ? -largest : x;
    }
    if constexpr (is_same<T, __half>) return __float2half(x);
    else return x;
}

#ifdef TWINLANE_CUDA

#define __TL_MMA(shape, types, sum, operands, ...)                                              \
    asm("mma.sync.aligned." shape ".row.col." types " {%0, %1, %2, %3}, " operands ", {%0, %1, %2, %3};" \
        : sum(sums[0]), sum(sums[1]), sum(sums[2]), sum(sums[3])                                \
        : __VA_ARGS__)
#define __TL_MMA_FLOAT(shape, type)                                             \
    __TL_MMA(shape, "f32." type "." type ".f32", "+f", "{%4, %5, %6, %7}, {%8, %9}", \
             "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
#define __TL_MMA_INTEGER(mode, type) \
    __TL_MMA("m16n8k16", mode "s32." type "." type ".s32", "+r", "{%4, %5}, {%6}", "r"(a[0]), "r"(a[1]), "r"(b[0]))

template <class T, class Sum, int N> __TL_TILE void multiply_tile(const T* left, const T* right, Sum (&sums)[N], bool saturates) {
    static_assert(__CUDA_ARCH__ >= 800 || never<T>, "before sm_80, `wmma` needs NVIDIA's own <mma.h>; install the CUDA headers "
                                                    "beside NVRTC, and leave TWINLANE_VENDOR_HEADERS unset");
    u32 a[4], b[2];
    memcpy(a, left, sizeof(T) == 1 || sizeof(T) == 8 ? 8 : 16);
    memcpy(b, right, sizeof(T) == 1 ? 4 : 8);
    if constexpr (is_same<T, __half>) {
        __TL_MMA_FLOAT("m16n8k16", "f16");
    } else if constexpr (is_same<T, __nv_bfloat16>) {
        __TL_MMA_FLOAT("m16n8k16", "bf16");
    } else if constexpr (is_same<T, float>) {
        __TL_MMA_FLOAT("m16n8k8", "tf32");
    } else if constexpr (is_same<T, double>) {
        asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+d"(sums[0]), "+d"(sums[1])
            : "d"(*left), "d"(*right));
    } else if constexpr (is_same<T, signed char>) {
        if (saturates) __TL_MMA_INTEGER("satfinite.", "s8");
        else __TL_MMA_INTEGER("", "s8");
    } else {
        if (saturates) __TL_MMA_INTEGER("satfinite.", "u8");
        else __TL_MMA_INTEGER("", "u8");
    }
}
#undef __TL_MMA
#undef __TL_MMA_FLOAT
#undef __TL_MMA_INTEGER

#elif TWINLANE_WARP_SIZE == 32

template <class T, class Sum, int N> __TL_TILE void multiply_tile(const T* left, const T* right, Sum (&sums)[N], bool saturates) {
    typedef typename choose<is_same<T, __half>, __ptx_f16, typename choose<is_same<T, __nv_bfloat16>, __ptx_bf16, T>::type>::type Narrow;
    typedef typename choose<is_same<T, float>, __ptx_tf32, Narrow>::type Element;
    typedef typename choose<sizeof(T) == 8, u64, u32>::type Word;
    constexpr int depth = sizeof(T) == 1 || sizeof(T) == 8 ? 1 : 2;
    __ptx_vector<Word, depth * N / 2> a;
    __ptx_vector<Word, depth> b;
    __builtin_memcpy(&a, left, sizeof(a));
    __builtin_memcpy(&b, right, sizeof(b));
    const auto c = bit_cast<__ptx_vector<Sum, N>>(sums);
    const auto d = sizeof(T) == 1 && saturates ? __ptx_mma<Element, Element, sizeof(T) == 1>(a, b, c) : __ptx_mma<Element, Element, false>(a, b, c);
    for (int i = 0; i < N; ++i) sums[i] = d[i];
}

#else

template <class... A> __device__ void multiply_tile(A...);

#endif

}  // namespace __tl
