//! The crates, and the files of each that are compiled for every target.

use super::Crate;

pub const CRATES: &[Crate] = &[
    Crate {
        name: "candle-kernels-0.11.1",
        folder: "src",
        include_dirs: &[],
        defines: Vec::new,
        listed: &[
            ("moe/moe_align.cu", 2),
            ("moe/moe_gguf.cu", 7),
            ("moe/moe_wmma.cu", 6),
            ("mmvq_gguf.cu", 243),
            ("mmq_gguf/mmq_quantize.cu", 3),
            ("mmq_gguf/mmq_instance_q4_0.cu", 64),
        ],
    },
    Crate {
        name: "candle-rotary-0.0.1",
        folder: "kernels",
        include_dirs: &[],
        defines: Vec::new,
        listed: &[("rotary.cu", 6)],
    },
    Crate {
        name: "candle-layer-norm-0.0.1",
        folder: "kernels",
        include_dirs: &[],
        defines: Vec::new,
        listed: &[("ln_api.cu", 2240)],
    },
    Crate {
        name: "dfdx-0.13.0",
        folder: "src/tensor_ops",
        include_dirs: &["src/tensor_ops/utilities"],
        defines: Vec::new,
        listed: &[
            ("adam/adam.cu", 7),
            ("conv2d/conv2d.cu", 12),
            ("max_to/max_to.cu", 9),
            ("accurate_gelu/accurate_gelu.cu", 9),
            ("upscale2d/upscale2d.cu", 15),
        ],
    },
    Crate {
        name: "mistralrs-core-0.8.1",
        folder: "src/cuda",
        include_dirs: &[],
        defines: Vec::new,
        listed: &[("sort.cu", 20), ("gdn.cu", 13), ("moe_gemv.cu", 5), ("moe_gemm_wmma.cu", 5)],
    },
    Crate {
        name: "mistralrs-paged-attn-0.8.1",
        folder: "src/cuda",
        include_dirs: &[],
        defines: || vec![("ENABLE_FP8".into(), "1")],
        listed: &[
            ("copy_blocks_kernel.cu", 3),
            ("reshape_and_cache_kernel.cu", 6),
            ("pagedattention_v1_f16.cu", 48),
            ("flash_attn_sinks.cu", 42),
            ("flashinfer_mla_decode.cu", 18),
        ],
    },
    Crate {
        name: "mistralrs-quant-0.8.1",
        folder: "kernels",
        include_dirs: &[],
        defines: Vec::new,
        listed: &[
            ("hqq/hqq.cu", 5),
            ("ops/ops.cu", 35),
            ("gptq/q_gemm.cu", 50),
            ("marlin/marlin_repack.cu", 6),
            ("marlin/marlin_matmul_f16.cu", 48),
            ("bitsandbytes/dequant.cu", 9),
            ("blockwise_fp8/blockwise_fp8.cu", 6),
            ("mxfp4/mxfp4_gemm.cu", 8),
            ("afq/afq.cu", 72),
        ],
    },
    Crate {
        name: "llama-cpp-sys-2-0.1.161",
        folder: "llama.cpp/ggml/src/ggml-cuda",
        include_dirs: &["llama.cpp/ggml/include", "llama.cpp/ggml/src"],
        defines: ggml_defines,
        listed: &[
            ("scale.cu", 2),
            ("argmax.cu", 1),
            ("norm.cu", 16),
            ("softmax.cu", 22),
            ("quantize.cu", 13),
            ("argsort.cu", 4),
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
