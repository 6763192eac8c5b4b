//! Writing the result of a vector instruction, with its modifiers.

use anyhow::{Context, Result, bail, ensure};
use half::f16;

use super::source::{Field, change};
use crate::number::{Float, Number, Type, flush_f32, low_bits, sign_extend};
use crate::operand::{Operand, Place};
use crate::wave::{Wave, lanes_of};

/// What becomes of the bits of a register that are outside the result's field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rest {
    Cleared,
    Kept,
    SignExtended,
}

#[derive(Clone, Copy)]
pub struct Destination {
    pub of: Type,
    pub index: usize,
    pub field: Option<Field>,
    pub rest: Rest,
    /// Whether a float is limited to the range from 0 to 1.
    pub is_clamped: bool,
}

impl Destination {
    /// A 16-bit result goes to half of the register, and the other half is kept.
    pub fn new(operand: Operand, of: Type) -> Result<Self> {
        let Place::Vector(registers) = operand.place else { bail!("the destination is no vector register") };
        ensure!(registers.count == of.bits.div_ceil(32) as usize, "the destination has the wrong size");
        let field = (of.bits == 16).then_some(Field::half(operand.is_high_half));
        Ok(Self { of, index: registers.first, field, rest: Rest::Kept, is_clamped: false })
    }

    /// Writes the lanes of the mask `enabled`.
    pub fn write(&self, wave: &mut Wave, enabled: u64, lanes: &mut [u64]) -> Result<()> {
        if self.is_clamped {
            match self.of.bits {
                16 => change(lanes, clamp::<f16>),
                32 => change(lanes, clamp::<f32>),
                _ => change(lanes, clamp::<f64>),
            }
        }
        if self.of == f32::TYPE && wave.flushes_f32_results() {
            change(lanes, flush_f32);
        }
        let first = self.index + wave.indexing.destination;
        let registers = wave.vectors.get_mut(first..first + self.of.bits.div_ceil(32) as usize);
        let registers = registers.context("an indexed destination is outside the kernel's registers")?;
        if let Some(Field { first, bits }) = self.field {
            let mask = low_bits(bits) << first;
            for (value, &old) in lanes.iter_mut().zip(&registers[0]) {
                *value = match self.rest {
                    Rest::Cleared => *value << first & mask,
                    Rest::Kept => *value << first & mask | u64::from(old) & !mask,
                    Rest::SignExtended => (sign_extend(*value, bits) << first) as u64,
                };
            }
        }
        for (word, register) in registers.iter_mut().enumerate() {
            if enabled == low_bits(lanes.len() as u32) {
                for (place, value) in register.iter_mut().zip(&*lanes) {
                    *place = (value >> (32 * word)) as u32;
                }
            } else {
                for lane in lanes_of(enabled) {
                    register[lane] = (lanes[lane] >> (32 * word)) as u32;
                }
            }
        }
        Ok(())
    }
}

/// A NaN becomes zero.
fn clamp<F: Float>(bits: u64) -> u64 {
    let value = F::decode(bits).wide();
    F::nearest(if value > 0.0 { value.min(1.0) } else { 0.0 }).encode()
}
