//! Reading a source of a vector instruction, with its modifiers.

use anyhow::{Context, Result};
use half::f16;

use crate::number::{Kind, Number, Type, flush_f32, low_bits, sign_extend};
use crate::operand::{Operand, Value};
use crate::wave::Wave;

/// Some bits of a register.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Field {
    pub first: u32,
    pub bits: u32,
}

impl Field {
    pub fn half(is_high: bool) -> Self {
        Self { first: if is_high { 16 } else { 0 }, bits: 16 }
    }

    /// Reads a selector of the SDWA encoding.
    pub fn named(name: &str) -> Result<Self> {
        let (unit, index) = name.split_once('_').unwrap_or((name, "0"));
        let units = [("BYTE", 8), ("WORD", 16), ("DWORD", 32)];
        let (_, bits) =
            units.into_iter().find(|(known, _)| *known == unit).context("the selector is unknown")?;
        Ok(Self { first: bits * index.parse::<u32>()?, bits })
    }
}

#[derive(Clone, Copy)]
pub struct Source {
    pub of: Type,
    pub value: Value,
    pub field: Option<Field>,
    pub is_sign_extended: bool,
    pub is_absolute: bool,
    pub is_negated: bool,
    /// Whether the half that is read becomes a float.
    pub is_widened: bool,
}

impl Source {
    pub fn new(operand: Operand, of: Type) -> Result<Self> {
        Ok(Self {
            field: operand.is_high_half.then_some(Field::half(true)),
            is_sign_extended: operand.is_sign_extended,
            is_absolute: operand.is_absolute,
            is_negated: operand.is_negated,
            ..Self::plain(operand.place.value(of)?, of)
        })
    }

    pub fn plain(value: Value, of: Type) -> Self {
        Self {
            of,
            value,
            field: None,
            is_sign_extended: false,
            is_absolute: false,
            is_negated: false,
            is_widened: false,
        }
    }

    /// Reads the first lanes. `offset` is added to the number of a vector register.
    pub fn read(&self, wave: &Wave, offset: usize, lanes: &mut [u64]) -> Result<()> {
        match self.value {
            Value::Vector { index, is_pair } => {
                let registers = wave.vectors.get(index + offset..=index + offset + usize::from(is_pair));
                let registers = registers.context("an indexed source is outside the kernel's registers")?;
                for (value, &low) in lanes.iter_mut().zip(&registers[0]) {
                    *value = low.into();
                }
                if is_pair {
                    for (value, &high) in lanes.iter_mut().zip(&registers[1]) {
                        *value |= u64::from(high) << 32;
                    }
                }
            }
            uniform if matches!(self.of.kind, Kind::Mask | Kind::LaneNumber) => {
                let mask = uniform.get(wave);
                for (lane, value) in lanes.iter_mut().enumerate() {
                    *value = if self.of.kind == Kind::Mask { mask >> lane } else { lane as u64 };
                }
            }
            uniform => lanes.fill(uniform.get(wave)),
        }
        Ok(())
    }

    /// Applies the modifiers to the values that [`read`](Self::read) gave.
    pub fn modify(&self, wave: &Wave, lanes: &mut [u64]) {
        if let Some(Field { first, bits }) = self.field {
            if self.is_sign_extended {
                change(lanes, |value| sign_extend(value >> first, bits) as u64);
            } else {
                change(lanes, |value| value >> first & low_bits(bits));
            }
        }
        if self.is_absolute || self.is_negated {
            let sign = 1 << (self.of.bits - 1);
            let cleared = if self.is_absolute { sign } else { 0 };
            let flipped = if self.is_negated { sign } else { 0 };
            change(lanes, |value| value & !cleared ^ flipped);
        }
        if self.is_widened {
            change(lanes, |value| f16::decode(value).to_f32().encode());
        }
        if self.of == f32::TYPE && wave.flushes_f32_sources() {
            change(lanes, flush_f32);
        }
    }
}

pub fn change(lanes: &mut [u64], function: impl Fn(u64) -> u64) {
    for value in lanes {
        *value = function(*value);
    }
}
