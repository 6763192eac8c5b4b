//! The CUDA headers of the host side.
//!
//! The runtime API is the host's own text. Types such as `__half` are the device's text, so that both sides agree on
//! their names and layouts.

use std::collections::BTreeMap;
use std::path::Path;

use twinlane::{CompileOptions, Result};
use twinlane_compile::Target;

use crate::toolchain::write;

macro_rules! texts {
    ($($name:literal)*) => {
        &[$((concat!("twinlane/host/", $name, ".h"), include_str!(concat!("../include/twinlane/host/", $name, ".h")))),*]
    };
}

const HOST_TEXTS: &[(&str, &str)] = texts! {
    "builtins" "cub" "cublas" "curand" "driver" "entry_points" "errors" "language" "math" "nvtx" "prelude" "runtime"
    "runtime_devices" "runtime_hints" "runtime_kernels" "runtime_memory" "runtime_streams" "runtime_volumes" "stubs"
    "thrust" "thrust_vectors" "types"
};

/// Include names, and the host's header that each name forwards to.
const HOST_NAMES: &[(&str, &str)] = &[
    (
        "cuda_runtime.h cuda_runtime_api.h cuda_device_runtime_api.h cuda_profiler_api.h builtin_types.h driver_types.h \
         driver_functions.h library_types.h twinlane/cuda/runtime.h",
        "runtime",
    ),
    (
        "vector_types.h vector_functions.h device_launch_parameters.h device_types.h host_defines.h host_config.h \
         common_functions.h sm_20_atomic_functions.h sm_20_intrinsics.h sm_30_intrinsics.h sm_32_atomic_functions.h \
         sm_32_intrinsics.h sm_35_atomic_functions.h sm_35_intrinsics.h sm_60_atomic_functions.h",
        "language",
    ),
    ("cuda.h twinlane/cuda/driver.h", "driver"),
    ("cublas_v2.h cublasLt.h", "cublas"),
    ("curand.h", "curand"),
    (
        "thrust/copy.h thrust/device_vector.h thrust/fill.h thrust/generate.h thrust/host_vector.h thrust/sequence.h",
        "thrust_vectors",
    ),
    (
        "thrust/device_ptr.h thrust/execution_policy.h thrust/iterator/counting_iterator.h \
         thrust/iterator/transform_iterator.h thrust/scan.h thrust/sort.h",
        "thrust",
    ),
    ("nvToolsExt.h nvToolsExtCudaRt.h nvtx3/nvToolsExt.h nvtx3/nvToolsExtCudaRt.h", "nvtx"),
];

/// The device's headers whose functions host code may call. Those of the others are device functions.
const CALLABLE_ON_HOST: &[&str] =
    &["bf16", "complex", "e8m0", "fp16", "fp4", "fp6", "fp8", "math_constants", "std"];

/// The system's headers, which take the place of the device's small standard library.
const STANDARD_LIBRARY: &str = "algorithm array cfloat climits cmath cstddef cstdint functional limits type_traits \
    utility float.h limits.h math.h stdint.h";

/// Writes the headers under `folder`, for the compiler to search.
pub fn install(folder: &Path) -> Result<()> {
    for (name, text) in all()? {
        write(&folder.join(name), text)?;
    }
    Ok(())
}

fn all() -> Result<BTreeMap<String, String>> {
    let mut headers = BTreeMap::new();
    let target = Target::parse("sim")?;
    for (name, text) in twinlane_compile::headers::for_target(&target, "", &CompileOptions::new(), None).files
    {
        if let Some(text) = adapt(&name, text) {
            headers.insert(name, text);
        }
    }
    for (name, text) in HOST_TEXTS {
        headers.insert(name.to_string(), text.to_string());
    }
    for (names, header) in HOST_NAMES {
        for name in names.split_whitespace() {
            headers.insert(name.into(), format!("#include <twinlane/host/{header}.h>\n"));
        }
    }
    Ok(headers)
}

/// The host's form of one of the device's headers, or `None` if the system has that header.
fn adapt(name: &str, text: String) -> Option<String> {
    if name.starts_with("twinlane/std/") {
        return Some(
            STANDARD_LIBRARY.split_whitespace().map(|name| format!("#include <{name}>\n")).collect(),
        );
    }
    if let Some(stem) = name.strip_prefix("twinlane/cuda/").and_then(|file| file.strip_suffix(".h")) {
        // Sources count on what NVIDIA's headers include.
        let text = if stem == "bf16" { text + "#include <functional>\n" } else { text };
        if CALLABLE_ON_HOST.contains(&stem) {
            return Some(text);
        }
        // The host pass removes the bodies of functions with this mark.
        let text =
            text.replace("__TL_FN ", "__device__ __TL_FN ").replace("__TL_WEAK ", "__TL_WEAK __device__ ");
        return Some(if stem == "cub" { text + "#include <twinlane/host/cub.h>\n" } else { text });
    }
    if name.starts_with("twinlane/") {
        return Some(text);
    }
    let forwards_to_cuda = text.contains("<twinlane/cuda/");
    forwards_to_cuda
        .then(|| format!("#include <twinlane/host/builtins.h>\n#include <twinlane/host/runtime.h>\n{text}"))
}
