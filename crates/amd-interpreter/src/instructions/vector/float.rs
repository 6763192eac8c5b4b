//! Vector arithmetic on halves, floats and doubles, by the mnemonic without `v_` and the type.

use std::f64::consts::TAU;

use super::division;
use super::function::{Function, each};
use crate::number::{Float, Unflushed, flush_f32, frexp, ldexp};

pub fn arithmetic<F: Float>(verb: &str) -> Option<Function> {
    Some(match verb {
        "add" => each(|a: F, b: F| F::nearest(a.wide() + b.wide())),
        "sub" => each(|a: F, b: F| F::nearest(a.wide() - b.wide())),
        "subrev" => each(|a: F, b: F| F::nearest(b.wide() - a.wide())),
        "mul" => each(|a: F, b: F| F::nearest(a.wide() * b.wide())),
        // The text has the constant of `fmaak` and `fmamk` in its place among the sources.
        "fma" | "fmaak" | "fmamk" => each(F::fma),
        "fmac" => each(F::fma).accumulating(),
        "ldexp" if F::TYPE.bits == 16 => each(|a: F, power: i16| F::nearest(ldexp(a.wide(), power.into()))),
        "ldexp" => each(|a: F, power: i32| F::nearest(ldexp(a.wide(), power))),

        "min" => each(min::<F>),
        "max" => each(max::<F>),
        "min3" => each(|a: F, b: F, c: F| min(min(a, b), c)),
        "max3" => each(|a: F, b: F, c: F| max(max(a, b), c)),
        "minmax" => each(|a: F, b: F, c: F| max(min(a, b), c)),
        "maxmin" => each(|a: F, b: F, c: F| min(max(a, b), c)),
        "med3" => each(median::<F>),

        "trunc" => exact::<F>(f64::trunc),
        "floor" => exact::<F>(f64::floor),
        "ceil" => exact::<F>(f64::ceil),
        "rndne" => exact::<F>(f64::round_ties_even),
        "fract" => each(fraction::<F>),
        "frexp_mant" => exact::<F>(|a| frexp(a, &mut 0)),
        "frexp_exp_i16" => each(|a: F| exponent(a) as i16),
        "frexp_exp_i32" => each(exponent::<F>),

        "rcp" | "rcp_iflag" => approximate::<F>(f64::recip),
        "sqrt" => approximate::<F>(f64::sqrt),
        "rsq" => approximate::<F>(|a| a.sqrt().recip()),
        "exp" => approximate::<F>(f64::exp2),
        "log" => approximate::<F>(f64::log2),
        "sin" => exact::<F>(sine_of_turns),
        "cos" => exact::<F>(|turns| sine_of_turns(0.25 - (turns - turns.round()).abs())),

        "div_scale" => each(division::scale::<F>),
        "div_fmas" => each(|a: Unflushed<F>, b: Unflushed<F>, c: Unflushed<F>, is_scaled: bool| {
            division::fused_unscale(a.0, b.0, c.0, is_scaled)
        }),
        "div_fixup" => each(division::fix_up::<F>),
        "trig_preop" => each(|a: f64, segment: u32| bits_of_two_over_pi(a, segment)),
        _ => return None,
    })
}

fn exact<F: Float>(function: fn(f64) -> f64) -> Function {
    each(move |a: F| F::nearest(function(a.wide())))
}

/// An instruction that AMD specifies only to an accuracy.
///
/// A half or a float is promised to 1 ULP, and is rounded to nearest here. A float's denormals are always flushed.
/// A double is promised only to 2^29 ULP, so a double loses that many bits here.
fn approximate<F: Float>(function: fn(f64) -> f64) -> Function {
    each(move |a: F| {
        let flush = |value: F| if F::TYPE.bits == 32 { F::decode(flush_f32(value.encode())) } else { value };
        let result = flush(F::nearest(function(flush(a).wide())));
        let is_normal_double = F::TYPE.bits == 64 && result.wide().is_normal();
        if is_normal_double { F::decode(result.encode() >> 29 << 29) } else { result }
    })
}

/// Chooses between two numbers, of which -0 is below +0. A signaling NaN gives a NaN, and a quiet NaN is passed over.
fn choose<F: Float>(a: F, b: F, wants_lower: bool) -> F {
    if a.is_signaling() {
        a.quieted()
    } else if b.is_signaling() {
        b.quieted()
    } else if a.wide().is_nan() {
        b
    } else if b.wide().is_nan() || a.wide().total_cmp(&b.wide()).is_lt() == wants_lower {
        a
    } else {
        b
    }
}

fn min<F: Float>(a: F, b: F) -> F {
    choose(a, b, true)
}

fn max<F: Float>(a: F, b: F) -> F {
    choose(a, b, false)
}

fn median<F: Float>(a: F, b: F, c: F) -> F {
    if [a, b, c].iter().any(|value| value.wide().is_nan()) {
        return min(min(a, b), c);
    }
    let highest = max(max(a, b), c).wide();
    if highest == a.wide() {
        max(b, c)
    } else if highest == b.wide() {
        max(a, c)
    } else {
        max(a, b)
    }
}

/// The result is below 1, even for a tiny negative number.
fn fraction<F: Float>(a: F) -> F {
    let fraction = F::nearest(a.wide() - a.wide().floor());
    if fraction.wide() == 1.0 { F::decode(fraction.encode() - 1) } else { fraction }
}

fn exponent<F: Float>(a: F) -> i32 {
    let mut exponent = 0;
    if a.wide().is_finite() {
        frexp(a.wide(), &mut exponent);
    }
    exponent
}

fn sine_of_turns(turns: f64) -> f64 {
    let reduced = if turns.abs() < 0.5 { turns } else { turns - turns.round() };
    let reflected = if reduced.abs() > 0.25 { 0.5f64.copysign(reduced) - reduced } else { reduced };
    (reflected * TAU).sin()
}

/// The 53 bits of 2/π that step `segment` of reducing the argument `a` multiplies by.
fn bits_of_two_over_pi(a: f64, segment: u32) -> f64 {
    /// The first 1,201 bits after the binary point.
    const TWO_OVER_PI: [u64; 19] = [
        0xa2f9836e4e441529,
        0xfc2757d1f534ddc0,
        0xdb6295993c439041,
        0xfe5163abdebbc561,
        0xb7246e3a424dd2e0,
        0x06492eea09d1921c,
        0xfe1deb1cb129a73e,
        0xe88235f52ebb4484,
        0xe99c7026b45f7e41,
        0x3991d639835339f4,
        0x9c845f8bbdf9283b,
        0x1ff897ffde05980f,
        0xef2f118b5a0a6d1f,
        0x6d367ecf27cb09b7,
        0x4f463f669e5fea2d,
        0x7527bac7ebe5f17b,
        0x3d0739f78a5292ea,
        0x6bfb5fb11f8d5d08,
        0x56033046fc7b0000,
    ];
    let first = 53 * (segment & 31) as usize + (a.exponent() - 1077).max(0) as usize;
    let word = |index: usize| u128::from(TWO_OVER_PI.get(index).copied().unwrap_or(0));
    let window = (word(first / 64) << 64 | word(first / 64 + 1)) << (first % 64);
    // The bits for a huge argument would underflow.
    let boost = if a.exponent() >= 1968 { 128 } else { 0 };
    ldexp((window >> (128 - 53)) as f64, boost - 53 - first as i32)
}
