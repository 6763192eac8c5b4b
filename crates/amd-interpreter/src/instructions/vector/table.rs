//! Finds the function of a vector mnemonic.

use half::f16;

use super::function::Function;
use super::{compare, convert, float, integer};
use crate::number::{Float, Number};

/// `name` has no `v_`, and none of the words that only tell encodings apart.
pub fn function(name: &str) -> Option<Function> {
    let (verb, suffix) = name.rsplit_once('_')?;
    let by_type = match suffix {
        "f16" => of_floats::<f16>(verb),
        "f32" => of_floats::<f32>(verb),
        "f64" => of_floats::<f64>(verb),
        "u16" => of_integers::<u16>(verb),
        "i16" => of_integers::<i16>(verb),
        "u32" => of_integers::<u32>(verb),
        "i32" => of_integers::<i32>(verb),
        "u64" => compare::relation::<u64>(verb.strip_prefix("cmp_").unwrap_or_default()),
        "i64" => compare::relation::<i64>(verb.strip_prefix("cmp_").unwrap_or_default()),
        _ => None,
    };
    by_type
        .or_else(|| integer::arithmetic(name))
        .or_else(|| integer::bitwise(name))
        .or_else(|| convert::conversion(name))
}

fn of_floats<F: Float + PartialOrd>(verb: &str) -> Option<Function> {
    match verb.strip_prefix("cmp_") {
        Some("class") => Some(compare::class::<F>()),
        Some(relation) => compare::relation::<F>(relation),
        None => float::arithmetic::<F>(verb),
    }
}

fn of_integers<T: Number + Ord>(verb: &str) -> Option<Function> {
    match verb.strip_prefix("cmp_") {
        Some(relation) => compare::relation::<T>(relation),
        None => integer::ordered::<T>(verb),
    }
}
