// The ways in which host code names kernels and variables, and passes arguments.
#include <cuda_fp16.h>

#include <algorithm>
#include <iostream>
#include <vector>

#include "check.h"

__constant__ int table[4] = {1, 2, 3, 4};
namespace state {
static __device__ int counter;
}

struct Span {
    int* start;
    int length;
    __host__ __device__ int& operator[](int i) const { return start[i]; }
    __device__ int lane() const { return __shfl_sync(1, int(threadIdx.x), 0); }
};
enum class Sign { Plus = 1, Minus = -1 };
static __device__ int twice(int x) { return __mul24(x, 2); }
__device__ int (*twice_on_device)(int) = twice;
__device__ constexpr int width() { return 3; }

extern "C" __global__ void set(int* y, int value = 7) { *y = value; }
static __global__ void add(int* y, int, int value) { *y += value; }
__global__ void add(int* y, __half value) { *y += __half2int_rn(value); }
__global__ void by_reference(int& y, const int* optional) { y += optional ? *optional : 100; }
__global__ void in_span(Span span) { span[span.length - 1] = span.lane() + 5; }
__global__ void count_between(const int* begin, const int* end, int* count) { *count = int(end - begin); }
__global__ void call(int (*function)(int), int* y) { *y = function(*y); }
__global__ void look_up(int i) { state::counter += table[i]; }
__global__ void report() { printf("counter %d on %d\n", state::counter, int(threadIdx.x)); }
__global__ void architecture(int* y) {
#ifdef __CUDA_ARCH__
    *y = __CUDA_ARCH__;
#endif
}
namespace {
template <Sign S, int (*F)(int), class T> __global__ void __launch_bounds__(32) apply(T* y) { *y = int(S) * F(*y); }
}
template <int N, class... T> __global__ void sum(int* y, T... terms) { *y = N + (int(terms) + ...); }

// Device variables of a class whose constructors only device code can call.
struct Bits {
    int count;
    __device__ Bits() {}
    __device__ explicit Bits(float x) : count(__popc(__float_as_int(__fsqrt_rn(x)))) {}
};
__device__ Bits bits[2];
__global__ void count_bits(int* y) { *y = (bits[1] = Bits(1.0f)).count; }

// Constructors run before `main` in the order of their priorities, and may wait for the device.
static int* first_allocation;
static struct Output {
    int* y = first_allocation;
    Output() { set<<<1, 1>>>(y, read_back(y)); }
} output;
__attribute__((constructor(1000))) static void second() { set<<<1, 1>>>(first_allocation); }
__attribute__((constructor(200))) static void first() { OK(cudaMalloc(&first_allocation, 2 * sizeof(int))); }

static int launch_and_give(int* y, int value) {
    set<<<1, 1>>>(y, value);
    return value;
}

int main(int argc, char** argv) {
    int* y = output.y;
    EXPECT(read_back(y) == 7);
    add<<<1, 1>>>(y, 0, launch_and_give(y, 10));
    add << <1, 1 >> > (y, __float2half(3.0f));
    by_reference<<<1, 1>>>(*y, nullptr);
    EXPECT(read_back(y) == 123);
    apply<Sign::Minus, twice><<<1, 1>>>(y);
    EXPECT(read_back(y) == -246);
    sum<width()><<<1, 1>>>(y, 'a', 2.5, short(1));
    EXPECT(read_back(y) == 103);
    in_span<<<1, 1>>>(Span{y, 2});
    count_between<<<1, 1>>>(y, y + 2, y);
    EXPECT(read_back(y) == 2 && read_back(y + 1) == 5);

    count_bits<<<1, 1>>>(y);
    EXPECT(read_back(y) == 7);

    void (*pointer)(int*, int) = set;
    pointer<<<1, 1>>>(y, 1);
    EXPECT(read_back(y) == 1);
    int value = 2;
    void* arguments[] = {&y, &value};
    OK(cudaLaunchKernel((const void*)set, 1, 1, arguments));
    EXPECT(read_back(y) == 2);
    cudaLaunchConfig_t config = {1, 1};
    OK(cudaLaunchKernelEx(&config, set, y, 3.9));
    EXPECT(read_back(y) == 3);

    int (*function)(int);
    OK(cudaMemcpyFromSymbol(&function, twice_on_device, sizeof(function)));
    call<<<1, 1>>>(function, y);
    EXPECT(read_back(y) == 6);

    const int thirty = 30;
    OK(cudaMemcpyToSymbol(table, &thirty, sizeof(int), 2 * sizeof(int)));
    OK(cudaMemcpyToSymbol(state::counter, &thirty, sizeof(int)));
    look_up<<<1, 1>>>(2);
    look_up<<<1, 1>>>(3);
    OK(cudaMemcpyFromSymbol(&value, state::counter, sizeof(int)));
    EXPECT(value == 64);
    FAILS(cudaErrorInvalidValue, cudaMemcpyToSymbol(table, &thirty, sizeof(int), sizeof(table)));
    FAILS(cudaErrorInvalidSymbol, cudaMemcpyToSymbol(value, &thirty, sizeof(int)));

    cudaDeviceProp properties;
    OK(cudaGetDeviceProperties(&properties, 0));
    architecture<<<1, 1>>>(y);
    EXPECT(read_back(y) == 100 * properties.major + 10 * properties.minor);
    OK(cudaGetLastError());

    std::cout << "arguments";
    for (char* argument : std::vector<char*>(argv + 1, argv + argc)) std::cout << ' ' << argument;
    std::cout << std::endl;
    report<<<1, 1>>>();
    return max(argc, 2);
}
