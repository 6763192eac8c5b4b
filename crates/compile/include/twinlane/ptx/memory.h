// Loads, stores, atomics and asynchronous copies.
#pragma once

#include <twinlane/ptx/float.h>

static constexpr __tl::order __ptx_relaxed = __tl::order::relaxed, __ptx_acquire = __tl::order::acquire,
                             __ptx_release = __tl::order::release, __ptx_acq_rel = __tl::order::acq_rel,
                             __ptx_sc = __tl::order::seq_cst;
static constexpr __tl::scope __ptx_cta = __tl::scope::block, __ptx_gpu = __tl::scope::device, __ptx_sys = __tl::scope::system;

// The simulator stops a thread that breaks a rule for which a GPU has a fault.
#ifdef TWINLANE_SIM
#define __TL_REQUIRE(holds, rule) ((holds) ? (void)0 : __assertfail(rule, nullptr, 0))
#else
#define __TL_REQUIRE(holds, rule) ((void)0)
#endif

template <bool IsShared> __TL_PTX char* __ptx_pointer(__tl::u64 address) {
    if (!IsShared) return (char*)address;
    char* const pointer = (char*)__cvta_shared_to_generic(unsigned(address));
    __TL_REQUIRE(__isShared(pointer), "a shared address is in shared memory, and comes from `__cvta_generic_to_shared`");
    return pointer;
}

template <int = 0> __TL_PTX bool __ptx_is_shared(__tl::u64 address) { return __isShared((void*)address); }
template <int = 0> __TL_PTX bool __ptx_is_global(__tl::u64 address) { return __isGlobal((void*)address); }
template <int = 0> __TL_PTX bool __ptx_is_local(__tl::u64 address) { return __isLocal((void*)address); }

namespace __tl {

// PTX requires a vector in memory to be aligned to its whole size.
template <class T, int N> __TL_PTX T* aligned(char* pointer) {
    __TL_REQUIRE(size_t(pointer) % (N * sizeof(T)) == 0, "an address in inline PTX is aligned to the size of the access");
    return (T*)__builtin_assume_aligned(pointer, N * sizeof(T));
}

template <class Bits> __TL_PTX void relaxed_store(Bits* at, Bits value) {
#ifdef TWINLANE_HIP
    __hip_atomic_store(at, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
#else
    *(volatile Bits*)at = value;
#endif
}

}  // namespace __tl

template <int = 0> __TL_PTX void __ptx_fence(__tl::order how, __tl::scope where) { __tl::fence(how, where); }

// The memory may hold objects of any type, so these two copy bytes.
template <class T, int N> __TL_PTX __ptx_vector<T, N> __ptx_load(char* from) {
    __ptx_vector<T, N> values;
    __builtin_memcpy(&values, __tl::aligned<T, N>(from), sizeof(values));
    return values;
}
template <class T, int N> __TL_PTX void __ptx_store(char* to, __ptx_vector<T, N> values) {
    __builtin_memcpy(__tl::aligned<T, N>(to), &values, sizeof(values));
}

template <class T, int N> __TL_PTX __ptx_vector<T, N> __ptx_load_uncached(char* from) {
    return __ldcg((__ptx_vector<T, N>*)__tl::aligned<T, N>(from));
}

template <class T, int N> __TL_PTX __ptx_vector<T, N> __ptx_load_ordered(char* from, __tl::order how, __tl::scope where) {
    __tl::pause();
    const __ptx_vector<T, N> values = __ptx_load_uncached<T, N>(from);
    __tl::fence(how, where);
    return values;
}

template <class T, int N> __TL_PTX void __ptx_store_ordered(char* to, __ptx_vector<T, N> values, __tl::order how, __tl::scope where) {
    typedef __tl::bits_t<T> Bits;
    __tl::pause();
    __tl::fence(how, where);
    for (int i = 0; i < N; ++i) __tl::relaxed_store(__tl::aligned<Bits, N>(to) + i, __ptx_as<Bits>(values[i]));
}

// `apply` is an atomic on one element that C++ has a type for. `next` gives the new value of an element of 16 bits.
#define __TL_OPERATION(name, atomic, value)                                                                 \
    struct __ptx_atomic_##name {                                                                            \
        template <class T> static __TL_PTX T apply(T* at, T x, __tl::order how, __tl::scope where) { return atomic; } \
        template <class T> static __TL_PTX T next(T old, T x) { return value; }                             \
    };
#define __TL_FETCH(name, function, value) __TL_OPERATION(name, __tl::atomic_##function(at, x, how, where), value)
#define __TL_UPDATE(name, value) __TL_OPERATION(name, __tl::atomic_update(at, how, where, [=](T old) { return next(old, x); }), value)
__TL_FETCH(add, add, __ptx_add<__ptx_rn>(old, x))
__TL_FETCH(min, min, (__ptx_extreme<false, false, false>(old, x)))
__TL_FETCH(max, max, (__ptx_extreme<true, false, false>(old, x)))
__TL_FETCH(exch, exchange, x)
__TL_OPERATION(and, __tl::atomic_and(at, x, how, where), old & x)
__TL_OPERATION(or, __tl::atomic_or(at, x, how, where), old | x)
__TL_OPERATION(xor, __tl::atomic_xor(at, x, how, where), old ^ x)
__TL_UPDATE(inc, old >= x ? 0 : old + 1)
__TL_UPDATE(dec, old == 0 || old > x ? x : old - 1)
#undef __TL_OPERATION
#undef __TL_FETCH
#undef __TL_UPDATE

// Each `T` is one `Element` or a pair of them.
template <class Operation, class Element, class T, int N>
__TL_PTX __ptx_vector<T, N> __ptx_atomic(char* pointer, __ptx_vector<T, N> values, __tl::order how, __tl::scope where) {
    for (int i = 0; i < N; ++i) {
        T* const at = __tl::aligned<T, N>(pointer) + i;
        const T value = values[i];
        if constexpr (sizeof(Element) == 2) {
            values[i] = __tl::atomic_update(at, how, where, [=](T old) {
                auto elements = __ptx_unpack<Element>(old);
                for (unsigned j = 0; j < sizeof(T) / 2; ++j) elements[j] = Operation::next(elements[j], __ptx_unpack<Element>(value)[j]);
                return __tl::bit_cast<T>(elements);
            });
        } else {
            values[i] = Operation::apply(at, value, how, where);
        }
    }
    return values;
}

template <class T>
__TL_PTX __ptx_vector<T, 1> __ptx_atomic_cas(char* pointer, __ptx_vector<T, 1> expected, T desired, __tl::order how, __tl::scope where) {
    __tl::atomic_compare_exchange(__tl::aligned<T, 1>(pointer), expected[0], desired, how, __ptx_relaxed, where);
    return expected;
}

namespace __tl {

template <int Words> __TL_PTX void copy_async(char* to, char* from, unsigned bytes_read) {
    __ptx_vector<u32, Words> data = {};
    if (bytes_read >= sizeof(data)) {
        data = __ptx_load<u32, Words>(from);
    } else {
        for (unsigned i = 0; i < sizeof(data); ++i) data[i / 4] |= i < bytes_read ? u32(u8(from[i])) << i % 4 * 8 : 0;
    }
#ifdef TWINLANE_SIM
    __twinlane::ask(__twinlane::CopyAsync, sizeof(data), size_t(&data), size_t(aligned<u32, Words>(to)));
#else
    __ptx_store(to, data);
#endif
}

}  // namespace __tl

// On AMD a copy is done at once. On the simulator it lands only when its thread waits for it.
template <int = 0> __TL_PTX void __ptx_copy_async(char* to, char* from, unsigned bytes, unsigned bytes_read) {
    __TL_REQUIRE(bytes == 4 || bytes == 8 || bytes == 16, "`cp.async` copies 4, 8 or 16 bytes");
    if (bytes == 16) return __tl::copy_async<4>(to, from, bytes_read);
    if (bytes == 8) return __tl::copy_async<2>(to, from, bytes_read);
    __tl::copy_async<1>(to, from, bytes_read);
}

#ifdef TWINLANE_SIM
inline void __ptx_commit_copies() { __twinlane::ask(__twinlane::CommitCopies); }
inline void __ptx_wait_for_copies(unsigned groups_left) { __twinlane::ask(__twinlane::WaitForCopies, 0, groups_left); }
#else
template <int = 0> __TL_PTX void __ptx_commit_copies() {}
template <int = 0> __TL_PTX void __ptx_wait_for_copies(unsigned) { __ptx_compiler_barrier(); }
#endif
