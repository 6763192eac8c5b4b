//! The operands' types, and their inputs. A change to the inputs needs new stored results.

use super::form::AllowedError;
use crate::support::random::Rng;

#[derive(Clone, Copy)]
pub struct Number {
    /// The size of one element.
    pub bits: u32,
    /// The elements that a register holds.
    pub count: u32,
    /// `None` for an integer.
    fraction_bits: Option<u32>,
    pub constraint: char,
}

#[derive(Clone, Copy)]
pub enum Range {
    /// The edge values, and then random ones of every size.
    Any,
    /// From -4 to 4.
    Real,
    /// The integers from -4 to 4.
    Whole,
    /// Neither 0 nor -1.
    Divisor,
    Below(u64),
    /// Mostly up to a little over 64, and sometimes far more.
    Shift,
}

/// The first rows pair each of the first so many edge values with each other.
const PAIRED_EDGES: usize = 11;

/// Ties and limits of conversions to integers and to narrower floats. Each also comes negated.
const FLOAT_EDGES: [f64; 26] = [
    0.5,
    1.5,
    2.5,
    127.5,
    128.5,
    255.5,
    448.0,
    464.0,
    480.0,
    32767.5,
    57344.0,
    61440.0,
    65504.0,
    65520.0,
    2147483648.0,
    4294967296.0,
    9223372036854775808.0,
    18446744073709551616.0,
    1.0625,
    1.1875,
    1.0 + 1.0 / 256.0,
    1.0 + 1.0 / 2048.0,
    1.0 + 3.0 / 2048.0,
    1.0 + 1.0 / 16777216.0,
    1.0 / 1024.0,
    1.0 / 33554432.0,
];

/// Limits of narrower integers, and ties of conversions to floats. Each also comes negated.
const INTEGER_EDGES: [u64; 16] = [
    127,
    128,
    255,
    257,
    259,
    2049,
    2051,
    32768,
    65519,
    65520,
    (1 << 24) + 1,
    (1 << 24) + 3,
    1 << 31,
    1 << 32,
    (1 << 53) + 1,
    (1 << 60) + (1 << 52) + 1,
];

impl Number {
    pub fn named(name: &str) -> Self {
        let (element, count) = name.split_once('x').unwrap_or((name, "1"));
        let count: u32 = count.parse().unwrap();
        let (bits, fraction_bits) = match element {
            "f64" => (64, Some(52)),
            "f32" | "tf32" => (32, Some(23)),
            "f16" => (16, Some(10)),
            "bf16" => (16, Some(7)),
            "e4m3" => (8, Some(3)),
            "e5m2" => (8, Some(2)),
            integer => (integer[1..].parse().unwrap(), None),
        };
        let constraint = match (name, bits * count) {
            ("f32", _) => 'f',
            ("f64", _) => 'd',
            (_, 64) => 'l',
            (_, 32) => 'r',
            _ => 'h',
        };
        Self { bits, count, fraction_bits, constraint }
    }

    pub fn bytes(self) -> usize {
        (self.bits * self.count / 8) as usize
    }

    fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    fn sign(self) -> u64 {
        1 << (self.bits - 1)
    }

    /// The input number `operand` of the thread `row`. A form with one input gets every edge value.
    pub fn input(self, range: Range, rng: &mut Rng, row: usize, operand: Option<usize>) -> u64 {
        let mut element = |index: u32| {
            let row = row + 5 * index as usize;
            let bits = match range {
                Range::Any => self.any(rng, row, operand),
                Range::Real => self.encode((rng.draw() as i64) as f64 / i64::MAX as f64 * 4.0),
                Range::Whole => self.encode((rng.draw() % 9) as f64 - 4.0),
                Range::Divisor => match self.any(rng, row, operand) & self.mask() {
                    bits if bits == 0 || bits == self.mask() => 7,
                    bits => bits,
                },
                Range::Below(limit) => rng.draw() % limit,
                Range::Shift if row % 8 == 7 => rng.draw() >> (rng.draw() % 64),
                Range::Shift => *rng.pick(&[0, 1, 3, 7, 15, 16, 17, 24, 31, 32, 33, 47, 63, 64, 65]),
            };
            (bits & self.mask()) << (index * self.bits)
        };
        (0..self.count).map(&mut element).sum()
    }

    fn any(self, rng: &mut Rng, row: usize, operand: Option<usize>) -> u64 {
        let edges = self.edges();
        match operand {
            None if row < edges.len() => return edges[row],
            Some(0) if row < PAIRED_EDGES * PAIRED_EDGES => return edges[row % PAIRED_EDGES],
            Some(1) if row < PAIRED_EDGES * PAIRED_EDGES => return edges[row / PAIRED_EDGES],
            _ => {}
        }
        let uniform = (rng.draw() as i64) as f64 / i64::MAX as f64;
        match rng.draw() % 4 {
            0 => *rng.pick(&edges),
            1 => rng.draw(),
            _ if self.fraction_bits.is_some() => self.encode(uniform * rng.pick(&[1.0, 20.0, 300.0, 1e-5])),
            2 => rng.draw(),
            _ => ((rng.draw() as i64) >> (rng.draw() % 64)) as u64,
        }
    }

    fn edges(self) -> Vec<u64> {
        let sign = self.sign();
        let Some(fraction_bits) = self.fraction_bits else {
            let middle = 1 << (self.bits / 2);
            let first =
                [0, 1, 2, !0, !1, sign, sign - 1, sign + 1, middle, middle - 1, 0x8091_a2b3_c4d5_e6f7];
            return first
                .into_iter()
                .chain(INTEGER_EDGES.iter().flat_map(|&n| [n, n.wrapping_neg()]))
                .collect();
        };
        let least_normal = 1 << fraction_bits;
        let infinity = sign - least_normal;
        let one = self.encode(1.0);
        let paired = [0, sign, one, sign | one, one + 1, 1, sign | (least_normal - 1), infinity - 1];
        let special = [infinity, sign | infinity, sign - 1, least_normal, sign | (infinity - 1), one - 1];
        let others = FLOAT_EDGES.iter().flat_map(|&edge| [self.encode(edge), self.encode(-edge)]);
        paired.into_iter().chain(special).chain(others).collect()
    }

    fn bias(self, fraction_bits: u32) -> i32 {
        (1 << (self.bits - fraction_bits - 2)) - 1
    }

    /// Rounds towards zero. A number outside the normal range becomes zero or the largest number.
    fn encode(self, value: f64) -> u64 {
        let fraction_bits = self.fraction_bits.unwrap();
        let exponent = (value.abs().to_bits() >> 52) as i32 - 1023 + self.bias(fraction_bits);
        let fraction = value.to_bits() << 12 >> (64 - fraction_bits);
        let largest = self.sign() - (1 << fraction_bits) - 1;
        let magnitude =
            if exponent < 1 { 0 } else { largest.min((exponent as u64) << fraction_bits | fraction) };
        magnitude | if value < 0.0 { self.sign() } else { 0 }
    }

    fn decode(self, bits: u64, fraction_bits: u32) -> f64 {
        let bias = self.bias(fraction_bits);
        let exponent = ((bits & (self.sign() - 1)) >> fraction_bits) as i32;
        let fraction = (bits & ((1 << fraction_bits) - 1)) as f64 / (1u64 << fraction_bits) as f64;
        let magnitude = match exponent {
            0 => fraction * 2f64.powi(1 - bias),
            _ if exponent <= 2 * bias => (1.0 + fraction) * 2f64.powi(exponent - bias),
            _ if fraction == 0.0 => f64::INFINITY,
            _ => f64::NAN,
        };
        if bits & self.sign() == 0 { magnitude } else { -magnitude }
    }

    /// PTX does not say which NaN an instruction gives, so all NaNs agree.
    pub fn agrees(self, found: u64, expected: u64, error: Option<AllowedError>) -> bool {
        let Some(fraction_bits) = self.fraction_bits else { return found == expected };
        (0..self.count).all(|index| {
            let bits = [found, expected].map(|all| all >> (index * self.bits) & self.mask());
            let [found, expected] = bits.map(|bits| self.decode(bits, fraction_bits));
            let is_near = |error: AllowedError| {
                let allowed =
                    expected.abs() * error.relative + error.absolute + self.decode(2, fraction_bits);
                expected.is_finite() && (found - expected).abs() <= allowed
            };
            bits[0] == bits[1] || (found.is_nan() && expected.is_nan()) || error.is_some_and(is_near)
        })
    }
}
