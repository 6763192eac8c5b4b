// Integer arithmetic and bit operations.
#pragma once

#include <twinlane/ptx/registers.h>

namespace __tl {

template <class T> static constexpr unsigned width_of = 8 * sizeof(T);

// The lowest `count` bits. Any count is allowed.
template <class U> __TL_PTX U low_bits(unsigned count) { return count >= width_of<U> ? U(-1) : U((U(1) << count) - 1); }

}  // namespace __tl

template <class U> __TL_PTX U __ptx_add_with_carry(U a, U b, bool carry_in, bool* carry_out = nullptr) {
    const U sum = a + b + carry_in;
    if (carry_out) *carry_out = carry_in ? sum <= a : sum < a;
    return sum;
}

template <class T> __TL_PTX T __ptx_min(T a, T b) { return a < b ? a : b; }
template <class T> __TL_PTX T __ptx_max(T a, T b) { return a > b ? a : b; }
template <class T> __TL_PTX T __ptx_sad(T a, T b, T c) {
    return T(__tl::u64(c) + __tl::u64(__ptx_max(a, b)) - __tl::u64(__ptx_min(a, b)));
}

// PTX leaves a division by zero unspecified, and no division traps.
template <class T> __TL_PTX T __ptx_integer_div(T a, T b) {
    return b == 0 ? T(-1) : T(-1) < 0 && b == T(-1) ? T(0 - __tl::u64(a)) : T(a / b);
}
template <class T> __TL_PTX T __ptx_integer_rem(T a, T b) { return T(__tl::u64(a) - __tl::u64(__ptx_integer_div(a, b)) * b); }

// `dp4a` and `dp2a`: each `A` of `a` times the `B` at the same index of `b`.
template <class A, class B> __TL_PTX unsigned __ptx_dot(unsigned a, unsigned b, unsigned sum) {
    if constexpr (__tl::is_same<A, signed char> && __tl::is_same<B, signed char>) return __dp4a(int(a), int(b), int(sum));
    for (unsigned i = 0; i < 4 / sizeof(A); ++i) sum += int(__ptx_unpack<A>(a)[i]) * __ptx_unpack<B>(b)[i];
    return sum;
}

template <class T> __TL_PTX T __ptx_shl(T x, unsigned count) { return count >= __tl::width_of<T> ? 0 : T(__tl::bits_t<T>(x) << count); }
template <class T> __TL_PTX T __ptx_shr(T x, unsigned count) { return count >= __tl::width_of<T> ? T(-(x < 0)) : T(x >> count); }

#define __ptx_shf_l __funnelshift_l
#define __ptx_shf_r __funnelshift_r
#define __ptx_shf_l_clamp __funnelshift_lc
#define __ptx_shf_r_clamp __funnelshift_rc
#define __ptx_fns __fns

template <class U> __TL_PTX unsigned __ptx_popc(U x) { return sizeof(U) == 4 ? __popc(x) : __popcll(x); }
template <class U> __TL_PTX unsigned __ptx_clz(U x) { return sizeof(U) == 4 ? __clz(x) : __clzll(x); }
template <class U> __TL_PTX U __ptx_brev(U x) { return sizeof(U) == 4 ? __brev(x) : __brevll(x); }

// The highest bit that differs from the sign: its distance from the top, and its position.
template <class T> __TL_PTX unsigned __ptx_bfind_shiftamt(T x) {
    const __tl::bits_t<T> digits = x < 0 ? ~x : x;
    return digits ? __ptx_clz(digits) : ~0u;
}
template <class T> __TL_PTX unsigned __ptx_bfind(T x) {
    const unsigned distance = __ptx_bfind_shiftamt(x);
    return distance == ~0u ? ~0u : __tl::width_of<T> - 1 - distance;
}

// The lowest `count` bits of `x`, extended.
template <class T> __TL_PTX T __ptx_szext_clamp(T x, unsigned count) {
    const unsigned unused = __tl::width_of<T> - __ptx_min(count, __tl::width_of<T>);
    return __ptx_shr(__ptx_shl(x, unused), unused);
}
template <class T> __TL_PTX T __ptx_szext(T x, unsigned count) { return __ptx_szext_clamp(x, count % 32); }

template <int = 0> __TL_PTX unsigned __ptx_bmsk_clamp(unsigned start, unsigned count) { return __ptx_shl(__tl::low_bits<unsigned>(count), start); }
template <int = 0> __TL_PTX unsigned __ptx_bmsk(unsigned start, unsigned count) { return __ptx_bmsk_clamp(start % 32, count % 32); }

template <class T> __TL_PTX T __ptx_bfe(T x, unsigned start, unsigned count) { return __ptx_szext_clamp(__ptx_shr(x, start % 256), count % 256); }
template <class U> __TL_PTX U __ptx_bfi(U field, U into, unsigned start, unsigned count) {
    const U mask = __ptx_shl(__tl::low_bits<U>(count % 256), start % 256);
    return (into & ~mask) | (__ptx_shl(field, start % 256) & mask);
}

template <int = 0> __TL_PTX unsigned __ptx_lop3(unsigned a, unsigned b, unsigned c, unsigned table) {
    const auto term = [=](int row) { return table >> row & 1 ? (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c) : 0; };
    return term(0) | term(1) | term(2) | term(3) | term(4) | term(5) | term(6) | term(7);
}

// A selector's highest bit fills the byte with that byte's sign.
template <int = 0> __TL_PTX unsigned __ptx_prmt(unsigned a, unsigned b, unsigned selectors) {
    const unsigned bytes = __byte_perm(a, b, selectors & 0x7777), signs = (bytes >> 7 & 0x01010101) * 0xff;
    const unsigned filled = ((selectors >> 3 & 1) | (selectors << 1 & 0x100) | (selectors << 5 & 0x10000) | (selectors << 9 & 0x1000000)) * 0xff;
    return (bytes & ~filled) | (signs & filled);
}

// Each mode has four fixed sets of selectors, here from the last to the first.
#define __TL_PERMUTE(mode, selectors)                                                                  \
    template <int = 0> __TL_PTX unsigned __ptx_prmt_##mode(unsigned a, unsigned b, unsigned choice) { \
        return __byte_perm(a, b, __tl::u16(selectors##ull >> choice % 4 * 16));                        \
    }
__TL_PERMUTE(f4e, 0x6543543243213210) __TL_PERMUTE(b4e, 0x0123701267015670) __TL_PERMUTE(rc8, 0x3333222211110000)
__TL_PERMUTE(ecl, 0x3333322232113210) __TL_PERMUTE(ecr, 0x3210221011100000) __TL_PERMUTE(rc16, 0x3232101032321010)
#undef __TL_PERMUTE
