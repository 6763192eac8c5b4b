//! Decoding.

use candle_core::quantized::GgmlDType;
use candle_core::{DType, Device, Result, Tensor};
use twinlane::BackendKind;
use twinlane_candle::llama::{Llama, LlamaShape, greedy};

use crate::{assert_agrees_with_cpu, assert_near, backend, gpu};

/// More than eight tokens, so that a quantized model takes its kernels for matrices too.
const PROMPT: [u32; 9] = [5, 100, 17, 64, 3, 99, 41, 8, 120];

/// The logits after the prompt, and after each of a few more tokens.
pub fn logits(mut model: Llama, device: &Device) -> Result<Tensor> {
    let mut all = vec![model.logits(&PROMPT, 0, device)?];
    for step in 0..4 {
        all.push(model.logits(&PROMPT[step..=step], PROMPT.len() + step, device)?);
    }
    Tensor::stack(&all, 0)
}

#[test]
fn greedy_decoding_in_f32_gives_the_tokens_of_the_cpu() -> Result<()> {
    let shape = if backend() == BackendKind::Cuda { LlamaShape::SMOL_LM2_135M } else { LlamaShape::TINY };
    let decode = |device: &Device| -> Result<(Vec<u32>, Tensor)> {
        let mut model = Llama::plain(shape, DType::F32, device)?;
        let mut logits = model.logits(&PROMPT, 0, device)?;
        let mut tokens = Vec::new();
        for step in 0..24 {
            tokens.push(greedy(&logits)?);
            logits = model.logits(&tokens[step..], PROMPT.len() + step, device)?;
        }
        Ok((tokens, logits))
    };
    let (tokens, last_logits) = decode(&gpu())?;
    let (expected_tokens, expected_logits) = decode(&Device::Cpu)?;
    assert_eq!(tokens, expected_tokens);
    assert_near(&last_logits, &expected_logits, 1e-3);
    Ok(())
}

#[test]
fn both_types_of_16_bits_stay_near_f32() -> Result<()> {
    let run = |dtype, device: &Device| logits(Llama::plain(LlamaShape::TINY, dtype, device)?, device);
    let expected = run(DType::F32, &Device::Cpu)?;
    assert_near(&run(DType::F16, &gpu())?, &expected, 0.01);
    assert_near(&run(DType::BF16, &gpu())?, &expected, 0.05);
    Ok(())
}

#[test]
fn quantized_models_run_their_launchers() {
    for dtype in [GgmlDType::Q4K, GgmlDType::Q8_0] {
        // The CPU and the device round the activations to 8 bits in blocks of different sizes.
        assert_agrees_with_cpu(0.05, |device| {
            logits(Llama::quantized(LlamaShape::TINY, dtype, device)?, device)
        });
    }
}
