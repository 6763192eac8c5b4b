// The runtime API's streams, events and graphs.

inline cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
    return twinlane_cudart_stream_create(stream, flags, priority);
}
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
    return cudaStreamCreateWithPriority(stream, flags, 0);
}
inline cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, cudaStreamDefault); }
inline cudaError_t cudaStreamDestroy(cudaStream_t stream) { return twinlane_cudart_stream_destroy(stream); }
inline cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return twinlane_cudart_stream_synchronize(stream); }
inline cudaError_t cudaStreamQuery(cudaStream_t stream) { return twinlane_cudart_stream_query(stream); }
inline cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned = 0) {
    return twinlane_cudart_stream_wait(stream, event);
}
inline cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) {
    int priority;
    return twinlane_cudart_stream_options(stream, flags, &priority);
}
inline cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
    unsigned flags;
    return twinlane_cudart_stream_options(stream, &flags, priority);
}
inline cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
    if (least) *least = 0;
    if (greatest) *greatest = -1;
    return cudaSuccess;
}

inline cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
    return twinlane_cudart_stream_call(stream, function, data);
}

inline cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
    return twinlane_cudart_capture_status(stream, status);
}

inline cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t function, void* data, unsigned) {
    cudaStreamCaptureStatus status;
    if (cudaError_t error = cudaStreamIsCapturing(stream, &status)) return error;
    if (status) return twinlane_cudart_fail(cudaErrorStreamCaptureUnsupported, "a callback runs once; use cudaLaunchHostFunc");
    if (!function) return twinlane_cudart_fail(cudaErrorInvalidValue, "the callback is null");
    struct callback { cudaStream_t stream; cudaStreamCallback_t function; void* data; };
    callback* pending = new callback{stream, function, data};
    const cudaError_t error = cudaLaunchHostFunc(stream, [](void* data) {
        const callback called = *static_cast<callback*>(data);
        delete static_cast<callback*>(data);
        called.function(called.stream, cudaSuccess, called.data);
    }, pending);
    if (error) delete pending;
    return error;
}

inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) { return twinlane_cudart_event_create(event, flags); }
inline cudaError_t cudaEventCreate(cudaEvent_t* event, unsigned flags = 0) { return cudaEventCreateWithFlags(event, flags); }
inline cudaError_t cudaEventDestroy(cudaEvent_t event) { return twinlane_cudart_event_destroy(event); }
inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream = nullptr) { return twinlane_cudart_event_record(event, stream); }
inline cudaError_t cudaEventSynchronize(cudaEvent_t event) { return twinlane_cudart_event_synchronize(event); }
inline cudaError_t cudaEventQuery(cudaEvent_t event) { return twinlane_cudart_event_query(event); }
inline cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
    return twinlane_cudart_event_elapsed(milliseconds, start, end);
}

inline cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode = cudaStreamCaptureModeGlobal) {
    return twinlane_cudart_capture_begin(stream);
}
inline cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) { return twinlane_cudart_capture_end(stream, graph); }
inline cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return twinlane_cudart_graph_destroy(graph); }
inline cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long = 0) {
    return twinlane_cudart_graph_instantiate(executable, graph);
}
inline cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, cudaGraphNode_t*, char*, size_t) {
    return cudaGraphInstantiate(executable, graph);
}
inline cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long = 0) {
    return cudaGraphInstantiate(executable, graph);
}
inline cudaError_t cudaGraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t graph, cudaGraphExecUpdateResultInfo* info) {
    const cudaError_t error = twinlane_cudart_executable_update(executable, graph);
    if (info) *info = {error ? cudaGraphExecUpdateError : cudaGraphExecUpdateSuccess, nullptr, nullptr};
    return error;
}
inline cudaError_t cudaGraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t graph, cudaGraphNode_t*, cudaGraphExecUpdateResult* result) {
    cudaGraphExecUpdateResultInfo info;
    const cudaError_t error = cudaGraphExecUpdate(executable, graph, &info);
    if (result) *result = info.result;
    return error;
}
inline cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    return twinlane_cudart_executable_launch(executable, stream);
}
inline cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return twinlane_cudart_executable_destroy(executable); }
