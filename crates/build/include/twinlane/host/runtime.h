// <cuda_runtime.h> on the host.
#pragma once

#include <twinlane/host/entry_points.h>

// The namespace keeps these functions' symbols apart from those of code that was built with NVIDIA's headers.
inline namespace __twinlane_runtime {
#include <twinlane/host/runtime_devices.h>
#include <twinlane/host/runtime_memory.h>
#include <twinlane/host/runtime_volumes.h>
#include <twinlane/host/runtime_streams.h>
#include <twinlane/host/runtime_kernels.h>
#include <twinlane/host/runtime_hints.h>
}  // namespace __twinlane_runtime
