// The intrinsics that the portability headers leave to each target.

inline unsigned __brev(unsigned x) {
    x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
    x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
    return __builtin_bswap32((x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f));
}
inline __twinlane::u64 __brevll(__twinlane::u64 x) { return __twinlane::u64(__brev(x)) << 32 | __brev(x >> 32); }

inline unsigned __byte_perm(unsigned x, unsigned y, unsigned selectors) {
    __twinlane::u64 bytes = __twinlane::u64(y) << 32 | x;
    unsigned result = 0;
    for (int i = 0; i < 4; i++) result |= unsigned(bytes >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
}

namespace __twinlane {

// A shared address has 32 bits. The static arrays are near `threadIdx`, and the dynamic memory is elsewhere, so each has a
// window of addresses. Both windows start at a page, which keeps an address's alignment.
constexpr size_t shared_window_bytes = 1 << 29;
inline size_t static_shared_window() { return ((size_t)&threadIdx & -4096) - shared_window_bytes / 2; }
inline size_t dynamic_shared_window() { return (size_t)link.dynamic_shared - shared_window_bytes; }

}  // namespace __twinlane

inline size_t __cvta_generic_to_shared(const void* pointer) {
    const bool is_dynamic = (size_t)pointer - (size_t)__twinlane::link.dynamic_shared < 256 << 10;
    return (size_t)pointer - (is_dynamic ? __twinlane::dynamic_shared_window() : __twinlane::static_shared_window());
}
inline void* __cvta_shared_to_generic(size_t address) {
    const bool is_dynamic = address - __twinlane::shared_window_bytes < 256 << 10;
    return (void*)(address + (is_dynamic ? __twinlane::dynamic_shared_window() : __twinlane::static_shared_window()));
}
template <int = 0> inline unsigned __isShared(const void* pointer) { return __twinlane::ask(__twinlane::IsShared, 0, (size_t)pointer); }
template <int = 0> inline unsigned __isLocal(const void* pointer) { return __twinlane::ask(__twinlane::IsLocal, 0, (size_t)pointer); }
template <int = 0> inline unsigned __isGlobal(const void* pointer) { return !__isShared(pointer) && !__isLocal(pointer); }
inline size_t __cvta_generic_to_global(const void* pointer) { return (size_t)pointer; }
inline void* __cvta_global_to_generic(size_t address) { return (void*)address; }

namespace __twinlane {

#ifdef __x86_64__
enum Rounding { Down = 0x400, Up = 0x800, ToZero = 0xc00 };
#else
enum Rounding { Up = 0x400000, Down = 0x800000, ToZero = 0xc00000 };
#endif
extern "C" int fesetround(int) noexcept;

// Volatile operands and result keep the operation between the two changes of rounding mode.
template <class T, class F> __TWINLANE_UNWATCHED inline T rounded(Rounding mode, F operation, T a, T b = 0, T c = 0) {
    volatile T x = a, y = b, z = c;
    fesetround(mode);
    volatile T result = operation(x, y, z);
    fesetround(0);
    return result;
}

}  // namespace __twinlane

#define __TWINLANE_DIRECTED(name, mode, T, result, parameters, ...)                                     \
    template <int = 0> inline T name parameters {                                                       \
        return __twinlane::rounded(__twinlane::mode, [](T a, T b, T c) { return result; }, __VA_ARGS__); \
    }
#define __TWINLANE_ROUNDINGS(name, T, result, parameters, ...)                  \
    inline T name##_rn parameters { return result; }                            \
    __TWINLANE_DIRECTED(name##_rz, ToZero, T, result, parameters, __VA_ARGS__)  \
    __TWINLANE_DIRECTED(name##_ru, Up, T, result, parameters, __VA_ARGS__)      \
    __TWINLANE_DIRECTED(name##_rd, Down, T, result, parameters, __VA_ARGS__)
#define __TWINLANE_ARITHMETIC(T, prefix, fused)                       \
    __TWINLANE_ROUNDINGS(prefix##add, T, a + b, (T a, T b), a, b)     \
    __TWINLANE_ROUNDINGS(prefix##sub, T, a - b, (T a, T b), a, b)     \
    __TWINLANE_ROUNDINGS(prefix##mul, T, a * b, (T a, T b), a, b)     \
    __TWINLANE_ROUNDINGS(prefix##div, T, a / b, (T a, T b), a, b)     \
    __TWINLANE_ROUNDINGS(prefix##rcp, T, 1 / a, (T a), a)             \
    __TWINLANE_ROUNDINGS(prefix##sqrt, T, sqrt(a), (T a), a)          \
    __TWINLANE_ROUNDINGS(fused, T, fma(a, b, c), (T a, T b, T c), a, b, c)
__TWINLANE_ARITHMETIC(float, __f, __fmaf)
__TWINLANE_ARITHMETIC(double, __d, __fma)
