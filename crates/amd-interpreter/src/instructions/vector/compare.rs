//! Vector comparisons.

use std::cmp::Ordering;

use super::function::{Function, each};
use crate::number::{Float, Number, Unflushed};

const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

/// The outcomes for which a relation holds.
fn outcomes(relation: &str) -> Option<u8> {
    Some(match relation {
        "f" => 0,
        "lt" => LESS,
        "eq" => EQUAL,
        "le" => LESS | EQUAL,
        "gt" => GREATER,
        "lg" | "ne" => LESS | GREATER,
        "ge" => GREATER | EQUAL,
        "o" => LESS | EQUAL | GREATER,
        "u" => UNORDERED,
        "t" | "tru" => !0,
        _ => !outcomes(relation.strip_prefix('n')?)?,
    })
}

pub fn relation<T: Number + PartialOrd>(relation: &str) -> Option<Function> {
    let accepted = outcomes(relation)?;
    Some(each(move |a: T, b: T| {
        let outcome = match a.partial_cmp(&b) {
            Some(Ordering::Less) => LESS,
            Some(Ordering::Equal) => EQUAL,
            Some(Ordering::Greater) => GREATER,
            None => UNORDERED,
        };
        accepted & outcome != 0
    }))
}

/// The second source has a bit for each class: both kinds of NaN, and then the numbers from -∞ to +∞.
pub fn class<F: Float>() -> Function {
    each(|Unflushed(a): Unflushed<F>, classes: u16| {
        let steps_from_zero = match a.exponent() {
            0 => u32::from(a.wide() != 0.0),
            exponent => 2 + u32::from(exponent == F::MAX_EXPONENT),
        };
        let class = if a.wide().is_nan() {
            u32::from(!a.is_signaling())
        } else if a.is_negative() {
            5 - steps_from_zero
        } else {
            6 + steps_from_zero
        };
        classes >> class & 1 == 1
    })
}
