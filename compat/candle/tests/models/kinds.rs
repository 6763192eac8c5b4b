//! Models that are not Llama, and training.

use candle_core::{DType, Device, Module, Result, Tensor, Var};
use candle_nn::{AdamW, Optimizer, loss};
use candle_transformers::models::{bert, mamba, resnet, t5, vit};
use twinlane_candle::weights;

use crate::{assert_agrees_with_cpu, input};

fn tokens(count: u32, device: &Device) -> Result<Tensor> {
    Tensor::arange(1, count + 1, device)?.unsqueeze(0)
}

#[test]
fn bert_encodes() {
    let config =
        bert::Config { hidden_size: 48, num_hidden_layers: 2, intermediate_size: 64, ..Default::default() };
    assert_agrees_with_cpu(1e-4, |device| {
        let model = bert::BertModel::load(weights::builder(DType::F32, device), &config)?;
        let tokens = tokens(7, device)?;
        model.forward(&tokens, &tokens.zeros_like()?, None)
    });
}

#[test]
fn t5_encodes_and_decodes() {
    let config = t5::Config {
        vocab_size: 50,
        d_model: 32,
        d_kv: 8,
        d_ff: 64,
        num_layers: 2,
        num_heads: 4,
        ..Default::default()
    };
    assert_agrees_with_cpu(1e-4, |device| {
        let mut model = t5::T5ForConditionalGeneration::load(weights::builder(DType::F32, device), &config)?;
        let encoded = model.encode(&tokens(6, device)?)?;
        let first = model.decode(&tokens(1, device)?, &encoded)?;
        Tensor::cat(&[first, model.decode(&tokens(1, device)?, &encoded)?], 0)
    });
}

#[test]
fn mamba_carries_its_state() {
    let config = mamba::Config { d_model: 32, n_layer: 2, vocab_size: 48, pad_vocab_size_multiple: 8 };
    assert_agrees_with_cpu(1e-4, |device| {
        let model = mamba::Model::new(&config, weights::builder(DType::F32, device))?;
        let mut state = mamba::State::new(1, &config, DType::F32, device)?;
        let mut logits = Vec::new();
        for token in 0..6u32 {
            logits.push(model.forward(&Tensor::new(&[token], device)?, &mut state)?);
        }
        Tensor::cat(&logits, 0)
    });
}

#[test]
fn a_vision_transformer_classifies() {
    let config = vit::Config {
        hidden_size: 32,
        num_hidden_layers: 2,
        num_attention_heads: 4,
        intermediate_size: 64,
        image_size: 16,
        patch_size: 4,
        ..vit::Config::vit_base_patch16_224()
    };
    assert_agrees_with_cpu(1e-4, |device| {
        vit::Model::new(&config, 10, weights::builder(DType::F32, device))?
            .forward(&input(&[2, 3, 16, 16], device)?)
    });
}

#[test]
fn a_residual_network_classifies() {
    assert_agrees_with_cpu(1e-3, |device| {
        resnet::resnet18(10, weights::builder(DType::F32, device))?.forward(&input(&[1, 3, 16, 16], device)?)
    });
}

#[test]
fn a_convolutional_classifier_trains() {
    assert_agrees_with_cpu(1e-3, |device| {
        let filters = Var::from_tensor(&input(&[4, 1, 3, 3], device)?)?;
        let head = Var::from_tensor(&(input(&[36, 3], device)? * 0.1)?)?;
        let images = input(&[6, 1, 8, 8], device)?;
        let labels = Tensor::new(&[0u32, 1, 2, 2, 1, 0], device)?;
        let mut optimizer = AdamW::new_lr(vec![filters.clone(), head.clone()], 0.02)?;
        let mut losses = Vec::new();
        for _ in 0..20 {
            let features = images.conv2d(&filters, 0, 1, 1, 1)?.gelu()?.avg_pool2d(2)?.flatten_from(1)?;
            let loss = loss::cross_entropy(&features.matmul(&head)?, &labels)?;
            optimizer.backward_step(&loss)?;
            losses.push(loss.to_scalar::<f32>()?);
        }
        assert!(losses[19] < losses[0] / 2.0, "{losses:?}");
        Tensor::cat(&[Tensor::new(losses, device)?, filters.flatten_all()?, head.flatten_all()?], 0)
    });
}
