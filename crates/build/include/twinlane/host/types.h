// The runtime API's types and constants.
#pragma once

#include <twinlane/host/errors.h>
#include <twinlane/host/language.h>

// Helper headers test these macros before they use the API.
#define __DRIVER_TYPES_H__
#define __CUDA_RUNTIME_H__
#define __CUDA_RUNTIME_API_H__

typedef struct CUstream_st* cudaStream_t;
typedef struct CUevent_st* cudaEvent_t;
typedef struct CUgraph_st* cudaGraph_t;
typedef struct CUgraphExec_st* cudaGraphExec_t;
typedef struct CUgraphNode_st* cudaGraphNode_t;
typedef void (*cudaHostFn_t)(void*);
typedef void (*cudaStreamCallback_t)(cudaStream_t, cudaError_t, void*);

#define cudaStreamLegacy ((cudaStream_t)1)
#define cudaStreamPerThread ((cudaStream_t)2)
#define cudaStreamDefault 0
#define cudaStreamNonBlocking 1
#define cudaEventDefault 0
#define cudaEventBlockingSync 1
#define cudaEventDisableTiming 2
#define cudaEventRecordDefault 0
#define cudaEventWaitDefault 0
#define cudaHostAllocDefault 0
#define cudaHostAllocPortable 1
#define cudaHostAllocMapped 2
#define cudaHostAllocWriteCombined 4
#define cudaHostRegisterDefault 0
#define cudaHostRegisterPortable 1
#define cudaHostRegisterMapped 2
#define cudaHostRegisterReadOnly 8
#define cudaMemAttachGlobal 1
#define cudaMemAttachHost 2
#define cudaMemAttachSingle 4
#define cudaDeviceScheduleAuto 0
#define cudaDeviceScheduleSpin 1
#define cudaDeviceScheduleYield 2
#define cudaDeviceScheduleBlockingSync 4
#define cudaDeviceBlockingSync 4
#define cudaDeviceMapHost 8
#define cudaDeviceLmemResizeToMax 16
#define cudaOccupancyDefault 0
#define cudaCpuDeviceId (-1)
#define cudaInvalidDeviceId (-2)

enum cudaMemcpyKind : int {
    cudaMemcpyHostToHost, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice, cudaMemcpyDefault
};
enum cudaMemoryType : int { cudaMemoryTypeUnregistered, cudaMemoryTypeHost, cudaMemoryTypeDevice, cudaMemoryTypeManaged };
enum cudaMemoryAdvise {
    cudaMemAdviseSetReadMostly = 1, cudaMemAdviseUnsetReadMostly, cudaMemAdviseSetPreferredLocation,
    cudaMemAdviseUnsetPreferredLocation, cudaMemAdviseSetAccessedBy, cudaMemAdviseUnsetAccessedBy
};
enum cudaMemLocationType { cudaMemLocationTypeInvalid, cudaMemLocationTypeDevice, cudaMemLocationTypeHost };
enum cudaComputeMode {
    cudaComputeModeDefault, cudaComputeModeExclusive, cudaComputeModeProhibited, cudaComputeModeExclusiveProcess
};
enum cudaFuncCache { cudaFuncCachePreferNone, cudaFuncCachePreferShared, cudaFuncCachePreferL1, cudaFuncCachePreferEqual };
enum cudaSharedMemConfig { cudaSharedMemBankSizeDefault, cudaSharedMemBankSizeFourByte, cudaSharedMemBankSizeEightByte };
enum cudaSharedCarveout {
    cudaSharedmemCarveoutDefault = -1, cudaSharedmemCarveoutMaxL1 = 0, cudaSharedmemCarveoutMaxShared = 100
};
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize = 8, cudaFuncAttributePreferredSharedMemoryCarveout };
enum cudaStreamCaptureMode { cudaStreamCaptureModeGlobal, cudaStreamCaptureModeThreadLocal, cudaStreamCaptureModeRelaxed };
enum cudaStreamCaptureStatus : int {
    cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive, cudaStreamCaptureStatusInvalidated
};
enum cudaLimit : int {
    cudaLimitStackSize, cudaLimitPrintfFifoSize, cudaLimitMallocHeapSize, cudaLimitMaxL2FetchGranularity = 5,
    cudaLimitPersistingL2CacheSize
};
enum cudaGraphExecUpdateResult { cudaGraphExecUpdateSuccess, cudaGraphExecUpdateError };
enum cudaRoundMode { cudaRoundNearest, cudaRoundZero, cudaRoundPosInf, cudaRoundMinInf };
typedef enum cudaDataType_t {
    CUDA_R_32F, CUDA_R_64F, CUDA_R_16F, CUDA_R_8I, CUDA_C_32F, CUDA_C_64F, CUDA_C_16F, CUDA_C_8I, CUDA_R_8U, CUDA_C_8U,
    CUDA_R_32I, CUDA_C_32I, CUDA_R_32U, CUDA_C_32U, CUDA_R_16BF, CUDA_C_16BF, CUDA_R_8F_E4M3 = 28, CUDA_R_8F_E5M2
} cudaDataType;

struct cudaMemLocation { cudaMemLocationType type; int id; };
struct cudaPointerAttributes { cudaMemoryType type; int device; void* devicePointer; void* hostPointer; };
struct cudaGraphExecUpdateResultInfo { cudaGraphExecUpdateResult result; cudaGraphNode_t errorNode, errorFromNode; };
struct cudaExtent { size_t width, height, depth; };
struct cudaPos { size_t x, y, z; };
struct cudaPitchedPtr { void* ptr; size_t pitch, xsize, ysize; };
typedef struct CUuuid_st { char bytes[16]; } cudaUUID_t;

struct cudaFuncAttributes {
    size_t sharedSizeBytes, constSizeBytes, localSizeBytes;
    int maxThreadsPerBlock, numRegs, ptxVersion, binaryVersion, maxDynamicSharedSizeBytes;
    int cacheModeCA, preferredShmemCarveout;
};

typedef enum cudaLaunchAttributeID {
    cudaLaunchAttributeIgnore = 0, cudaLaunchAttributeCooperative = 2, cudaLaunchAttributeClusterDimension = 4,
    cudaLaunchAttributeProgrammaticStreamSerialization = 6, cudaLaunchAttributePriority = 8
} cudaLaunchAttributeID;
union cudaLaunchAttributeValue {
    char pad[64];
    int cooperative, programmaticStreamSerializationAllowed, priority;
    struct { unsigned x, y, z; } clusterDim;
};
struct cudaLaunchAttribute { cudaLaunchAttributeID id; cudaLaunchAttributeValue val; };
struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
    cudaLaunchAttribute* attrs;
    unsigned numAttrs;
};

struct cudaDeviceProp {
    // The runtime fills these fields, and has a struct with their layout.
    char name[256];
    size_t totalGlobalMem, totalConstMem, sharedMemPerBlock, sharedMemPerBlockOptin, sharedMemPerMultiprocessor;
    int major, minor, multiProcessorCount, maxThreadsPerBlock, maxThreadsDim[3], maxGridSize[3];
    int maxThreadsPerMultiProcessor, maxBlocksPerMultiProcessor, regsPerBlock, regsPerMultiprocessor, l2CacheSize;
    int clockRate, memoryClockRate, memoryBusWidth, pciDomainID, pciBusID, pciDeviceID, integrated, cooperativeLaunch;

    // These fields say what Twinlane offers, which is the same on every device.
    int warpSize, computeMode, concurrentKernels, deviceOverlap, asyncEngineCount, canMapHostMemory, unifiedAddressing;
    int managedMemory, concurrentManagedAccess, streamPrioritiesSupported, memoryPoolsSupported;
    size_t memPitch, textureAlignment, texturePitchAlignment;

    // These fields are zero: Twinlane lacks the feature, or does not ask the driver.
    cudaUUID_t uuid;
    size_t reservedSharedMemPerBlock, surfaceAlignment;
    int kernelExecTimeoutEnabled, ECCEnabled, tccDriver, isMultiGpuBoard, multiGpuBoardGroupID, pageableMemoryAccess;
    int computePreemptionSupported, cooperativeMultiDeviceLaunch, clusterLaunch, hostRegisterSupported;
    int globalL1CacheSupported, localL1CacheSupported, persistingL2CacheMaxSize, accessPolicyMaxWindowSize;
    int hostNativeAtomicSupported, directManagedMemAccessFromHost, singleToDoublePrecisionPerfRatio;
    int maxSurface1D, maxSurface2D[2], maxSurface3D[3], maxTexture1DLinear, maxTexture2DLinear[3];
    int maxTexture1D, maxTexture2D[2], maxTexture3D[3], maxTexture1DLayered[2], maxTexture2DLayered[3];
};

// Each attribute with its number and its field of `cudaDeviceProp`.
#define __TL_EACH_ATTRIBUTE(X)                                                                                      \
    X(MaxThreadsPerBlock, 1, maxThreadsPerBlock) X(MaxBlockDimX, 2, maxThreadsDim[0])                               \
    X(MaxBlockDimY, 3, maxThreadsDim[1]) X(MaxBlockDimZ, 4, maxThreadsDim[2]) X(MaxGridDimX, 5, maxGridSize[0])     \
    X(MaxGridDimY, 6, maxGridSize[1]) X(MaxGridDimZ, 7, maxGridSize[2])                                             \
    X(MaxSharedMemoryPerBlock, 8, sharedMemPerBlock) X(TotalConstantMemory, 9, totalConstMem)                       \
    X(WarpSize, 10, warpSize) X(MaxPitch, 11, memPitch) X(MaxRegistersPerBlock, 12, regsPerBlock)                   \
    X(ClockRate, 13, clockRate) X(TextureAlignment, 14, textureAlignment) X(GpuOverlap, 15, deviceOverlap)          \
    X(MultiProcessorCount, 16, multiProcessorCount) X(KernelExecTimeout, 17, kernelExecTimeoutEnabled)              \
    X(Integrated, 18, integrated) X(CanMapHostMemory, 19, canMapHostMemory) X(ComputeMode, 20, computeMode)         \
    X(ConcurrentKernels, 31, concurrentKernels) X(EccEnabled, 32, ECCEnabled) X(PciBusId, 33, pciBusID)             \
    X(PciDeviceId, 34, pciDeviceID) X(TccDriver, 35, tccDriver) X(MemoryClockRate, 36, memoryClockRate)             \
    X(GlobalMemoryBusWidth, 37, memoryBusWidth) X(L2CacheSize, 38, l2CacheSize)                                     \
    X(MaxThreadsPerMultiProcessor, 39, maxThreadsPerMultiProcessor) X(AsyncEngineCount, 40, asyncEngineCount)       \
    X(UnifiedAddressing, 41, unifiedAddressing) X(PciDomainId, 50, pciDomainID)                                     \
    X(ComputeCapabilityMajor, 75, major) X(ComputeCapabilityMinor, 76, minor)                                       \
    X(StreamPrioritiesSupported, 78, streamPrioritiesSupported)                                                     \
    X(MaxSharedMemoryPerMultiprocessor, 81, sharedMemPerMultiprocessor)                                             \
    X(MaxRegistersPerMultiprocessor, 82, regsPerMultiprocessor) X(ManagedMemory, 83, managedMemory)                 \
    X(IsMultiGpuBoard, 84, isMultiGpuBoard) X(PageableMemoryAccess, 88, pageableMemoryAccess)                       \
    X(ConcurrentManagedAccess, 89, concurrentManagedAccess)                                                         \
    X(ComputePreemptionSupported, 90, computePreemptionSupported) X(CooperativeLaunch, 95, cooperativeLaunch)       \
    X(CooperativeMultiDeviceLaunch, 96, cooperativeMultiDeviceLaunch)                                               \
    X(MaxSharedMemoryPerBlockOptin, 97, sharedMemPerBlockOptin) X(HostRegisterSupported, 99, hostRegisterSupported) \
    X(MaxBlocksPerMultiprocessor, 106, maxBlocksPerMultiProcessor)                                                  \
    X(ReservedSharedMemoryPerBlock, 111, reservedSharedMemPerBlock)                                                 \
    X(MemoryPoolsSupported, 115, memoryPoolsSupported) X(ClusterLaunch, 120, clusterLaunch)

#define __TL_ENUMERATOR(name, number, field) cudaDevAttr##name = number,
enum cudaDeviceAttr : int { __TL_EACH_ATTRIBUTE(__TL_ENUMERATOR) };
#undef __TL_ENUMERATOR
