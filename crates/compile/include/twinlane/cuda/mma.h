// <mma.h> where NVIDIA's cannot be used. Fragments have the layout of NVIDIA's on sm_80 and later.
//
// A product is made of `mma` instructions, each for a tile of 16 by 8 sums. See ptx/matrix.h.
// For 8 by 32 by 16, B is the instruction's first operand, and the sums are transposed.
#pragma once

#include <cuda_bf16.h>
#include <twinlane/cuda/mma_tile.h>

namespace nvcuda {
namespace wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };
namespace precision {
struct tf32;
}

template <class Use, int M, int N, int K, class T, class Layout = void> struct fragment {
    static_assert(TWINLANE_WARP_SIZE == 32 || __tl::never<Use>, "`wmma` needs warps of 32 lanes; compile without `native_warp`");
    static_assert((K == 16 && M * N == 256 && M >= 8 && N >= 8) || (M == 16 && N == 16 && K == 8) || (M == 8 && N == 8 && K == 4),
                  "`wmma` has the shapes 16x16x16, 32x8x16, 8x32x16, 16x16x8 and 8x8x4");

    typedef T element_type;
    typedef typename __tl::choose<__tl::is_same<T, precision::tf32>, float, T>::type storage_element_type;

    static constexpr bool __is_a = __tl::is_same<Use, matrix_a>, __is_sum = __tl::is_same<Use, accumulator>;
    static constexpr bool __is_transposed = N == 32;
    static constexpr int __distinct_elements = (__is_sum ? M * N : __is_a ? M * K : K * N) / 32;
    // A factor of halves repeats its elements, as Volta's did.
    static constexpr int num_elements = !__is_sum && __tl::is_same<T, __half> ? 16 : __distinct_elements;
    static constexpr int num_storage_elements = num_elements;

    alignas(4) alignas(storage_element_type) storage_element_type x[num_elements];

    // The offset in memory of this lane's element `i`.
    static __TL_TILE size_t __offset(int i, unsigned stride, bool is_row_major) {
        const int g = __tl::tile_lane() / 4, t = __tl::tile_lane() % 4;
        i %= __distinct_elements;
        int first, second;
        bool is_swapped;
        if (__is_sum) {
            const int tile = i / 4;
            first = g + 8 * (i / 2 % 2) + (M == 16 ? 0 : 16 * tile);
            second = 2 * t + i % 2 + (M == 16 ? 8 * tile : 0);
            is_swapped = __is_transposed;
        } else {
            constexpr int per_word = sizeof(x[0]) < 4 ? 4 / sizeof(x[0]) : 1, depth = K / 4 / per_word;
            constexpr int halves = __is_a != __is_transposed && K != 4 ? 2 : 1;
            const int word = i / per_word;
            first = g + 8 * (word % halves + word / (halves * depth) * halves);
            second = (word / halves % depth * 4 + t) * per_word + i % per_word;
            is_swapped = !__is_a;
        }
        return is_swapped != is_row_major ? size_t(first) * stride + second : size_t(second) * stride + first;
    }
};

template <class Use, int M, int N, int K, class T, class Layout>
__TL_TILE void fill_fragment(fragment<Use, M, N, K, T, Layout>& f, const typename fragment<Use, M, N, K, T, Layout>::storage_element_type& value) {
    for (int i = 0; i < f.num_elements; ++i) f.x[i] = value;
}

// The warp loads and stores as one, so each of these begins and ends with `__syncwarp`.
template <class Use, int M, int N, int K, class T, class Layout>
__TL_TILE void load_matrix_sync(fragment<Use, M, N, K, T, Layout>& f, const typename fragment<Use, M, N, K, T, Layout>::storage_element_type* from,
                                unsigned stride, layout_t layout = __tl::is_same<Layout, row_major> ? mem_row_major : mem_col_major) {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < f.num_elements; ++i) f.x[i] = from[f.__offset(i, stride, layout == mem_row_major)];
    __syncwarp();
}

template <int M, int N, int K, class T>
__TL_TILE void store_matrix_sync(T* to, const fragment<accumulator, M, N, K, T>& f, unsigned stride, layout_t layout) {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < f.num_elements; ++i) to[f.__offset(i, stride, layout == mem_row_major)] = f.x[i];
    __syncwarp();
}

template <int M, int N, int K, class T, class LayoutA, class LayoutB, class D, class C>
__TL_TILE void mma_sync(fragment<accumulator, M, N, K, D>& d, const fragment<matrix_a, M, N, K, T, LayoutA>& a,
                        const fragment<matrix_b, M, N, K, T, LayoutB>& b, const fragment<accumulator, M, N, K, C>& c, bool saturates = false) {
    typedef typename __tl::choose<__tl::is_same<C, __half>, float, C>::type Sum;
    // The elements of one tile of the sums, and of each operand.
    constexpr int sum_count = K == 4 ? 2 : 4, right_count = K / 4, left_count = right_count * sum_count / 2;
    const auto* const left = N == 32 ? b.x : a.x;
    const auto* const right = N == 32 ? a.x : b.x;
#pragma unroll
    for (int tile = 0; tile < d.num_elements / sum_count; ++tile) {
        Sum sums[sum_count];
        for (int i = 0; i < sum_count; ++i) sums[i] = __tl::sum_from<Sum>(c.x[sum_count * tile + i]);
        __tl::multiply_tile(left + (M == 16 ? 0 : left_count * tile), right + (M == 16 ? right_count * tile : 0), sums, saturates);
        for (int i = 0; i < sum_count; ++i) d.x[sum_count * tile + i] = __tl::sum_to<D>(sums[i], saturates);
    }
}

// To the nearest, with ties away from zero.
template <int = 0> __TL_TILE float __float_to_tf32(float x) {
    return x != x ? x : __uint_as_float((__float_as_uint(x) + 0x1000) & 0xffffe000);
}

}  // namespace wmma
}  // namespace nvcuda
