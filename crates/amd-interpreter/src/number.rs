//! The types of the values that instructions compute with.

use half::f16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Unsigned,
    Signed,
    Float,
    /// A float whose denormals no mode flushes.
    Unflushed,
    /// Two 16-bit floats.
    Pair,
    /// The lane's bit of a scalar mask.
    Mask,
    /// The lane's number, which no operand names.
    LaneNumber,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    pub kind: Kind,
    pub bits: u32,
}

/// One lane's value, which is kept in the low bits of a `u64`.
pub trait Number: Copy + 'static {
    const TYPE: Type;
    /// Ignores the bits above the type's own.
    fn decode(bits: u64) -> Self;
    /// Leaves the bits above the type's own clear.
    fn encode(self) -> u64;
}

#[derive(Clone, Copy)]
pub struct Unflushed<F>(pub F);

#[derive(Clone, Copy)]
pub struct Pair(pub [u16; 2]);

#[derive(Clone, Copy)]
pub struct LaneNumber(pub u32);

macro_rules! numbers {
    ($($type:ty: $kind:ident, $bits:literal, $decode:expr, $encode:expr;)*) => {$(
        impl Number for $type {
            const TYPE: Type = Type { kind: Kind::$kind, bits: $bits };
            #[inline]
            fn decode(bits: u64) -> Self {
                let decode: fn(u64) -> Self = $decode;
                decode(bits)
            }
            #[inline]
            fn encode(self) -> u64 {
                let encode: fn(Self) -> u64 = $encode;
                encode(self)
            }
        }
    )*};
}

numbers! {
    u16: Unsigned, 16, |bits| bits as u16, u64::from;
    u32: Unsigned, 32, |bits| bits as u32, u64::from;
    u64: Unsigned, 64, |bits| bits, |value| value;
    i16: Signed, 16, |bits| bits as i16, |value| u64::from(value as u16);
    i32: Signed, 32, |bits| bits as i32, |value| u64::from(value as u32);
    i64: Signed, 64, |bits| bits as i64, |value| value as u64;
    f16: Float, 16, |bits| f16::from_bits(bits as u16), |value| value.to_bits().into();
    f32: Float, 32, |bits| f32::from_bits(bits as u32), |value| value.to_bits().into();
    f64: Float, 64, f64::from_bits, f64::to_bits;
    bool: Mask, 1, |bits| bits & 1 == 1, u64::from;
    Pair: Pair, 32, |bits| Pair([bits as u16, (bits >> 16) as u16]),
        |Pair([low, high])| u64::from(high) << 16 | u64::from(low);
    LaneNumber: LaneNumber, 32, |bits| LaneNumber(bits as u32), |LaneNumber(lane)| lane.into();
}

impl<F: Float> Number for Unflushed<F> {
    const TYPE: Type = Type { kind: Kind::Unflushed, bits: F::TYPE.bits };
    fn decode(bits: u64) -> Self {
        Self(F::decode(bits))
    }
    fn encode(self) -> u64 {
        self.0.encode()
    }
}

/// An IEEE format. A sum, product or quotient of two halves or floats rounds to the same result by way of a double.
pub trait Float: Number {
    const MANTISSA_BITS: u32;
    const MAX_EXPONENT: i32 = (1 << (Self::TYPE.bits - 1 - Self::MANTISSA_BITS)) - 1;
    const BIAS: i32 = Self::MAX_EXPONENT / 2;
    const QUIET_BIT: u64 = 1 << (Self::MANTISSA_BITS - 1);

    fn wide(self) -> f64;
    /// Rounds once, to nearest.
    fn nearest(value: f64) -> Self;
    fn fma(a: Self, b: Self, c: Self) -> Self;

    /// The biased exponent.
    fn exponent(self) -> i32 {
        (self.encode() >> Self::MANTISSA_BITS) as i32 & Self::MAX_EXPONENT
    }

    fn is_negative(self) -> bool {
        self.encode() >> (Self::TYPE.bits - 1) == 1
    }

    fn is_signaling(self) -> bool {
        self.wide().is_nan() && self.encode() & Self::QUIET_BIT == 0
    }

    fn quieted(self) -> Self {
        Self::decode(self.encode() | Self::QUIET_BIT)
    }
}

impl Float for f16 {
    const MANTISSA_BITS: u32 = 10;
    fn wide(self) -> f64 {
        self.to_f32().into()
    }
    /// `f16::from_f64` rounds twice. Rounding to an odd float first keeps the second rounding right.
    fn nearest(value: f64) -> Self {
        let single = value as f32;
        let mut bits = single.to_bits();
        if single.is_finite() && f64::from(single) != value && bits & 1 == 0 {
            bits = if f64::from(single).abs() < value.abs() { bits + 1 } else { bits - 1 };
        }
        f16::from_f32(f32::from_bits(bits))
    }
    /// The sum is exact in a double wherever it is near a tie between two halves.
    fn fma(a: Self, b: Self, c: Self) -> Self {
        Self::nearest(a.wide() * b.wide() + c.wide())
    }
}

impl Float for f32 {
    const MANTISSA_BITS: u32 = 23;
    fn wide(self) -> f64 {
        self.into()
    }
    fn nearest(value: f64) -> Self {
        value as f32
    }
    fn fma(a: Self, b: Self, c: Self) -> Self {
        a.mul_add(b, c)
    }
}

impl Float for f64 {
    const MANTISSA_BITS: u32 = 52;
    fn wide(self) -> f64 {
        self
    }
    fn nearest(value: f64) -> Self {
        value
    }
    fn fma(a: Self, b: Self, c: Self) -> Self {
        a.mul_add(b, c)
    }
}

unsafe extern "C" {
    /// `value * 2^exponent`, rounded once.
    pub safe fn ldexp(value: f64, exponent: i32) -> f64;
    pub safe fn frexp(value: f64, exponent: &mut i32) -> f64;
}

/// Turns the bits of a denormal float into those of a zero of the same sign.
pub fn flush_f32(bits: u64) -> u64 {
    if bits & 0x7f80_0000 == 0 { bits & 0x8000_0000 } else { bits }
}

/// A mask of the low `bits` bits.
pub fn low_bits(bits: u32) -> u64 {
    if bits >= 64 { u64::MAX } else { (1 << bits) - 1 }
}

/// Reads the low `bits` bits as a signed number.
pub fn sign_extend(value: u64, bits: u32) -> i64 {
    match bits {
        0 => 0,
        1..64 => (value << (64 - bits)) as i64 >> (64 - bits),
        _ => value as i64,
    }
}
