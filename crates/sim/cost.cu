// Times three kernels, for the cost of the kernel checks that docs/benchmark.md states.
// Each figure is the least CPU time of three runs.
#include <cstdio>
#include <ctime>

constexpr int N = 256, TILE = 16, COUNT = 1 << 20;

__global__ void axpy(float* y, const float* x) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] += 2 * x[i];
}

__global__ void sum(float* total, const float* x) {
    float value = x[blockIdx.x * blockDim.x + threadIdx.x];
    for (int step = 16; step > 0; step /= 2) value += __shfl_down_sync(~0u, value, step);
    if (threadIdx.x % 32 == 0) atomicAdd(total, value);
}

__global__ void product(float* c, const float* x) {
    __shared__ float a[TILE][TILE], b[TILE][TILE];
    const int row = blockIdx.y * TILE + threadIdx.y, column = blockIdx.x * TILE + threadIdx.x;
    float value = 0;
    for (int k = 0; k < N; k += TILE) {
        a[threadIdx.y][threadIdx.x] = x[row * N + k + threadIdx.x];
        b[threadIdx.y][threadIdx.x] = x[(k + threadIdx.y) * N + column];
        __syncthreads();
        for (int i = 0; i < TILE; ++i) value += a[threadIdx.y][i] * b[i][threadIdx.x];
        __syncthreads();
    }
    c[row * N + column] = value;
}

template <class F> void measure(const char* name, F launch) {
    double best = 1e9;
    for (int round = 0; round < 3; ++round) {
        const std::clock_t start = std::clock();
        launch();
        cudaDeviceSynchronize();
        const double took = 1000.0 * (std::clock() - start) / CLOCKS_PER_SEC;
        if (took < best) best = took;
    }
    printf("%s: %.1f ms\n", name, best);
}

int main() {
    float *x, *y;
    for (float** buffer : {&x, &y}) {
        cudaMalloc(buffer, COUNT * sizeof(float));
        cudaMemset(*buffer, 0, COUNT * sizeof(float));
    }
    measure("axpy", [&] { axpy<<<COUNT / 256, 256>>>(y, x); });
    measure("sum", [&] { sum<<<COUNT / 256, 256>>>(y, x); });
    measure("product", [&] { product<<<dim3(N / TILE, N / TILE), dim3(TILE, TILE)>>>(y, x); });
}
