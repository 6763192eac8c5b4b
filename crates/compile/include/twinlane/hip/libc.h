// The parts of the C and C++ libraries that NVRTC has built in, on AMD.
#pragma once

extern "C" {
__host__ __device__ int printf(const char*, ...);
__device__ __tl::u64 __ockl_dm_alloc(__tl::u64);
__device__ void __ockl_dm_dealloc(__tl::u64);
// Referenced by the vtable of any class with a pure virtual function.
__device__ inline __attribute__((used)) void __cxa_pure_virtual() { __builtin_trap(); }
}

static __TL_FN void* malloc(size_t size) { return (void*)__ockl_dm_alloc(size); }
static __TL_FN void free(void* block) { __ockl_dm_dealloc((__tl::u64)block); }
static __TL_FN void* memcpy(void* to, const void* from, size_t size) { return __builtin_memcpy(to, from, size); }
static __TL_FN void* memset(void* to, int byte, size_t size) { return __builtin_memset(to, byte, size); }

__TL_FN void* operator new(size_t, void* place) noexcept { return place; }
__TL_FN void* operator new[](size_t, void* place) noexcept { return place; }
__device__ inline void* operator new(size_t size) { return malloc(size); }
__device__ inline void* operator new[](size_t size) { return malloc(size); }
__device__ inline void operator delete(void* block) noexcept { free(block); }
__device__ inline void operator delete[](void* block) noexcept { free(block); }
__device__ inline void operator delete(void* block, size_t) noexcept { free(block); }
__device__ inline void operator delete[](void* block, size_t) noexcept { free(block); }

typedef long clock_t;
// On RDNA 2 and 3 the compiler reads a cycle counter that has only 20 bits.
#if defined(__GFX11__)
// The only wide counter runs at 100 MHz. Sources divide by the clock rate, so the count is scaled to a usual 2.5 GHz.
static __device__ __forceinline__ long long clock64() { return 25 * __builtin_amdgcn_s_sendmsg_rtnl(0x83); }
#elif defined(__GFX10__)
static __device__ __forceinline__ long long clock64() { return __builtin_amdgcn_s_memtime(); }
#else
static __device__ __forceinline__ long long clock64() { return __builtin_readcyclecounter(); }
#endif
static __TL_FN clock_t clock() { return clock64(); }

#define NULL __null

#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert(...)                                                                                \
    ((__VA_ARGS__) ? (void)0                                                                       \
                   : (printf("%s:%d: Assertion `%s` failed.\n", __FILE__, __LINE__, #__VA_ARGS__), \
                      __builtin_trap()))
#endif
