//! candle's own tests, unchanged. 120 of them use the device, and the matrix runs those.

#![allow(warnings, clippy::all, reason = "the code is candle's")]

// candle-nn knows candle-core by this name.
extern crate candle_core as candle;
// candle-core's tests look for these at their crate's root.
use candle::quantized::{self, k_quants};

include!(concat!(env!("OUT_DIR"), "/tests.rs"));
