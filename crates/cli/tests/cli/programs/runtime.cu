// The runtime API. Each function checks one part, and the program exits at the first difference from CUDA.
#include <cooperative_groups.h>
#include <cublas_v2.h>

#include <cstring>
#include <thread>
#include <vector>

#include "check.h"

__global__ void step(int* y, int factor, int term) { y[threadIdx.x] = y[threadIdx.x] * factor + term; }

// Twinlane cannot see what this kernel writes, so only the streams' own order holds for it.
__global__ void step_unseen(unsigned long long address, int factor, int term) {
    int* y = reinterpret_cast<int*>(address);
    *y = *y * factor + term;
}

__global__ void rotate(int* y) {
    const int next = y[(blockIdx.x + 1) % gridDim.x];
    cooperative_groups::this_grid().sync();
    y[blockIdx.x] = next;
}

static int* new_ints(int count) {
    int* y;
    OK(cudaMalloc(&y, count * sizeof(int)));
    OK(cudaMemset(y, 0, count * sizeof(int)));
    return y;
}

static void memory() {
    int *pinned, *managed, *scratch, *y = new_ints(4);
    OK(cudaMallocHost(&pinned, 16));
    OK(cudaMallocManaged(&managed, 16));
    OK(cudaMallocAsync(&scratch, 16, 0));
    const int start[4] = {1, 2, 3, 4};
    OK(cudaMemcpy(pinned, start, 16, cudaMemcpyHostToHost));
    OK(cudaMemcpyAsync(scratch, pinned, 16, cudaMemcpyHostToDevice));
    OK(cudaMemcpyAsync(y, scratch, 16, cudaMemcpyDefault));
    OK(cudaFreeAsync(scratch, 0));
    step<<<1, 2>>>(y + 2, 10, 0);
    OK(cudaMemcpy(managed, y, 16, cudaMemcpyDeviceToHost));
    step<<<1, 4>>>(managed, 1, 1);
    OK(cudaMemset(managed, 0, 4));
    EXPECT(managed[0] == 0 && managed[1] == 3 && managed[3] == 41);

    cudaPointerAttributes found;
    for (auto [at, type] : {std::pair<const void*, cudaMemoryType>{y + 1, cudaMemoryTypeDevice}, {pinned, cudaMemoryTypeHost},
                            {managed + 3, cudaMemoryTypeManaged}, {start, cudaMemoryTypeUnregistered}}) {
        OK(cudaPointerGetAttributes(&found, at));
        EXPECT(found.type == type);
    }
    FAILS(cudaErrorInvalidValue, cudaMemcpy(y + 1, start, 16, cudaMemcpyHostToDevice));
    FAILS(cudaErrorInvalidValue, cudaFree(y + 1));
    FAILS(cudaErrorInvalidValue, cudaFree(pinned));
    FAILS(cudaErrorMemoryAllocation, cudaMalloc(&scratch, size_t(1) << 50));
    OK(cudaFreeHost(pinned));
    OK(cudaFree(managed));
    OK(cudaFree(y));
    FAILS(cudaErrorInvalidValue, cudaFree(y));
    FAILS(cudaErrorInvalidValue, cudaMemcpy(y, start, 16, cudaMemcpyHostToDevice));
}

static void pitches() {
    const char text[3][5] = {"abcd", "efgh", "ijkl"};
    char *rows, result[3][4] = {};
    size_t pitch;
    OK(cudaMallocPitch(&rows, &pitch, 4, 3));
    OK(cudaMemcpy2D(rows, pitch, text, 5, 4, 3, cudaMemcpyHostToDevice));
    OK(cudaMemset2D(rows + 2, pitch, '.', 1, 2));
    OK(cudaMemcpy2D(result, 4, rows + 1, pitch, 3, 3, cudaMemcpyDeviceToHost));
    EXPECT(memcmp(result, "b.d\0f.h\0jkl", 12) == 0);
    FAILS(cudaErrorInvalidPitchValue, cudaMemcpy2D(result, 2, rows, pitch, 3, 3, cudaMemcpyDeviceToHost));
}

static void volumes() {
    const char text[2][3][4] = {{"abc", "def", "ghi"}, {"jkl", "mno", "pqr"}};
    char result[2][2][2];
    cudaPitchedPtr volume;
    OK(cudaMalloc3D(&volume, make_cudaExtent(4, 3, 2)));
    cudaMemcpy3DParms copy = {};
    copy.srcPtr = make_cudaPitchedPtr((void*)text, 4, 4, 3);
    copy.dstPtr = volume;
    copy.extent = make_cudaExtent(4, 3, 2);
    copy.kind = cudaMemcpyDefault;
    OK(cudaMemcpy3D(&copy));
    OK(cudaMemset3D(volume, '.', make_cudaExtent(2, 2, 2)));
    copy.srcPtr = volume;
    copy.srcPos = make_cudaPos(1, 1, 0);
    copy.dstPtr = make_cudaPitchedPtr(result, 2, 2, 2);
    copy.extent = make_cudaExtent(2, 2, 2);
    OK(cudaMemcpy3D(&copy));
    EXPECT(memcmp(result, ".fhi.oqr", 8) == 0);
}

static void limits() {
    size_t heap;
    OK(cudaDeviceGetLimit(&heap, cudaLimitMallocHeapSize));
    OK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 8 << 20));
    FAILS(cudaErrorUnsupportedLimit, cudaDeviceSetLimit(cudaLimitMallocHeapSize, heap + 1));
}

static void products() {
    // Column-major: `a` is 2 by 3, and `b` is stored as 2 by 3 with a gap after each column.
    const float start[] = {1, 4, 2, 5, 3, 6, /* b */ 1, 0, 9, 0, 1, 9, 2, 2, 9, /* c */ 1, 1, 1, 1};
    const float alpha = 2, beta = 10;
    float *a, c[4];
    cublasHandle_t blas;
    OK(cudaMalloc(&a, sizeof(start)));
    OK(cudaMemcpy(a, start, sizeof(start), cudaMemcpyHostToDevice));
    EXPECT(cublasCreate(&blas) == CUBLAS_STATUS_SUCCESS);
    EXPECT(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_T, 2, 2, 3, &alpha, a, 2, a + 6, 3, &beta, a + 15, 2) == CUBLAS_STATUS_SUCCESS);
    OK(cudaMemcpy(c, a + 15, sizeof(c), cudaMemcpyDeviceToHost));
    EXPECT(c[0] == 24 && c[1] == 42 && c[2] == 26 && c[3] == 44);
    EXPECT(cublasDestroy(blas) == CUBLAS_STATUS_SUCCESS);
}

static void bad_launches() {
    int on_host, *y = new_ints(1);
    FAILS(cudaErrorInvalidConfiguration, (step<<<1, 4096>>>(y, 1, 1), cudaPeekAtLastError()));
    EXPECT(strstr(cudaGetErrorString(cudaErrorInvalidConfiguration), "4096 threads"));
    FAILS(cudaErrorInvalidConfiguration, (step<<<0, 1>>>(y, 1, 1), cudaPeekAtLastError()));
    FAILS(cudaErrorInvalidValue, (step<<<1, 1, 1 << 24>>>(y, 1, 1), cudaPeekAtLastError()));
    FAILS(cudaErrorInvalidDevicePointer, (step<<<1, 1>>>(&on_host, 1, 1), cudaPeekAtLastError()));
    FAILS(cudaErrorInvalidResourceHandle, (step<<<1, 1, 0, (cudaStream_t)&on_host>>>(y, 1, 1), cudaPeekAtLastError()));
    FAILS(cudaErrorInvalidDeviceFunction, cudaLaunchKernel((const void*)memory, 1, 1, nullptr));
    FAILS(cudaErrorInvalidDevice, cudaSetDevice(1000));
    EXPECT(read_back(y) == 0);
}

static void default_stream_order() {
    int* y = new_ints(1);
    const auto address = reinterpret_cast<unsigned long long>(y);
    cudaStream_t blocking;
    OK(cudaStreamCreate(&blocking));
    int expected = 0;
    for (int i = 0; i < 18; ++i) {
        const cudaStream_t streams[] = {0, blocking, cudaStreamLegacy, cudaStreamPerThread};
        step_unseen<<<1, 1, 0, streams[i % 4]>>>(address, 2, i);
        expected = expected * 2 + i;
    }
    OK(cudaStreamDestroy(blocking));
    EXPECT(read_back(y) == expected);
    FAILS(cudaErrorInvalidResourceHandle, cudaStreamSynchronize(blocking));
}

static void events_and_host_functions() {
    int* y = new_ints(1);
    const auto address = reinterpret_cast<unsigned long long>(y);
    cudaStream_t streams[2];
    cudaEvent_t start, turn, end;
    for (cudaStream_t& stream : streams) OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    OK(cudaEventCreate(&start));
    OK(cudaEventCreate(&end));
    OK(cudaEventCreateWithFlags(&turn, cudaEventDisableTiming));
    OK(cudaDeviceSynchronize());
    OK(cudaEventRecord(start, streams[0]));
    int expected = 0;
    for (int i = 0; i < 8; ++i) {
        OK(cudaStreamWaitEvent(streams[i % 2], turn));
        step_unseen<<<1, 1, 0, streams[i % 2]>>>(address, 3, i);
        OK(cudaEventRecord(turn, streams[i % 2]));
        expected = expected * 3 + i;
    }

    int may_go = 0;
    const auto hold = [](void* flag) {
        while (!__atomic_load_n(static_cast<int*>(flag), __ATOMIC_ACQUIRE)) std::this_thread::yield();
    };
    OK(cudaLaunchHostFunc(streams[1], hold, &may_go));
    OK(cudaEventRecord(end, streams[1]));
    float milliseconds = -1;
    EXPECT(cudaStreamQuery(streams[1]) == cudaErrorNotReady && cudaEventQuery(end) == cudaErrorNotReady);
    EXPECT(cudaEventElapsedTime(&milliseconds, start, end) == cudaErrorNotReady && cudaGetLastError() == cudaSuccess);
    __atomic_store_n(&may_go, 1, __ATOMIC_RELEASE);
    OK(cudaEventSynchronize(end));
    OK(cudaEventElapsedTime(&milliseconds, start, end));
    EXPECT(milliseconds >= 0 && read_back(y) == expected);
    FAILS(cudaErrorInvalidResourceHandle, cudaEventElapsedTime(&milliseconds, start, turn));
}

static void graphs(bool copies_from_pageable_memory) {
    int* y = new_ints(2);
    int term = 5;
    cudaStream_t stream, side;
    cudaEvent_t event;
    OK(cudaStreamCreate(&stream));
    OK(cudaStreamCreate(&side));
    OK(cudaEventCreate(&event));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    step<<<1, 1, 0, stream>>>(y, 1, 1);
    OK(cudaEventRecord(event, stream));
    OK(cudaStreamWaitEvent(side, event));
    step<<<1, 1, 0, side>>>(y, 10, 0);
    OK(cudaEventRecord(event, side));
    OK(cudaStreamWaitEvent(stream, event));
    if (copies_from_pageable_memory) OK(cudaMemcpyAsync(y + 1, &term, sizeof(int), cudaMemcpyHostToDevice, stream));
    FAILS(cudaErrorStreamCaptureUnsupported, cudaStreamSynchronize(side));
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&executable, graph));
    OK(cudaGraphDestroy(graph));
    EXPECT(read_back(y) == 0);
    term = 6;
    OK(cudaGraphLaunch(executable, stream));
    OK(cudaGraphLaunch(executable, side));
    EXPECT(read_back(y) == 110 && read_back(y + 1) == (copies_from_pageable_memory ? 6 : 0));

    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    step<<<1, 1, 0, stream>>>(y, 1, 3);
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphLaunch(executable, stream));
    cudaGraphExecUpdateResultInfo update;
    OK(cudaGraphExecUpdate(executable, graph, &update));
    OK(cudaGraphLaunch(executable, stream));
    EXPECT(update.result == cudaGraphExecUpdateSuccess && read_back(y) == 1113);
    OK(cudaGraphExecDestroy(executable));
    FAILS(cudaErrorInvalidResourceHandle, cudaGraphExecUpdate(executable, graph, &update));
}

static void occupancy_and_cooperative_launch() {
    int multiprocessors, is_cooperative, blocks, threads, resident;
    cudaFuncAttributes attributes;
    OK(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
    OK(cudaFuncGetAttributes(&attributes, step));
    OK(cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, step, 0, 256));
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, step, threads, 0));
    EXPECT(resident > 0 && blocks == resident * multiprocessors && threads <= 256 && attributes.maxThreadsPerBlock >= threads);
    FAILS(cudaErrorInvalidValue, cudaFuncSetAttribute(step, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 24));

    int* y = new_ints(2);
    void* arguments[] = {&y};
    step<<<1, 1>>>(y, 0, 9);
    OK(cudaDeviceGetAttribute(&is_cooperative, cudaDevAttrCooperativeLaunch, 0));
    if (!is_cooperative) {
        FAILS(cudaErrorNotSupported, cudaLaunchCooperativeKernel(rotate, 2, 1, arguments));
        return;
    }
    OK(cudaLaunchCooperativeKernel(rotate, 2, 1, arguments));
    EXPECT(read_back(y) == 0 && read_back(y + 1) == 9);
    FAILS(cudaErrorCooperativeLaunchTooLarge, cudaLaunchCooperativeKernel(rotate, 1 << 20, 1, arguments));
}

// The last error and the current device are each thread's own. Pinned memory serves every device.
static void threads_and_devices() {
    int count, *pinned, *first = new_ints(1);
    OK(cudaGetDeviceCount(&count));
    OK(cudaMallocHost(&pinned, sizeof(int)));
    step<<<1, 1>>>(first, 0, 4);
    std::thread([&] {
        OK(cudaSetDevice(count - 1));
        int* last = new_ints(1);
        OK(cudaMemcpyPeer(last, count - 1, first, 0, sizeof(int)));
        step<<<1, 1>>>(last, 2, 0);
        OK(cudaMemcpy(pinned, last, sizeof(int), cudaMemcpyDeviceToHost));
        step<<<1, 1>>>(pinned, 1, 1);
        OK(cudaDeviceSynchronize());
        EXPECT(*pinned == 9 && read_back(first) == 4);
        OK(cudaGetLastError());
        EXPECT(cudaSetDevice(-1) == cudaErrorInvalidDevice);
    }).join();
    int device;
    char address[16];
    OK(cudaDeviceGetPCIBusId(address, sizeof(address), 0));
    EXPECT(strlen(address) == strlen("0000:00:00.0"));
    OK(cudaGetLastError());
    OK(cudaGetDevice(&device));
    EXPECT(device == 0);
    OK(cudaDeviceReset());
    FAILS(cudaErrorInvalidValue, cudaFree(first));
}

int main() {
    memory();
    pitches();
    volumes();
    limits();
    products();
    bad_launches();
    default_stream_order();
    events_and_host_functions();
    graphs(false);
    graphs(true);
    occupancy_and_cooperative_launch();
    threads_and_devices();
    puts("passed");
}
