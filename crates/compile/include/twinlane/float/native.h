// The per-target operations behind `__half` and `__nv_bfloat16`, on raw bits: a `u16` is one number and a `u32` a
// pair. `portable` implements every operation, and a target overrides the operations that it can do faster.
#pragma once

#include <twinlane/float/rounding.h>

namespace __tl {

__TL_FN u32 pair_of(u16 low, u16 high) { return low | u32(high) << 16; }

// Hides a constant from AMD's optimizer, which would turn `fma(a, 1, b)` back into a sum and fuse that.
__TL_FN u32 opaque(u32 bits) {
#ifdef TWINLANE_HIP
    return unfused(bits);
#else
    return bits;
#endif
}

template <class Self, int E, int M> struct portable {
    static constexpr u16 infinity = ((1 << E) - 1) << M, one = ((1 << (E - 1)) - 1) << M;

    static __TL_FN bool is_nan(u16 a) { return (a & 0x7fff) > infinity; }

    static __TL_FN float widen(u16 a) {
        if constexpr (E == 8) {
            return bit_cast<float>(u32(a) << 16);
        } else {
            const u32 code = a & 0x7fff;
            const u32 magnitude = code >= infinity ? 0x7f800000 | code << (23 - M) : bit_cast<u32>(finite_value<E, M>(code));
            return bit_cast<float>(magnitude | u32(a & 0x8000) << 16);
        }
    }
    template <class F> static __TL_FN u16 round(F x, rounding mode) { return round16<E, M>(x, mode); }
    static __TL_FN u16 narrow(float x) {
        if constexpr (E == 8) {
            const u32 bits = bit_cast<u32>(x);
            return bits << 1 > 0xff000000 ? 0x7fff : u16((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
        } else {
            return round(x, rounding::nearest);
        }
    }
    static __TL_FN u16 narrow_double(double x) { return round(x, rounding::nearest); }
    static __TL_FN u32 narrow2(float low, float high) { return pair_of(Self::narrow(low), Self::narrow(high)); }
    // An integer that a float cannot hold is out of half's range anyway.
    template <class I> static __TL_FN float widen_integer(I i) { return E == 8 ? sticky_float(i) : float(i); }

    // A float has over twice the digits, so rounding twice gives what rounding once would.
    static __TL_FN u16 add(u16 a, u16 b) { return Self::narrow(Self::widen(a) + Self::widen(b)); }
    static __TL_FN u16 sub(u16 a, u16 b) { return Self::narrow(Self::widen(a) - Self::widen(b)); }
    static __TL_FN u16 mul(u16 a, u16 b) { return Self::narrow(Self::widen(a) * Self::widen(b)); }
    static __TL_FN u16 div(u16 a, u16 b) { return Self::narrow(Self::widen(a) / Self::widen(b)); }

    // Rounding twice is not harmless for fma. The product is exact, and the sum's rounding error becomes a sticky bit.
    static __TL_FN u16 fma(u16 a, u16 b, u16 c) {
        typedef typename choose<E == 8, double, float>::type F;
        typedef typename unpacked<F>::Bits Bits;
        const F product = F(Self::widen(a)) * Self::widen(b), addend = Self::widen(c), sum = product + addend;
        const F part = sum - product, lost = (product - (sum - part)) + (addend - part);
        Bits bits = bit_cast<Bits>(sum);
        if ((lost < 0 || lost > 0) && !(bits & 1)) bits += (lost > 0) == (sum > 0) ? 1 : -1;
        return round(bit_cast<F>(bits), rounding::nearest);
    }

    // Orders numbers as integers, with -0 below +0.
    static __TL_FN int rank(u16 a) { return a & 0x8000 ? 0x7fff - a : a; }
    static __TL_FN u16 pick(u16 a, u16 b, bool first) {
        return is_nan(a) ? (is_nan(b) ? u16(0x7fff) : b) : is_nan(b) || first ? a : b;
    }
    // The parentheses around these names keep off a source's own `min` and `max` macros.
    static __TL_FN u16 (min)(u16 a, u16 b) { return pick(a, b, rank(a) < rank(b)); }
    static __TL_FN u16 (max)(u16 a, u16 b) { return pick(a, b, rank(a) > rank(b)); }

#define __TL_PAIRWISE(name) \
    static __TL_FN u32 name##2(u32 a, u32 b) { return pair_of((Self::name)(u16(a), u16(b)), (Self::name)(a >> 16, b >> 16)); }
    __TL_PAIRWISE(add) __TL_PAIRWISE(sub) __TL_PAIRWISE(mul) __TL_PAIRWISE(min) __TL_PAIRWISE(max)
#undef __TL_PAIRWISE
    static __TL_FN u32 fma2(u32 a, u32 b, u32 c) {
        return pair_of(Self::fma(u16(a), u16(b), u16(c)), Self::fma(a >> 16, b >> 16, c >> 16));
    }

    // The loop starts from a guess of zero, which avoids a plain read of memory that other threads are updating.
#define __TL_ATOMIC_ADD(name, T, add)                                                        \
    static __TL_FN T name(T* at, T value) {                                                  \
        T old = 0;                                                                           \
        for (T seen; (seen = atomicCAS(at, old, Self::add(old, value))) != old;) old = seen; \
        return old;                                                                          \
    }
    __TL_ATOMIC_ADD(atomic_add, u16, add) __TL_ATOMIC_ADD(atomic_add2, u32, add2)
#undef __TL_ATOMIC_ADD
};

#if defined(TWINLANE_CUDA)

#define __TL_PTX1(name, instruction, R, r, A, a) \
    static __TL_FN R name(A x) { R out; asm(instruction " %0, %1;" : "=" r(out) : a(x)); return out; }
#define __TL_PTX2(name, instruction, T, t) \
    static __TL_FN T (name)(T x, T y) { T out; asm(instruction " %0, %1, %2;" : "=" t(out) : t(x), t(y)); return out; }
#define __TL_PTX3(name, instruction, T, t) \
    static __TL_FN T name(T x, T y, T z) { T out; asm(instruction " %0, %1, %2, %3;" : "=" t(out) : t(x), t(y), t(z)); return out; }
#define __TL_PTX_ATOMIC(name, type, T, t)                                                                  \
    static __TL_FN T name(T* at, T x) {                                                                    \
        T old;                                                                                             \
        asm volatile("atom.add.noftz." type " %0, [%1], %2;" : "=" t(old) : "l"(at), t(x) : "memory");     \
        return old;                                                                                        \
    }
#define __TL_PTX_BINARY(name, type) \
    __TL_PTX2(name, #name "." type, u16, "h") __TL_PTX2(name##2, #name "." type "x2", u32, "r")
#define __TL_PTX_ARITHMETIC(type) __TL_PTX_BINARY(add, type) __TL_PTX_BINARY(sub, type) __TL_PTX_BINARY(mul, type)
#define __TL_PTX_FMA(type) __TL_PTX3(fma, "fma.rn." type, u16, "h") __TL_PTX3(fma2, "fma.rn." type "x2", u32, "r")
#define __TL_PTX_ATOMICS(type) \
    __TL_PTX_ATOMIC(atomic_add, type, u16, "h") __TL_PTX_ATOMIC(atomic_add2, type "x2", u32, "r")
#define __TL_PTX_SM80(type)                                                                   \
    __TL_PTX_BINARY(min, type) __TL_PTX_BINARY(max, type)                                     \
    static __TL_FN u32 narrow2(float low, float high) {                                       \
        u32 out;                                                                              \
        asm("cvt.rn." type "x2.f32 %0, %1, %2;" : "=r"(out) : "f"(high), "f"(low));           \
        return out;                                                                           \
    }

struct half_ops : portable<half_ops, 5, 10> {
    __TL_PTX1(widen, "cvt.f32.f16", float, "f", u16, "h")
    __TL_PTX1(narrow, "cvt.rn.f16.f32", u16, "h", float, "f")
    __TL_PTX1(narrow_double, "cvt.rn.f16.f64", u16, "h", double, "d")
#if __CUDA_ARCH__ >= 530
    __TL_PTX_ARITHMETIC("f16") __TL_PTX_FMA("f16")
#endif
#if __CUDA_ARCH__ >= 700
    __TL_PTX_ATOMICS("f16")
#endif
#if __CUDA_ARCH__ >= 800
    __TL_PTX_SM80("f16")
#endif
};

struct bfloat16_ops : portable<bfloat16_ops, 8, 7> {
#if __CUDA_ARCH__ >= 800
    __TL_PTX1(narrow, "cvt.rn.bf16.f32", u16, "h", float, "f")
    __TL_PTX_FMA("bf16") __TL_PTX_SM80("bf16")
#endif
#if __CUDA_ARCH__ >= 900
    __TL_PTX1(narrow_double, "cvt.rn.bf16.f64", u16, "h", double, "d")
    __TL_PTX_ARITHMETIC("bf16") __TL_PTX_ATOMICS("bf16")
#elif __CUDA_ARCH__ >= 800
    static __TL_FN u32 add2(u32 a, u32 b) { return fma2(a, 0x3f803f80, b); }
    static __TL_FN u32 sub2(u32 a, u32 b) { return fma2(b, 0xbf80bf80, a); }
    static __TL_FN u32 mul2(u32 a, u32 b) { return fma2(a, b, 0x80008000); }
#endif
};

#elif defined(TWINLANE_HIP)

struct half_ops : portable<half_ops, 5, 10> {
    typedef _Float16 One;
    typedef _Float16 Two __attribute__((ext_vector_type(2)));

    static __TL_FN float widen(u16 a) { return bit_cast<One>(a); }
    // AMD's compiler would turn the conversion of a product into `fma(a, b, +0)`, which loses the sign of -0.
    static __TL_FN u16 narrow(float x) { return bit_cast<u16>(One(__builtin_constant_p(x) ? x : unfused(x))); }
    // On gfx9 the compiler folds a clamp between 0 and 1 into the `v_fma_f16` before it, and then takes the upper half
    // of the register for zero, which that instruction keeps. With the 1 hidden, the compiler sees no clamp.
    static __TL_FN u32 upper_bound(u32 pair) { return pair; }
    static __TL_FN u16 upper_bound(u16 a) { return __builtin_constant_p(a) && a == one ? u16(opaque(a)) : a; }
#define __TL_NATIVE(n, T, V)                                                                                         \
    static __TL_FN T add##n(T a, T b) { return bit_cast<T>(V(bit_cast<V>(a) + bit_cast<V>(b))); }                    \
    static __TL_FN T sub##n(T a, T b) { return bit_cast<T>(V(bit_cast<V>(a) - bit_cast<V>(b))); }                    \
    static __TL_FN T mul##n(T a, T b) { return bit_cast<T>(V(bit_cast<V>(a) * bit_cast<V>(b))); }                    \
    static __TL_FN T (min##n)(T a, T b) {                                                                            \
        return bit_cast<T>(__builtin_elementwise_min(bit_cast<V>(upper_bound(a)), bit_cast<V>(upper_bound(b))));     \
    }                                                                                                                \
    static __TL_FN T (max##n)(T a, T b) { return bit_cast<T>(__builtin_elementwise_max(bit_cast<V>(a), bit_cast<V>(b))); } \
    static __TL_FN T fma##n(T a, T b, T c) {                                                                         \
        return bit_cast<T>(__builtin_elementwise_fma(bit_cast<V>(a), bit_cast<V>(b), bit_cast<V>(c)));               \
    }
    __TL_NATIVE(, u16, One) __TL_NATIVE(2, u32, Two)
#undef __TL_NATIVE
};

struct bfloat16_ops : portable<bfloat16_ops, 8, 7> {
#ifdef __gfx950__
    static __TL_FN u16 narrow(float x) { return bit_cast<u16>(__bf16(x)); }
#endif
    // Rounds twice, as AMD's own header does: the exact form needs doubles, which most of its cards do slowly.
    static __TL_FN u16 fma(u16 a, u16 b, u16 c) { return narrow(__builtin_fmaf(widen(a), widen(b), widen(c))); }
};

#else

struct half_ops : portable<half_ops, 5, 10> {};
struct bfloat16_ops : portable<bfloat16_ops, 8, 7> {};

#endif

}  // namespace __tl
