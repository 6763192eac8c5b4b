//! Times one of candle's models, and prints the figures as JSON. `twinlane-bench` runs this program built on the stand-ins,
//! and then built on stock candle.
//!
//! Usage: `candle-speed 135m|1b|quantized|large|bert [--quick]`

use std::time::Instant;

use candle_core::cuda_backend::cudarc::driver::sys::CUevent_flags;
use candle_core::quantized::GgmlDType;
use candle_core::{DType, Device, Error, Result, Tensor, bail};
use candle_transformers::models::bert;
use serde_json::json;
use twinlane_candle::llama::{Llama, LlamaShape, greedy};
use twinlane_candle::weights;

const WARM_UP_ROUNDS: usize = 2;
const TIMED_ROUNDS: usize = 5;
/// How many of the first step's outputs are printed, for the two builds to be compared.
const CHECKED_VALUES: usize = 128;

/// Queues the step of this index in its round, and returns the step's output. Step zero is not timed.
type Step<'a> = Box<dyn FnMut(usize, u32) -> Result<Tensor> + 'a>;

struct Workload<'a> {
    step: Step<'a>,
    timed_steps: usize,
    /// Whether each output is logits, whose best token is read back and passed to the next step.
    reads_token: bool,
}

fn prompt(len: usize, shape: LlamaShape) -> Vec<u32> {
    (0..len).map(|index| (index * 7919 % shape.vocabulary) as u32).collect()
}

fn decode(mut model: Llama, prompt: Vec<u32>, tokens: usize, device: &Device) -> Workload<'_> {
    let step = move |index, token| match index {
        0 => model.logits(&prompt, 0, device),
        _ => model.logits(&[token], prompt.len() + index - 1, device),
    };
    Workload { step: Box::new(step), timed_steps: tokens, reads_token: true }
}

fn workload<'a>(name: &str, is_quick: bool, device: &'a Device) -> Result<Workload<'a>> {
    let size = |full, quick| if is_quick { quick } else { full };
    let shape = match name {
        _ if is_quick => LlamaShape::TINY,
        "135m" => LlamaShape::SMOL_LM2_135M,
        _ => LlamaShape::LLAMA_3_2_1B,
    };
    let short_prompt = prompt(size(32, 2), shape);
    Ok(match name {
        "135m" | "1b" => {
            decode(Llama::plain(shape, DType::BF16, device)?, short_prompt, size(128, 2), device)
        }
        "quantized" => {
            decode(Llama::quantized(shape, GgmlDType::Q4K, device)?, short_prompt, size(128, 2), device)
        }
        "large" => {
            let mut model = Llama::plain(shape, DType::BF16, device)?;
            let prompt = prompt(size(2048, 16), shape);
            let step = Box::new(move |_, _| model.logits(&prompt, 0, device));
            Workload { step, timed_steps: size(2, 1), reads_token: true }
        }
        "bert" => {
            let config = bert::Config {
                hidden_size: size(384, 48),
                num_hidden_layers: size(6, 1),
                intermediate_size: size(1536, 48),
                ..bert::Config::default()
            };
            let model = bert::BertModel::load(weights::builder(DType::F32, device), &config)?;
            let tokens = Tensor::arange(1, size(32, 4) as u32 + 1, device)?.unsqueeze(0)?;
            let types = tokens.zeros_like()?;
            let step = Box::new(move |_, _| model.forward(&tokens, &types, None));
            Workload { step, timed_steps: size(200, 1), reads_token: false }
        }
        _ => bail!("there is no workload `{name}`; there are 135m, 1b, quantized, large and bert"),
    })
}

/// The seconds of a timed step: until its result is on the host, and until the step is queued.
struct StepTime {
    total: f64,
    queueing: f64,
}

impl Workload<'_> {
    /// Calls `observe` with each output, between queueing the step and waiting for it.
    fn round(&mut self, mut observe: impl FnMut(&Tensor) -> Result<()>) -> Result<StepTime> {
        let mut token = 0;
        let mut time = StepTime { total: 0.0, queueing: 0.0 };
        for index in 0..=self.timed_steps {
            let start = Instant::now();
            let output = (self.step)(index, token)?;
            let queueing = start.elapsed();
            observe(&output)?;
            if self.reads_token {
                token = greedy(&output)?;
            } else {
                output.device().synchronize()?;
            }
            if index > 0 {
                time.total += start.elapsed().as_secs_f64() / self.timed_steps as f64;
                time.queueing += queueing.as_secs_f64() / self.timed_steps as f64;
            }
        }
        Ok(time)
    }

    /// The microseconds that the device needs for a step if the host is never in its way. The step is queued while the
    /// device multiplies two matrices of `side` rows and columns.
    fn device_time(&mut self, side: usize, device: &Device) -> Result<f64> {
        let stream = device.as_cuda_device()?.cuda_stream();
        let record = || stream.record_event(Some(CUevent_flags::CU_EVENT_DEFAULT)).map_err(Error::wrap);
        let matrix = Tensor::ones((side, side), DType::F32, device)?;
        let mut times = Vec::new();
        for index in 0..=TIMED_ROUNDS {
            device.synchronize()?;
            matrix.matmul(&matrix)?;
            let start = record()?;
            (self.step)(index, 0)?;
            times.push(start.elapsed_ms(&record()?).map_err(Error::wrap)?);
        }
        times[1..].sort_by(f32::total_cmp);
        Ok(f64::from(times[1 + TIMED_ROUNDS / 2]) * 1e3)
    }
}

#[cfg(not(feature = "stock"))]
fn statistics() -> String {
    twinlane::Device::open_default()
        .map(|device| format!("{:?}", device.deferral_stats()))
        .unwrap_or_default()
}

#[cfg(feature = "stock")]
fn statistics() -> String {
    String::new()
}

fn main() -> Result<()> {
    let start = Instant::now();
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let is_quick = arguments.iter().any(|argument| argument == "--quick");
    let device = Device::new_cuda(0)?;
    let cuda = device.as_cuda_device()?;
    // SAFETY: the program has one stream. Stock candle is faster without the events.
    unsafe { cuda.disable_event_tracking() };
    let free_bytes = || Ok::<_, Error>(cuda.cuda_stream().context().mem_get_info().map_err(Error::wrap)?.0);
    let free_at_start = free_bytes()?;

    let mut workload = workload(arguments.first().map_or("", String::as_str), is_quick, &device)?;
    let first = (workload.step)(0, 0)?.flatten_all()?.narrow(0, 0, CHECKED_VALUES)?;
    let values = first.to_dtype(DType::F32)?.to_vec1::<f32>()?;
    let first_seconds = start.elapsed().as_secs_f64();

    // Stock candle gives memory back at each wait, so the memory is read before the waits.
    let mut least_free = free_at_start;
    for _ in 0..WARM_UP_ROUNDS {
        workload.round(|_| {
            least_free = least_free.min(free_bytes()?);
            Ok(())
        })?;
    }
    let mut times = Vec::new();
    for _ in 0..TIMED_ROUNDS {
        times.push(workload.round(|_| Ok(()))?);
    }
    times.sort_by(|left, right| left.total.total_cmp(&right.total));
    let median = &times[TIMED_ROUNDS / 2];
    let figures = json!({
        "us": median.total * 1e6,
        "queueing_us": median.queueing * 1e6,
        "device_us": workload.device_time(if is_quick { 8 } else { 8192 }, &device)?,
        "first_seconds": first_seconds,
        "peak_bytes": free_at_start - least_free,
        "statistics": statistics(),
        "values": values,
    });
    println!("{figures}");
    Ok(())
}
