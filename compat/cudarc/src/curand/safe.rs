//! The generator.

use std::sync::Arc;

use parking_lot::Mutex;
use twinlane::{GeneratorState, Pod, Stream, ViewMut};

use super::result::{LogNormalFill, NormalFill, Result, UniformFill};
use super::sys::curandGenerator_t;
use crate::coded::Coded;
use crate::driver::{CudaStream, DevicePtrMut, DriverError};
use crate::kernels;
use crate::types::CudaTypeName;

/// A seeded generator on a stream. A captured fill gives new numbers at each launch of its graph.
pub struct CudaRng(Generator);

/// What a `curandGenerator_t` points at.
pub(super) struct Generator {
    stream: Arc<CudaStream>,
    start: GeneratorState,
    /// Made at the first fill, since that compiles kernels and many programs never fill.
    on_device: Mutex<Option<twinlane::Generator>>,
}

impl Generator {
    pub fn fill<T: Pod>(
        &self,
        out: *mut T,
        len: usize,
        fill: impl FnOnce(&Stream, &mut ViewMut<'_, T>, &mut twinlane::Generator) -> twinlane::Result<()>,
    ) -> Result {
        let Some(mut out) = self.stream.extent(out.addr() as u64, len * size_of::<T>()).coded()? else {
            return Ok(());
        };
        let mut on_device = self.on_device.lock();
        let generator = match &mut *on_device {
            Some(generator) => generator,
            none => none.insert(
                self.stream
                    .run_now(|stream| {
                        let mut generator = twinlane::Generator::new(stream, self.start.seed)?;
                        generator.set_state(stream, self.start)?;
                        Ok(generator)
                    })
                    .coded()?,
            ),
        };
        let stream = self.stream.target().coded()?;
        let filled =
            out.view_mut().and_then(ViewMut::cast).and_then(|mut out| fill(&stream, &mut out, generator));
        filled.coded::<DriverError>().coded()
    }

    /// Applies one of this crate's kernels to elements that [`fill`](Self::fill) has checked and filled.
    pub fn map<T: CudaTypeName>(&self, kernel: &str, elements: *mut T, len: usize) -> Result {
        // SAFETY: the kernel takes elements and their count.
        unsafe { kernels::launch::<T>(&self.stream, kernel, len, &[elements.addr() as u64, len as u64]) }
            .coded()
    }
}

impl CudaRng {
    /// A generator at the start of the sequence of `seed`.
    pub fn new(seed: u64, stream: Arc<CudaStream>) -> Result<Self> {
        stream.ctx.bind_to_thread().coded()?;
        let start = GeneratorState { seed, ..GeneratorState::default() };
        Ok(Self(Generator { stream, start, on_device: Mutex::new(None) }))
    }

    /// Sends later fills to another stream of the same device.
    ///
    /// # Safety
    ///
    /// Always safe here.
    pub unsafe fn set_stream(&mut self, stream: Arc<CudaStream>) -> Result {
        self.0.stream = stream;
        Ok(())
    }

    /// Starts the sequence of another seed, at the offset that was last set.
    pub fn set_seed(&mut self, seed: u64) -> Result {
        self.restart(GeneratorState { seed, ..self.0.start })
    }

    /// Starts the sequence again, from a place. One step of the offset is four numbers of 32 bits.
    pub fn set_offset(&mut self, offset: u64) -> Result {
        self.restart(GeneratorState { position: offset, ..self.0.start })
    }

    fn restart(&mut self, start: GeneratorState) -> Result {
        self.0.start = start;
        if let Some(generator) = self.0.on_device.get_mut() {
            self.0.stream.run_now(|stream| generator.set_state(stream, start)).coded()?;
        }
        Ok(())
    }

    /// Calls `fill` with the generator's handle, and the address and length of `dst`.
    fn fill<T>(
        &self,
        dst: &mut impl DevicePtrMut<T>,
        fill: impl FnOnce(curandGenerator_t, *mut T, usize) -> Result,
    ) -> Result {
        let len = dst.len();
        let (address, _guard) = dst.device_ptr_mut(&self.0.stream);
        fill(
            std::ptr::from_ref(&self.0).cast_mut().cast(),
            std::ptr::without_provenance_mut(address as usize),
            len,
        )
    }

    /// Fills `dst` with [uniform](UniformFill) numbers.
    pub fn fill_with_uniform<T, Dst: DevicePtrMut<T>>(&self, dst: &mut Dst) -> Result
    where
        curandGenerator_t: UniformFill<T>,
    {
        // SAFETY: the handle is this generator's.
        self.fill(dst, |handle, out, len| unsafe { UniformFill::fill(handle, out, len) })
    }

    /// Fills `dst`, of any length, with normal numbers.
    pub fn fill_with_normal<T, Dst: DevicePtrMut<T>>(&self, dst: &mut Dst, mean: T, std: T) -> Result
    where
        curandGenerator_t: NormalFill<T>,
    {
        // SAFETY: the handle is this generator's.
        self.fill(dst, |handle, out, len| unsafe { NormalFill::fill(handle, out, len, mean, std) })
    }

    /// Fills `dst`, of any length, with numbers whose logarithms are normal.
    pub fn fill_with_log_normal<T, Dst: DevicePtrMut<T>>(&self, dst: &mut Dst, mean: T, std: T) -> Result
    where
        curandGenerator_t: LogNormalFill<T>,
    {
        // SAFETY: the handle is this generator's.
        self.fill(dst, |handle, out, len| unsafe { LogNormalFill::fill(handle, out, len, mean, std) })
    }
}
