// The element types. The macros LEFT_FORMAT, RIGHT_FORMAT and OUTPUT_FORMAT choose those of `a`, `b` and `c`. The default is `float`.
#pragma once

typedef unsigned long long u64;

#define FORMAT_F16 1
#define FORMAT_BF16 2
#define FORMAT_F32 3
#define FORMAT_F64 4
#define FORMAT_I8 5
#define FORMAT_E4M3 6
#define FORMAT_E5M2 7

#ifndef OUTPUT_FORMAT
#define LEFT_FORMAT FORMAT_F32
#define RIGHT_FORMAT FORMAT_F32
#define OUTPUT_FORMAT FORMAT_F32
#define HAS_EPILOGUE 1
#endif

#if OUTPUT_FORMAT == FORMAT_F64
typedef double Sum;
#else
typedef float Sum;
#endif

// `Type` is stored, and `Sum` is computed in. `unpack` converts element `i` of those that some words hold.
template <int FORMAT>
struct Format;

// The headers take long to compile, so each is included only where it is needed.
#if LEFT_FORMAT == FORMAT_F16 || RIGHT_FORMAT == FORMAT_F16 || OUTPUT_FORMAT == FORMAT_F16
#include <cuda_fp16.h>
template <>
struct Format<FORMAT_F16> {
    typedef __half Type;
    static __device__ __forceinline__ Sum unpack(const unsigned* words, int i) {
        return __half2float(__ushort_as_half((unsigned short)(words[i / 2] >> i % 2 * 16)));
    }
};
#endif

#if LEFT_FORMAT == FORMAT_BF16 || RIGHT_FORMAT == FORMAT_BF16 || OUTPUT_FORMAT == FORMAT_BF16
#include <cuda_bf16.h>
template <>
struct Format<FORMAT_BF16> {
    typedef __nv_bfloat16 Type;
    static __device__ __forceinline__ Sum unpack(const unsigned* words, int i) {
        return __uint_as_float(i % 2 ? words[i / 2] & 0xffff0000u : words[i / 2] << 16);
    }
};
#endif

template <>
struct Format<FORMAT_F32> {
    typedef float Type;
    static __device__ __forceinline__ Sum unpack(const unsigned* words, int i) { return __uint_as_float(words[i]); }
};

template <>
struct Format<FORMAT_F64> {
    typedef double Type;
    static __device__ __forceinline__ Sum unpack(const unsigned* words, int i) { return __hiloint2double(words[2 * i + 1], words[2 * i]); }
};

template <>
struct Format<FORMAT_I8> {
    typedef signed char Type;
    static __device__ __forceinline__ Sum unpack(const unsigned* words, int i) { return (signed char)(words[i / 4] >> i % 4 * 8); }
};

// An 8-bit float, whose magnitudes above MAX are infinity and NaN.
template <int MANTISSA_BITS, int BIAS, unsigned MAX>
struct Fp8 {
    unsigned char bits;

    __device__ __forceinline__ explicit operator float() const {
        // The exponent and the mantissa move to their places in a float. The product mends the bias, also of subnormal numbers.
        const unsigned magnitude = bits & 0x7fu;
        const unsigned moved = (bits & 0x80u) << 24 | magnitude << (23 - MANTISSA_BITS);
        return __uint_as_float(magnitude > MAX ? moved | 0x7f800000u : moved) * __uint_as_float((254u - BIAS) << 23);
    }

    typedef Fp8 Type;
    static __device__ __forceinline__ Sum unpack(const unsigned* words, int i) {
        return float(Fp8{(unsigned char)(words[i / 4] >> i % 4 * 8)});
    }
};

template <>
struct Format<FORMAT_E4M3> : Fp8<3, 7, 0x7e> {};

template <>
struct Format<FORMAT_E5M2> : Fp8<2, 15, 0x7b> {};

typedef Format<LEFT_FORMAT>::Type Left;
typedef Format<RIGHT_FORMAT>::Type Right;
typedef Format<OUTPUT_FORMAT>::Type Output;

// A chunk is as many elements as one 16-byte load of `b` has. A warp has 32 lanes on every target.
enum { CHUNK = 16 / sizeof(Right), WARP = 32 };

template <int FORMAT>
struct alignas(CHUNK * sizeof(typename Format<FORMAT>::Type) < 16 ? CHUNK * sizeof(typename Format<FORMAT>::Type) : 16) Chunk {
    unsigned words[CHUNK * sizeof(typename Format<FORMAT>::Type) / 4];

    __device__ __forceinline__ void widen(Sum* out) const {
#pragma unroll
        for (int i = 0; i < CHUNK; ++i) out[i] = Format<FORMAT>::unpack(words, i);
    }
};

// Loads a chunk of `b` for a block that computes ROWS rows.
//
// A product of one row reads each element of `b` once. `__ldcs` keeps that stream from pushing code and small buffers out of the cache.
template <int ROWS>
__device__ __forceinline__ Chunk<RIGHT_FORMAT> load_right(const Chunk<RIGHT_FORMAT>* chunk) {
    if (ROWS > 1) return *chunk;
    const uint4 words = __ldcs((const uint4*)chunk);
    return {{words.x, words.y, words.z, words.w}};
}
