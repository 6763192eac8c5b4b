// The runtime API's launches, and its questions about kernels. `F` is a kernel's type, or `const void`.

template <class F>
cudaError_t cudaLaunchKernel(F* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_memory = 0,
                             cudaStream_t stream = nullptr) {
    const __tl::launch_shape shape{grid, block, shared_memory, stream, false};
    return twinlane_cudart_launch_by_address((const void*)kernel, &shape, arguments);
}

template <class F>
cudaError_t cudaLaunchCooperativeKernel(F* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_memory = 0,
                                        cudaStream_t stream = nullptr) {
    const __tl::launch_shape shape{grid, block, shared_memory, stream, true};
    return twinlane_cudart_launch_by_address((const void*)kernel, &shape, arguments);
}

// Priorities and programmatic serialization are hints. Graphs and deferral overlap launches by themselves.
inline cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void** arguments) {
    if (!config) return twinlane_cudart_fail(cudaErrorInvalidValue, "the configuration is null");
    __tl::launch_shape shape{config->gridDim, config->blockDim, config->dynamicSmemBytes, config->stream, false};
    for (unsigned index = 0; index < config->numAttrs; ++index) {
        const cudaLaunchAttribute& attribute = config->attrs[index];
        const auto& cluster = attribute.val.clusterDim;
        if (attribute.id == cudaLaunchAttributeCooperative) shape.is_cooperative = attribute.val.cooperative;
        if (attribute.id == cudaLaunchAttributeClusterDimension && (cluster.x > 1 || cluster.y > 1 || cluster.z > 1)) {
            return twinlane_cudart_fail(cudaErrorNotSupported, "Twinlane cannot launch clusters of blocks");
        }
    }
    return twinlane_cudart_launch_by_address(kernel, &shape, arguments);
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...), Arguments&&... arguments) {
    const auto launch = [&](Parameters... converted) {
        void* addresses[] = {(void*)__builtin_addressof(converted)..., nullptr};
        return cudaLaunchKernelExC(config, (const void*)kernel, addresses);
    };
    return launch(static_cast<Arguments&&>(arguments)...);
}

template <class F> cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, F* kernel) {
    return twinlane_cudart_kernel_attributes(attributes, (const void*)kernel);
}

// A launch opts in to more shared memory by itself, so only the limit is checked here.
// The function is `static`, since only some files of a program may define the macro.
template <class F> static cudaError_t cudaFuncSetAttribute(F* kernel, cudaFuncAttribute attribute, int value) {
    cudaFuncAttributes found;
    if (cudaError_t error = cudaFuncGetAttributes(&found, kernel)) return error;
#ifdef TWINLANE_CLAMP_SHARED_MEMORY
    if (value > found.maxDynamicSharedSizeBytes) value = found.maxDynamicSharedSizeBytes;
#endif
    if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize && (value < 0 || value > found.maxDynamicSharedSizeBytes)) {
        return twinlane_cudart_fail(cudaErrorInvalidValue, "a block of this kernel cannot have that much shared memory");
    }
    return cudaSuccess;
}

template <class F>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, F* kernel, int threads, size_t shared_memory) {
    return twinlane_cudart_occupancy(blocks, (const void*)kernel, threads, shared_memory);
}

template <class F>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, F* kernel, int threads, size_t shared_memory,
                                                                   unsigned) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, threads, shared_memory);
}

template <class F, class SharedMemory>
cudaError_t cudaOccupancyMaxPotentialBlockSizeVariableSMem(int* blocks, int* threads, F* kernel, SharedMemory shared_memory,
                                                           int max_threads = 0) {
    const auto call = [](void* function, int threads) -> size_t { return (*static_cast<SharedMemory*>(function))(threads); };
    return twinlane_cudart_suggest_block_size(blocks, threads, (const void*)kernel, max_threads, call, &shared_memory);
}

template <class F>
cudaError_t cudaOccupancyMaxPotentialBlockSize(int* blocks, int* threads, F* kernel, size_t shared_memory = 0, int max_threads = 0) {
    const auto constant = [=](int) { return shared_memory; };
    return cudaOccupancyMaxPotentialBlockSizeVariableSMem(blocks, threads, kernel, constant, max_threads);
}
