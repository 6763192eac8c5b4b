// Arithmetic that is correctly rounded whatever the options.
#include <cuda_fp16.h>

extern "C" __global__ void floats(const unsigned* in, unsigned* out, unsigned n) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    const float a = __uint_as_float(in[2 * i]), b = __uint_as_float(in[2 * i + 1]);
    const float results[] = {
        __fdiv_rn(a, b), __frcp_rn(a), __fsqrt_rn(a), __frsqrt_rn(a),
        __fadd_rn(__fmul_rn(a, b), a), __fsub_rn(b, __fmul_rn(a, a)), __fmaf_rn(a, b, a), __fmaf_ieee_rn(a, b, b),
    };
    for (int k = 0; k < 8; k++) out[8 * i + k] = __float_as_uint(results[k]);
}

extern "C" __global__ void doubles(const unsigned* in, unsigned* out, unsigned n) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    const double a = ((const double*)in)[2 * i], b = ((const double*)in)[2 * i + 1];
    const double results[] = {
        a / b, 1 / a, sqrt(a), b / 3, __ddiv_rn(b, a), __drcp_rn(b), __dsqrt_rn(b),
        __dadd_rn(__dmul_rn(a, b), a), __dsub_rn(b, __dmul_rn(a, a)), __fma_rn(a, b, a),
    };
    for (int k = 0; k < 10; k++) ((double*)out)[10 * i + k] = results[k];
}

// The stores are volatile, since AMD's compiler would otherwise merge the two sums into one packed instruction.
extern "C" __global__ void clamped_halves(const unsigned* in, volatile unsigned* out, unsigned n) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    const __half2 pair = __floats2half2_rn(__uint_as_float(in[2 * i]), __uint_as_float(in[2 * i + 1]));
    const __half a = __low2half(pair), b = __high2half(pair);
    out[2 * i] = __half_as_ushort(__hfma_sat(a, b, a));
    out[2 * i + 1] = __half_as_ushort(__hmin(__hmax(__hfma(a, b, b), __half(0.0f)), __half(1.0f)));
}

// Each product has a single use, so that the compiler is free to merge the product with its conversion.
extern "C" __global__ void narrowed_products(const unsigned* in, unsigned* out, unsigned n) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    const volatile float* row = (const float*)in + 2 * i;
    const __half2 pair = __floats2half2_rn(row[0] * row[1], row[1] * -row[0]);
    out[5 * i] = __half_as_ushort(__float2half(row[0] * row[1]));
    out[5 * i + 1] = __half_as_ushort(__half(row[0] * row[1]));
    out[5 * i + 2] = __half_as_ushort(__low2half(pair));
    out[5 * i + 3] = __half_as_ushort(__hneg(__high2half(pair)));
    out[5 * i + 4] = __half_as_ushort(__float2half(__half2float(__float2half(row[0])) * row[1]));
}
