//! The arguments of the math functions. A change to them needs new stored results.

use crate::support::random::Rng;

/// `x`, `y`, `z`, and `n` as a number.
pub type Row = [f64; 4];

const SPECIAL: [f32; 7] = [0.0, -0.0, 1.0, -1.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
const FLOAT_EDGES: [f32; 13] =
    [1e-40, 1e-20, 0.5, 0.999_999, 1.5, 2.0, 2.5, 10.0, 33.25, 88.5, 100.0, 1e10, 3e38];
const DOUBLE_EDGES: [f64; 6] = [1e-320, 1e-200, 26.5, 170.3, 709.5, 1e300];

/// A number between `-limit` and `limit`.
fn uniform(rng: &mut Rng, limit: f64) -> f64 {
    (rng.draw() as i64) as f64 / i64::MAX as f64 * limit
}

fn row(rng: &mut Rng, x: f64, y: f64) -> Row {
    [x, y, uniform(rng, 4.0), uniform(rng, 160.0).trunc()]
}

fn rows_with(rng: &mut Rng, edges: &[f64], rows_per_limit: usize) -> Vec<Row> {
    let mut rows = Vec::new();
    for x in edges.iter().flat_map(|&edge| [edge, -edge]) {
        let y = *rng.pick(edges);
        rows.push(row(rng, x, y));
    }
    for limit in [1.0, 2.0, 12.0, 90.0] {
        for _ in 0..rows_per_limit {
            let (x, y) = (uniform(rng, limit), uniform(rng, 6.0));
            rows.push(row(rng, x, y));
        }
    }
    rows
}

/// Every number in these rows is a float.
pub fn floats() -> Vec<Row> {
    let mut rng = Rng(1);
    let mut rows = rows_with(&mut rng, &FLOAT_EDGES.map(f64::from), 16);
    for x in SPECIAL {
        rows.extend(SPECIAL.map(|y| row(&mut rng, x.into(), y.into())));
    }
    rows.iter().map(|row| row.map(|number| f64::from(number as f32))).collect()
}

/// The rows of [`floats`] come first, so that their results as doubles can judge their results as floats.
pub fn doubles() -> Vec<Row> {
    [floats(), rows_with(&mut Rng(2), &DOUBLE_EDGES, 6)].concat()
}
