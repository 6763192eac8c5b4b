//! The parts of the conjugate-gradient example that are timed.

#![allow(dead_code, reason = "the example uses more of them")]

#[path = "../../../../../examples/conjugate_gradient/device.rs"]
pub mod device;
#[path = "../../../../../examples/conjugate_gradient/matrix.rs"]
pub mod matrix;

/// As in the example.
pub const ITERATIONS_PER_REPLAY: usize = 32;
