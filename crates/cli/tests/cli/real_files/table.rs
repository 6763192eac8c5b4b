//! The crates, and the files of each that are compiled for every target.

use self::Code::{NvidiaOnly, Portable};
use super::Crate;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Code {
    Portable,
    /// A kernel reaches inline PTX or tensor cores.
    NvidiaOnly,
}

pub const CRATES: &[Crate] = &[
    Crate {
        name: "candle-kernels-0.11.1",
        folder: "src",
        include_dirs: &[],
        defines: Vec::new,
        listed: &[
            ("moe/moe_align.cu", 2, Portable),
            ("moe/moe_gguf.cu", 7, Portable),
            ("moe/moe_wmma.cu", 6, NvidiaOnly),
            ("mmvq_gguf.cu", 243, Portable),
            ("mmq_gguf/mmq_quantize.cu", 3, Portable),
            ("mmq_gguf/mmq_instance_q4_0.cu", 64, NvidiaOnly),
        ],
    },
    Crate {
        name: "candle-rotary-0.0.1",
        folder: "kernels",
        include_dirs: &[],
        defines: Vec::new,
        listed: &[("rotary.cu", 6, Portable)],
    },
    Crate {
        name: "candle-layer-norm-0.0.1",
        folder: "kernels",
        include_dirs: &[],
        defines: Vec::new,
        listed: &[("ln_api.cu", 2240, Portable)],
    },
    Crate {
        name: "dfdx-0.13.0",
        folder: "src/tensor_ops",
        include_dirs: &["src/tensor_ops/utilities"],
        defines: Vec::new,
        listed: &[
            ("adam/adam.cu", 7, Portable),
            ("conv2d/conv2d.cu", 12, Portable),
            ("max_to/max_to.cu", 9, Portable),
            ("accurate_gelu/accurate_gelu.cu", 9, Portable),
            ("upscale2d/upscale2d.cu", 15, Portable),
        ],
    },
    Crate {
        name: "mistralrs-core-0.8.1",
        folder: "src/cuda",
        include_dirs: &[],
        defines: Vec::new,
        listed: &[
            ("sort.cu", 20, Portable),
            ("gdn.cu", 13, Portable),
            ("moe_gemv.cu", 5, NvidiaOnly),
            ("moe_gemm_wmma.cu", 5, NvidiaOnly),
        ],
    },
    Crate {
        name: "mistralrs-paged-attn-0.8.1",
        folder: "src/cuda",
        include_dirs: &[],
        defines: || vec![("ENABLE_FP8".into(), "1")],
        listed: &[
            ("copy_blocks_kernel.cu", 3, Portable),
            ("reshape_and_cache_kernel.cu", 6, NvidiaOnly),
            ("pagedattention_v1_f16.cu", 48, NvidiaOnly),
            ("flash_attn_sinks.cu", 42, Portable),
            ("flashinfer_mla_decode.cu", 18, NvidiaOnly),
        ],
    },
    Crate {
        name: "mistralrs-quant-0.8.1",
        folder: "kernels",
        include_dirs: &[],
        defines: Vec::new,
        listed: &[
            ("hqq/hqq.cu", 5, Portable),
            ("ops/ops.cu", 35, Portable),
            ("gptq/q_gemm.cu", 50, Portable),
            ("marlin/marlin_repack.cu", 6, NvidiaOnly),
            ("marlin/marlin_matmul_f16.cu", 48, NvidiaOnly),
            ("bitsandbytes/dequant.cu", 9, Portable),
            ("blockwise_fp8/blockwise_fp8.cu", 6, Portable),
            ("mxfp4/mxfp4_gemm.cu", 8, Portable),
            ("afq/afq.cu", 72, Portable),
        ],
    },
    Crate {
        name: "llama-cpp-sys-2-0.1.161",
        folder: "llama.cpp/ggml/src/ggml-cuda",
        include_dirs: &["llama.cpp/ggml/include", "llama.cpp/ggml/src"],
        defines: ggml_defines,
        listed: &[
            ("scale.cu", 2, Portable),
            ("argmax.cu", 1, Portable),
            ("norm.cu", 16, Portable),
            ("softmax.cu", 22, Portable),
            ("quantize.cu", 13, Portable),
            ("argsort.cu", 4, Portable),
        ],
    },
];

/// With `GGML_CUDA_NO_VMM`, host code does not call the driver API.
fn ggml_defines() -> Vec<(String, &'static str)> {
    let mut defines = vec![
        ("NDEBUG".into(), "1"),
        ("GGML_CUDA_NO_VMM".into(), "1"),
        ("GGML_CUDA_USE_GRAPHS".into(), "1"),
        ("GGML_SCHED_MAX_COPIES".into(), "4"),
        ("_GNU_SOURCE".into(), "1"),
        ("_XOPEN_SOURCE".into(), "600"),
    ];
    let cache_types = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "BF16", "F16"];
    for keys in cache_types {
        for values in cache_types {
            defines.push((format!("GGML_CUDA_FA_{keys}_{values}"), "1"));
        }
    }
    defines
}
