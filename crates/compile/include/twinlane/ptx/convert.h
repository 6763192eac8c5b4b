// The steps of `cvt`.
#pragma once

#include <twinlane/ptx/formats.h>

// `x` rounded to a whole number, as a `float` or a `double`.
template <__tl::rounding R, class T> __TL_PTX auto __ptx_whole(T number) {
    const auto x = __tl::widened(number);
    return R == __ptx_rn ? rint(x) : R == __ptx_rz ? trunc(x) : R == __ptx_rm ? floor(x) : ceil(x);
}

// The nearest `I` to a whole number.
template <class I, class T> __TL_PTX I __ptx_clamp(T number) {
    constexpr I top = I(__tl::u64(1) << (8 * sizeof(I) - 1)), low = I(-1) < 0 ? top : 0, high = ~low;
    const auto x = __tl::widened(number);
    if constexpr (__tl::is_integer<T>) {
        return x < 0 ? ((long long)x < (long long)low ? low : I(x)) : __tl::u64(x) > __tl::u64(high) ? high : I(x);
    } else {
        if (x != x) return sizeof(I) == 8 || sizeof(x) == 8 ? top : 0;
        return x <= decltype(x)(low) ? low : x >= decltype(x)(high) ? high : I(x);
    }
}

namespace __tl {

template <rounding R> __TL_PTX u32 round_tf32(float x) {
    constexpr u32 digit = format<__ptx_tf32>::last_digit;
    const u32 bits = bit_cast<u32>(x), is_odd = bits / digit % 2;
    if (x != x) return format<float>::nan & -digit;
    return (bits + (R == __ptx_rna ? digit / 2 : R == __ptx_rn ? digit / 2 - 1 + is_odd : 0)) & -digit;
}

template <class To> __TL_PTX u8 round_and_saturate8(float value) {
    typedef format<To> F;
    const unpacked<float> x(value);
    if (x.is_nan()) return F::nan;
    const u32 code = x.code<7 - F::fraction_bits, F::fraction_bits>(true, false);
    return u8((code < F::largest ? code : F::largest) | u32(x.negative) << 7);
}

}  // namespace __tl

// An integer or a float of any format as a `To`.
template <class To, __tl::rounding R, class T> __TL_PTX To __ptx_round(T number) {
    using namespace __tl;
    const auto x = widened(number);
    if constexpr (is_real<To>) {
        if constexpr (R == __ptx_rn) return To(x);
        else return directed<To, R == __ptx_rm ? -1 : R == __ptx_rp ? 1 : 0>(x);
    } else if constexpr (is_integer<T>) {
        return __ptx_round<To, R>(sticky_float(x));
    } else if constexpr (is_same<To, __ptx_tf32>) {
        return {round_tf32<R>(x)};
    } else if constexpr (sizeof(To) == 1) {
        return {round_and_saturate8<To>(x)};
    } else {
        typedef typename choose<is_same<To, __ptx_f16>, half_ops, bfloat16_ops>::type Ops;
        return {R == __ptx_rn && sizeof(x) == 4 ? Ops::narrow(x) : Ops::round(x, R)};
    }
}

// `cvt.pack.sat`: two integers of `Bits` bits, below the low bits of `rest`.
template <bool IsSigned, int Bits> __TL_PTX unsigned __ptx_pack_clamped(int high, int low, unsigned rest) {
    constexpr int mask = (1 << Bits) - 1, least = IsSigned ? -(1 << (Bits - 1)) : 0, most = least + mask;
    const auto clamped = [](int x) { return unsigned(x < least ? least : x > most ? most : x) & mask; };
    return (rest << Bits | clamped(high)) << Bits | clamped(low);
}
