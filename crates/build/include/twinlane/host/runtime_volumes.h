// The runtime API's memory of three dimensions. A volume is copied or filled one slice at a time.

struct cudaMemcpy3DParms {
    // Twinlane has no arrays, so `srcArray` and `dstArray` stay null.
    struct cudaArray* srcArray;
    cudaPos srcPos;
    cudaPitchedPtr srcPtr;
    struct cudaArray* dstArray;
    cudaPos dstPos;
    cudaPitchedPtr dstPtr;
    cudaExtent extent;
    cudaMemcpyKind kind;
};

inline cudaExtent make_cudaExtent(size_t width, size_t height, size_t depth) { return {width, height, depth}; }
inline cudaPos make_cudaPos(size_t x, size_t y, size_t z) { return {x, y, z}; }
inline cudaPitchedPtr make_cudaPitchedPtr(void* at, size_t pitch, size_t width, size_t height) { return {at, pitch, width, height}; }

inline cudaError_t cudaMalloc3D(cudaPitchedPtr* volume, cudaExtent extent) {
    size_t rows;
    if (__builtin_mul_overflow(extent.height, extent.depth, &rows)) {
        return twinlane_cudart_fail(cudaErrorMemoryAllocation, "the size overflows");
    }
    if (cudaError_t error = __tl_store(volume, cudaPitchedPtr{nullptr, 0, extent.width, extent.height})) return error;
    return cudaMallocPitch(&volume->ptr, &volume->pitch, extent.width, rows);
}

inline char* __tl_slice(const cudaPitchedPtr& volume, cudaPos start, size_t z) {
    return static_cast<char*>(volume.ptr) + ((start.z + z) * volume.ysize + start.y) * volume.pitch + start.x;
}

inline cudaError_t __tl_copy_volume(const cudaMemcpy3DParms* copy, cudaStream_t stream, bool is_async) {
    if (!copy) return twinlane_cudart_fail(cudaErrorInvalidValue, "the copy's parameters are null");
    for (size_t z = 0; z < copy->extent.depth; ++z) {
        const cudaError_t error = twinlane_cudart_copy(
            __tl_slice(copy->dstPtr, copy->dstPos, z), copy->dstPtr.pitch, __tl_slice(copy->srcPtr, copy->srcPos, z),
            copy->srcPtr.pitch, {copy->extent.width, copy->extent.height}, copy->kind, stream, is_async);
        if (error) return error;
    }
    return cudaSuccess;
}
inline cudaError_t cudaMemcpy3D(const cudaMemcpy3DParms* copy) { return __tl_copy_volume(copy, nullptr, false); }
inline cudaError_t cudaMemcpy3DAsync(const cudaMemcpy3DParms* copy, cudaStream_t stream = nullptr) {
    return __tl_copy_volume(copy, stream, true);
}

inline cudaError_t cudaMemset3DAsync(cudaPitchedPtr volume, int value, cudaExtent extent, cudaStream_t stream = nullptr) {
    for (size_t z = 0; z < extent.depth; ++z) {
        char* slice = __tl_slice(volume, {}, z);
        if (cudaError_t error = cudaMemset2DAsync(slice, volume.pitch, value, extent.width, extent.height, stream)) return error;
    }
    return cudaSuccess;
}
inline cudaError_t cudaMemset3D(cudaPitchedPtr volume, int value, cudaExtent extent) { return cudaMemset3DAsync(volume, value, extent); }
