// The runtime API's allocations, copies and fills.

inline cudaError_t cudaMalloc(void** at, size_t bytes) { return twinlane_cudart_allocate(at, bytes, cudaMemoryTypeDevice); }
inline cudaError_t cudaHostAlloc(void** at, size_t bytes, unsigned) {
    return twinlane_cudart_allocate(at, bytes, cudaMemoryTypeHost);
}
inline cudaError_t cudaMallocHost(void** at, size_t bytes, unsigned flags = 0) { return cudaHostAlloc(at, bytes, flags); }
inline cudaError_t cudaMallocManaged(void** at, size_t bytes, unsigned = cudaMemAttachGlobal) {
    return twinlane_cudart_allocate(at, bytes, cudaMemoryTypeManaged);
}
inline cudaError_t cudaMallocAsync(void** at, size_t bytes, cudaStream_t stream) {
    return twinlane_cudart_allocate_async(at, bytes, stream);
}
inline cudaError_t cudaMallocPitch(void** at, size_t* pitch, size_t width, size_t height) {
    const size_t rounded = (width + 255) / 256 * 256;
    size_t bytes;
    if (rounded < width || __builtin_mul_overflow(rounded, height, &bytes)) {
        return twinlane_cudart_fail(cudaErrorMemoryAllocation, "the size overflows");
    }
    if (cudaError_t error = __tl_store(pitch, rounded)) return error;
    return cudaMalloc(at, bytes);
}
inline cudaError_t cudaFree(void* at) { return twinlane_cudart_free(at, false); }
inline cudaError_t cudaFreeHost(void* at) { return twinlane_cudart_free(at, true); }
inline cudaError_t cudaFreeAsync(void* at, cudaStream_t stream) { return twinlane_cudart_free_async(at, stream); }
inline cudaError_t cudaMemGetInfo(size_t* free, size_t* total) { return twinlane_cudart_memory_info(free, total); }
inline cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* at) {
    return twinlane_cudart_pointer_attributes(attributes, at);
}
inline cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned) {
    cudaPointerAttributes found;
    if (cudaError_t error = cudaPointerGetAttributes(&found, on_host)) return error;
    if (found.type == cudaMemoryTypeHost || found.type == cudaMemoryTypeManaged) return __tl_store(on_device, on_host);
    return twinlane_cudart_fail(cudaErrorInvalidValue, "kernels reach only host memory from cudaHostAlloc or cudaMallocManaged");
}

template <class T> cudaError_t cudaMalloc(T** at, size_t bytes) { return cudaMalloc((void**)at, bytes); }
template <class T> cudaError_t cudaHostAlloc(T** at, size_t bytes, unsigned flags) { return cudaHostAlloc((void**)at, bytes, flags); }
template <class T> cudaError_t cudaMallocHost(T** at, size_t bytes, unsigned flags = 0) { return cudaHostAlloc(at, bytes, flags); }
template <class T> cudaError_t cudaMallocManaged(T** at, size_t bytes, unsigned flags = cudaMemAttachGlobal) {
    return cudaMallocManaged((void**)at, bytes, flags);
}
template <class T> cudaError_t cudaMallocAsync(T** at, size_t bytes, cudaStream_t stream) {
    return cudaMallocAsync((void**)at, bytes, stream);
}
template <class T> cudaError_t cudaMallocPitch(T** at, size_t* pitch, size_t width, size_t height) {
    return cudaMallocPitch((void**)at, pitch, width, height);
}
template <class T> cudaError_t cudaHostGetDevicePointer(T** on_device, void* on_host, unsigned flags) {
    return cudaHostGetDevicePointer((void**)on_device, on_host, flags);
}

inline cudaError_t cudaMemcpy2D(void* dst, size_t dst_pitch, const void* src, size_t src_pitch, size_t width, size_t height,
                                cudaMemcpyKind kind) {
    return twinlane_cudart_copy(dst, dst_pitch, src, src_pitch, {width, height}, kind, nullptr, false);
}
inline cudaError_t cudaMemcpy2DAsync(void* dst, size_t dst_pitch, const void* src, size_t src_pitch, size_t width,
                                     size_t height, cudaMemcpyKind kind, cudaStream_t stream = nullptr) {
    return twinlane_cudart_copy(dst, dst_pitch, src, src_pitch, {width, height}, kind, stream, true);
}
inline cudaError_t cudaMemcpy(void* dst, const void* src, size_t bytes, cudaMemcpyKind kind) {
    return cudaMemcpy2D(dst, bytes, src, bytes, bytes, 1, kind);
}
inline cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream = nullptr) {
    return cudaMemcpy2DAsync(dst, bytes, src, bytes, bytes, 1, kind, stream);
}
inline cudaError_t cudaMemcpyPeer(void* dst, int, const void* src, int, size_t bytes) {
    return cudaMemcpy(dst, src, bytes, cudaMemcpyDeviceToDevice);
}
inline cudaError_t cudaMemcpyPeerAsync(void* dst, int, const void* src, int, size_t bytes, cudaStream_t stream = nullptr) {
    return cudaMemcpyAsync(dst, src, bytes, cudaMemcpyDeviceToDevice, stream);
}

inline cudaError_t cudaMemset2D(void* dst, size_t pitch, int value, size_t width, size_t height) {
    return twinlane_cudart_fill(dst, pitch, value, {width, height}, nullptr);
}
inline cudaError_t cudaMemset2DAsync(void* dst, size_t pitch, int value, size_t width, size_t height, cudaStream_t stream = nullptr) {
    return twinlane_cudart_fill(dst, pitch, value, {width, height}, stream);
}
inline cudaError_t cudaMemset(void* dst, int value, size_t bytes) { return cudaMemset2D(dst, bytes, value, bytes, 1); }
inline cudaError_t cudaMemsetAsync(void* dst, int value, size_t bytes, cudaStream_t stream = nullptr) {
    return cudaMemset2DAsync(dst, bytes, value, bytes, 1, stream);
}

// A `__device__` or `__constant__` variable, given as itself or as the `const void*` of its address.
struct __tl_symbol {
    const void* on_host;
    __tl_symbol(const void* address) : on_host(address) {}
    template <class T> __tl_symbol(const T& variable) : on_host((const void*)__builtin_addressof(variable)) {}

    cudaError_t find(void** address, size_t offset, size_t bytes) const {
        size_t size;
        if (cudaError_t error = twinlane_cudart_find_variable(address, &size, on_host)) return error;
        if (offset > size || bytes > size - offset) {
            return twinlane_cudart_fail(cudaErrorInvalidValue, "the copy passes the end of the variable");
        }
        *address = static_cast<char*>(*address) + offset;
        return cudaSuccess;
    }
};

inline cudaError_t cudaGetSymbolAddress(void** address, __tl_symbol symbol) { return symbol.find(address, 0, 0); }
inline cudaError_t cudaGetSymbolSize(size_t* bytes, __tl_symbol symbol) {
    void* address;
    return twinlane_cudart_find_variable(&address, bytes, symbol.on_host);
}
inline cudaError_t cudaMemcpyToSymbol(__tl_symbol symbol, const void* src, size_t bytes, size_t offset = 0,
                                      cudaMemcpyKind kind = cudaMemcpyHostToDevice) {
    void* dst;
    const cudaError_t error = symbol.find(&dst, offset, bytes);
    return error ? error : cudaMemcpy(dst, src, bytes, kind);
}
inline cudaError_t cudaMemcpyToSymbolAsync(__tl_symbol symbol, const void* src, size_t bytes, size_t offset = 0,
                                           cudaMemcpyKind kind = cudaMemcpyHostToDevice, cudaStream_t stream = nullptr) {
    void* dst;
    const cudaError_t error = symbol.find(&dst, offset, bytes);
    return error ? error : cudaMemcpyAsync(dst, src, bytes, kind, stream);
}
inline cudaError_t cudaMemcpyFromSymbol(void* dst, __tl_symbol symbol, size_t bytes, size_t offset = 0,
                                        cudaMemcpyKind kind = cudaMemcpyDeviceToHost) {
    void* src;
    const cudaError_t error = symbol.find(&src, offset, bytes);
    return error ? error : cudaMemcpy(dst, src, bytes, kind);
}
inline cudaError_t cudaMemcpyFromSymbolAsync(void* dst, __tl_symbol symbol, size_t bytes, size_t offset = 0,
                                             cudaMemcpyKind kind = cudaMemcpyDeviceToHost, cudaStream_t stream = nullptr) {
    void* src;
    const cudaError_t error = symbol.find(&src, offset, bytes);
    return error ? error : cudaMemcpyAsync(dst, src, bytes, kind, stream);
}
