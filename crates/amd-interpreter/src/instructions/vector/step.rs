//! A function with its operands. Most instructions are one step. Packed and dual instructions are two.

use anyhow::Result;

use super::destination::Destination;
use super::dpp::Dpp;
use super::function::{Function, Lanes, MAX_SOURCES};
use super::source::Source;
use crate::instructions::{Translation, operation};
use crate::wave::{MAX_LANES, Wave};

/// Room for the values of an instruction, which is kept so that no instruction has to clear its own.
pub struct Workspace {
    sources: [Lanes; MAX_SOURCES],
    results: [Lanes; 2],
}

impl Workspace {
    pub fn new() -> Self {
        Self { sources: [[0; MAX_LANES]; MAX_SOURCES], results: [[0; MAX_LANES]; 2] }
    }
}

pub struct Step {
    pub function: Function,
    pub sources: Vec<Source>,
    pub dpp: Option<Dpp>,
    pub destination: Option<Destination>,
    /// The scalar masks that get the function's flags.
    pub masks: Vec<usize>,
}

#[derive(Clone, Copy, Default)]
struct Outcome {
    /// The lanes that write.
    enabled: u64,
    flags: u64,
    /// How many lanes were computed.
    count: usize,
}

impl Step {
    fn compute(
        &self,
        wave: &Wave,
        sources: &mut [Lanes; MAX_SOURCES],
        results: &mut Lanes,
    ) -> Result<Outcome> {
        let mut enabled = wave.exec();
        let count = match self.dpp {
            Some(_) => wave.lanes,
            None => MAX_LANES - enabled.leading_zeros() as usize,
        };
        for (slot, (source, lanes)) in self.sources.iter().zip(sources.iter_mut()).enumerate() {
            source.read(wave, wave.indexing.sources[slot], &mut lanes[..count])?;
            if let (0, Some(dpp)) = (slot, &self.dpp) {
                enabled = dpp.apply(enabled, lanes);
            }
            source.modify(wave, &mut lanes[..count]);
        }
        let flags = (self.function.apply)(sources, &mut results[..count]);
        Ok(Outcome { enabled, flags, count })
    }

    fn commit(&self, wave: &mut Wave, outcome: Outcome, results: &mut Lanes) -> Result<()> {
        if let Some(destination) = &self.destination {
            destination.write(wave, outcome.enabled, &mut results[..outcome.count])?;
        }
        for &mask in &self.masks {
            wave.set_mask(mask, outcome.flags & outcome.enabled);
        }
        Ok(())
    }
}

/// The operation of one or two steps. All sources are read before any result is written.
pub fn together<const COUNT: usize>(steps: [Step; COUNT]) -> Translation {
    operation(move |wave, context| {
        let Workspace { sources, results } = &mut context.workspace;
        let mut outcomes = [Outcome::default(); COUNT];
        for (index, step) in steps.iter().enumerate() {
            outcomes[index] = step.compute(wave, sources, &mut results[index])?;
        }
        for (index, step) in steps.iter().enumerate() {
            step.commit(wave, outcomes[index], &mut results[index])?;
        }
        Ok(())
    })
}
