//! Everything that a task may fetch.

use super::{Download, Source};

/// The oldest release that works as installed. Conda's rewriting of paths damages the hipRTC of 6.0.2.
pub const HIP_6_1: Download =
    Download { folder: "hip-6.1", source: Source::Conda, packages: &["hip-runtime-amd=6.1.0"] };

/// The runtime and hipRTC, with no headers.
pub const HIP_6_3: Download =
    Download { folder: "hip-6.3", source: Source::Conda, packages: &["hip-runtime-amd=6.3.3"] };

pub const HIP_6_4: Download = Download {
    folder: "hip-6.4",
    source: Source::Debian { suite: "sid" },
    packages: &["libamdhip64-6=6.4.*", "libamdhip64-dev=6.4.*", "libhiprtc6", "libhiprtc-builtins6"],
};

pub const HIP_7_2: Download = Download {
    folder: "hip-7.2",
    source: Source::Debian { suite: "experimental" },
    packages: &[
        "libamdhip64-7=7.2.*",
        "libamdhip64-dev=7.2.*",
        "libhiprtc7",
        "libhiprtc-builtins7",
        "librccl1",
        "librccl-dev",
    ],
};

/// rocBLAS and ROCTx of ROCm 6.4, to read and not to load.
pub const ROCM_EXTRAS: Download = Download {
    folder: "rocm-extras",
    source: Source::DebianFiles,
    packages: &["librocblas4/sid", "librocblas-dev/sid", "libroctx64-4/sid", "libroctx-dev/sid"],
};

/// The rocBLAS of [`HIP_7_2`], with its kernels, and the ROCTx that rocBLAS needs.
pub const ROCBLAS_7_2: Download = Download {
    folder: "rocblas-7.2",
    source: Source::DebianFilesWithKernels,
    packages: &["librocblas5=7.2.*", "libroctx64-4=7.2.*"],
};

/// NVRTC and NCCL, with CUDA's headers.
pub const CUDA_13: Download = Download {
    folder: "cuda-13",
    source: Source::Pip,
    packages: &[
        "nvidia-cuda-runtime==13.5.76",
        "nvidia-cuda-crt==13.5.79",
        "nvidia-cuda-cccl==13.3.5.0.6",
        "nvidia-cuda-nvrtc==13.5.79",
        "nvidia-nvjitlink==13.5.79",
        "nvidia-nccl-cu13==2.32.7",
    ],
};

pub const CUBLAS_13: Download =
    Download { folder: "cublas-13", source: Source::Pip, packages: &["nvidia-cublas==13.11.0.59"] };

pub const CUDA_12: Download = Download {
    folder: "cuda-12",
    source: Source::Pip,
    packages: &[
        "nvidia-cuda-runtime-cu12==12.9.79",
        "nvidia-cuda-nvrtc-cu12==12.9.86",
        "nvidia-nvjitlink-cu12==12.9.86",
    ],
};

/// nvcc and the libraries that stock candle links, for the benchmark's baseline.
pub const CUDA_TOOLKIT: Download = Download {
    folder: "cuda-toolkit",
    source: Source::Conda,
    packages: &[
        "cuda-version=13.0",
        "cuda-nvcc-impl",
        "cuda-cudart-dev",
        "cuda-driver-dev",
        "cuda-nvrtc-dev",
        "libcublas-dev",
        "libcurand-dev",
    ],
};

/// A libcuda that exports every symbol and finds no driver, in the folder [`STUBS`].
pub const CUDA_13_STUB: Download =
    Download { folder: "cuda-13-stub", source: Source::Conda, packages: &["cuda-driver-dev=13"] };

/// The stub libcuda of an early CUDA 12 driver.
pub const CUDA_12_STUB: Download =
    Download { folder: "cuda-12-stub", source: Source::Conda, packages: &["cuda-driver-dev=12.1"] };

pub const STUBS: &str = "targets/x86_64-linux/lib/stubs";

pub const OPEN_MPI: Download =
    Download { folder: "openmpi", source: Source::Conda, packages: &["openmpi=5"] };

pub const PATCHELF: Download =
    Download { folder: "patchelf", source: Source::Conda, packages: &["patchelf"] };

pub const ACTIONLINT: Download =
    Download { folder: "actionlint", source: Source::Conda, packages: &["actionlint"] };

pub const NEXTEST: Download =
    Download { folder: "nextest", source: Source::Conda, packages: &["cargo-nextest>=0.9.132"] };

pub const PYTHON_CHECKERS: Download =
    Download { folder: "python-checkers", source: Source::Conda, packages: &["ruff", "mypy"] };

/// The release that the manifests name as the oldest.
pub const OLDEST_RUST: Download = Download {
    folder: "oldest-rust",
    source: Source::Conda,
    packages: &[concat!("rust=", env!("CARGO_PKG_RUST_VERSION"))],
};

/// A release whose rustdoc writes JSON in the format that the crate public-api reads.
pub const RUSTDOC_JSON_RUST: Download =
    Download { folder: "rustdoc-json-rust", source: Source::Conda, packages: &["rust=1.94.0"] };

/// Rust, with the standard libraries of the other systems that Twinlane builds for.
pub const CROSS_RUST: Download = Download {
    folder: "cross-rust",
    source: Source::Conda,
    packages: &[
        "rust=1.94.0",
        "rust-std-x86_64-pc-windows-msvc=1.94.0",
        "rust-std-aarch64-apple-darwin=1.94.0",
        "rust-std-aarch64-unknown-linux-gnu=1.94.0",
    ],
};

const fn from_crates_io(folder: &'static str, packages: &'static [&'static str]) -> Download {
    Download { folder, source: Source::Crate, packages }
}

pub const CANDLE_KERNELS: Download = from_crates_io("candle", &["candle-kernels@0.11.1"]);
pub const CANDLE_LAYER_NORM: Download = from_crates_io("candle-layer-norm", &["candle-layer-norm@0.0.1"]);
pub const CANDLE_ROTARY: Download = from_crates_io("candle-rotary", &["candle-rotary@0.0.1"]);
pub const DFDX: Download = from_crates_io("dfdx", &["dfdx@0.13.0"]);
pub const LLAMA_CPP_SYS_2: Download = from_crates_io("llama-cpp-sys-2", &["llama-cpp-sys-2@0.1.161"]);
pub const MISTRALRS_CORE: Download = from_crates_io("mistralrs-core", &["mistralrs-core@0.8.1"]);
pub const MISTRALRS_PAGED_ATTN: Download =
    from_crates_io("mistralrs-paged-attn", &["mistralrs-paged-attn@0.8.1"]);
pub const MISTRALRS_QUANT: Download = from_crates_io("mistralrs-quant", &["mistralrs-quant@0.8.1"]);

/// For its tests and examples.
pub const CUDARC: Download =
    Download { folder: "cudarc", source: Source::Crate, packages: &["cudarc@0.19.10"] };

/// GCC 12's LeakSanitizer crashes at random once a program has started some thousand threads.
pub const LEAK_SANITIZER: Download =
    Download { folder: "leak-sanitizer", source: Source::Conda, packages: &["libsanitizer>=14"] };
