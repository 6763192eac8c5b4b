//! The safe layer.

mod gemm;
mod grouped;
mod vector;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use twinlane::Pod;

pub use self::gemm::{Gemm, GemmConfig, StridedBatchedConfig};
pub use self::grouped::{GroupedGemm, GroupedGemmConfig, GroupedGemmDtype};
pub use self::vector::{Asum, AsumConfig, Gemv, GemvConfig};
use super::result::Result;
use super::sys::cublasHandle_t;
use super::sys::cublasPointerMode_t::{self, CUBLAS_POINTER_MODE_DEVICE, CUBLAS_POINTER_MODE_HOST};
use crate::coded::Coded;
use crate::driver::{CudaStream, DriverError};

/// Queues products on one stream.
#[derive(Debug)]
pub struct CudaBlas {
    /// Points at a [`BlasState`] that this struct owns.
    handle: cublasHandle_t,
}

// SAFETY: the state is `Send` and `Sync`.
unsafe impl Send for CudaBlas {}
// SAFETY: as above.
unsafe impl Sync for CudaBlas {}

pub(super) struct BlasState {
    pub stream: Arc<CudaStream>,
    has_scalars_on_device: AtomicBool,
}

impl BlasState {
    /// Reads a factor. One in device memory makes the host wait.
    ///
    /// # Safety
    ///
    /// In the host's pointer mode, `pointer` is valid.
    #[inline]
    pub unsafe fn read_scalar<T: Pod>(&self, pointer: *const T) -> Result<T> {
        if !self.has_scalars_on_device.load(Relaxed) {
            // SAFETY: the caller's.
            return Ok(unsafe { pointer.read() });
        }
        let mut scalar = T::zeroed();
        if let Some(memory) = self.stream.extent(pointer.addr() as u64, size_of::<T>()).coded()? {
            memory
                .read(&*self.stream.target().coded()?, bytemuck::bytes_of_mut(&mut scalar))
                .coded::<DriverError>()
                .coded()?;
        }
        Ok(scalar)
    }
}

impl CudaBlas {
    /// Loads no library. The first product that needs the vendor's BLAS does.
    pub fn new(stream: Arc<CudaStream>) -> Result<Self> {
        stream.ctx.bind_to_thread().coded()?;
        let state = BlasState { stream, has_scalars_on_device: AtomicBool::new(false) };
        Ok(Self { handle: Box::into_raw(Box::new(state)).cast() })
    }

    fn state(&self) -> &BlasState {
        // SAFETY: the state lives until this struct is dropped.
        unsafe { &*self.handle.cast() }
    }

    /// The handle for the functions of [`result`](super::result). NVIDIA's cuBLAS does not know it.
    pub fn handle(&self) -> &cublasHandle_t {
        &self.handle
    }

    /// Sends later products to another stream.
    ///
    /// # Safety
    ///
    /// No other thread is using a copy of the [handle](Self::handle).
    pub unsafe fn set_stream(&mut self, stream: Arc<CudaStream>) -> Result {
        // SAFETY: the caller's.
        unsafe { &mut *self.handle.cast::<BlasState>() }.stream = stream;
        Ok(())
    }

    /// Sets where the factors of the functions of [`result`](super::result) are.
    pub fn set_pointer_mode(&self, pointer_mode: cublasPointerMode_t) -> Result {
        self.state().has_scalars_on_device.store(pointer_mode == CUBLAS_POINTER_MODE_DEVICE, Relaxed);
        Ok(())
    }

    /// The mode that was last set.
    pub fn get_pointer_mode(&self) -> Result<cublasPointerMode_t> {
        let is_device = self.state().has_scalars_on_device.load(Relaxed);
        Ok(if is_device { CUBLAS_POINTER_MODE_DEVICE } else { CUBLAS_POINTER_MODE_HOST })
    }
}

impl Drop for CudaBlas {
    fn drop(&mut self) {
        // SAFETY: the handle came from `Box::into_raw`.
        drop(unsafe { Box::from_raw(self.handle.cast::<BlasState>()) });
    }
}
