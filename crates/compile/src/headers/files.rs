//! Twinlane's headers, and the names under which sources include them.

macro_rules! texts {
    ($($name:literal)*) => {
        &[$((concat!("twinlane/", $name, ".h"), include_str!(concat!("../../include/twinlane/", $name, ".h")))),*]
    };
}

/// Every file under `include`, as include name and text.
pub const TEXTS: &[(&str, &str)] = texts! {
    "base" "bits" "dependent_launch" "nv_atomic" "prelude" "simd"
    "cuda/awbarrier_vendor" "cuda/bf16" "cuda/complex" "cuda/cooperative_groups" "cuda/cub" "cuda/cub_vendor"
    "cuda/driver" "cuda/fp16" "cuda/fp8" "cuda/math_constants" "cuda/mma" "cuda/mma_tile" "cuda/pipeline" "cuda/pipeline_vendor"
    "cuda/runtime" "cuda/std" "cuda/std_cstdint"
    "cuda/atomic" "cuda/barrier" "cuda/cub_tiles" "cuda/cublas" "cuda/curand" "cuda/curand_bits" "cuda/fp4" "cuda/fp6"
    "cuda/grid_sync" "cuda/group_algorithms" "cuda/ordered" "cuda/cufft" "cuda/semaphore"
    "float/e8m0" "float/native" "float/pair" "float/rounding" "float/scalar" "float/tiny"
    "hip/atomics" "hip/coordinates" "hip/intrinsics" "hip/language" "hip/libc" "hip/math" "hip/matrix" "hip/warp"
    "ptx/convert" "ptx/float" "ptx/formats" "ptx/integer" "ptx/matrix" "ptx/memory" "ptx/ptx" "ptx/registers"
    "ptx/special" "ptx/warp"
    "std/float" "std/limits" "std/math" "std/move" "std/numeric_limits" "std/stddef" "std/stdint"
    "std/type_traits" "std/utility"
};

/// When an include name resolves to Twinlane's header, and when to NVIDIA's.
#[derive(Clone, Copy)]
pub enum Origin {
    /// Always Twinlane's.
    Ours,
    /// NVIDIA's if the toolkit's headers are installed.
    Toolkit,
    /// NVIDIA's if nvcc's headers are installed too.
    Compiler,
    /// NVIDIA's if its C++ library, CCCL, is installed too.
    Library,
    /// NVIDIA's if cuRAND's headers are installed too.
    Curand,
    /// Twinlane's replacement for one header of CCCL, provided only if CCCL is installed.
    LibraryPatch,
}

/// Include names, and the [`TEXTS`] that each name forwards to. With no texts, the prelude has the declarations.
pub const PUBLIC: &[(Origin, &str, &str)] = &[
    (Origin::Ours, "stdint.h cstdint inttypes.h cinttypes sys/types.h", "std/stdint"),
    (Origin::Ours, "float.h cfloat", "std/float"),
    (Origin::Ours, "limits", "std/numeric_limits"),
    (Origin::Ours, "type_traits", "std/type_traits"),
    (Origin::Ours, "utility algorithm array functional", "std/utility"),
    (
        Origin::Ours,
        "assert.h cassert limits.h climits math.h cmath stddef.h cstddef stdio.h cstdio stdlib.h cstdlib \
         string.h cstring stdbool.h time.h ctime initializer_list new",
        "",
    ),
    (
        Origin::Ours,
        "cuda_runtime.h cuda_runtime_api.h builtin_types.h device_atomic_functions.h device_functions.h \
         device_launch_parameters.h device_types.h driver_types.h math_functions.h sm_61_intrinsics.h \
         vector_functions.h vector_types.h",
        "cuda/runtime",
    ),
    (Origin::Toolkit, "cuda.h", "cuda/driver"),
    (Origin::Ours, "cuComplex.h", "cuda/complex"),
    (Origin::Ours, "cublas.h cublas_v2.h cublasLt.h cublasXt.h", "cuda/cublas"),
    (Origin::Ours, "cufft.h cufftXt.h", "cuda/cufft"),
    (Origin::Toolkit, "cuda_fp16.h", "cuda/fp16"),
    (Origin::Toolkit, "cuda_bf16.h", "cuda/bf16"),
    (Origin::Toolkit, "cuda_fp8.h", "cuda/fp8"),
    (Origin::Toolkit, "cuda_fp6.h", "cuda/fp6"),
    (Origin::Toolkit, "cuda_fp4.h", "cuda/fp4"),
    (Origin::Curand, "curand_kernel.h", "cuda/curand"),
    (Origin::Library, "cuda/atomic cuda/std/atomic", "cuda/atomic"),
    (Origin::Library, "cuda/barrier cuda/std/barrier cuda/pipeline", "cuda/barrier"),
    (Origin::Library, "cuda/semaphore cuda/std/semaphore cuda/latch cuda/std/latch", "cuda/semaphore"),
    (Origin::Toolkit, "math_constants.h", "cuda/math_constants"),
    (Origin::Compiler, "mma.h", "cuda/mma"),
    (
        Origin::Library,
        "cooperative_groups.h cooperative_groups/reduce.h cooperative_groups/scan.h \
         cooperative_groups/memcpy_async.h",
        "cuda/cooperative_groups",
    ),
    (
        Origin::Library,
        "cuda/std/cassert cuda/std/cfloat cuda/std/climits cuda/std/cmath cuda/std/cstddef cuda/std/cstdlib \
         cuda/std/limits",
        "cuda/std",
    ),
    (Origin::Library, "cuda/std/cstdint", "std/stdint cuda/std"),
    (
        Origin::Library,
        "cuda/std/algorithm cuda/std/array cuda/std/functional cuda/std/type_traits cuda/std/utility",
        "std/utility cuda/std",
    ),
    (
        Origin::Library,
        "cub/cub.cuh cub/block/block_reduce.cuh cub/block/block_scan.cuh cub/warp/warp_reduce.cuh \
         cub/warp/warp_scan.cuh cub/block/block_load.cuh cub/block/block_store.cuh cub/util_type.cuh \
         cub/block/block_exchange.cuh cub/block/block_radix_sort.cuh cub/warp/warp_load.cuh cub/warp/warp_store.cuh",
        "cuda/cub",
    ),
    (Origin::Library, "cuda_pipeline.h cuda_pipeline_primitives.h", "cuda/pipeline"),
    (Origin::Library, "cuda/functional", "std/utility cuda/std"),
    (Origin::LibraryPatch, "cuda_pipeline_helpers.h", "cuda/pipeline_vendor"),
    (Origin::LibraryPatch, "cuda_awbarrier_helpers.h", "cuda/awbarrier_vendor"),
    (Origin::LibraryPatch, "cub/cub.cuh", "cuda/cub_vendor"),
    (Origin::LibraryPatch, "cuda/std/cstdint", "cuda/std_cstdint"),
];

/// The text of a header that forwards to `parts`, as [`PUBLIC`] lists them.
pub fn includes_of(parts: &str) -> String {
    let lines: String =
        parts.split_whitespace().map(|part| format!("#include <twinlane/{part}.h>\n")).collect();
    lines + "\n"
}

/// The text of Twinlane's header `name`, also where NVIDIA's is in use.
pub fn forwarding_text(name: &str) -> Option<String> {
    let (_, _, parts) =
        PUBLIC.iter().find(|(_, names, _)| names.split_whitespace().any(|known| known == name))?;
    Some(includes_of(parts))
}

/// Well-known headers of C, C++, the system and NVIDIA's host libraries. Any header in angle brackets that is not found
/// gives nothing. These also do in quotes, and where they are installed with NVIDIA's device headers.
const HOST_ONLY: &str = "\
    any atomic barrier bit bitset cctype cerrno cfenv charconv chrono clocale codecvt compare complex concepts \
    condition_variable csetjmp csignal cstdarg cuchar cwchar cwctype deque exception execution filesystem format \
    forward_list fstream future iomanip ios iosfwd iostream istream iterator latch list locale map memory \
    memory_resource mutex numbers numeric optional ostream queue random ranges ratio regex scoped_allocator \
    semaphore set shared_mutex source_location span sstream stack stdexcept stop_token streambuf string \
    string_view syncstream system_error thread tuple typeindex typeinfo unordered_map unordered_set valarray \
    variant vector \
    alloca.h ctype.h dirent.h dlfcn.h errno.h fcntl.h fenv.h getopt.h libgen.h locale.h malloc.h memory.h mpi.h \
    omp.h pthread.h sched.h semaphore.h setjmp.h signal.h stdarg.h strings.h unistd.h wchar.h wctype.h windows.h \
    cuda_gl_interop.h cuda_profiler_api.h cudaProfiler.h cudnn.h \
    cufile.h curand.h cusolverDn.h cusolverSp.h cusparse.h cusparse_v2.h cusparseLt.h \
    cutensor.h nccl.h nvml.h nvrtc.h nvToolsExt.h \
    common_functions.h driver_functions.h host_config.h sm_20_atomic_functions.h sm_20_intrinsics.h \
    sm_30_intrinsics.h sm_32_atomic_functions.h sm_32_intrinsics.h sm_35_atomic_functions.h sm_35_intrinsics.h \
    sm_60_atomic_functions.h";

/// Whether `name` is a header that only host code needs, and that can thus be empty.
pub fn is_host_only(name: &str) -> bool {
    let is_plain = |file: &str| {
        file.split('/').all(|part| {
            part.starts_with(char::is_alphabetic)
                && part.chars().all(|c| c.is_alphanumeric() || "_.".contains(c))
        })
    };
    match name.split_once('/') {
        Some(("sys", "types.h")) => false,
        Some(("cub", file)) => file.starts_with("device/"),
        Some((folder, file)) => ["nvtx3", "sys", "thrust"].contains(&folder) && is_plain(file),
        None => HOST_ONLY.split_whitespace().any(|known| known == name),
    }
}

/// Whether `name` is a part of Thrust that NVRTC can compile, unlike Thrust's containers and algorithms.
pub fn is_thrust_for_devices(name: &str) -> bool {
    let parts = [
        "complex.h",
        "detail/",
        "functional.h",
        "iterator/",
        "pair.h",
        "swap.h",
        "tuple.h",
        "type_traits/",
        "version.h",
    ];
    name.strip_prefix("thrust/").is_some_and(|rest| parts.iter().any(|part| rest.starts_with(part)))
}
