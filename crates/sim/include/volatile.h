// A thread yields at each volatile access. That keeps kernels working that rely on a warp running in lockstep, or
// that spin on a flag of their own block. The compiler's thread sanitizer inserts the calls to these hooks.

#ifdef __TWINLANE_WATCH_VOLATILE
#define __TWINLANE_HOOK(name, ...) extern "C" __TWINLANE_UNWATCHED void __tsan_##name { __VA_ARGS__; }
#define __TWINLANE_HOOKS(access)                                               \
    __TWINLANE_HOOK(access(void*))                                             \
    __TWINLANE_HOOK(unaligned_##access(void*))                                 \
    __TWINLANE_HOOK(volatile_##access(void*), __twinlane::yield())            \
    __TWINLANE_HOOK(unaligned_volatile_##access(void*), __twinlane::yield())
#define __TWINLANE_SIZE(bytes) __TWINLANE_HOOKS(read##bytes) __TWINLANE_HOOKS(write##bytes)
__TWINLANE_SIZE(1) __TWINLANE_SIZE(2) __TWINLANE_SIZE(4) __TWINLANE_SIZE(8) __TWINLANE_SIZE(16)
__TWINLANE_HOOK(init())
__TWINLANE_HOOK(read_range(void*, long))
__TWINLANE_HOOK(write_range(void*, long))
__TWINLANE_HOOK(vptr_read(void*))
__TWINLANE_HOOK(vptr_update(void*, void*))
__TWINLANE_HOOK(func_entry(void*))
__TWINLANE_HOOK(func_exit(void*))
#ifdef __clang__
extern "C" __TWINLANE_UNWATCHED void* __tsan_memcpy(void* to, void* from, size_t size) {
    return __builtin_memmove(to, from, size);
}
extern "C" void* __tsan_memmove(void*, void*, size_t) __attribute__((alias("__tsan_memcpy")));
extern "C" __TWINLANE_UNWATCHED void* __tsan_memset(void* to, int byte, size_t size) {
    return __builtin_memset(to, byte, size);
}
#endif
#endif
