// `ldmatrix`, `stmatrix`, `movmatrix` and `mma`, with NVIDIA's layout of fragments.
//
// A quad is four adjacent lanes. A register holds a tile of 8 rows: quad `g` has row `g`, and each of its lanes a quarter of that.
// A's registers alternate between rows 0 to 7 and rows 8 to 15, and then go on in depth. B's rows are the product's columns.
// Lane `t` of quad `g` has the sums of columns `2t` and `2t + 1`, for row `g` and then for row `g + 8`.
#pragma once

#include <twinlane/ptx/memory.h>
#include <twinlane/ptx/special.h>

struct __ptx_s4;
struct __ptx_u4;

namespace __tl {

// A vector of each lane of the warp. All lanes construct it together, and read it together.
template <class T, int N> struct of_all_lanes {
#ifdef TWINLANE_SIM
    // The engine keeps the same room for each lane, until the warp gathers again.
    union Gathered { __ptx_vector<T, N> values; char room[32]; };
    const Gathered* lanes;
    explicit of_all_lanes(const __ptx_vector<T, N>& own) {
        Gathered padded = {own};
        lanes = (const Gathered*)__twinlane::ask(__twinlane::Gather, ~0u, size_t(&padded));
    }
    T at(int lane, int index) const { return lanes[lane].values[index]; }
#else
    __ptx_vector<T, N> own;
    __TL_PTX explicit of_all_lanes(const __ptx_vector<T, N>& own) : own(own) {}
    __TL_PTX T at(int lane, int index) const { return __shfl_sync(~0u, own[index], lane); }
#endif
};

// Calls `visit(tile, half, pointer)` for each 16-bit element that this lane has of each tile. Lane `8 * tile + row` has a row's address.
template <int Count, bool IsTransposed, bool IsShared, class F> __TL_PTX void for_own_elements(u64 address, F visit) {
    typedef typename choose<IsShared, u32, u64>::type Address;
    const of_all_lanes<Address, 1> addresses(__ptx_vector<Address, 1>{{Address(address)}});
    const int g = __ptx_laneid() / 4, t = __ptx_laneid() % 4;
#pragma unroll
    for (int tile = 0; tile < Count; ++tile) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const int row = IsTransposed ? 2 * t + half : g, column = IsTransposed ? g : 2 * t + half;
            visit(tile, half, (char*)(aligned<u16, 8>(__ptx_pointer<IsShared>(addresses.at(8 * tile + row, 0))) + column));
        }
    }
    // No lane goes on to write or read the rows before the others have finished.
    __syncwarp();
}

}  // namespace __tl

template <int Count, bool IsTransposed, bool IsShared> __TL_PTX __ptx_vector<unsigned, Count> __ptx_ldmatrix(__tl::u64 address) {
    __ptx_vector<unsigned, Count> tiles = {};
    __tl::for_own_elements<Count, IsTransposed, IsShared>(
        address, [&](int tile, int half, char* element) { tiles[tile] |= unsigned(__ptx_load<__tl::u16, 1>(element)[0]) << 16 * half; });
    return tiles;
}

template <int Count, bool IsTransposed, bool IsShared> __TL_PTX void __ptx_stmatrix(__tl::u64 address, __ptx_vector<unsigned, Count> tiles) {
    __tl::for_own_elements<Count, IsTransposed, IsShared>(
        address, [&](int tile, int half, char* element) { __ptx_store<__tl::u16, 1>(element, {{__tl::u16(tiles[tile] >> 16 * half)}}); });
}

template <int = 0> __TL_PTX unsigned __ptx_movmatrix(unsigned tile) {
    const __tl::of_all_lanes<unsigned, 1> tiles(__ptx_vector<unsigned, 1>{{tile}});
    const int g = __ptx_laneid() / 4, t = __ptx_laneid() % 4;
    const unsigned low = tiles.at(8 * t + g / 2, 0), high = tiles.at(8 * t + 4 + g / 2, 0);
    return __tl::pair_of(low >> g % 2 * 16, high >> g % 2 * 16);
}

namespace __tl {

template <class T> static constexpr bool is_nibble = is_among<T, __ptx_s4, __ptx_u4>;

// Adds the products of the elements of two registers.
template <class A, class B, class Word, class Sum> __TL_PTX Sum add_products(Word a, Word b, Sum sum) {
    if constexpr (is_nibble<A>) {
        const auto element = [](Word word, int i, bool is_signed) { return is_signed ? __ptx_bfe(int(word), 4 * i, 4) : int(word >> 4 * i & 15); };
        for (int i = 0; i < 8; ++i) sum += element(a, i, is_same<A, __ptx_s4>) * element(b, i, is_same<B, __ptx_s4>);
    } else if constexpr (is_integer<A>) {
        sum = __ptx_dot<A, B>(a, b, sum);
    } else if constexpr (is_same<A, double>) {
        sum = fma(__ptx_as<double>(a), __ptx_as<double>(b), sum);
    } else {
        // A float holds each product exactly.
        for (unsigned i = 0; i < 4 / sizeof(A); ++i) sum += widened(__ptx_unpack<A>(a)[i]) * widened(__ptx_unpack<B>(b)[i]);
    }
    return sum;
}

// A kernel has up to hundreds of products, and this function is long.
#ifdef TWINLANE_HIP
#define __TL_OUT_OF_LINE static __device__ __attribute__((noinline))
#else
#define __TL_OUT_OF_LINE inline
#endif

// Each lane fetches the rows of A and of B that its sums need.
template <class A, class B, class Word, int ACount, int Depth, class Sum, int SumCount>
__TL_OUT_OF_LINE __ptx_vector<Sum, SumCount> multiply_by_shuffles(__ptx_vector<Word, ACount> a, __ptx_vector<Word, Depth> b,
                                                                  __ptx_vector<Sum, SumCount> sums) {
    __ptx_vector<Word, ACount + Depth> own;
    for (int i = 0; i < ACount + Depth; ++i) own[i] = i < ACount ? a[i % ACount] : b[(i - ACount) % Depth];
    const of_all_lanes<Word, ACount + Depth> all(own);
    const int g = __ptx_laneid() / 4, t = __ptx_laneid() % 4;
    constexpr int row_count = SumCount / 2;
#pragma unroll
    for (int step = 0; step < 4 * Depth; ++step) {
        const int tile = step / 4, quarter = step % 4;
        const Word columns[] = {all.at(8 * t + quarter, ACount + tile), all.at(8 * t + 4 + quarter, ACount + tile)};
#pragma unroll
        for (int row = 0; row < row_count; ++row) {
            const Word part = all.at(4 * g + quarter, row_count * tile + row);
            sums[2 * row] = add_products<A, B>(part, columns[0], sums[2 * row]);
            sums[2 * row + 1] = add_products<A, B>(part, columns[1], sums[2 * row + 1]);
        }
    }
    return sums;
}
#undef __TL_OUT_OF_LINE

}  // namespace __tl

#ifdef TWINLANE_HIP
#include <twinlane/hip/matrix.h>
#endif

// `C` is `unsigned` where each register holds two sums as halves.
template <class A, class B, bool Saturates, class Word, int ACount, int Depth, class C, int CCount>
__TL_PTX __ptx_vector<C, CCount> __ptx_mma(__ptx_vector<Word, ACount> a, __ptx_vector<Word, Depth> b, __ptx_vector<C, CCount> c) {
    using namespace __tl;
    if constexpr (is_same<C, unsigned>) {
        __ptx_vector<float, 2 * CCount> sums;
        for (int i = 0; i < 2 * CCount; ++i) sums[i] = half_ops::widen(c[i / 2] >> i % 2 * 16);
        sums = __ptx_mma<A, B, false>(a, b, sums);
        for (int i = 0; i < CCount; ++i) c[i] = half_ops::narrow2(sums[2 * i], sums[2 * i + 1]);
        return c;
    } else if constexpr (Saturates) {
        const __ptx_vector<int, CCount> products = multiply_by_shuffles<A, B>(a, b, __ptx_vector<int, CCount>{});
        for (int i = 0; i < CCount; ++i) c[i] = __ptx_clamp<int>((long long)c[i] + products[i]);
        return c;
    } else {
#ifdef __TL_MATRIX_INSTRUCTIONS
        if constexpr (is_among<A, __ptx_f16, __ptx_bf16> && CCount == 4) {
            if (can_use_matrix_instruction()) return multiply_by_matrix_instruction<A>(a, b, c);
        }
#endif
        return multiply_by_shuffles<A, B>(a, b, c);
    }
}

// Volta's m8n8k4 of halves. Quads `q` and `q + 4` have a product of their own, and each has four rows of A and four columns of B.
// A lane has one such row or column if its template argument is true, and else one element of each.
template <bool AHasRows, bool BHasColumns, class C, int CCount>
__TL_PTX __ptx_vector<C, CCount> __ptx_mma_in_quad_pairs(__ptx_vector<unsigned, 2> a, __ptx_vector<unsigned, 2> b, __ptx_vector<C, CCount> c) {
    using namespace __tl;
    constexpr bool has_halves = is_same<C, unsigned>;
    typedef typename choose<has_halves, __ptx_f16, float>::type Sum;
    const of_all_lanes<u64, 2> all(__ptx_vector<u64, 2>{{bit_cast<u64>(a), bit_cast<u64>(b)}});
    const int lane = __ptx_laneid();
    const auto element = [&](int operand, bool has_lines, int line, int k) {
        const u64 halves = all.at((lane & 12) + line / 4 * 16 + (has_lines ? line % 4 : k), operand);
        return half_ops::widen(u16(halves >> 16 * (has_lines ? k : line % 4)));
    };
    auto sums = bit_cast<__ptx_vector<Sum, 8>>(c);
    for (int i = 0; i < 8; ++i) {
        const int row = lane / 16 * 4 + (has_halves ? lane % 4 : (lane & 1) + (i & 2));
        const int column = has_halves ? i : (i & 5) + (lane & 2);
        float sum = widened(sums[i]);
        for (int k = 0; k < 4; ++k) sum += element(0, AHasRows, row, k) * element(1, BHasColumns, column, k);
        sums[i] = __ptx_round<Sum, __ptx_rn>(sum);
    }
    return bit_cast<__ptx_vector<C, CCount>>(sums);
}
