//! candle's plain and quantized Llama, in any shape.

use std::collections::HashMap;
use std::io::Cursor;

use candle_core::quantized::gguf_file::{Content, TensorInfo, Value, VersionedMagic};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{D, DType, Device, Result, Tensor};
use candle_transformers::models::{llama, quantized_llama};

use crate::weights;

/// The quantized weights repeat after this many blocks, which is a prime.
const DISTINCT_BLOCKS: usize = 1009;

#[derive(Clone, Copy)]
pub struct LlamaShape {
    pub hidden: usize,
    pub inner: usize,
    pub vocabulary: usize,
    pub layers: usize,
    pub heads: usize,
    pub key_value_heads: usize,
}

impl LlamaShape {
    pub const SMOL_LM2_135M: Self =
        Self { hidden: 576, inner: 1536, vocabulary: 49152, layers: 30, heads: 9, key_value_heads: 3 };
    pub const LLAMA_3_2_1B: Self =
        Self { hidden: 2048, inner: 8192, vocabulary: 128256, layers: 16, heads: 32, key_value_heads: 8 };
    /// The rows are as short as the largest quantized block allows.
    pub const TINY: Self =
        Self { hidden: 256, inner: 256, vocabulary: 128, layers: 2, heads: 4, key_value_heads: 2 };
}

/// A model with its KV cache.
#[expect(clippy::large_enum_variant, reason = "a program has one model")]
pub enum Llama {
    Plain { model: llama::Llama, empty_cache: llama::Cache, cache: llama::Cache },
    Quantized(quantized_llama::ModelWeights),
}

impl Llama {
    pub fn plain(shape: LlamaShape, dtype: DType, device: &Device) -> Result<Self> {
        let config = llama::Config {
            hidden_size: shape.hidden,
            intermediate_size: shape.inner,
            vocab_size: shape.vocabulary,
            num_hidden_layers: shape.layers,
            num_attention_heads: shape.heads,
            num_key_value_heads: shape.key_value_heads,
            tie_word_embeddings: true,
            ..llama::Config::config_7b_v2(false)
        };
        let model = llama::Llama::load(weights::builder(dtype, device), &config)?;
        let cache = llama::Cache::new(true, dtype, &config, device)?;
        Ok(Self::Plain { model, empty_cache: cache.clone(), cache })
    }

    /// The model comes from a GGUF file in memory, whose matrices overlap.
    pub fn quantized(shape: LlamaShape, dtype: GgmlDType, device: &Device) -> Result<Self> {
        let LlamaShape { hidden, inner, vocabulary, layers, heads, key_value_heads } = shape;
        let mut file: Vec<u8> = 1f32.to_le_bytes().repeat(hidden);
        let first_block = file.len();
        let numbers = Tensor::new(weights::numbers(DISTINCT_BLOCKS * dtype.block_size()), &Device::Cpu)?;
        let largest = hidden * vocabulary.max(inner).max(hidden);
        file.extend(
            QTensor::quantize(&numbers, dtype)?.data()?.repeat(largest.div_ceil(numbers.elem_count()) + 1),
        );

        let mut norms = vec!["output_norm".to_owned()];
        let mut matrices = vec![("token_embd".to_owned(), [vocabulary, hidden])];
        let keys = hidden / heads * key_value_heads;
        for layer in 0..layers {
            norms.extend(["attn_norm", "ffn_norm"].map(|name| format!("blk.{layer}.{name}")));
            for (name, dimensions) in [
                ("attn_q", [hidden, hidden]),
                ("attn_k", [keys, hidden]),
                ("attn_v", [keys, hidden]),
                ("attn_output", [hidden, hidden]),
                ("ffn_gate", [inner, hidden]),
                ("ffn_up", [inner, hidden]),
                ("ffn_down", [hidden, inner]),
            ] {
                matrices.push((format!("blk.{layer}.{name}"), dimensions));
            }
        }
        let mut tensor_infos = HashMap::new();
        for name in norms {
            let info = TensorInfo { ggml_dtype: GgmlDType::F32, shape: hidden.into(), offset: 0 };
            tensor_infos.insert(name + ".weight", info);
        }
        for (name, dimensions) in matrices {
            let offset = first_block + weights::hash_below(&name, DISTINCT_BLOCKS) * dtype.type_size();
            let info = TensorInfo { ggml_dtype: dtype, shape: (&dimensions).into(), offset: offset as u64 };
            tensor_infos.insert(name + ".weight", info);
        }

        let count = |number: usize| Value::U32(number as u32);
        let metadata = [
            ("llama.attention.head_count", count(heads)),
            ("llama.attention.head_count_kv", count(key_value_heads)),
            ("llama.block_count", count(layers)),
            ("llama.embedding_length", count(hidden)),
            ("llama.rope.dimension_count", count(hidden / heads)),
            ("llama.attention.layer_norm_rms_epsilon", Value::F32(1e-5)),
        ];
        let metadata = metadata.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        let content =
            Content { magic: VersionedMagic::GgufV3, metadata, tensor_infos, tensor_data_offset: 0 };
        Ok(Self::Quantized(quantized_llama::ModelWeights::from_gguf(
            content,
            &mut Cursor::new(file),
            device,
        )?))
    }

    /// The logits after `tokens`, which start at `position`. Position zero starts a new sequence.
    pub fn logits(&mut self, tokens: &[u32], position: usize, device: &Device) -> Result<Tensor> {
        let tokens = Tensor::new(tokens, device)?.unsqueeze(0)?;
        let logits = match self {
            Self::Plain { model, empty_cache, cache } => {
                if position == 0 {
                    *cache = empty_cache.clone();
                }
                model.forward(&tokens, position, cache)?
            }
            Self::Quantized(model) => model.forward(&tokens, position)?,
        };
        logits.squeeze(0)
    }
}

/// The most likely token, on the host.
pub fn greedy(logits: &Tensor) -> Result<u32> {
    logits.argmax(D::Minus1)?.to_scalar()
}
