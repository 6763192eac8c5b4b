// What host code gets of nvcc's math functions, cuBLAS, cuRAND and Thrust.
#include <cublas_v2.h>
#include <curand.h>
#include <thrust/device_vector.h>
#include <thrust/host_vector.h>
#include <thrust/scan.h>
#include <thrust/sequence.h>

#include "check.h"
#include "sm_35_intrinsics.h"

constexpr int FUNCTIONS = 9;

__host__ __device__ void evaluate(double x, double* y) {
    const double values[FUNCTIONS] = {sinpi(9 * x), cospi(9 * x), erfinv(x), erfcinv(1 + x), erfcinv(pow(x, 40)),
                                      erfcx(200 * x * x), normcdf(x), normcdfinv(x * x), rcbrt(x)};
    memcpy(y, values, sizeof(values));
}
__global__ void evaluate_on_device(double x, double* y) { evaluate(x, y); }
__global__ void twice(int* y) { y[threadIdx.x] *= 2; }

static void math() {
    thrust::device_vector<double> on_device(FUNCTIONS);
    for (double x : {-0.9, -0.01, 0.3, 0.75}) {
        double y[FUNCTIONS];
        evaluate(x, y);
        evaluate_on_device<<<1, 1>>>(x, on_device.data().get());
        for (int i = 0; i < FUNCTIONS; ++i) EXPECT(fabs(y[i] - on_device[i]) <= 1e-12 * fabs(y[i]));
    }
    EXPECT(sinpif(3) == 0 && isinf(erfinv(1)) && isnan(erfcinv(3)));
}

static void vectors() {
    thrust::device_vector<int> numbers(3);
    thrust::sequence(numbers.begin(), numbers.end(), 1);
    numbers.resize(5, 9);
    numbers[3] = numbers[0];
    twice<<<1, 2>>>(thrust::raw_pointer_cast(&numbers[1]));
    const thrust::device_vector<int> copied = numbers;
    thrust::host_vector<int> on_host = copied;
    EXPECT(on_host == std::vector<int>({1, 4, 6, 1, 9}));

    const int* before = numbers.data().get();
    on_host[0] = 7;
    numbers = on_host;
    EXPECT(numbers.data().get() == before && numbers.front() == 7 && copied.front() == 1);
    thrust::fill(numbers.begin() + 1, numbers.end() - 1, 0);
    thrust::copy(numbers.begin(), numbers.end(), on_host.begin());
    EXPECT(on_host == std::vector<int>({7, 0, 0, 0, 9}));

    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    twice<<<1, 5, 0, stream>>>(numbers.data().get());
    EXPECT(thrust::inclusive_scan(thrust::cuda::par.on(stream), numbers.begin(), numbers.end(), numbers.begin()) - numbers.end() == 0);
    EXPECT(thrust::host_vector<int>(numbers) == std::vector<int>({14, 14, 14, 14, 32}));
    thrust::exclusive_scan(copied.begin(), copied.end(), numbers.begin(), 10);
    EXPECT(thrust::host_vector<int>(numbers) == std::vector<int>({10, 11, 15, 21, 22}));
    cudaStreamDestroy(stream);
}

static void half_products() {
    // `a` is a row of two with a gap, and `b` a column.
    const __half start[] = {2.0f, 99.0f, 3.0f, /* b */ 4.0f, 5.0f};
    const __half half_one = 1.0f;
    const float alpha = 2, beta = 0;
    __half *a, c;
    cublasHandle_t blas;
    OK(cudaMalloc(&a, 5 * sizeof(__half)));
    EXPECT(!cublasCreate(&blas) && !cublasSetVector(2, 2, start, 2, a, 1) && !cublasSetMatrix(2, 1, 2, start + 3, 2, a + 2, 2));
    const auto multiply = [&](cudaDataType c_type) {
        return cublasGemmEx(blas, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 2, &alpha, a, CUDA_R_16F, 1, a + 2, CUDA_R_16F, 2, &beta,
                            a + 4, c_type, 1, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    };
    EXPECT(multiply(CUDA_R_16F) == CUBLAS_STATUS_SUCCESS);
    EXPECT(!cublasHgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 2, &half_one, a, 1, a + 2, 2, &half_one, a + 4, 1));
    EXPECT(!cublasGetVector(1, 2, a + 4, 1, &c, 1) && float(c) == 69);
    EXPECT(multiply(CUDA_R_32F) == CUBLAS_STATUS_NOT_SUPPORTED && cudaGetLastError() == cudaErrorNotSupported);
}

template <class T> static double mean(const thrust::host_vector<T>& values) {
    double sum = 0;
    for (T value : values) sum += value;
    return sum / values.size();
}

static void random_numbers() {
    constexpr int COUNT = 4096;
    thrust::device_vector<float> first(COUNT), second(COUNT);
    thrust::device_vector<double> normal(COUNT);
    curandGenerator_t generator;
    EXPECT(!curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_DEFAULT) && !curandSetPseudoRandomGeneratorSeed(generator, 5));
    EXPECT(!curandGenerateUniform(generator, first.data().get(), COUNT) && !curandGenerateUniform(generator, second.data().get(), COUNT));
    EXPECT(!curandGenerateNormalDouble(generator, normal.data().get(), COUNT, 10, 2));
    EXPECT(fabs(mean<float>(first) - 0.5) < 0.02 && fabs(mean<double>(normal) - 10) < 0.15 && first[0] != second[0]);

    const float last = second[1];
    EXPECT(!curandSetPseudoRandomGeneratorSeed(generator, 5) && !curandGenerateUniform(generator, second.data().get(), 1));
    EXPECT(first[0] == second[0] && second[1] == last);
    EXPECT(curandGenerateUniform(generator, first.data().get(), COUNT + 1) == CURAND_STATUS_LAUNCH_FAILURE);
    EXPECT(cudaGetLastError() == cudaErrorInvalidValue && !curandDestroyGenerator(generator));
}

int main() {
    math();
    vectors();
    half_products();
    random_numbers();
    puts("passed");
}
