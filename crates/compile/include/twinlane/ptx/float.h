// Floating-point arithmetic.
//
// AMD has no directed rounding in an instruction. So each such result is the nearest one, moved by the sign of its error.
#pragma once

#include <twinlane/ptx/convert.h>

namespace __tl {

// Neither is fused with the other.
template <class F> __TL_PTX F sum_of(F a, F b) { return sizeof(F) == 4 ? F(__fadd_rn(a, b)) : F(__dadd_rn(a, b)); }
template <class F> __TL_PTX F product_of(F a, F b) { return sizeof(F) == 4 ? F(__fmul_rn(a, b)) : F(__dmul_rn(a, b)); }

// What rounding took from `a + b`.
template <int = 0> __TL_PTX double error_of_sum(double a, double b) {
    const double sum = a + b, part = sum - a;
    return (a - (sum - part)) + (b - part);
}

// A number with the sign of the exact `a * b + c - result`, where `result` is near `a * b + c` and the others are finite.
template <int = 0> __device__ inline double excess(double a, double b, double c, double result) {
    if (__ptx_is_infinite(result)) return -result;
    if (a == 0 || b == 0) return c - result;
    // With the product scaled to about one, nothing below overflows or underflows.
    int a_exponent, b_exponent;
    a = frexp(a, &a_exponent), b = frexp(b, &b_exponent);
    double addend = ldexp(c, -a_exponent - b_exponent);
    const double product = product_of(a, b), product_error = fma(a, b, -product);
    if (fabs(addend) > 0x1p200) return c != result ? c - result : product;
    if (c != 0 && fabs(addend) < 0x1p-200) addend = copysign(0x1p-200, c);
    const double rest = addend + product_error, total = product + rest;
    const double difference = total - ldexp(result, -a_exponent - b_exponent);
    return difference + error_of_sum(product, rest) + error_of_sum(addend, product_error);
}

// `error` has the sign of the exact result less `nearest`.
template <rounding R, class F> __TL_PTX F moved(F nearest, double error) {
    const bool is_negative = sign_of(nearest), is_too_large = (error < 0) != is_negative;
    const bool goes_outwards = R == (is_negative ? __ptx_rm : __ptx_rp);
    if (error == 0 || goes_outwards == is_too_large) return nearest;
    return __ptx_as<F>(__ptx_as<bits_t<F>>(nearest) + (goes_outwards ? 1 : -1));
}

template <class... F> __TL_PTX bool are_finite(F... x) { return (__ptx_is_finite(x) && ...); }

template <class T> using ops_t = typename choose<is_same<T, __ptx_f16>, half_ops, portable<bfloat16_ops, 8, 7>>::type;

}  // namespace __tl

template <__tl::rounding R, class F> __TL_PTX F __ptx_fma(F a, F b, F c) {
    if constexpr (sizeof(F) == 2) {
        return {__tl::ops_t<F>::fma(a.bits, b.bits, c.bits)};
    } else {
        const F nearest = fma(a, b, c);
        if (R == __ptx_rn || !__tl::are_finite(a, b, c)) return nearest;
        const double error = __tl::excess(a, b, c, nearest);
        // Rounded down, terms that cancel give -0.
        if (R == __ptx_rm && nearest == 0 && error == 0) return __ptx_neg(__tl::sum_of(__tl::product_of(-a, b), -c));
        return __tl::moved<R>(nearest, error);
    }
}

template <__tl::rounding R, class F> __TL_PTX F __ptx_add(F a, F b) {
    if constexpr (sizeof(F) == 2) return {__tl::ops_t<F>::add(a.bits, b.bits)};
    else return R == __ptx_rn ? __tl::sum_of(a, b) : __ptx_fma<R>(a, F(1), b);
}

template <__tl::rounding R, class F> __TL_PTX F __ptx_sub(F a, F b) { return __ptx_add<R>(a, __ptx_neg(b)); }

template <__tl::rounding R, class F> __TL_PTX F __ptx_mul(F a, F b) {
    if constexpr (sizeof(F) == 2) {
        return {__tl::u16(__tl::opaque(__tl::ops_t<F>::mul(a.bits, b.bits)))};
    } else {
        const F nearest = __tl::product_of(a, b);
        return R == __ptx_rn || !__tl::are_finite(a, b) ? nearest : __tl::moved<R>(nearest, __tl::excess(a, b, 0, nearest));
    }
}

template <__tl::rounding R, class F> __TL_PTX F __ptx_div(F a, F b) {
    const F nearest = sizeof(F) == 4 ? F(__fdiv_rn(a, b)) : F(__ddiv_rn(a, b));
    if (R == __ptx_rn || !__tl::are_finite(a, b) || b == 0) return nearest;
    if (__ptx_is_infinite(nearest)) return __tl::moved<R>(nearest, -nearest);
    const double remainder = __tl::excess(-nearest, b, a, 0);
    return __tl::moved<R>(nearest, b < 0 ? -remainder : remainder);
}

template <__tl::rounding R, class F> __TL_PTX F __ptx_rcp(F x) { return __ptx_div<R>(F(1), x); }

template <__tl::rounding R, class F> __TL_PTX F __ptx_sqrt(F x) {
    const F nearest = sizeof(F) == 4 ? F(__fsqrt_rn(x)) : F(__dsqrt_rn(x));
    return R == __ptx_rn || !__ptx_is_finite(nearest) ? nearest : __tl::moved<R>(nearest, __tl::excess(-nearest, nearest, x, 0));
}

// `min` and `max`, for which -0 is below +0.
template <bool IsMax, bool KeepsNan, bool XorsSigns, class F> __TL_PTX F __ptx_extreme(F a, F b) {
    using namespace __tl;
    const bits_t<F> xored = sign_of(a) ^ sign_of(b);
    if (XorsSigns) a = __ptx_abs(a), b = __ptx_abs(b);
    const bool is_a_nan = __ptx_is_notanumber(a), is_b_nan = __ptx_is_notanumber(b);
    if (KeepsNan ? is_a_nan || is_b_nan : is_a_nan && is_b_nan) return __ptx_as<F>(format<F>::nan);
    const bool is_a_less = widened(a) < widened(b) || sign_of(a) > sign_of(b);
    const F chosen = is_a_nan ? b : is_b_nan || is_a_less != IsMax ? a : b;
    return XorsSigns ? __ptx_as<F>(magnitude_of(chosen) | xored) : chosen;
}

// The approximate instructions. Each is at least as exact as NVIDIA states.
#define __TL_APPROXIMATE(name, value)                             \
    template <class F> __TL_PTX F __ptx_##name##_approx(F input) { \
        const auto x = __tl::widened(input);                      \
        return __ptx_round<F, __ptx_rn>(value);                   \
    }
__TL_APPROXIMATE(ex2, exp2(x)) __TL_APPROXIMATE(lg2, log2(x)) __TL_APPROXIMATE(tanh, tanh(x))
__TL_APPROXIMATE(sin, __sinf(x)) __TL_APPROXIMATE(cos, __cosf(x))
__TL_APPROXIMATE(rcp, 1 / x) __TL_APPROXIMATE(sqrt, sqrt(x)) __TL_APPROXIMATE(rsqrt, rsqrt(x))
#undef __TL_APPROXIMATE

template <int = 0> __TL_PTX float __ptx_div_approx(float a, float b) { return __fdividef(a, b); }
