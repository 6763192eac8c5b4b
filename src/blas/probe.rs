//! Finds out whether the vendor's BLAS works on a device, by trying one small product.

use std::thread;

use half::{bf16, f16};
use twinlane_backend::{GemmElement, Priority, Result, bail, error};

use super::vendor::is_refusal;
use super::{GemmKernels, GemmOptions, Matrix};
use crate::builtins::ProductKernels;
use crate::device::Device;
use crate::float::Float;

const SIDE: usize = 16;

/// Whether the BLAS is installed, and multiplies this type on this device. Only the first call tries.
pub(super) fn has_blas(device: &Device, kernels: &ProductKernels, element: GemmElement) -> Result<bool> {
    let known = &kernels.has_blas[element as usize];
    if let Some(&has_blas) = known.get() {
        return Ok(has_blas);
    }
    match try_on_another_thread(device, element) {
        Ok(()) => Ok(*known.get_or_init(|| true)),
        Err(error) if is_refusal(&error) => {
            if known.set(false).is_ok() {
                tracing::warn!(%device, ?element, %error, "the BLAS is unusable, so large matrix products run on slower kernels");
            }
            Ok(false)
        }
        Err(error) => Err(error),
    }
}

/// The caller may have a capture open. A refused product would fail the capture, and its thread may do no eager work.
#[cold]
fn try_on_another_thread(device: &Device, element: GemmElement) -> Result<()> {
    if !device.driver().blas_supports_device() {
        bail!(Unsupported, "the BLAS has no kernels for {}", device.properties().architecture);
    }
    let multiply = match element {
        GemmElement::F16 => multiply::<f16>,
        GemmElement::Bf16 => multiply::<bf16>,
        GemmElement::F32 => multiply::<f32>,
        GemmElement::F64 => multiply::<f64>,
    };
    thread::scope(|scope| {
        let builder = thread::Builder::new().name("twinlane-blas-probe".into());
        let spawned = builder.spawn_scoped(scope, || multiply(device));
        let thread = spawned.map_err(|why| error!(Io, "could not start a thread to try the BLAS: {why}"))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn multiply<T: Float>(device: &Device) -> Result<()> {
    let stream = device.dedicated_stream(Priority::Normal)?;
    let zeros = stream.zeros::<T>(SIDE * SIDE)?;
    let mut output = stream.alloc::<T>(SIDE * SIDE)?;
    let input = Matrix::new(&zeros, SIDE, SIDE);
    let options = GemmOptions::new().kernels(GemmKernels::Vendor);
    stream.gemm_with(Matrix::new(&mut output, SIDE, SIDE), input, input, &options)
}
