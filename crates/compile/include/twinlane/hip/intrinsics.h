// CUDA's barriers and its intrinsics that need AMD's own instructions.
#pragma once

#define __TL_DEVICE template <int = 0> __device__ __forceinline__

__TL_DEVICE void __syncthreads() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// AMD's own vote has thread 0 clear the total, and thread 0 may have returned. Here every thread clears the total.
__TL_DEVICE int __syncthreads_count(int predicate) {
    __shared__ int total;
    __syncthreads();
    __hip_atomic_store(&total, 0, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
    __syncthreads();
    // The compiler merges the additions of a wavefront into one.
    if (predicate) __hip_atomic_fetch_add(&total, 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
    __syncthreads();
    return total;
}
__TL_DEVICE int __syncthreads_and(int predicate) { return __syncthreads_count(!predicate) == 0; }
__TL_DEVICE int __syncthreads_or(int predicate) { return __syncthreads_count(predicate) != 0; }

extern "C" __device__ __attribute__((const)) int __ockl_grid_is_valid();
extern "C" __device__ __attribute__((convergent)) void __ockl_grid_sync();
__TL_DEVICE void __twinlane_grid_sync() {
    // This symbol and the check below are how the runtime finds the kernels that need a cooperative launch.
    __asm__ volatile(".set __twinlane_grid_sync, 1");
    if (!__ockl_grid_is_valid()) __builtin_trap();
    __ockl_grid_sync();
}

__TL_DEVICE void __threadfence_block() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup"); }
__TL_DEVICE void __threadfence() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }
__TL_DEVICE void __threadfence_system() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, ""); }

template <int = 0> [[noreturn]] __TL_FN void __trap() { __builtin_trap(); }
__TL_WEAK void __brkpt() { __builtin_debugtrap(); }
// One step is 64 clocks, about 32 ns. Like NVIDIA's, the sleep is rough and at most a millisecond.
__TL_DEVICE void __nanosleep(unsigned ns) {
    for (unsigned slept = 0; slept < ns && slept < 1000000; slept += 32) __builtin_amdgcn_s_sleep(1);
}

__TL_WEAK unsigned __brev(unsigned x) { return __builtin_bitreverse32(x); }
__TL_WEAK __tl::u64 __brevll(__tl::u64 x) { return __builtin_bitreverse64(x); }
// AMD's instruction takes a selector in each byte, and CUDA's function a selector in each nibble.
__TL_DEVICE unsigned __byte_perm(unsigned x, unsigned y, unsigned s) {
    return __builtin_amdgcn_perm(y, x, (s & 7) | (s & 0x70) << 4 | (s & 0x700) << 8 | (s & 0x7000) << 12);
}

namespace __tl {

// Sources read what another block has just written with `__ldcg` or `__ldcv`, which skip the
// per-core cache. On AMD only an atomic load skips that cache.
template <class T> __device__ __forceinline__ T load_coherent(const T* from) {
    typedef typename choose<alignof(T) >= 4, typename choose<alignof(T) >= 8, u64, u32>::type,
                            typename choose<alignof(T) == 2, u16, u8>::type>::type __attribute__((may_alias)) Word;
    struct { Word at[sizeof(T) / sizeof(Word)]; } words;
    for (unsigned i = 0; i < sizeof(T) / sizeof(Word); ++i) {
        words.at[i] = __hip_atomic_load((const Word*)from + i, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
    }
    return bit_cast<T>(words);
}

}  // namespace __tl

template <class T> __device__ __forceinline__ T __ldcg(const T* from) { return __tl::load_coherent(from); }
template <class T> __device__ __forceinline__ T __ldcv(const T* from) { return __tl::load_coherent(from); }

// The other cache operators are only hints.
#define __TL_LOAD(name) template <class T> __TL_FN T name(const T* from) { return *from; }
#define __TL_STORE(name) \
    template <class T> __TL_FN void name(T* to, typename __tl::only_if<true, T>::type value) { *to = value; }
__TL_LOAD(__ldg) __TL_LOAD(__ldca) __TL_LOAD(__ldcs) __TL_LOAD(__ldlu)
__TL_STORE(__stwb) __TL_STORE(__stcg) __TL_STORE(__stcs) __TL_STORE(__stwt)
#undef __TL_LOAD
#undef __TL_STORE

__TL_DEVICE unsigned __isShared(const void* p) { return __builtin_amdgcn_is_shared(p); }
__TL_DEVICE unsigned __isLocal(const void* p) { return __builtin_amdgcn_is_private(p); }
__TL_DEVICE unsigned __isGlobal(const void* p) { return !__isShared(p) && !__isLocal(p); }
__TL_DEVICE size_t __cvta_generic_to_shared(const void* p) { return (size_t)(const __attribute__((address_space(3))) void*)p; }
__TL_DEVICE size_t __cvta_generic_to_global(const void* p) { return (size_t)p; }
__TL_DEVICE void* __cvta_shared_to_generic(size_t address) { return (void*)(__attribute__((address_space(3))) void*)unsigned(address); }
__TL_DEVICE void* __cvta_global_to_generic(size_t address) { return (void*)address; }
