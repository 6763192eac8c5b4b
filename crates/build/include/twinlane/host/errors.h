// The runtime API's error codes.
#pragma once

#define __TL_EACH_ERROR(X)                                                                         \
    X(cudaSuccess, 0, "no error")                                                                  \
    X(cudaErrorInvalidValue, 1, "invalid argument")                                                \
    X(cudaErrorMemoryAllocation, 2, "out of memory")                                               \
    X(cudaErrorInitializationError, 3, "the runtime could not start")                              \
    X(cudaErrorCudartUnloading, 4, "the process is exiting")                                       \
    X(cudaErrorInvalidConfiguration, 9, "invalid launch configuration")                            \
    X(cudaErrorInvalidPitchValue, 12, "invalid pitch")                                             \
    X(cudaErrorInvalidSymbol, 13, "not a device variable")                                         \
    X(cudaErrorInvalidHostPointer, 16, "not a host pointer")                                       \
    X(cudaErrorInvalidDevicePointer, 17, "not a device pointer")                                   \
    X(cudaErrorInvalidMemcpyDirection, 21, "invalid kind of copy")                                 \
    X(cudaErrorInsufficientDriver, 35, "the driver is too old")                                    \
    X(cudaErrorDevicesUnavailable, 46, "the devices are busy")                                     \
    X(cudaErrorMissingConfiguration, 52, "a launch has no configuration")                          \
    X(cudaErrorInvalidDeviceFunction, 98, "not a kernel")                                          \
    X(cudaErrorNoDevice, 100, "there is no device")                                                \
    X(cudaErrorInvalidDevice, 101, "there is no such device")                                      \
    X(cudaErrorInvalidKernelImage, 200, "the device code could not be built or loaded")            \
    X(cudaErrorNoKernelImageForDevice, 209, "there is no code for the device")                     \
    X(cudaErrorUnsupportedLimit, 215, "the limit cannot be set")                                   \
    X(cudaErrorPeerAccessUnsupported, 217, "kernels cannot reach the other device's memory")       \
    X(cudaErrorJitCompilerNotFound, 221, "the device's compiler is missing")                       \
    X(cudaErrorInvalidResourceHandle, 400, "invalid handle")                                       \
    X(cudaErrorIllegalState, 401, "the call is not allowed in this state")                         \
    X(cudaErrorSymbolNotFound, 500, "there is no such symbol")                                     \
    X(cudaErrorNotReady, 600, "the work is not complete")                                          \
    X(cudaErrorIllegalAddress, 700, "a kernel used an invalid address")                            \
    X(cudaErrorLaunchOutOfResources, 701, "a block needs more than the device has")                \
    X(cudaErrorLaunchTimeout, 702, "a kernel ran out of time")                                     \
    X(cudaErrorPeerAccessAlreadyEnabled, 704, "peer access is already on")                         \
    X(cudaErrorPeerAccessNotEnabled, 705, "peer access is off")                                    \
    X(cudaErrorSetOnActiveProcess, 708, "the device is already in use")                            \
    X(cudaErrorAssert, 710, "an assertion failed in a kernel")                                     \
    X(cudaErrorHostMemoryAlreadyRegistered, 712, "the memory is already registered")               \
    X(cudaErrorHostMemoryNotRegistered, 713, "the memory is not registered")                       \
    X(cudaErrorMisalignedAddress, 716, "a kernel used a misaligned address")                       \
    X(cudaErrorLaunchFailure, 719, "a kernel failed")                                              \
    X(cudaErrorCooperativeLaunchTooLarge, 720, "the blocks of a cooperative launch do not fit")    \
    X(cudaErrorNotPermitted, 800, "not permitted")                                                 \
    X(cudaErrorNotSupported, 801, "not supported")                                                 \
    X(cudaErrorStreamCaptureUnsupported, 900, "not allowed in a capture")                          \
    X(cudaErrorStreamCaptureInvalidated, 901, "the capture has failed")                            \
    X(cudaErrorStreamCaptureUnmatched, 903, "the capture began on another stream")                 \
    X(cudaErrorGraphExecUpdateFailure, 910, "the graph could not be updated")                      \
    X(cudaErrorUnknown, 999, "unknown error")

#define __TL_ENUMERATOR(name, code, text) name = code,
typedef enum cudaError : int { __TL_EACH_ERROR(__TL_ENUMERATOR) } cudaError_t;
#undef __TL_ENUMERATOR
