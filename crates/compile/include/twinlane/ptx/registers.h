// A register is an unsigned integer or a `bool`. An instruction reads its bits as a value of the instruction's type.
#pragma once

#include <twinlane/cuda/ordered.h>

#define __TL_PTX __device__ __forceinline__

// The bits of `x` as a `To`. An integer is extended or cut, and only a `float` and a `double` convert by value.
template <class To, class From> __TL_PTX To __ptx_as(From x) {
    using namespace __tl;
    if constexpr (is_same<To, From> || (is_integer<To> && is_integer<From>) || (is_real<To> && is_real<From>)) {
        return To(x);
    } else if constexpr (is_integer<From>) {
        return bit_cast<To>(bits_t<To>(x));
    } else {
        return __ptx_as<To>(bit_cast<bits_t<From>>(x));
    }
}

template <class To, class From> __TL_PTX void __ptx_set(To& place, From x) { place = __ptx_as<__tl::plain_t<To>>(x); }

template <class T, int N> struct __ptx_vector {
    T at[N];
    __TL_PTX T& operator[](int index) { return at[index]; }
    __TL_PTX const T& operator[](int index) const { return at[index]; }
};

// The parts side by side, the lowest first.
template <class T, class... Rest> __TL_PTX auto __ptx_pack(T first, Rest... rest) {
    typedef __ptx_vector<T, 1 + sizeof...(Rest)> Parts;
    return __tl::bit_cast<__tl::bits_t<Parts>>(Parts{{first, rest...}});
}

template <class T, class Bits> __TL_PTX auto __ptx_unpack(Bits bits) {
    return __tl::bit_cast<__ptx_vector<T, sizeof(Bits) / sizeof(T)>>(bits);
}

template <int = 0> __TL_PTX void __ptx_compiler_barrier() { __asm__ __volatile__("" ::: "memory"); }
