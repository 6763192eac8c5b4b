// Products of few rows, where each row of `b` is contiguous: weights stored as [inputs, outputs], and attention's values.
//
// A row of the output is a sum of scaled rows of `b`. A block computes ROWS rows of a strip that is a chunk wide for
// each lane of a group. The block's groups share out the depth, and then add up their sums by shuffles and through
// shared memory. The grid's axes are strips, rows and matrices.
#pragma once
#include "product.cuh"

enum { AXPY_MAX_THREADS = 512, AXPY_MAX_LANES = 8 };

// Adds every `groups`-th row of one chunk of `b`, from row `first` on. STEPS rows are loaded before any is used.
template <int ROWS, int STEPS>
__device__ __forceinline__ void axpy_chunks(Sum (&sums)[ROWS][CHUNK], const Left* (&a)[ROWS], const Right* b,
                                            const Product& p, unsigned first, unsigned groups) {
#pragma unroll 1
    for (; first < p.depth; first += STEPS * groups) {
        Chunk<RIGHT_FORMAT> chunks[STEPS];
        Sum factors[STEPS][ROWS];
#pragma unroll
        for (int step = 0; step < STEPS; ++step) {
            // A step past the end loads the first row again, so that no load is behind a branch.
            const u64 k = first + step * groups < p.depth ? first + step * groups : first;
            chunks[step] = load_right<ROWS>((const Chunk<RIGHT_FORMAT>*)(b + k * p.b.row));
#pragma unroll
            for (int i = 0; i < ROWS; ++i) factors[step][i] = Sum(a[i][k * p.a.column]);
        }
#pragma unroll
        for (int step = 0; step < STEPS; ++step) {
            Sum values[CHUNK];
            chunks[step].widen(values);
            const bool is_inside = first + step * groups < p.depth;
#pragma unroll
            for (int n = 0; n < ROWS * CHUNK; ++n) {
                Sum& sum = sums[n / CHUNK][n % CHUNK];
                const Sum next = multiply_add(factors[step][n / CHUNK], values[n % CHUNK], sum);
                sum = is_inside ? next : sum;
            }
        }
    }
}

// The same sums in the same order, for any alignment, and for a chunk that has only `width` columns.
template <int ROWS>
__device__ __forceinline__ void axpy_elements(Sum (&sums)[ROWS][CHUNK], const Left* (&a)[ROWS], const Right* b,
                                              const Product& p, unsigned first, unsigned groups, unsigned width) {
#pragma unroll 1
    for (u64 k = first; k < p.depth; k += groups) {
#pragma unroll
        for (int j = 0; j < CHUNK; ++j) {
            const Sum value = Sum(b[k * p.b.row + min((unsigned)j, width - 1)]);
#pragma unroll
            for (int i = 0; i < ROWS; ++i) sums[i][j] = multiply_add(Sum(a[i][k * p.a.column]), value, sums[i][j]);
        }
    }
}

template <int ROWS, int STEPS>
__device__ __forceinline__ void axpy(const Destination& c, const Product& p, const Left* a, const Right* b) {
    __shared__ Sum warp_sums[AXPY_MAX_THREADS / WARP][ROWS * AXPY_MAX_LANES * CHUNK];
    const unsigned lanes = 1u << p.log_lanes;
    const unsigned lane = threadIdx.x & (lanes - 1);
    const unsigned group = threadIdx.x >> p.log_lanes;
    const unsigned groups = blockDim.x >> p.log_lanes;
    const unsigned strip_width = lanes * CHUNK;
    const bool has_chunks = p.b.matrix % CHUNK == 0 && is_aligned(b, p.b.row);

    for (unsigned matrix = blockIdx.z; matrix < p.batch; matrix += gridDim.z) {
        for (unsigned row = blockIdx.y * ROWS; row < p.rows; row += gridDim.y * ROWS) {
            for (unsigned strip = blockIdx.x * strip_width; strip < p.columns; strip += gridDim.x * strip_width) {
                const unsigned column = strip + lane * CHUNK;
                // A row past the edge repeats the last one, and is not stored.
                const Left* a_rows[ROWS];
#pragma unroll
                for (int i = 0; i < ROWS; ++i) a_rows[i] = a + matrix * p.a.matrix + (u64)min(row + i, p.rows - 1) * p.a.row;
                const Right* b_chunk = b + matrix * p.b.matrix + column;

                Sum sums[ROWS][CHUNK] = {};
                if (has_chunks && column + CHUNK <= p.columns) {
                    axpy_chunks<ROWS, STEPS>(sums, a_rows, b_chunk, p, group, groups);
                } else if (column < p.columns) {
                    axpy_elements<ROWS>(sums, a_rows, b_chunk, p, group, groups, p.columns - column);
                }
#pragma unroll 1
                for (unsigned flip = WARP / 2; flip >= lanes; flip /= 2) {
#pragma unroll
                    for (int n = 0; n < ROWS * CHUNK; ++n) {
                        Sum& sum = sums[n / CHUNK][n % CHUNK];
                        sum += __shfl_xor_sync(~0u, sum, flip);
                    }
                }
                if (threadIdx.x % WARP < lanes) {
#pragma unroll
                    for (int n = 0; n < ROWS * CHUNK; ++n) {
                        warp_sums[threadIdx.x / WARP][n / CHUNK * strip_width + lane * CHUNK + n % CHUNK] = sums[n / CHUNK][n % CHUNK];
                    }
                }
                __syncthreads();
                for (unsigned own = threadIdx.x; own < ROWS * strip_width; own += blockDim.x) {
                    Sum sum = 0;
#pragma unroll 4
                    for (unsigned warp = 0; warp < blockDim.x / WARP; ++warp) sum += warp_sums[warp][own];
                    const unsigned own_row = row + (own / CHUNK >> p.log_lanes);
                    const unsigned own_column = strip + (own & (strip_width - 1));
                    if (own_row < p.rows && own_column < p.columns) store(c, p, matrix, own_row, own_column, sum);
                }
                __syncthreads();
            }
        }
    }
}
