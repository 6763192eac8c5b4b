//! The three instructions around the Newton iteration of a correctly rounded division.
//!
//! `v_div_scale` moves the operands away from overflow and denormals. `v_div_fmas` takes the last step and undoes any
//! scaling of the quotient. `v_div_fixup` handles zeros, infinities and NaNs.
//!
//! AMD's pseudo-code contradicts that purpose in three places, which are marked below. There the purpose decides, and
//! the suite compares quotients from the whole range with the host's.

use crate::number::{Float, ldexp};

/// The power of two by which an operand is scaled.
fn step<F: Float>() -> i32 {
    if F::TYPE.bits == 32 { 64 } else { 128 }
}

/// Scales `operand`, which is the numerator or the denominator. The flag says whether the quotient is scaled.
pub fn scale<F: Float>(operand: F, denominator: F, numerator: F) -> (F, bool) {
    let (near_overflow, tiny_exponent) = if F::TYPE.bits == 32 { (96, 23) } else { (768, 53) };
    let is_denormal = |value: f64| value.abs() < ldexp(1.0, 1 - F::BIAS);
    let scaled = |power: i32| F::nearest(ldexp(operand.wide(), power));
    let scaled_if_it_is =
        |chosen: F, power: i32| if operand.wide() == chosen.wide() { scaled(power) } else { operand };
    let has_denormal_reciprocal = is_denormal(denominator.wide().recip());
    let has_denormal_quotient = is_denormal(numerator.wide() / denominator.wide());

    if numerator.wide() == 0.0 || denominator.wide() == 0.0 {
        (F::nearest(f64::NAN), false)
    } else if numerator.exponent() - denominator.exponent() >= near_overflow {
        (scaled_if_it_is(denominator, step::<F>()), true)
    } else if is_denormal(denominator.wide()) {
        (scaled(step::<F>()), false)
    } else if has_denormal_reciprocal && has_denormal_quotient {
        // The pseudo-code scales this huge denominator up, to infinity.
        (scaled_if_it_is(denominator, -step::<F>()), true)
    } else if has_denormal_reciprocal {
        (scaled(-step::<F>()), false)
    } else if has_denormal_quotient {
        (scaled_if_it_is(numerator, step::<F>()), true)
    } else if numerator.exponent() <= tiny_exponent {
        (scaled(step::<F>()), false)
    } else {
        (operand, false)
    }
}

/// `a * b + quotient`, with the scaling undone, and rounded once.
pub fn fused_unscale<F: Float>(a: F, b: F, quotient: F, is_scaled: bool) -> F {
    let sum = F::fma(a, b, quotient);
    if !is_scaled {
        return sum;
    }
    // The pseudo-code always scales up, and by half the step. A large quotient was scaled down, and a small one up.
    if quotient.exponent() > F::BIAS {
        return F::nearest(ldexp(sum.wide(), step::<F>()));
    }
    let unscaled = |value: f64| F::nearest(ldexp(value, -step::<F>()));
    let result = unscaled(sum.wide());
    // If the sum is a tie between two denormals, what the sum has lost decides between them.
    let half_spacing = ldexp(F::decode(1).wide(), step::<F>() - 1);
    let is_tie = (sum.wide() - ldexp(result.wide(), step::<F>())).abs() == half_spacing;
    let lost = a.wide().mul_add(b.wide(), quotient.wide() - sum.wide());
    if is_tie && lost != 0.0 { unscaled(sum.wide() + half_spacing.copysign(lost)) } else { result }
}

pub fn fix_up<F: Float>(quotient: F, denominator: F, numerator: F) -> F {
    let is_special = |value: F| value.wide() == 0.0 || !value.wide().is_finite();
    if is_special(numerator) || is_special(denominator) {
        return F::nearest(numerator.wide() / denominator.wide());
    }
    let is_half = F::TYPE.bits == 16;
    let underflows = numerator.exponent() - denominator.exponent() < -(F::BIAS + F::MANTISSA_BITS as i32);
    let magnitude = if !is_half && underflows {
        0.0
    } else if !is_half && quotient.exponent() == F::MAX_EXPONENT {
        // The pseudo-code tests the denominator, which is finite by now. An overflow in the iteration leaves a NaN.
        f64::INFINITY
    } else {
        quotient.wide().abs()
    };
    F::nearest(if numerator.is_negative() == denominator.is_negative() { magnitude } else { -magnitude })
}
