// Each check that fails sets a bit of the answer.
#include <cuComplex.h>
#include <cub/util_type.cuh>

__global__ void answer(int* out) {
    const int one = *out + 1;
    const cuComplex product = cuCmulf(make_cuComplex(one, 2), cuConjf(make_cuComplex(3, -4)));
    const cuDoubleComplex quotient = cuCdiv(make_cuDoubleComplex(-5e200, 10e200), make_cuDoubleComplex(3e200, 4e200));
    const cub::KeyValuePair<int, float> pair(one, cuCabsf(make_cuComplex(3, 4)));
    bool is_first, high, low;
    const float sides[] = {float(2 + one), 4};
    __shared__ int cell;
    const bool checks[] = {
        cuCrealf(product) == -5 && cuCimagf(product) == 10,
        cuCabs(cuCsub(quotient, make_cuDoubleComplex(1, 2))) < 1e-12,
        fabsf(pair.value - 5) < 1e-5f,
        __vimax3_s32(one, -7, 3) == 3 && __vimin3_s32(one, -7, 3) == -7 && __vimax3_s32(3, 3, one) == 3,
        __vimax3_u32(one, -7u, 3) == -7u && __vimin3_u32(one, -7u, 3) == 1,
        __vimax3_s16x2(0xffff0000 + one, 0x00020000, 3) == 0x00020003,
        __vimin3_u16x2(0xffff0000 + one, 0x00020005, 0x00040003) == 0x00020001,
        __viaddmax_s32(one, -7, -9) == -6 && __viaddmin_s32(one, 7, 3) == 3,
        __viaddmax_u16x2(0x0001ffff, one, 0) == 0x00010000,
        __vimin_s32_relu(one, -7) == 0 && __viaddmax_s32_relu(one, -7, -9) == 0 && __vimin3_s32_relu(4, 2, 3) == 2,
        __vimax_s16x2_relu(0xfffe0000 + one, 0xffff0000) == 1,
        __vibmax_s32(one, 1, &is_first) == 1 && is_first && __vibmin_u32(-one, 2, &is_first) == 2 && !is_first,
        __vibmax_s16x2(0xffff0000 + one, 0x00020000, &high, &low) == 0x00020001,
#ifndef TWINLANE_CUDA
        // NVIDIA documents these predicates, but on an H100 its own function gives others.
        !high && low,
#endif
        fabsf(normf(2, sides) - 5) < 1e-5f && scalblnf(one, 3) == 8 && __finitef(one) && !__finite(INFINITY * one),
        __cvta_shared_to_generic(__cvta_generic_to_shared(&cell)) == &cell,
#if CUDART_VERSION >= 12080
        __nv_bswap16(one) == 0x100 && __nv_bswap32(0x01020304 * one) == 0x04030201 && __nv_bswap64(one) == 1ull << 56,
#endif
    };
    for (unsigned i = 0; i < sizeof(checks); ++i) *out |= !checks[i] << i;
}
