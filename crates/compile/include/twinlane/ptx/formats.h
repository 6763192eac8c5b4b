// PTX's floating-point formats, and what instructions do to a number's bits.
#pragma once

#include <twinlane/float/native.h>
#include <twinlane/ptx/registers.h>

struct __ptx_f16 { __tl::u16 bits; };
struct __ptx_bf16 { __tl::u16 bits; };
struct __ptx_e4m3 { __tl::u8 bits; };
struct __ptx_e5m2 { __tl::u8 bits; };
// A `float` whose last 13 bits do not count.
struct __ptx_tf32 { __tl::u32 bits; };

static constexpr __tl::rounding __ptx_rn = __tl::rounding::nearest, __ptx_rz = __tl::rounding::to_zero,
                                __ptx_rm = __tl::rounding::down, __ptx_rp = __tl::rounding::up;
// To the nearest, with ties away from zero. Only tf32 has this rounding.
static constexpr __tl::rounding __ptx_rna = __tl::rounding(4);

namespace __tl {

template <class T> struct format {
    typedef bits_t<T> Bits;
    static constexpr int fraction_bits = sizeof(T) == 8            ? 52
                                         : sizeof(T) == 4          ? 23
                                         : is_same<T, __ptx_f16>   ? 10
                                         : is_same<T, __ptx_bf16>  ? 7
                                         : is_same<T, __ptx_e4m3>  ? 3
                                                                   : 2;
    static constexpr Bits sign = Bits(1) << (8 * sizeof(T) - 1), least_normal = Bits(1) << fraction_bits;
    static constexpr Bits one = sign / 2 - least_normal, nan = sign - 1;
    // E4M3 has no infinity. This is its last code before NaN.
    static constexpr Bits infinity = is_same<T, __ptx_e4m3> ? nan - 1 : sign - least_normal;
    static constexpr Bits last_digit = is_same<T, __ptx_tf32> ? 1 << 13 : 1;
    static constexpr Bits largest = is_same<T, __ptx_e4m3> ? infinity : infinity - last_digit;
};

template <class T> __TL_PTX bits_t<T> magnitude_of(T x) { return __ptx_as<bits_t<T>>(x) & ~format<T>::sign; }
template <class T> __TL_PTX bits_t<T> sign_of(T x) { return __ptx_as<bits_t<T>>(x) & format<T>::sign; }

// The exact value of `x`, in a type that C++ can compute with.
template <class T> __TL_PTX auto widened(T x) {
    if constexpr (is_same<T, __ptx_f16>) {
        return half_ops::widen(x.bits);
    } else if constexpr (is_same<T, __ptx_bf16>) {
        return bfloat16_ops::widen(x.bits);
    } else if constexpr (is_same<T, __ptx_tf32>) {
        return bit_cast<float>(x.bits & -format<T>::last_digit);
    } else if constexpr (is_same<T, __ptx_e5m2>) {
        return half_ops::widen(x.bits << 8);
    } else if constexpr (is_same<T, __ptx_e4m3>) {
        const float magnitude = magnitude_of(x) == format<T>::nan ? __TL_NAN : finite_value<4, 3>(magnitude_of(x));
        return sign_of(x) ? -magnitude : magnitude;
    } else {
        return x;
    }
}

}  // namespace __tl

template <class T> __TL_PTX bool __ptx_is_notanumber(T x) { return __tl::magnitude_of(x) > __tl::format<T>::infinity; }
template <class T> __TL_PTX bool __ptx_is_number(T x) { return !__ptx_is_notanumber(x); }
template <class T> __TL_PTX bool __ptx_is_infinite(T x) { return __tl::magnitude_of(x) == __tl::format<T>::infinity; }
template <class T> __TL_PTX bool __ptx_is_finite(T x) { return __tl::magnitude_of(x) < __tl::format<T>::infinity; }
template <class T> __TL_PTX bool __ptx_is_subnormal(T x) {
    return __tl::magnitude_of(x) != 0 && __tl::magnitude_of(x) < __tl::format<T>::least_normal;
}
// PTX counts zero as normal.
template <class T> __TL_PTX bool __ptx_is_normal(T x) { return __ptx_is_finite(x) && !__ptx_is_subnormal(x); }

template <class T> __TL_PTX T __ptx_ftz(T x) { return __ptx_is_subnormal(x) ? __ptx_as<T>(__tl::sign_of(x)) : x; }

template <class T> __TL_PTX T __ptx_sat(T x) {
    if (__tl::sign_of(x) || __ptx_is_notanumber(x)) return __ptx_as<T>(0);
    return __tl::magnitude_of(x) > __tl::format<T>::one ? __ptx_as<T>(__tl::format<T>::one) : x;
}

template <class T> __TL_PTX T __ptx_satfinite(T x) {
    return __ptx_is_infinite(x) ? __ptx_as<T>(__tl::sign_of(x) | __tl::format<T>::largest) : x;
}

// These three also take a signed integer.
template <class T> __TL_PTX T __ptx_relu(T x) {
    if constexpr (__tl::is_integer<T>) return x < 0 ? 0 : x;
    else return __tl::sign_of(x) && __ptx_is_number(x) ? __ptx_as<T>(0) : x;
}
template <class T> __TL_PTX T __ptx_neg(T x) {
    if constexpr (__tl::is_integer<T>) return T(0 - __tl::bits_t<T>(x));
    else return __ptx_as<T>(__ptx_as<__tl::bits_t<T>>(x) ^ __tl::format<T>::sign);
}
template <class T> __TL_PTX T __ptx_abs(T x) { return __tl::sign_of(x) ? __ptx_neg(x) : x; }

template <class T> __TL_PTX T __ptx_copysign(T sign, T x) { return __ptx_as<T>(__tl::sign_of(sign) | __tl::magnitude_of(x)); }

// `Outcomes` has a bit each for less, equal, greater and unordered, from the lowest.
template <int Outcomes, class T> __TL_PTX bool __ptx_compare(T left, T right) {
    const auto a = __tl::widened(left), b = __tl::widened(right);
    return (Outcomes & 1 && a < b) || (Outcomes & 2 && a == b) || (Outcomes & 4 && a > b) || (Outcomes & 8 && (a != a || b != b));
}

// What `set` gives: every bit of an integer, or the number one.
template <class T> __TL_PTX T __ptx_truth(bool holds) {
    if constexpr (__tl::is_integer<T>) return holds ? T(-1) : 0;
    else return __ptx_as<T>(holds ? __tl::format<T>::one : 0);
}
