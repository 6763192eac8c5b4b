//! The launchers for mixtures of experts. candle has these only for GPUs, so the reference is plain products.

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, IndexOp, Result, Tensor};
use candle_nn::moe::{moe_gemm, moe_gemm_gguf};

use crate::{assert_near, gpu, input};

const EXPERTS: usize = 4;
const OUTPUTS: usize = 64;
const INPUTS: usize = 256;
const TOKENS: usize = 3;
const EXPERTS_PER_TOKEN: usize = 2;
/// Each token's experts.
const CHOICES: [u32; TOKENS * EXPERTS_PER_TOKEN] = [2, 0, 3, 2, 0, 1];

/// A row for each choice: its token times its expert.
fn reference(tokens: &Tensor, experts: &Tensor) -> Result<Tensor> {
    let mut rows = Vec::new();
    for (choice, &expert) in CHOICES.iter().enumerate() {
        rows.push(
            tokens.narrow(0, choice / EXPERTS_PER_TOKEN, 1)?.matmul(&experts.i(expert as usize)?.t()?)?,
        );
    }
    Tensor::cat(&rows, 0)
}

fn quantized(is_prefill: bool) -> Result<()> {
    let device = gpu();
    let tokens = input(&[TOKENS, INPUTS], &Device::Cpu)?;
    let experts =
        QTensor::quantize_onto(&input(&[EXPERTS, OUTPUTS, INPUTS], &Device::Cpu)?, GgmlDType::Q4K, &device)?;
    let (expert_ids, choices) = Tensor::new(&CHOICES, &device)?.sort_last_dim(true)?;
    let on_device = tokens.to_device(&device)?;
    let found = moe_gemm_gguf(
        &on_device,
        &experts,
        &None,
        &choices,
        &expert_ids,
        EXPERTS_PER_TOKEN,
        is_prefill,
        DType::F16,
    )?;
    assert_near(
        &found.to_device(&Device::Cpu)?,
        &reference(&tokens, &experts.dequantize(&Device::Cpu)?)?,
        0.02,
    );
    Ok(())
}

/// With halves, candle's own kernel is wrong on every GPU: it stores the bits of each result as a number.
fn bfloat16(is_prefill: bool) -> Result<()> {
    let device = gpu();
    let tokens = input(&[TOKENS, INPUTS], &Device::Cpu)?;
    let experts = input(&[EXPERTS, OUTPUTS, INPUTS], &Device::Cpu)?;
    let on_device = |tensor: &Tensor| tensor.to_dtype(DType::BF16)?.to_device(&device);
    let (expert_ids, choices) = Tensor::new(&CHOICES, &device)?.sort_last_dim(true)?;
    let found = moe_gemm(
        &on_device(&tokens)?,
        &on_device(&experts)?,
        &None,
        &choices,
        &expert_ids,
        EXPERTS_PER_TOKEN,
        is_prefill,
    )?;
    assert_near(&found.to_device(&Device::Cpu)?, &reference(&tokens, &experts)?, 0.02);
    Ok(())
}

#[test]
fn quantized_experts_decode() {
    quantized(false).unwrap();
}

#[test]
fn quantized_experts_take_a_prompt_with_wmma() {
    quantized(true).unwrap();
}

#[test]
fn experts_of_bfloat16_decode_and_take_a_prompt_with_wmma() {
    bfloat16(false).unwrap();
    bfloat16(true).unwrap();
}
