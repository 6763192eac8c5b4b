//! cuRAND's host functions. C++ keeps the seed and counts the sequences, so a fill needs no state here.

use twinlane::{Buffer, Float, Generator, GeneratorState, Result, Stream};

use crate::context::Context;
use crate::error::{Code, Outcome};
use crate::handles::Handle;
use crate::stream::Target;

/// cuRAND never draws zero, so programs take logarithms of its numbers.
const SMALLEST_UNIFORM: f64 = 1e-30;

#[derive(Clone, Copy)]
#[repr(u8)]
#[expect(dead_code, reason = "C++ constructs the values")]
enum Distribution {
    Bits,
    Uniform,
    Normal,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct RandomFill {
    address: u64,
    count: usize,
    seed: u64,
    sequence: u64,
    mean: f64,
    deviation: f64,
    distribution: Distribution,
    is_double: bool,
}

impl RandomFill {
    fn queue(&self, context: &Context, stream: &Stream) -> Outcome {
        let Some(mut found) = context.locate(self.address) else {
            return Code::INVALID_VALUE
                .fail(format!("the destination {:#x} of random numbers is in no buffer", self.address));
        };
        let mut generator = Generator::new(stream, self.seed)?;
        generator
            .set_state(stream, GeneratorState { seed: self.seed, sequence: self.sequence, position: 0 })?;
        if self.is_double {
            Ok(self.draw::<f64>(stream, &mut found.bytes, &mut generator)?)
        } else {
            Ok(self.draw::<f32>(stream, &mut found.bytes, &mut generator)?)
        }
    }

    fn draw<T: Float>(
        &self,
        stream: &Stream,
        memory: &mut Buffer<u8>,
        generator: &mut Generator,
    ) -> Result<()> {
        let bytes = memory.slice_mut(..self.count.saturating_mul(size_of::<T>()))?;
        match self.distribution {
            Distribution::Bits => stream.fill_bits(&mut bytes.cast()?, generator),
            Distribution::Uniform => {
                stream.fill_uniform(&mut bytes.cast::<T>()?, generator, SMALLEST_UNIFORM..1.0)
            }
            Distribution::Normal => {
                stream.fill_normal(&mut bytes.cast::<T>()?, generator, self.mean, self.deviation)
            }
        }
    }
}

pub fn fill(fill: &RandomFill, stream: Handle) -> Outcome {
    let fill = *fill;
    let target = Target::of(stream)?;
    let context = target.context;
    target.submit(true, move |stream| fill.queue(context, stream))
}
