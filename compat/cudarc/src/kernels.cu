// What cuBLAS and cuRAND have beyond Twinlane's products and random fills. Each kernel takes any grid, but for `sum_of_magnitudes`.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

typedef unsigned long long u64;

#define FOR_EACH(index, count) \
    for (u64 index = blockIdx.x * (u64)blockDim.x + threadIdx.x; index < count; index += gridDim.x * (u64)blockDim.x)

// Takes one block of 256 threads, so that the order of the sum is the same on every device.
template <class T> __global__ void sum_of_magnitudes(T* sum, const T* x, u64 count, u64 step) {
    __shared__ T sums[256];
    T own = 0;
    FOR_EACH(index, count) own += fabs(x[index * step]);
    sums[threadIdx.x] = own;
    for (unsigned width = 128; width > 0; width /= 2) {
        __syncthreads();
        if (threadIdx.x < width) sums[threadIdx.x] += sums[threadIdx.x + width];
    }
    if (threadIdx.x == 0) *sum = sums[0];
}

// Twinlane's uniform numbers include 0 and not 1, and cuRAND's the reverse.
template <class T> __global__ void one_minus(T* x, u64 count) {
    FOR_EACH(index, count) x[index] = 1 - x[index];
}

template <class T> __global__ void exponential(T* x, u64 count) {
    FOR_EACH(index, count) x[index] = exp(x[index]);
}

enum { NONE, RELU, GELU };

// `c` is a batch of column-major matrices. `bias` has a number for each row, and may be null.
template <class T>
__global__ void epilogue(T* c, const T* bias, u64 count, u64 rows, u64 columns, u64 leading, u64 c_stride, u64 bias_stride, int activation) {
    FOR_EACH(index, count) {
        u64 row = index % rows;
        u64 matrix = index / rows / columns;
        T& element = c[matrix * c_stride + index / rows % columns * leading + row];
        float x = float(element) + (bias ? float(bias[matrix * bias_stride + row]) : 0.0f);
        if (activation == RELU) x = fmaxf(x, 0.0f);
        if (activation == GELU) x = 0.5f * x * (1.0f + tanhf(0.7978845608f * (x + 0.044715f * x * x * x)));
        element = T(x);
    }
}
