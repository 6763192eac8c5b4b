//! The address that each lane accesses.

use std::ops::Range;

use anyhow::{Context as _, Result, ensure};

use crate::Processor;
use crate::context::Space;
use crate::number::{Number, low_bits};
use crate::operand::{Operand, Place, Value};
use crate::syntax::Syntax;
use crate::wave::{MAX_LANES, Wave};

/// Shared memory that no card has. The specification has an access there read zero and write nothing, and rocBLAS's
/// kernels mask lanes with these addresses. Any other address outside a block's shared memory is a fault.
const MASKED_SHARED: Range<u64> = 0xf0_0000..0xf1_0000;

/// The prefix of a mnemonic, which decides the operands of the address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Global,
    Flat,
    Scratch,
    Buffer,
    Shared,
}

/// The sum of a vector part, a scalar part and an immediate offset.
pub struct Address {
    pub space: Space,
    vector: Value,
    scalar: Value,
    offset: i64,
    /// The first register of the buffer's descriptor, if the sum is an offset in a buffer.
    buffer: Option<usize>,
    processor: Processor,
}

/// An address, evaluated for every lane.
pub struct Targets {
    sums: [u64; MAX_LANES],
    base: u64,
    /// The size of the buffer.
    limit: Option<u64>,
    space: Space,
}

impl Address {
    /// Takes the operands that follow an instruction's data, and the modifiers of its address.
    pub fn take(syntax: &mut Syntax<'_>, form: Form, vector: Operand) -> Result<Self> {
        let mut buffer = None;
        if form == Form::Buffer {
            buffer = Some(syntax.operand()?.scalar()?.context("the buffer is missing")?.first);
            let has_vector = !matches!(vector.place, Place::Nothing);
            ensure!(syntax.flag("offen") == has_vector, "indexed buffers are not implemented");
        }
        let scalar = match form {
            Form::Flat | Form::Shared => Place::Nothing,
            Form::Global | Form::Scratch | Form::Buffer => syntax.operand()?.plain()?,
        };
        let is_whole_in_vector =
            matches!(form, Form::Global | Form::Flat) && matches!(scalar, Place::Nothing);
        Ok(Self {
            space: match form {
                Form::Global | Form::Buffer => Space::Global,
                Form::Flat => Space::Flat,
                Form::Scratch => Space::Private,
                Form::Shared => Space::Shared,
            },
            vector: vector.plain()?.value(if is_whole_in_vector { u64::TYPE } else { u32::TYPE })?,
            scalar: scalar.value(if form == Form::Global { u64::TYPE } else { u32::TYPE })?,
            offset: syntax.number("offset")?.unwrap_or(0),
            buffer,
            processor: syntax.processor(),
        })
    }

    pub fn evaluate(&self, wave: &Wave) -> Result<Targets> {
        let uniform = self.scalar.get(wave).wrapping_add_signed(self.offset);
        let mut targets = Targets { sums: [uniform; MAX_LANES], base: 0, limit: None, space: self.space };
        for (lane, sum) in targets.sums[..wave.lanes].iter_mut().enumerate() {
            *sum = sum.wrapping_add(self.vector.in_lane(wave, lane));
        }
        if let Some(first) = self.buffer {
            let base_and_stride = wave.scalar(first, true);
            let flags = wave.scalars[first + 3];
            let adds_lane = flags >> 23 & 1 == 1;
            let checks_bytes = self.processor == Processor::Gfx942 || flags >> 28 & 3 == 3;
            let is_raw = base_and_stride >> 48 == 0 && !adds_lane && checks_bytes;
            ensure!(is_raw, "only raw buffers are implemented, not {:x?}", &wave.scalars[first..][..4]);
            targets.base = base_and_stride & low_bits(48);
            targets.limit = Some(wave.scalars[first + 2].into());
        }
        Ok(targets)
    }
}

impl Targets {
    pub fn address(&self, lane: usize) -> u64 {
        self.base.wrapping_add(self.sums[lane])
    }

    /// How many of `bytes` bytes the lane accesses. A word that is not wholly in its buffer reads as zero, and is
    /// not written.
    pub fn bytes_in_range(&self, lane: usize, bytes: usize) -> usize {
        match self.limit {
            Some(limit) => {
                let room = limit.saturating_sub(self.sums[lane]) as usize;
                if room >= bytes { bytes } else { room & !3 }
            }
            None if self.space == Space::Shared && MASKED_SHARED.contains(&self.sums[lane]) => 0,
            None => bytes,
        }
    }
}
