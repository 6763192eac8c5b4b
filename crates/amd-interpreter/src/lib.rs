//! A test-only interpreter of AMD's machine code, for gfx942 (CDNA 3) and gfx1100 (RDNA 3).
//!
//! AMD's own disassembler turns an instruction into text, so there are no encoding tables here. The text is
//! translated once into a closure (`instructions`), which executes the instruction for a whole wavefront. Both
//! processors share one table, in which an operation that they spell differently has both names.
//!
//! Nothing is guessed. A translation must consume every operand and modifier of its text, and otherwise the
//! instruction is a fault when a wavefront reaches it. An access outside allocated memory is a fault too. Registers,
//! shared memory and private memory start as [`POISON`].
//!
//! Each instruction finishes before the next begins, so a missing wait count or fence goes unnoticed.
//! `docs/amd-interpreter.md` says what else the interpreter does not show.

mod context;
mod coverage;
mod descriptor;
mod disassembler;
mod dispatch;
mod instructions;
mod kernel;
mod number;
mod operand;
mod syntax;
#[cfg(test)]
mod tests;
mod wave;

use std::ops::Range;

pub use disassembler::Disassembler;
pub use dispatch::Dispatch;
pub use kernel::Kernel;

/// What unset registers and memory hold: a NaN in every format, and half of an invalid address.
pub const POISON: u32 = 0x7ffb_7ffb;

/// A processor whose code can be executed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Processor {
    /// MI300.
    Gfx942,
    /// Radeon RX 7900.
    Gfx1100,
}

impl Processor {
    /// Every processor.
    pub const ALL: [Self; 2] = [Self::Gfx942, Self::Gfx1100];

    /// The name that AMD's tools use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Gfx942 => "gfx942",
            Self::Gfx1100 => "gfx1100",
        }
    }

    /// The lanes of a wavefront.
    pub fn lanes(self) -> usize {
        match self {
            Self::Gfx942 => 64,
            Self::Gfx1100 => 32,
        }
    }
}

/// The machine around a running kernel. A device address is an address of this process.
///
/// # Safety
/// A range that [`allocation`](Self::allocation) returns can be read and written until the dispatch ends.
pub unsafe trait Host {
    /// The allocation that holds an address, if a kernel may access that address.
    fn allocation(&self, address: u64) -> Option<Range<u64>>;

    /// Handles the interrupt that a kernel raises after changing an HSA signal.
    fn interrupt(&self);
}
