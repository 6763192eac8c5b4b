//! The `_rn` functions and all double arithmetic are correctly rounded, with and without fast math.

use twinlane::{CompileOptions, Module, f16};

use super::{random, rows};
use crate::support::Rig;

const RANDOM_ROWS: usize = 10_000;

fn compile(rig: &Rig, fast_math: bool) -> Module {
    let options = CompileOptions::new().fast_math(fast_math);
    rig.gpu().compile_with(include_str!("../kernels/portability/exact.cu"), &options).unwrap()
}

fn is_same(found: f64, expected: f64) -> bool {
    found.to_bits() == expected.to_bits() || (found.is_nan() && expected.is_nan())
}

/// Every pair of the `edges` and their negatives, and then `random` numbers.
fn pairs<T: Copy + std::ops::Neg<Output = T>>(edges: &[T], random: impl Iterator<Item = T>) -> Vec<T> {
    let signed = || edges.iter().flat_map(|&edge| [edge, -edge]);
    signed().flat_map(|a| signed().flat_map(move |b| [a, b])).chain(random).collect()
}

fn check_floats(fast_math: bool) {
    let rig = Rig::new();
    let edges = [0.0, 1e-45, 1e-40, f32::MIN_POSITIVE, 1.0, 3.0, 1e38, f32::MAX, f32::INFINITY, f32::NAN];
    let input = pairs(&edges, random(2 * RANDOM_ROWS).into_iter().map(f32::from_bits));
    let output = rows(&compile(&rig, fast_math), "floats", bytemuck::cast_slice(&input), (2, 8));
    for (&[a, b], found) in input.as_chunks().0.iter().zip(output.chunks(8)) {
        let root = f64::from(a).sqrt().recip() as f32;
        let expected =
            [a / b, 1.0 / a, a.sqrt(), root, a * b + a, b - a * a, a.mul_add(b, a), a.mul_add(b, b)];
        for (column, (&found, expected)) in found.iter().zip(expected).enumerate() {
            let found = f32::from_bits(found);
            let is_tiny = |value: &f32| *value != 0.0 && value.abs() <= f32::MIN_POSITIVE;
            let may_be_flushed = fast_math && [a, b, a * b, a * a, expected].iter().any(is_tiny);
            let is_right = may_be_flushed || is_same(found.into(), expected.into());
            assert!(is_right, "column {column} of {a:e} and {b:e} is {found:e}, not {expected:e}");
        }
    }
}

fn check_doubles(fast_math: bool) {
    let rig = Rig::new();
    let edges = [0.0, 5e-324, 1e-310, f64::MIN_POSITIVE, 1.0, 3.0, 1e308, f64::MAX, f64::INFINITY, f64::NAN];
    let input = pairs(&edges, bytemuck::pod_collect_to_vec::<_, f64>(&random(4 * RANDOM_ROWS)).into_iter());
    let output = rows(&compile(&rig, fast_math), "doubles", bytemuck::cast_slice(&input), (4, 20));
    let output: Vec<f64> = bytemuck::pod_collect_to_vec(&output);
    for (&[a, b], found) in input.as_chunks().0.iter().zip(output.chunks(10)) {
        let expected = [
            a / b,
            1.0 / a,
            a.sqrt(),
            b / 3.0,
            b / a,
            1.0 / b,
            b.sqrt(),
            a * b + a,
            b - a * a,
            a.mul_add(b, a),
        ];
        for (column, (&found, expected)) in found.iter().zip(expected).enumerate() {
            assert!(
                is_same(found, expected),
                "column {column} of {a:e} and {b:e} is {found:e}, not {expected:e}"
            );
        }
    }
}

#[test]
fn float_rn_functions_are_correctly_rounded() {
    check_floats(false);
}

#[test]
fn float_rn_functions_are_correctly_rounded_under_fast_math() {
    check_floats(true);
}

#[test]
fn double_arithmetic_is_correctly_rounded() {
    check_doubles(false);
}

#[test]
fn double_arithmetic_is_correctly_rounded_under_fast_math() {
    check_doubles(true);
}

#[test]
fn a_product_keeps_its_sign_of_zero_as_a_half() {
    let rig = Rig::new();
    let input = pairs(&[0.0f32, 1e-30, 0.3, 2.0], std::iter::empty());
    for fast_math in [false, true] {
        let output =
            rows(&compile(&rig, fast_math), "narrowed_products", bytemuck::cast_slice(&input), (2, 5));
        for (&[a, b], found) in input.as_chunks().0.iter().zip(output.chunks(5)) {
            let products = [a * b, a * b, a * b, a * b, f16::from_f32(a).to_f32() * b];
            assert_eq!(
                found,
                products.map(|product| u32::from(f16::from_f32(product).to_bits())),
                "of {a} and {b}"
            );
        }
    }
}

#[test]
fn a_clamped_half_has_no_stray_upper_bits() {
    let rig = Rig::new();
    let input = pairs(&[0.25f32, 0.5, 3.0], std::iter::empty());
    let output = rows(&compile(&rig, false), "clamped_halves", bytemuck::cast_slice(&input), (2, 2));
    for (&[a, b], found) in input.as_chunks().0.iter().zip(output.chunks(2)) {
        let expected =
            [a * b + a, a * b + b].map(|sum| u32::from(f16::from_f32(sum.clamp(0.0, 1.0)).to_bits()));
        assert_eq!(found, expected, "of {a} and {b}");
    }
}
