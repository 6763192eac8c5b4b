//! Seeded random fills.
//!
//! A generator's state is a buffer that each fill reads and advances on the device. So the state is ordered like any
//! buffer, and a replay needs no help from the host to continue the sequence.

use std::any::type_name;
use std::fmt;
use std::ops::Range;

use bytemuck::Pod;
use twinlane_backend::{GemmElement, Result, bail};

use crate::buffer::{AsViewMut, Buffer, ViewMut};
use crate::builtins::{Builtins, compile_random};
use crate::device::Device;
use crate::float::Float;
use crate::kernel::{Args, Grid, Module};
use crate::stream::Stream;

/// Enough blocks to fill a multiprocessor. Each block counts itself with an atomic, so more would only cost.
const BLOCKS_PER_MULTIPROCESSOR: usize = 8;
/// A block has 256 threads, and one counter gives a thread up to four elements.
const ELEMENTS_PER_BLOCK: usize = 4 * 256;

/// A point in the Philox4x32-10 sequence, to save and restore a [`Generator`] or to split one seed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct GeneratorState {
    /// The key.
    pub seed: u64,
    /// The counter's upper half. Sequences of one seed never overlap, so give each rank its own.
    pub sequence: u64,
    /// The counter's lower half. A fill advances the position by one for every four elements, or two of `f64`,
    /// rounded up.
    pub position: u64,
}

impl GeneratorState {
    /// The state as the kernels store it. The last word is their count of started blocks.
    fn words(self) -> [u64; 4] {
        [self.seed, self.sequence, self.position, 0]
    }
}

/// Random numbers on one device. Each fill continues the sequence, and so does each replay of a captured
/// fill: any mix of fills and replays gives what the same fills give eagerly.
///
/// Bits and uniform numbers are the same on every backend. Normal numbers agree up to rounding.
///
/// ```
/// use twinlane::{Device, Generator};
///
/// # fn main() -> twinlane::Result<()> {
/// let gpu = Device::open_default()?;
/// let stream = gpu.current_stream();
/// let mut generator = Generator::new(&stream, 42)?;
/// let mut noise = stream.alloc::<f32>(8)?;
/// let (graph, ()) = gpu.capture(|stream| stream.fill_normal(&mut noise, &mut generator, 0.0, 1.0))?;
/// let draw = || stream.replay(&graph).and_then(|()| stream.download(&noise));
/// let first = draw()?;
/// assert_ne!(draw()?, first);
/// generator.reseed(&stream, 42)?;
/// assert_eq!(draw()?, first);
/// # Ok(()) }
/// ```
pub struct Generator {
    state: Buffer<u64>,
    module: Module,
}

impl Generator {
    /// A generator at the start of `seed`'s first sequence. The kernels are compiled, or found in the cache.
    #[track_caller]
    pub fn new(stream: &Stream, seed: u64) -> Result<Self> {
        let module = match Builtins::loaded(stream.device()) {
            Some(builtins) => builtins.random.clone(),
            None => compile_random(stream.device())?,
        };
        Ok(Self { state: stream.upload(&GeneratorState { seed, ..Default::default() }.words())?, module })
    }

    /// The device that the generator runs on.
    pub fn device(&self) -> &Device {
        self.state.device()
    }

    /// Starts again from `seed`, after the fills queued so far. Graphs that captured the generator use the new seed.
    pub fn reseed(&mut self, stream: &Stream, seed: u64) -> Result<()> {
        self.set_state(stream, GeneratorState { seed, ..Default::default() })
    }

    /// Like [`reseed`](Self::reseed), to any point.
    pub fn set_state(&mut self, stream: &Stream, state: GeneratorState) -> Result<()> {
        stream.write(&mut self.state, &state.words())
    }

    /// Waits for the fills queued so far, and returns the state after them.
    pub fn state(&self, stream: &Stream) -> Result<GeneratorState> {
        let words = stream.download(&self.state)?;
        Ok(GeneratorState { seed: words[0], sequence: words[1], position: words[2] })
    }

    fn fill<T: Pod>(
        &mut self,
        stream: &Stream,
        kernel: &str,
        dst: ViewMut<'_, T>,
        parameters: &[f64],
    ) -> Result<()> {
        let device = stream.device();
        let len = dst.len();
        if self.device() != device {
            bail!(
                InvalidArgument,
                "a generator of {} was given to a stream of {device}; make one for each device",
                self.device()
            );
        }
        if len == 0 {
            return stream.check_usable();
        }
        let kernel = self.module.kernel(kernel)?;
        let mut args = Args::new();
        args.push(dst.write_only()).push(len as u64).push(&mut self.state);
        for &parameter in parameters {
            args.push(parameter);
        }
        let max_blocks = BLOCKS_PER_MULTIPROCESSOR * device.properties().multiprocessors.max(1);
        let blocks = len.div_ceil(ELEMENTS_PER_BLOCK).min(max_blocks);
        // SAFETY: the kernels write `len` elements and the state's four words, whatever the grid.
        unsafe { stream.launch(&kernel, Grid::blocks(blocks, 1, 1), args) }
    }
}

impl fmt::Debug for Generator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Generator({})", self.device())
    }
}

/// The names of the kernels for one element type.
struct FillKernels {
    uniform: &'static str,
    normal: &'static str,
}

fn kernels<T: Float>() -> FillKernels {
    match T::ELEMENT {
        GemmElement::F16 => FillKernels { uniform: "uniform_f16", normal: "normal_f16" },
        GemmElement::Bf16 => FillKernels { uniform: "uniform_bf16", normal: "normal_bf16" },
        GemmElement::F32 => FillKernels { uniform: "uniform_f32", normal: "normal_f32" },
        GemmElement::F64 => FillKernels { uniform: "uniform_f64", normal: "normal_f64" },
    }
}

impl Stream {
    /// Fills `dst` with the generator's next raw words.
    pub fn fill_bits(&self, dst: &mut impl AsViewMut<u32>, generator: &mut Generator) -> Result<()> {
        generator.fill(self, "random_bits", dst.view_mut(), &[])
    }

    /// Fills `dst` with numbers spread evenly over `range`. The range's ends are rounded to the element type, and the
    /// upper end is never drawn.
    pub fn fill_uniform<T: Float>(
        &self,
        dst: &mut impl AsViewMut<T>,
        generator: &mut Generator,
        range: Range<f64>,
    ) -> Result<()> {
        let low = T::round(range.start);
        let high = T::round(range.end);
        let width = if T::ELEMENT == GemmElement::F64 { high - low } else { ((high - low) as f32).into() };
        if !(width > 0.0 && width.is_finite()) {
            bail!(
                InvalidArgument,
                "cannot draw `{}` from {range:?}; in that type the range must be finite, in width too, and not empty",
                type_name::<T>()
            );
        }
        generator.fill(self, kernels::<T>().uniform, dst.view_mut(), &[low, high])
    }

    /// Fills `dst` with normally distributed numbers of this mean and standard deviation.
    pub fn fill_normal<T: Float>(
        &self,
        dst: &mut impl AsViewMut<T>,
        generator: &mut Generator,
        mean: f64,
        deviation: f64,
    ) -> Result<()> {
        if !(T::round(mean).is_finite() && T::round(deviation).is_finite() && deviation >= 0.0) {
            bail!(
                InvalidArgument,
                "cannot draw `{}` with mean {mean:?} and deviation {deviation:?}; both must be finite in that type, and the deviation not negative",
                type_name::<T>()
            );
        }
        generator.fill(self, kernels::<T>().normal, dst.view_mut(), &[mean, deviation])
    }
}
