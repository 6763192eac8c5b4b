// `mma` of halves and bfloat16 on AMD's matrix instructions. See ptx/matrix.h for NVIDIA's layout.
//
// Both instructions multiply 16 by 16 by 16. A lane has one column of the result, and the lane's number modulo 16 says which row
// of each operand it supplies. Here the first operand is NVIDIA's B and the second its A, so a lane gets sums of one row of A.
// gfx90a is left out, because its MFMA flushes denormal halves.
#pragma once

#if defined(__gfx940__) || defined(__gfx941__) || defined(__gfx942__) || defined(__gfx950__)
#define __TL_MATRIX_INSTRUCTIONS

namespace __tl {

// MFMA writes all 64 lanes, active or not. So both warps of the wavefront must be at the same `mma`.
template <int = 0> __TL_PTX bool can_use_matrix_instruction() { return __tl_warp::wave_ballot(true) == ~0ull; }

// Each group of 16 lanes supplies a quarter of the depth, and gets four rows of the result.
template <class T, int Depth>
__TL_PTX __ptx_vector<float, 4> multiply_by_matrix_instruction(__ptx_vector<u32, 2 * Depth> a, __ptx_vector<u32, Depth> b, __ptx_vector<float, 4> sums) {
    using __tl_warp::from_lane;
    typedef typename choose<is_same<T, __ptx_f16>, _Float16, short>::type Operand __attribute__((ext_vector_type(4)));
    typedef float Result __attribute__((ext_vector_type(4)));
    const int lane = __tl_warp::wave_lane(), row = lane % 16, quarter = lane / 16;

    // Row `4t + 2w + i` of the first operand is column `2t + i` of the B of warp `w`.
    __ptx_vector<u32, 2> columns = {};
    for (int i = 0; i < Depth; ++i) columns[i] = from_lane(b[i], row / 2 % 2 * 32 + 4 * (row / 4 * 2 + row % 2) + quarter);

#pragma unroll
    for (int warp = 0; warp < 2; ++warp) {
        __ptx_vector<u32, 2> rows = {};
        for (int i = 0; i < Depth; ++i) {
            const int source = 32 * warp + 4 * (row % 8) + quarter;
            const u32 upper = from_lane(a[2 * i], source), lower = from_lane(a[2 * i + 1], source);
            rows[i] = row < 8 ? upper : lower;
        }
        Result result;
        if constexpr (is_same<T, __ptx_f16>) {
            result = __builtin_amdgcn_mfma_f32_16x16x16f16(bit_cast<Operand>(columns), bit_cast<Operand>(rows), Result(0), 0, 0, 0);
        } else {
            result = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(bit_cast<Operand>(columns), bit_cast<Operand>(rows), Result(0), 0, 0, 0);
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const float product = from_lane(float(result[2 * warp + i % 2]), lane % 4 * 16 + lane % 32 / 4 + i / 2 * 8);
            if (lane / 32 == warp) sums[i] += product;
        }
    }
    return sums;
}

}  // namespace __tl

#elif defined(__GFX11__) && __TL_WAVE_SIZE == 32
#define __TL_MATRIX_INSTRUCTIONS

namespace __tl {

// The warp is the wavefront, and `mma` requires all of its lanes.
template <int = 0> __TL_PTX bool can_use_matrix_instruction() { return true; }

// Each lane supplies a whole row. The first 16 lanes get the even rows of the result, and the others the odd rows.
template <class T, int Depth>
__TL_PTX __ptx_vector<float, 4> multiply_by_matrix_instruction(__ptx_vector<u32, 2 * Depth> a, __ptx_vector<u32, Depth> b, __ptx_vector<float, 4> sums) {
    using __tl_warp::from_lane;
    typedef typename choose<is_same<T, __ptx_f16>, _Float16, short>::type Operand __attribute__((ext_vector_type(16)));
    typedef float Result __attribute__((ext_vector_type(8)));
    const int lane = __tl_warp::wave_lane(), row = lane % 16;

    // Row `2i + h` of the first operand is column `4h + i` of B, for `i` below 4.
    __ptx_vector<u32, 8> columns = {}, rows = {};
#pragma unroll
    for (int i = 0; i < 4 * Depth; ++i) {
        columns[i] = from_lane(b[i / 4], 4 * (row % 2 * 4 + row / 2 % 4) + i % 4);
        const int source = 4 * (row % 8) + i % 4;
        const u32 upper = from_lane(a[i / 4 * 2], source), lower = from_lane(a[i / 4 * 2 + 1], source);
        rows[i] = row < 8 ? upper : lower;
    }
    Result result;
    if constexpr (is_same<T, __ptx_f16>) {
        result = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(bit_cast<Operand>(columns), bit_cast<Operand>(rows), Result(0));
    } else {
        result = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(bit_cast<Operand>(columns), bit_cast<Operand>(rows), Result(0));
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const int source = lane % 4 / 2 * 16 + lane / 4 + i / 2 * 8;
        const float first = from_lane(float(result[i % 2]), source), second = from_lane(float(result[2 + i % 2]), source);
        sums[i] += lane % 2 ? second : first;
    }
    return sums;
}

}  // namespace __tl

#endif
