//! candle's models on the device, against candle's own results on the CPU.

mod experts;
mod kinds;
mod llama;
mod running;

use candle_core::{DType, Device, Result, Tensor};
use twinlane::BackendKind;
use twinlane_candle::weights;

fn gpu() -> Device {
    Device::new_cuda(0).unwrap()
}

fn backend() -> BackendKind {
    twinlane::Device::open_default().unwrap().backend()
}

/// Made-up numbers between -1 and 1.
fn input(shape: &[usize], device: &Device) -> Result<Tensor> {
    Tensor::from_vec(weights::numbers(shape.iter().product()), shape, device)? * 20.0
}

/// Fails unless each element is within `tolerance` times the largest that is expected.
#[track_caller]
fn assert_near(found: &Tensor, expected: &Tensor, tolerance: f32) {
    assert_eq!(found.dims(), expected.dims());
    let elements = |tensor: &Tensor| tensor.to_dtype(DType::F32)?.flatten_all()?.to_vec1::<f32>();
    let found = elements(found).unwrap();
    let expected = elements(expected).unwrap();
    let largest = expected.iter().fold(0.0, |largest, element| element.abs().max(largest));
    assert!(largest > 0.0 && largest.is_finite(), "the reference has the largest element {largest}");
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            (found - expected).abs() <= tolerance * largest,
            "element {index} is {found}, not {expected}"
        );
    }
}

/// Runs `model` on the device and on the CPU.
#[track_caller]
fn assert_agrees_with_cpu(tolerance: f32, model: impl Fn(&Device) -> Result<Tensor>) {
    assert_near(&model(&gpu()).unwrap(), &model(&Device::Cpu).unwrap(), tolerance);
}
