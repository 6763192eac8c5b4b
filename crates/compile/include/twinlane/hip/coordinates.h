// `threadIdx` and the other built-in variables on AMD.
#pragma once

extern "C" {
__device__ __attribute__((const)) size_t __ockl_get_local_id(unsigned);
__device__ __attribute__((const)) size_t __ockl_get_group_id(unsigned);
__device__ __attribute__((const)) size_t __ockl_get_local_size(unsigned);
__device__ __attribute__((const)) size_t __ockl_get_num_groups(unsigned);
}

#if defined(TWINLANE_WARP_PER_WAVEFRONT) && __TL_WAVE_SIZE != TWINLANE_WARP_SIZE

// The runtime doubles the width of each block, and only the lower half of each wavefront runs threads.
namespace __tl {

__device__ __forceinline__ unsigned block_size(unsigned axis) { return __ockl_get_local_size(axis) / (axis == 0 ? 2 : 1); }

// The lane's number among all lanes of the doubled block.
__device__ __forceinline__ unsigned block_lane() {
    const unsigned row = __ockl_get_local_id(1) + __ockl_get_local_size(1) * __ockl_get_local_id(2);
    return __ockl_get_local_id(0) + __ockl_get_local_size(0) * row;
}
__device__ __forceinline__ unsigned block_thread() { return block_lane() / 64 * 32 + block_lane() % 32; }

__device__ __forceinline__ unsigned thread_index(unsigned axis) {
    const unsigned row = block_thread() / block_size(0);
    return axis == 0 ? block_thread() % block_size(0) : axis == 1 ? row % block_size(1) : row / block_size(1);
}

__device__ __forceinline__ bool is_idle_lane() {
    // This symbol tells the runtime to double the blocks of the module's kernels.
    __asm__ volatile(".set __twinlane_warp_per_wavefront, 1");
    return block_lane() % 64 >= 32 || block_thread() >= block_size(0) * block_size(1) * block_size(2);
}

}  // namespace __tl

// The device pass puts this macro first in each kernel.
#define __TL_KERNEL_ENTRY if (::__tl::is_idle_lane()) return;
#define __TL_LANES_FOR(threads) ((threads) < 512 ? 2 * (threads) : 1024)
#define __TL_THREAD_INDEX __tl::thread_index
#define __TL_BLOCK_SIZE __tl::block_size

#else

#define __TL_KERNEL_ENTRY
#define __TL_LANES_FOR(threads) threads
#define __TL_THREAD_INDEX __ockl_get_local_id
#define __TL_BLOCK_SIZE __ockl_get_local_size

#endif

// The further arguments tune NVIDIA's register allocation, and mean something else to AMD's compiler.
#define __launch_bounds__(threads, ...) __attribute__((amdgpu_flat_work_group_size(1, __TL_LANES_FOR(threads))))

// Objects rather than macros, so that a source can still name a local variable `blockDim`.
#define __TL_COORDINATES(name, query)                                           \
    struct __tl_##name {                                                        \
        static __device__ __forceinline__ unsigned get_x() { return query(0); } \
        static __device__ __forceinline__ unsigned get_y() { return query(1); } \
        static __device__ __forceinline__ unsigned get_z() { return query(2); } \
        __declspec(property(get = get_x)) unsigned x;                           \
        __declspec(property(get = get_y)) unsigned y;                           \
        __declspec(property(get = get_z)) unsigned z;                           \
        __device__ __forceinline__ operator uint3() const { return {x, y, z}; } \
        __device__ __forceinline__ operator dim3() const { return {x, y, z}; }  \
    };                                                                          \
    static constexpr __tl_##name name{};
__TL_COORDINATES(threadIdx, __TL_THREAD_INDEX)
__TL_COORDINATES(blockIdx, __ockl_get_group_id)
__TL_COORDINATES(blockDim, __TL_BLOCK_SIZE)
__TL_COORDINATES(gridDim, __ockl_get_num_groups)
#undef __TL_COORDINATES
