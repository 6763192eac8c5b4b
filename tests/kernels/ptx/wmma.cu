// Writes out where each fragment keeps each element, and the products of every shape and type.
#include <cuda_bf16.h>
#include <mma.h>
using namespace nvcuda::wmma;

// The leading dimension of every matrix.
constexpr int STRIDE = 32;

template <class T> __device__ T number(int value) { return T(float(value)); }

template <class T, class F> __device__ const T* matrix(void* memory, F element) {
    __syncwarp();
    for (int i = threadIdx.x; i < STRIDE * STRIDE; i += 32) ((T*)memory)[i] = number<T>(element(i / STRIDE, i % STRIDE));
    __syncwarp();
    return (T*)memory;
}

template <class Fragment> __device__ void write(int*& out, const Fragment& fragment) {
    for (int i = 0; i < fragment.num_elements; ++i, out += 32) out[threadIdx.x] = int(float(fragment.x[i]));
}

// `Use` is the element type of the fragments, and `T` that of memory.
template <int M, int N, int K, class Use, class T, class Sum, class LayoutA, class LayoutB>
__device__ void check(int*& out, void* memory, layout_t layout) {
    fragment<matrix_a, M, N, K, Use, LayoutA> a;
    fragment<matrix_b, M, N, K, Use, LayoutB> b;
    fragment<accumulator, M, N, K, Sum> c, d;
    const auto line = [](int line, int) { return line; };
    const auto place = [](int, int place) { return place; };
    load_matrix_sync(a, matrix<T>(memory, line), STRIDE), write(out, a);
    load_matrix_sync(a, matrix<T>(memory, place), STRIDE), write(out, a);
    load_matrix_sync(b, matrix<T>(memory, line), STRIDE), write(out, b);
    load_matrix_sync(b, matrix<T>(memory, place), STRIDE), write(out, b);
    load_matrix_sync(c, matrix<Sum>(memory, [](int line, int place) { return 32 * line + place; }), STRIDE, layout), write(out, c);

    load_matrix_sync(a, matrix<T>(memory, [](int line, int place) { return (line * 7 + place * place) % 5; }), STRIDE);
    load_matrix_sync(b, matrix<T>(memory, [](int line, int place) { return (line * line + place * 3) % 7; }), STRIDE);
    mma_sync(d, a, b, c);
    fill_fragment(a, number<T>(1));
    mma_sync(d, a, b, d);
    matrix<Sum>(memory, [](int, int) { return 0; });
    store_matrix_sync((Sum*)memory, d, STRIDE, layout);
    __syncwarp();
    for (int i = 0; i < (layout == mem_row_major ? M : N); ++i, out += 32) out[threadIdx.x] = int(float(((Sum*)memory)[STRIDE * i + threadIdx.x]));
}

template <int M, int N> __device__ void check_shape(int*& out, void* memory) {
    check<M, N, 16, __half, __half, float, row_major, col_major>(out, memory, mem_row_major);
    check<M, N, 16, __half, __half, __half, col_major, row_major>(out, memory, mem_col_major);
    check<M, N, 16, __nv_bfloat16, __nv_bfloat16, float, row_major, row_major>(out, memory, mem_col_major);
    check<M, N, 16, signed char, signed char, int, row_major, col_major>(out, memory, mem_row_major);
    check<M, N, 16, unsigned char, unsigned char, int, col_major, col_major>(out, memory, mem_row_major);
}

// One warp. `out[0]` gets the number of words.
extern "C" __global__ void fragments(int* start) {
    __shared__ __align__(32) double memory[STRIDE * STRIDE];
    int* out = start + 1;
    check_shape<16, 16>(out, memory);
    check_shape<32, 8>(out, memory);
    check_shape<8, 32>(out, memory);
    check<16, 16, 8, precision::tf32, float, float, row_major, col_major>(out, memory, mem_row_major);
    check<8, 8, 4, double, double, double, row_major, col_major>(out, memory, mem_row_major);
    out[threadIdx.x] = __float_as_int(__float_to_tf32(1 + threadIdx.x / 4096.0f));
    *start = int(out + 32 - start);
}
