//! The `embed` example's model on one short sentence, against PyTorch straight afterwards.

use anyhow::{Context, Result, ensure};
use twinlane::{Buffer, CaptureOptions, GraphTree, Input, Priority, f16};
use twinlane_embed::{Config, Encoder, synthetic};

use crate::bench::Bench;
use crate::figure::Figure;
use crate::measure::{medians, seconds};
use crate::pytorch::{self, PYTHON};

const TOKENS: usize = 32;

pub fn encoder(bench: &Bench) -> Result<Vec<Figure>> {
    let small = Config { vocabulary: 100, hidden: 64, inner: 128, heads: 2, layers: 2, ..Config::MINI_LM };
    let gpu = &bench.gpu;
    let config = bench.size(Config::MINI_LM, small);
    let stream = gpu.stream(Priority::Normal)?;
    let encoder = Encoder::<f16>::new(&stream, config, &synthetic::weights)?;
    let tokens: Vec<u32> = (0..TOKENS).map(|at| (at * 7919 % config.vocabulary) as u32).collect();
    let ids = stream.upload(&tokens)?.cast::<i32>()?;

    let in_tree =
        GraphTree::new(gpu)?.wrap(|stream, (), inputs| encoder.hidden_states(stream, inputs.get(0)?));
    let plain = CaptureOptions::new().true_edges(false).overlap_launches(false);
    let (graph, replayed) = gpu.capture_with(&plain, |stream| encoder.hidden_states(stream, ids.view()))?;
    let run = |side| -> Result<Option<Buffer<f16>>> {
        let states = match side {
            0 => Some(in_tree.call(&stream, &(), [Input::new(&ids)])?),
            1 => {
                stream.replay(&graph)?;
                None
            }
            _ => Some(encoder.hidden_states(&stream, ids.view())?),
        };
        stream.synchronize()?;
        Ok(states)
    };
    let times = medians(bench, 401, 3, |side| seconds(1, || run(side).map(drop)))?;

    let expected = synthetic::hidden_states(&config, &tokens);
    for side in 0..3 {
        let found = stream.download(run(side)?.as_ref().unwrap_or(&replayed))?;
        for (found, expected) in found.chunks(config.hidden).zip(&expected) {
            let is_near =
                found.iter().zip(expected).all(|(found, expected)| (found.to_f32() - expected).abs() < 0.03);
            ensure!(is_near, "side {side} differs from the host's plain loops");
        }
    }

    let [ours, plain, eager] = [0, 1, 2].map(|side| times[side] * 1e6);
    let figure = |baseline| Figure::new(&[ours, baseline], "us");
    let mut figures = vec![
        figure(plain).extra("plain_capture").against("the same kernels in a plain capture"),
        figure(eager).extra("eager").against("the same kernels launched eagerly"),
    ];
    let main = match pytorch::best_mode(bench, include_str!("../../encoder_torch.py"), &[]) {
        Ok(Some(best)) => figure(best.microseconds).against("PyTorch's best mode").note(best.note),
        missing => {
            let why = match missing {
                Err(error) => format!(" ({error:#}; set {PYTHON})"),
                Ok(_) => String::new(),
            };
            let note = format!("PyTorch was not run{why}, so this is against the same kernels, eagerly");
            figures.pop().context("there is no eager figure")?.in_place_of_main().note(note)
        }
    };
    figures.insert(0, main);
    Ok(figures)
}
