// The runtime API's errors and devices.

inline cudaError_t cudaGetLastError() { return twinlane_cudart_last_error(true); }
inline cudaError_t cudaPeekAtLastError() { return twinlane_cudart_last_error(false); }

inline const char* cudaGetErrorName(cudaError_t error) {
#define __TL_CASE(name, code, text) case name: return #name;
    switch (error) { __TL_EACH_ERROR(__TL_CASE) }
#undef __TL_CASE
    return "unknown error code";
}

inline const char* cudaGetErrorString(cudaError_t error) {
#define __TL_CASE(name, code, text) case name: return twinlane_cudart_describe_error(error, text);
    switch (error) { __TL_EACH_ERROR(__TL_CASE) }
#undef __TL_CASE
    return "unknown error code";
}

template <class T> cudaError_t __tl_store(T* result, T value) {
    if (!result) return twinlane_cudart_fail(cudaErrorInvalidValue, "the pointer for the result is null");
    *result = value;
    return cudaSuccess;
}

inline cudaError_t cudaRuntimeGetVersion(int* version) { return __tl_store(version, CUDART_VERSION); }
inline cudaError_t cudaDriverGetVersion(int* version) { return __tl_store(version, CUDART_VERSION); }
inline cudaError_t cudaGetDeviceCount(int* count) { return twinlane_cudart_device_count(count); }
inline cudaError_t cudaGetDevice(int* device) { return twinlane_cudart_get_device(device); }
inline cudaError_t cudaSetDevice(int device) { return twinlane_cudart_set_device(device); }
inline cudaError_t cudaDeviceSynchronize() { return twinlane_cudart_device_synchronize(); }
inline cudaError_t cudaThreadSynchronize() { return cudaDeviceSynchronize(); }
inline cudaError_t cudaDeviceReset() { return twinlane_cudart_device_reset(); }
inline cudaError_t cudaThreadExit() { return cudaDeviceReset(); }

// These three are `static`, because the compute capability is the `__CUDA_ARCH__` of the calling file's kernels.
static inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
    cudaDeviceProp found = {};
    if (cudaError_t error = twinlane_cudart_device_properties(&found, device, &__twinlane_file)) return error;
    found.warpSize = TWINLANE_WARP_SIZE;
    found.concurrentKernels = found.deviceOverlap = found.asyncEngineCount = 1;
    found.canMapHostMemory = found.unifiedAddressing = found.managedMemory = found.concurrentManagedAccess = 1;
    found.streamPrioritiesSupported = found.memoryPoolsSupported = 1;
    found.memPitch = 0x7fffffff;
    found.textureAlignment = found.texturePitchAlignment = 256;
    return __tl_store(properties, found);
}

static inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
    cudaDeviceProp found;
    if (cudaError_t error = cudaGetDeviceProperties(&found, device)) return error;
#define __TL_CASE(name, number, field) case number: return __tl_store(value, int(found.field));
    switch (attribute) { __TL_EACH_ATTRIBUTE(__TL_CASE) }
#undef __TL_CASE
    return twinlane_cudart_fail(cudaErrorInvalidValue, "Twinlane does not know this device attribute");
}

static inline cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int device) {
    cudaDeviceProp found;
    if (cudaError_t error = cudaGetDeviceProperties(&found, device)) return error;
    if (!text || size <= 0) return twinlane_cudart_fail(cudaErrorInvalidValue, "there is no room for the result");
    __builtin_snprintf(text, size, "%04X:%02X:%02X.0", found.pciDomainID, found.pciBusID, found.pciDeviceID);
    return cudaSuccess;
}

// The wishes are ignored, since a file's kernels run on every device.
inline cudaError_t cudaChooseDevice(int* device, const cudaDeviceProp*) { return cudaGetDevice(device); }

inline cudaError_t cudaDeviceGetLimit(size_t* bytes, cudaLimit limit) { return twinlane_cudart_device_limit(bytes, limit); }
inline cudaError_t cudaDeviceSetLimit(cudaLimit limit, size_t bytes) {
    if (limit == cudaLimitMaxL2FetchGranularity || limit == cudaLimitPersistingL2CacheSize) return cudaSuccess;
    size_t present;
    if (cudaError_t error = cudaDeviceGetLimit(&present, limit)) return error;
    if (bytes <= present) return cudaSuccess;
    return twinlane_cudart_fail(cudaErrorUnsupportedLimit, "Twinlane cannot raise a limit above what cudaDeviceGetLimit gives");
}

// A kernel reaches only the memory of its own device. Copies between devices need no peer access.
inline cudaError_t cudaDeviceCanAccessPeer(int* can_access, int, int) { return __tl_store(can_access, 0); }
inline cudaError_t cudaDeviceEnablePeerAccess(int, unsigned) {
    return twinlane_cudart_fail(cudaErrorPeerAccessUnsupported, "use cudaMemcpyPeer");
}
inline cudaError_t cudaDeviceDisablePeerAccess(int) {
    return twinlane_cudart_fail(cudaErrorPeerAccessNotEnabled, "it cannot be turned on");
}
