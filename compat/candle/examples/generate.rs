//! Answers a question with HuggingFaceTB/SmolLM2-135M-Instruct. This is an ordinary candle program.
//!
//! ```sh
//! hf download HuggingFaceTB/SmolLM2-135M-Instruct config.json tokenizer.json model.safetensors --local-dir model
//! cargo run --release --features models --example generate -- model "What is the capital of France?"
//! ```

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, ensure};
use candle_core::{D, DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::{Cache, Llama, LlamaConfig};
use clap::Parser;
use tokenizers::Tokenizer;

const END_OF_TURN: &str = "<|im_end|>";

#[derive(Parser)]
struct Options {
    /// The folder with config.json, tokenizer.json and model.safetensors.
    model: PathBuf,
    question: String,
    /// The most tokens of the answer.
    #[arg(long, default_value_t = 200)]
    tokens: usize,
    /// Compute in f32 on the GPU and then on the CPU, and fail unless both give the same tokens.
    #[arg(long)]
    check: bool,
}

fn read(folder: &Path, name: &str) -> Result<Vec<u8>> {
    let path = folder.join(name);
    std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
}

/// Prints the answer as it comes, and returns its tokens.
fn answer(options: &Options, dtype: DType, device: &Device) -> Result<Vec<u32>> {
    let tokenizer = Tokenizer::from_bytes(read(&options.model, "tokenizer.json")?).map_err(Error::msg)?;
    let config =
        serde_json::from_slice::<LlamaConfig>(&read(&options.model, "config.json")?)?.into_config(false);
    let weights =
        VarBuilder::from_buffered_safetensors(read(&options.model, "model.safetensors")?, dtype, device)?;
    let model = Llama::load(weights, &config)?;
    let mut cache = Cache::new(true, dtype, &config, device)?;

    let prompt = format!("<|im_start|>user\n{}{END_OF_TURN}\n<|im_start|>assistant\n", options.question);
    let mut input = tokenizer.encode(prompt, false).map_err(Error::msg)?.get_ids().to_vec();
    let mut text = tokenizer.decode_stream(true);
    let mut position = 0;
    let mut tokens = Vec::new();
    while tokens.len() < options.tokens && tokens.last().copied() != tokenizer.token_to_id(END_OF_TURN) {
        let logits = model.forward(&Tensor::new(&input[..], device)?.unsqueeze(0)?, position, &mut cache)?;
        let token = logits.squeeze(0)?.argmax(D::Minus1)?.to_scalar::<u32>()?;
        print!("{}", text.step(token).map_err(Error::msg)?.unwrap_or_default());
        std::io::stdout().flush()?;
        position += input.len();
        input = vec![token];
        tokens.push(token);
    }
    println!();
    Ok(tokens)
}

fn main() -> Result<()> {
    let options = Options::parse();
    let dtype = if options.check { DType::F32 } else { DType::BF16 };
    let on_gpu = answer(&options, dtype, &Device::new_cuda(0)?)?;
    if options.check {
        let on_cpu = answer(&options, dtype, &Device::Cpu)?;
        ensure!(on_gpu == on_cpu, "the GPU gave {on_gpu:?}, and the CPU {on_cpu:?}");
        println!("the GPU and the CPU gave the same {} tokens", on_gpu.len());
    }
    Ok(())
}
