// Long enough for every child to start meanwhile.
extern "C" __global__ void slowly_set(unsigned* x, unsigned* y, unsigned value) {
    for (long long start = clock64(); clock64() - start < 2000000;) __nanosleep(20000);
    *x = value;
    *y = value;
}

// Only `table` is read at the same address by every thread.
extern "C" __global__ void scale(unsigned* out, const unsigned* table, const unsigned* x) {
    const unsigned factor = *table;
    out[threadIdx.x] = factor == 0 ? 0 : factor * x[threadIdx.x];
}

// Each thread writes six numbers that tell where it is.
extern "C" __global__ void locate(unsigned* out) {
    const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
    unsigned* own = out + 6 * (block * blockDim.x * blockDim.y + thread);
    own[0] = threadIdx.x;
    own[1] = blockDim.x;
    own[2] = blockIdx.z;
    own[3] = gridDim.z;
    own[4] = threadIdx.y;
    own[5] = __shfl_xor_sync(~0u, thread, 31);
}

extern "C" __global__ void reverse(unsigned* out) {
    __shared__ unsigned tile[1024];
    tile[threadIdx.x] = threadIdx.x;
    __syncthreads();
    out[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
}
