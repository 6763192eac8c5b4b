// The functions of the crate twinlane-cudart. The runtime API is inline code over these, so that a program exports no
// symbol of NVIDIA's runtime.
#pragma once

#include <twinlane/host/types.h>

namespace __tl {

struct file;

struct launch_shape {
    dim3 grid, block;
    size_t shared_memory;
    cudaStream_t stream;
    bool is_cooperative;
};

// A plain copy or fill has one row.
struct rows { size_t width, height; };

// Column-major matrices, as cuBLAS has them.
struct matrices { const void* address; size_t leading_dimension, batch_stride; bool is_transposed; };
enum class element : unsigned char { f32, f64, f16, bf16 };
struct product { matrices a, b, c; size_t m, n, k, batch; double alpha, beta; element type; };

enum class distribution : unsigned char { bits, uniform, normal };
struct random_fill {
    void* address;
    size_t count;
    unsigned long long seed, sequence;
    double mean, deviation;
    distribution kind;
    bool is_double;
};

}  // namespace __tl

// `twinlane run` loads a program into its own process, whose functions the program reaches through pointers.
#ifdef __TL_CALLS_THROUGH_POINTERS
#define __TL_ENTRY(name) (*twinlane_cudart_##name)
#else
#define __TL_ENTRY(name) twinlane_cudart_##name
#endif

extern "C" {

// Describes the device side of the file that is being compiled. The host pass appends its definition.
extern const __tl::file __twinlane_file __attribute__((visibility("hidden")));

extern cudaError_t __TL_ENTRY(register_v1)(const __tl::file*);

extern cudaError_t __TL_ENTRY(fail)(cudaError_t, const char* message);
extern cudaError_t __TL_ENTRY(last_error)(bool clears);
extern const char* __TL_ENTRY(describe_error)(cudaError_t, const char* summary);

extern cudaError_t __TL_ENTRY(device_count)(int*);
extern cudaError_t __TL_ENTRY(get_device)(int*);
extern cudaError_t __TL_ENTRY(set_device)(int);
extern cudaError_t __TL_ENTRY(device_properties)(cudaDeviceProp*, int device, const __tl::file*);
extern cudaError_t __TL_ENTRY(device_limit)(size_t*, cudaLimit);
extern cudaError_t __TL_ENTRY(device_synchronize)();
extern cudaError_t __TL_ENTRY(device_reset)();

extern cudaError_t __TL_ENTRY(allocate)(void**, size_t, cudaMemoryType);
extern cudaError_t __TL_ENTRY(allocate_async)(void**, size_t, cudaStream_t);
extern cudaError_t __TL_ENTRY(free)(void*, bool is_host);
extern cudaError_t __TL_ENTRY(free_async)(void*, cudaStream_t);
extern cudaError_t __TL_ENTRY(memory_info)(size_t* free, size_t* total);
extern cudaError_t __TL_ENTRY(pointer_attributes)(cudaPointerAttributes*, const void*);
extern cudaError_t __TL_ENTRY(find_variable)(void** address, size_t* bytes, const void* variable);
extern cudaError_t __TL_ENTRY(copy)(void* dst, size_t dst_pitch, const void* src, size_t src_pitch, __tl::rows,
                                    cudaMemcpyKind, cudaStream_t, bool is_async);
extern cudaError_t __TL_ENTRY(fill)(void* dst, size_t pitch, int value, __tl::rows, cudaStream_t);
extern cudaError_t __TL_ENTRY(multiply)(const __tl::product*, cudaStream_t);
extern cudaError_t __TL_ENTRY(fill_random)(const __tl::random_fill*, cudaStream_t);

extern cudaError_t __TL_ENTRY(stream_create)(cudaStream_t*, unsigned flags, int priority);
extern cudaError_t __TL_ENTRY(stream_destroy)(cudaStream_t);
extern cudaError_t __TL_ENTRY(stream_options)(cudaStream_t, unsigned* flags, int* priority);
extern cudaError_t __TL_ENTRY(stream_synchronize)(cudaStream_t);
extern cudaError_t __TL_ENTRY(stream_query)(cudaStream_t);
extern cudaError_t __TL_ENTRY(stream_wait)(cudaStream_t, cudaEvent_t);
extern cudaError_t __TL_ENTRY(stream_call)(cudaStream_t, cudaHostFn_t, void*);

extern cudaError_t __TL_ENTRY(event_create)(cudaEvent_t*, unsigned flags);
extern cudaError_t __TL_ENTRY(event_destroy)(cudaEvent_t);
extern cudaError_t __TL_ENTRY(event_record)(cudaEvent_t, cudaStream_t);
extern cudaError_t __TL_ENTRY(event_synchronize)(cudaEvent_t);
extern cudaError_t __TL_ENTRY(event_query)(cudaEvent_t);
extern cudaError_t __TL_ENTRY(event_elapsed)(float* milliseconds, cudaEvent_t start, cudaEvent_t end);

extern cudaError_t __TL_ENTRY(capture_status)(cudaStream_t, cudaStreamCaptureStatus*);
extern cudaError_t __TL_ENTRY(capture_begin)(cudaStream_t);
extern cudaError_t __TL_ENTRY(capture_end)(cudaStream_t, cudaGraph_t*);
extern cudaError_t __TL_ENTRY(graph_destroy)(cudaGraph_t);
extern cudaError_t __TL_ENTRY(graph_instantiate)(cudaGraphExec_t*, cudaGraph_t);
extern cudaError_t __TL_ENTRY(executable_update)(cudaGraphExec_t, cudaGraph_t);
extern cudaError_t __TL_ENTRY(executable_launch)(cudaGraphExec_t, cudaStream_t);
extern cudaError_t __TL_ENTRY(executable_destroy)(cudaGraphExec_t);

// `slot` is the static variable of the kernel's stub, and `stub` the address that the program knows as the kernel's.
extern cudaError_t __TL_ENTRY(launch)(void** slot, const __tl::launch_shape*, void** arguments);
extern cudaError_t __TL_ENTRY(launch_by_address)(const void* stub, const __tl::launch_shape*, void** arguments);
extern cudaError_t __TL_ENTRY(kernel_attributes)(cudaFuncAttributes*, const void* stub);
extern cudaError_t __TL_ENTRY(occupancy)(int* blocks, const void* stub, int threads, size_t shared_memory);
extern cudaError_t __TL_ENTRY(suggest_block_size)(int* blocks, int* threads, const void* stub, int max_threads,
                                                  size_t (*shared_memory)(void*, int threads), void*);
}

#undef __TL_ENTRY
