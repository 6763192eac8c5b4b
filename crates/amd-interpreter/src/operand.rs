//! Operands: registers and constants.

use anyhow::{Context, Result, bail, ensure};
use half::f16;

use crate::context::{PRIVATE_APERTURE, SHARED_APERTURE};
use crate::descriptor::Descriptor;
use crate::number::{Float, Kind, Number, Type, low_bits, sign_extend};
use crate::wave::{EXEC, M0, TTMP, VCC, Wave};

/// Registers with consecutive numbers.
#[derive(Clone, Copy, Debug)]
pub struct Registers {
    pub first: usize,
    pub count: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Place {
    Scalar(Registers),
    Vector(Registers),
    /// An inline integer, which is sign-extended to any width.
    Integer(i64),
    /// An inline float, which takes the format of its operand.
    Float(f64),
    /// The 32 bits that follow the instruction.
    Literal(u64),
    /// `null` or `off`, which reads as zero and discards a result.
    Nothing,
}

#[derive(Clone, Copy, Debug)]
pub struct Operand {
    pub place: Place,
    pub is_negated: bool,
    pub is_absolute: bool,
    pub is_sign_extended: bool,
    /// Whether the text names the high half of the register, as in `v1.h`.
    pub is_high_half: bool,
}

/// Where an operand of a known type is read from.
#[derive(Clone, Copy, Debug)]
pub enum Value {
    Scalar { index: usize, is_pair: bool },
    Vector { index: usize, is_pair: bool },
    Constant(u64),
}

impl Operand {
    pub fn parse(text: &str, descriptor: &Descriptor) -> Result<Self> {
        let mut rest = text;
        let is_number = text.trim_start_matches('-').starts_with(|first: char| first.is_ascii_digit());
        let mut strip = |prefix: &str, suffix: &str| {
            let inner = rest.strip_prefix(prefix).and_then(|inner| inner.strip_suffix(suffix));
            rest = inner.unwrap_or(rest);
            inner.is_some()
        };
        let is_negated = strip("neg(", ")") || (!is_number && strip("-", ""));
        let is_absolute = strip("|", "|");
        let is_sign_extended = strip("sext(", ")");
        let is_high_half = strip("", ".h");
        strip("", ".l");
        strip("lit(", ")");
        let place = Place::parse(rest, descriptor)?
            .with_context(|| format!("the operand `{text}` is not implemented"))?;
        Ok(Self { place, is_negated, is_absolute, is_sign_extended, is_high_half })
    }

    /// The place of an operand of an instruction that has no operand modifiers.
    pub fn plain(self) -> Result<Place> {
        let is_modified = self.is_negated || self.is_absolute || self.is_sign_extended || self.is_high_half;
        ensure!(!is_modified, "a modifier of an operand is not implemented");
        Ok(self.place)
    }

    pub fn vector(self) -> Result<Registers> {
        match self.plain()? {
            Place::Vector(registers) => Ok(registers),
            other => bail!("{other:?} is no vector register"),
        }
    }

    /// The scalar registers, or `None` for `null`.
    pub fn scalar(self) -> Result<Option<Registers>> {
        match self.plain()? {
            Place::Scalar(registers) => Ok(Some(registers)),
            Place::Nothing => Ok(None),
            other => bail!("{other:?} is no scalar register"),
        }
    }

    /// The value of an operand that has no modifiers, and that is the same in every lane.
    pub fn uniform(self, of: Type) -> Result<Value> {
        let value = self.plain()?.value(of)?;
        ensure!(!matches!(value, Value::Vector { .. }), "a vector register is no scalar operand");
        Ok(value)
    }
}

impl Place {
    fn parse(text: &str, descriptor: &Descriptor) -> Result<Option<Self>> {
        let scalar = |first, count| Self::Scalar(Registers { first, count });
        Ok(Some(match text {
            "null" | "off" => Self::Nothing,
            "vcc" => scalar(VCC, 2),
            "vcc_lo" => scalar(VCC, 1),
            "vcc_hi" => scalar(VCC + 1, 1),
            "exec" => scalar(EXEC, 2),
            "exec_lo" => scalar(EXEC, 1),
            "exec_hi" => scalar(EXEC + 1, 1),
            "m0" => scalar(M0, 1),
            "src_shared_base" => Self::Integer(SHARED_APERTURE as i64),
            "src_private_base" => Self::Integer(PRIVATE_APERTURE as i64),
            _ if text.starts_with("0x") => Self::Literal(integer(text)? as u64),
            _ if text.contains('.') => Self::Float(text.parse()?),
            _ if text.starts_with(|first: char| first == '-' || first.is_ascii_digit()) => {
                Self::Integer(integer(text)?)
            }
            _ => return Self::parse_registers(text, descriptor),
        }))
    }

    /// Reads `v1` or `s[2:3]`.
    fn parse_registers(text: &str, descriptor: &Descriptor) -> Result<Option<Self>> {
        let numbers = text.trim_start_matches(|letter: char| letter.is_ascii_lowercase());
        let file = &text[..text.len() - numbers.len()];
        let available = match file {
            "s" => 0..VCC,
            "ttmp" => TTMP..M0,
            "v" => 0..descriptor.first_accumulator.min(descriptor.vector_registers),
            "a" => descriptor.first_accumulator..descriptor.vector_registers,
            _ => return Ok(None),
        };
        let numbers = numbers.trim_matches(['[', ']']);
        let (first, last) = numbers.split_once(':').unwrap_or((numbers, numbers));
        let first = available.start + first.parse::<usize>()?;
        let last = available.start + last.parse::<usize>()?;
        ensure!(available.contains(&last), "`{text}` is outside the kernel's registers");
        let registers = Registers { first, count: last + 1 - first };
        Ok(Some(if matches!(file, "v" | "a") { Self::Vector(registers) } else { Self::Scalar(registers) }))
    }

    pub fn value(self, of: Type) -> Result<Value> {
        let is_pair = |registers: Registers| {
            let fits = of.kind == Kind::Mask || registers.count == of.bits.div_ceil(32) as usize;
            ensure!(fits, "{} registers do not hold {} bits", registers.count, of.bits);
            Ok(registers.count == 2)
        };
        let is_float = matches!(of.kind, Kind::Float | Kind::Unflushed);
        Ok(match self {
            Self::Scalar(registers) => Value::Scalar { index: registers.first, is_pair: is_pair(registers)? },
            Self::Vector(registers) => Value::Vector { index: registers.first, is_pair: is_pair(registers)? },
            Self::Nothing => Value::Constant(0),
            Self::Integer(value) if of.kind == Kind::Mask => Value::Constant(value as u64),
            Self::Integer(value) => Value::Constant(value as u64 & low_bits(of.bits.max(32))),
            Self::Float(_) if of.kind == Kind::Pair => bail!("an inline float is not implemented for a pair"),
            Self::Float(value) if of.bits == 64 => Value::Constant(value.encode()),
            Self::Float(value) if of.bits == 16 && is_float => Value::Constant(f16::nearest(value).encode()),
            Self::Float(value) => Value::Constant((value as f32).encode()),
            Self::Literal(bits) if of.bits < 64 || bits >> 32 != 0 => Value::Constant(bits),
            Self::Literal(bits) if is_float => Value::Constant(bits << 32),
            Self::Literal(bits) if of.kind == Kind::Signed => Value::Constant(sign_extend(bits, 32) as u64),
            Self::Literal(bits) => Value::Constant(bits),
        })
    }
}

impl Value {
    #[inline]
    pub fn in_lane(self, wave: &Wave, lane: usize) -> u64 {
        match self {
            Self::Constant(value) => value,
            Self::Scalar { index, is_pair } => wave.scalar(index, is_pair),
            Self::Vector { index, is_pair } => {
                let high = if is_pair { wave.vectors[index + 1][lane] } else { 0 };
                u64::from(high) << 32 | u64::from(wave.vectors[index][lane])
            }
        }
    }

    /// The value of a scalar register or a constant.
    pub fn get(self, wave: &Wave) -> u64 {
        self.in_lane(wave, 0)
    }
}

/// Reads a decimal or hexadecimal number.
pub fn integer(text: &str) -> Result<i64> {
    let magnitude = text.trim_start_matches('-');
    let parsed = match magnitude.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => magnitude.parse(),
    };
    let magnitude = parsed.with_context(|| format!("`{text}` is no number"))? as i64;
    Ok(if text.starts_with('-') { -magnitude } else { magnitude })
}
