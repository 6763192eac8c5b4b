// Products of few rows, where each column of `b` is contiguous: weights stored as [outputs, inputs], and attention's keys.
//
// A group of lanes computes ROWS x COLUMNS dot products. Each lane sums every so many chunks, and shuffles add the
// lanes' sums. The grid's axes are columns, rows and matrices.
#pragma once
#include "product.cuh"

// Adds a lane's share of the dot products to `sums`. STEPS chunks of each line are loaded before any is used.
template <int ROWS, int COLUMNS, int STEPS>
__device__ __forceinline__ void dot_chunks(Sum (&sums)[ROWS][COLUMNS], const Left* (&a)[ROWS], const Right* (&b)[COLUMNS],
                                           unsigned chunks, unsigned lane, unsigned lanes) {
#pragma unroll 1
    for (unsigned first = lane; first < chunks; first += STEPS * lanes) {
        Chunk<LEFT_FORMAT> a_chunks[STEPS][ROWS];
        Chunk<RIGHT_FORMAT> b_chunks[STEPS][COLUMNS];
#pragma unroll
        for (int step = 0; step < STEPS; ++step) {
            // A step past the end loads the first chunk again, so that no load is behind a branch.
            const unsigned chunk = first + step * lanes < chunks ? first + step * lanes : first;
#pragma unroll
            for (int j = 0; j < COLUMNS; ++j) b_chunks[step][j] = load_right<ROWS>((const Chunk<RIGHT_FORMAT>*)b[j] + chunk);
#pragma unroll
            for (int i = 0; i < ROWS; ++i) a_chunks[step][i] = ((const Chunk<LEFT_FORMAT>*)a[i])[chunk];
        }
#pragma unroll
        for (int step = 0; step < STEPS; ++step) {
            const bool is_inside = first + step * lanes < chunks;
#pragma unroll
            for (int i = 0; i < ROWS; ++i) {
#pragma unroll
                for (int j = 0; j < COLUMNS; ++j) {
                    Sum x[CHUNK], y[CHUNK];
                    a_chunks[step][i].widen(x);
                    b_chunks[step][j].widen(y);
                    Sum sum = sums[i][j];
#pragma unroll
                    for (int k = 0; k < CHUNK; ++k) sum = multiply_add(x[k], y[k], sum);
                    sums[i][j] = is_inside ? sum : sums[i][j];
                }
            }
        }
    }
}

// The same sums in the same order, for any alignment and depth.
template <int ROWS, int COLUMNS>
__device__ __forceinline__ void dot_elements(Sum (&sums)[ROWS][COLUMNS], const Left* (&a)[ROWS], const Right* (&b)[COLUMNS],
                                             const Product& p, unsigned lane, unsigned lanes) {
#pragma unroll 1
    for (unsigned first = lane * CHUNK; first < p.depth; first += lanes * CHUNK) {
        const unsigned end = min(first + CHUNK, p.depth);
#pragma unroll 2
        for (unsigned k = first; k < end; ++k) {
#pragma unroll
            for (int i = 0; i < ROWS; ++i) {
#pragma unroll
                for (int j = 0; j < COLUMNS; ++j) sums[i][j] = multiply_add(Sum(a[i][(u64)k * p.a.column]), Sum(b[j][k]), sums[i][j]);
            }
        }
    }
}

template <int ROWS, int COLUMNS, int STEPS>
__device__ __forceinline__ void dot(const Destination& c, const Product& p, const Left* a, const Right* b) {
    const unsigned lanes = 1u << p.log_lanes;
    const unsigned lane = threadIdx.x & (lanes - 1);
    const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
    // A warp's groups go round the loops together, since they shuffle together.
    const unsigned warp_start = (thread / WARP * WARP >> p.log_lanes) * COLUMNS;
    const unsigned group_offset = (thread % WARP >> p.log_lanes) * COLUMNS;
    const unsigned grid_columns = (gridDim.x * blockDim.x >> p.log_lanes) * COLUMNS;
    const bool has_chunks = p.depth % CHUNK == 0 && p.a.column == 1 && (p.a.matrix | p.b.matrix) % CHUNK == 0 &&
                            is_aligned(a, ROWS == 1 && p.rows == 1 ? 0 : p.a.row) && is_aligned(b, p.b.column);

    for (unsigned matrix = blockIdx.z; matrix < p.batch; matrix += gridDim.z) {
        for (unsigned row = blockIdx.y * ROWS; row < p.rows; row += gridDim.y * ROWS) {
            for (unsigned warp_column = warp_start; warp_column < p.columns; warp_column += grid_columns) {
                const unsigned column = warp_column + group_offset;
                // A row or column past the edge repeats the last one, and is not stored.
                const Left* a_rows[ROWS];
                const Right* b_columns[COLUMNS];
#pragma unroll
                for (int i = 0; i < ROWS; ++i) a_rows[i] = a + matrix * p.a.matrix + (u64)min(row + i, p.rows - 1) * p.a.row;
#pragma unroll
                for (int j = 0; j < COLUMNS; ++j) b_columns[j] = b + matrix * p.b.matrix + (u64)min(column + j, p.columns - 1) * p.b.column;

                Sum sums[ROWS][COLUMNS] = {};
                if (has_chunks) {
                    dot_chunks<ROWS, COLUMNS, STEPS>(sums, a_rows, b_columns, p.depth / CHUNK, lane, lanes);
                } else {
                    dot_elements<ROWS, COLUMNS>(sums, a_rows, b_columns, p, lane, lanes);
                }
#pragma unroll 1
                for (unsigned flip = lanes / 2; flip; flip /= 2) {
#pragma unroll
                    for (int n = 0; n < ROWS * COLUMNS; ++n) {
                        Sum& sum = sums[n / COLUMNS][n % COLUMNS];
                        sum += __shfl_xor_sync(~0u, sum, flip);
                    }
                }
                // Every lane of the group now has every sum, so the lanes share the stores.
#pragma unroll 1
                for (unsigned own = lane; own < ROWS * COLUMNS; own += lanes) {
                    Sum sum = sums[0][0];
#pragma unroll
                    for (int n = 1; n < ROWS * COLUMNS; ++n) sum = own == n ? sums[n / COLUMNS][n % COLUMNS] : sum;
                    const unsigned own_row = row + own / COLUMNS;
                    const unsigned own_column = column + own % COLUMNS;
                    if (own_row < p.rows && own_column < p.columns) store(c, p, matrix, own_row, own_column, sum);
                }
            }
        }
    }
}
