// CUDA's math library over AMD's (OCML), which hipRTC links into every program.
#pragma once

#define __TL_MATH static __TL_FN

#define __TL_UNARY(name, single, wide)                      \
    __TL_MATH float name##f(float x) { return single(x); }  \
    __TL_MATH float name(float x) { return single(x); }     \
    __TL_MATH double name(double x) { return wide(x); }
#define __TL_BINARY(name, single, wide)                                 \
    __TL_MATH float name##f(float x, float y) { return single(x, y); }  \
    __TL_MATH float name(float x, float y) { return single(x, y); }     \
    __TL_MATH double name(double x, double y) { return wide(x, y); }
#define __TL_DECLARE(R, ...) extern "C" __device__ __attribute__((const)) R __VA_ARGS__;
#define __TL_OCML_AS(name, ocml)                      \
    __TL_DECLARE(float, __ocml_##ocml##_f32(float))   \
    __TL_DECLARE(double, __ocml_##ocml##_f64(double)) \
    __TL_UNARY(name, __ocml_##ocml##_f32, __ocml_##ocml##_f64)
#define __TL_OCML(name) __TL_OCML_AS(name, name)
#define __TL_OCML2(name)                                      \
    __TL_DECLARE(float, __ocml_##name##_f32(float, float))    \
    __TL_DECLARE(double, __ocml_##name##_f64(double, double)) \
    __TL_BINARY(name, __ocml_##name##_f32, __ocml_##name##_f64)
#define __TL_BUILTIN(name) __TL_UNARY(name, __builtin_##name##f, __builtin_##name)
#define __TL_BUILTIN2(name) __TL_BINARY(name, __builtin_##name##f, __builtin_##name)

__TL_OCML(acos) __TL_OCML(acosh) __TL_OCML(asin) __TL_OCML(asinh) __TL_OCML(atan) __TL_OCML(atanh)
__TL_OCML(cos) __TL_OCML(cosh) __TL_OCML(cospi) __TL_OCML(sin) __TL_OCML(sinh) __TL_OCML(sinpi)
__TL_OCML(tan) __TL_OCML(tanh) __TL_OCML(cbrt) __TL_OCML(rcbrt) __TL_OCML(rsqrt)
__TL_OCML(erf) __TL_OCML(erfc) __TL_OCML(erfcinv) __TL_OCML(erfcx) __TL_OCML(erfinv)
__TL_OCML(exp2) __TL_OCML(expm1) __TL_OCML(log1p) __TL_OCML(log2) __TL_OCML(logb)
__TL_OCML(j0) __TL_OCML(j1) __TL_OCML(y0) __TL_OCML(y1) __TL_OCML(lgamma)
__TL_OCML_AS(normcdf, ncdf) __TL_OCML_AS(normcdfinv, ncdfinv)
__TL_OCML_AS(cyl_bessel_i0, i0)
__TL_OCML2(atan2) __TL_OCML2(fdim) __TL_OCML2(fmod) __TL_OCML2(hypot) __TL_OCML2(rhypot)
__TL_OCML2(nextafter) __TL_OCML2(pow) __TL_OCML2(remainder)
__TL_BUILTIN(ceil) __TL_BUILTIN(floor) __TL_BUILTIN(trunc) __TL_BUILTIN(round) __TL_BUILTIN(rint)
__TL_BUILTIN(nearbyint) __TL_BUILTIN(fabs)
// Before clang 18 the built-in is the bare instruction, which can be off by a bit. CUDA's root is correctly rounded.
#if __clang_major__ < 18
__TL_OCML(sqrt)
#else
__TL_BUILTIN(sqrt)
#endif
__TL_BUILTIN2(copysign) __TL_BUILTIN2(fmax) __TL_BUILTIN2(fmin)

// ROCm 6.3's function of floats loses digits for a negative argument, and gives zero from -32 down.
__TL_DECLARE(float, __ocml_tgamma_f32(float))
__TL_DECLARE(double, __ocml_tgamma_f64(double))
namespace __tl {
__TL_FN float gamma(float x) { return x < 0 ? float(__ocml_tgamma_f64(x)) : __ocml_tgamma_f32(x); }
}  // namespace __tl
__TL_UNARY(tgamma, __tl::gamma, __ocml_tgamma_f64)

// AMD's function of doubles gives a NaN from -8 down.
__TL_DECLARE(float, __ocml_i1_f32(float))
__TL_DECLARE(double, __ocml_i1_f64(double))
namespace __tl {
__TL_FN double bessel_i1(double x) { return copysign(__ocml_i1_f64(fabs(x)), x); }
}  // namespace __tl
__TL_UNARY(cyl_bessel_i1, __ocml_i1_f32, __tl::bessel_i1)

// Functions of other shapes. `f` is the suffix of the name, and `b` that of the compiler's built-in.
#define __TL_PRIVATE __attribute__((address_space(5)))
#define __TL_SHAPES(T, f, b, ocml)                                                                     \
    __TL_MATH T fma##f(T x, T y, T z) { return __builtin_fma##b(x, y, z); }                            \
    __TL_MATH T ldexp##f(T x, int n) { return __builtin_ldexp##b(x, n); }                              \
    __TL_MATH T scalbn##f(T x, int n) { return __builtin_ldexp##b(x, n); }                             \
    __TL_MATH T frexp##f(T x, int* n) { return __builtin_frexp##b(x, n); }                             \
    __TL_MATH int ilogb##f(T x) { return x != x ? -__INT_MAX__ - 1 : __ocml_ilogb_##ocml(x); }         \
    __TL_MATH long lrint##f(T x) { return __tl::saturated<long>(rint(x)); }                            \
    __TL_MATH long lround##f(T x) { return __tl::saturated<long>(round(x)); }                          \
    __TL_MATH long long llrint##f(T x) { return __tl::saturated<long long>(rint(x)); }                 \
    __TL_MATH long long llround##f(T x) { return __tl::saturated<long long>(round(x)); }               \
    __TL_MATH T modf##f(T x, T* whole) {                                                               \
        *whole = trunc(x);                                                                             \
        return copysign(__builtin_isinf(x) ? T(0) : x - *whole, x);                                    \
    }                                                                                                  \
    __TL_MATH T remquo##f(T x, T y, int* quotient) {                                                   \
        int second;                                                                                    \
        T first = __ocml_remquo_##ocml(x, y, (__TL_PRIVATE int*)&second);                              \
        *quotient = second;                                                                            \
        return first;                                                                                  \
    }                                                                                                  \
    __TL_MATH void sincos##f(T x, T* s, T* c) {                                                        \
        T second;                                                                                      \
        *s = __ocml_sincos_##ocml(x, (__TL_PRIVATE T*)&second);                                        \
        *c = second;                                                                                   \
    }                                                                                                  \
    __TL_MATH void sincospi##f(T x, T* s, T* c) { *s = sinpi(x), *c = cospi(x); }                      \
    __TL_MATH T norm3d##f(T x, T y, T z) { return __ocml_len3_##ocml(x, y, z); }                       \
    __TL_MATH T norm4d##f(T x, T y, T z, T w) { return __ocml_len4_##ocml(x, y, z, w); }               \
    __TL_MATH T rnorm3d##f(T x, T y, T z) { return __ocml_rlen3_##ocml(x, y, z); }                     \
    __TL_MATH T rnorm4d##f(T x, T y, T z, T w) { return __ocml_rlen4_##ocml(x, y, z, w); }
#define __TL_PER_TYPE(T, b, ocml)                                                \
    __TL_DECLARE(int, __ocml_ilogb_##ocml(T))                                    \
    __TL_DECLARE(T, __ocml_pown_##ocml(T, int))                                  \
    __TL_DECLARE(T, __ocml_len3_##ocml(T, T, T))                                 \
    __TL_DECLARE(T, __ocml_len4_##ocml(T, T, T, T))                              \
    __TL_DECLARE(T, __ocml_rlen3_##ocml(T, T, T))                                \
    __TL_DECLARE(T, __ocml_rlen4_##ocml(T, T, T, T))                             \
    extern "C" __device__ T __ocml_remquo_##ocml(T, T, __TL_PRIVATE int*);       \
    extern "C" __device__ T __ocml_sincos_##ocml(T, __TL_PRIVATE T*);            \
    __TL_SHAPES(T, , b, ocml)                                                    \
    __TL_MATH T pow(T x, int n) { return __ocml_pown_##ocml(x, n); }             \
    __TL_MATH T abs(T x) { return fabs(x); }                                     \
    __TL_MATH T min(T x, T y) { return fmin(x, y); }                             \
    __TL_MATH T max(T x, T y) { return fmax(x, y); }                             \
    __TL_MATH bool isnan(T x) { return __builtin_isnan(x); }                     \
    __TL_MATH bool isinf(T x) { return __builtin_isinf(x); }                     \
    __TL_MATH bool isfinite(T x) { return __builtin_isfinite(x); }               \
    __TL_MATH bool signbit(T x) { return __builtin_signbit(x); }                 \
    __TL_MATH int __isnan##b(T x) { return isnan(x); }                           \
    __TL_MATH int __isinf##b(T x) { return isinf(x); }                           \
    __TL_MATH int __finite##b(T x) { return isfinite(x); }                       \
    __TL_MATH int __signbit##b(T x) { return signbit(x); }                       \
    __TL_MATH T nan##b(const char*) { return __builtin_nan##b(""); }
__TL_PER_TYPE(double, , f64)
__TL_PER_TYPE(float, f, f32)
__TL_SHAPES(float, f, f, f32)

namespace __tl {
template <class T> __TL_FN T scaled_length(int count, const T* parts, T scale) {
    T length = 0;
    for (int i = 0; i < count; ++i) length = hypot(length, parts[i] * scale);
    return length;
}
// A length that overflows can still have a reciprocal.
template <class T> __TL_FN T reciprocal_length(int count, const T* parts) {
    const T length = scaled_length(count, parts, T(1)), scale = 0x1p-16;
    return isinf(length) ? scale / scaled_length(count, parts, scale) : 1 / length;
}
}  // namespace __tl
#define __TL_LENGTHS(T, f)                                                                              \
    __TL_MATH T norm##f(int count, const T* parts) { return __tl::scaled_length(count, parts, T(1)); }  \
    __TL_MATH T rnorm##f(int count, const T* parts) { return __tl::reciprocal_length(count, parts); }   \
    __TL_MATH T scalbln##f(T x, long n) { return scalbn(x, int(n < -9999 ? -9999 : n > 9999 ? 9999 : n)); }
__TL_LENGTHS(double, ) __TL_LENGTHS(float, f)
#undef __TL_LENGTHS

#define __TL_MIN_MAX(R, A, B)                                        \
    __TL_MATH R min(A x, B y) { return (R)x < (R)y ? (R)x : (R)y; }  \
    __TL_MATH R max(A x, B y) { return (R)x > (R)y ? (R)x : (R)y; }
#define __TL_INTEGERS(T)                                                                  \
    __TL_MIN_MAX(T, T, T) __TL_MIN_MAX(unsigned T, unsigned T, unsigned T)                \
    __TL_MIN_MAX(unsigned T, T, unsigned T) __TL_MIN_MAX(unsigned T, unsigned T, T)       \
    __TL_MATH T abs(T x) { return x < 0 ? 0 - (unsigned T)x : x; }
__TL_INTEGERS(int) __TL_INTEGERS(long) __TL_INTEGERS(long long)
__TL_MATH double min(float x, double y) { return fmin(double(x), y); }
__TL_MATH double min(double x, float y) { return fmin(x, double(y)); }
__TL_MATH double max(float x, double y) { return fmax(double(x), y); }
__TL_MATH double max(double x, float y) { return fmax(x, double(y)); }
__TL_MATH long labs(long x) { return abs(x); }
__TL_MATH long long llabs(long long x) { return abs(x); }
__TL_MATH unsigned umin(unsigned x, unsigned y) { return min(x, y); }
__TL_MATH unsigned umax(unsigned x, unsigned y) { return max(x, y); }
__TL_MATH long long llmin(long long x, long long y) { return min(x, y); }
__TL_MATH long long llmax(long long x, long long y) { return max(x, y); }
__TL_MATH __tl::u64 ullmin(__tl::u64 x, __tl::u64 y) { return min(x, y); }
__TL_MATH __tl::u64 ullmax(__tl::u64 x, __tl::u64 y) { return max(x, y); }

// The fast, approximate forms.
__TL_DECLARE(float, __ocml_native_sin_f32(float))
__TL_DECLARE(float, __ocml_native_cos_f32(float))
__TL_MATH float __sinf(float x) { return __ocml_native_sin_f32(x); }
__TL_MATH float __cosf(float x) { return __ocml_native_cos_f32(x); }
__TL_MATH void __sincosf(float x, float* s, float* c) { *s = __sinf(x), *c = __cosf(x); }
__TL_MATH float __fdividef(float x, float y) { return x * __builtin_amdgcn_rcpf(y); }
__TL_MATH float fdividef(float x, float y) { return x / y; }
__TL_MATH float __tanf(float x) { return __fdividef(__sinf(x), __cosf(x)); }
__TL_MATH float __tanhf(float x) { return tanhf(x); }
__TL_MATH float __expf(float x) { return __builtin_amdgcn_exp2f(x * 1.44269504f); }
__TL_MATH float __exp10f(float x) { return __builtin_amdgcn_exp2f(x * 3.32192809f); }
__TL_MATH float __log2f(float x) { return log2f(x); }
__TL_MATH float __logf(float x) { return __log2f(x) * 0.693147181f; }
__TL_MATH float __log10f(float x) { return __log2f(x) * 0.301029996f; }
__TL_MATH float __powf(float x, float y) { return __builtin_amdgcn_exp2f(y * __log2f(x)); }
__TL_MATH float __saturatef(float x) { return fminf(fmaxf(x, 0.0f), 1.0f); }
__TL_MATH float __frsqrt_rn(float x) { return float(rsqrt(double(x))); }

// Fast math replaces these functions of floats by their intrinsics, as on NVIDIA.
#ifdef __TL_FAST_MATH
#define __TL_REPLACEABLE(name) \
    __TL_DECLARE(double, __ocml_##name##_f64(double)) __TL_UNARY(name, __##name##f, __ocml_##name##_f64)
#else
#define __TL_REPLACEABLE __TL_OCML
#endif
__TL_REPLACEABLE(exp) __TL_REPLACEABLE(exp10) __TL_REPLACEABLE(log) __TL_REPLACEABLE(log10)

// Sources use these intrinsics to keep a product and a sum from being fused, and AMD's compiler fuses across
// functions whatever a pragma says. The compiler cannot see through an empty `asm`.
namespace __tl {
template <class T> __device__ __forceinline__ T unfused(T x) {
    __asm__("" : "+v"(x));
    return x;
}
}  // namespace __tl
#define __TL_NEAREST(T, p)                                                                         \
    __TL_MATH T __##p##add_rn(T x, T y) { return __tl::unfused(x) + __tl::unfused(y); }            \
    __TL_MATH T __##p##sub_rn(T x, T y) { return __tl::unfused(x) - __tl::unfused(y); }            \
    __TL_MATH T __##p##mul_rn(T x, T y) { return __tl::unfused(x * y); }
__TL_NEAREST(float, f)
__TL_NEAREST(double, d)
// AMD divides by Newton's method, which can end one number too near zero if every digit of `y` is set.
__TL_MATH double __ddiv_rn(double x, double y) {
    const double quotient = x / y, next = __longlong_as_double(__double_as_longlong(quotient) + 1);
    return fabs(fma(-next, y, x)) < fabs(fma(-quotient, y, x)) ? next : quotient;
}
__TL_MATH double __drcp_rn(double x) { return __ddiv_rn(1, x); }
__TL_MATH double __dsqrt_rn(double x) { return sqrt(x); }

// Fast math makes the quotient and the root of floats approximate, but not those of doubles. Rounding twice is harmless
// here, so the compiler turns each of these two into the correctly rounded operation on floats.
__TL_MATH float __fdiv_rn(float x, float y) { return float(double(x) / double(y)); }
#if __clang_major__ < 18
__TL_MATH float __fsqrt_rn(float x) { return float(sqrt(__tl::unfused(double(x)))); }
#else
__TL_MATH float __fsqrt_rn(float x) { return float(sqrt(double(x))); }
#endif
__TL_MATH float __frcp_rn(float x) { return __fdiv_rn(1, x); }
__TL_MATH float __fmaf_rn(float x, float y, float z) { return fma(x, y, z); }
__TL_MATH float __fmaf_ieee_rn(float x, float y, float z) { return fma(x, y, z); }
__TL_MATH double __fma_rn(double x, double y, double z) { return fma(x, y, z); }

#undef __TL_UNARY
#undef __TL_BINARY
#undef __TL_INTEGERS
