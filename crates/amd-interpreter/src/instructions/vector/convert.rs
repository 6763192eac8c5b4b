//! Conversions, and other vector operations that mix types.

use half::{bf16, f16};

use super::function::{Function, each};
use crate::number::{Float, Pair};

/// Rust's `as` converts a float to an integer as AMD does: toward zero, saturating, and with zero for a NaN.
pub fn conversion(name: &str) -> Option<Function> {
    Some(match name {
        "cvt_f16_f32" => each(f16::from_f32),
        "cvt_f32_f16" => each(f16::to_f32),
        "cvt_f32_f64" => each(|a: f64| a as f32),
        "cvt_f64_f32" => each(|a: f32| f64::from(a)),

        "cvt_f16_i16" => each(|a: i16| f16::from_f32(a.into())),
        "cvt_f16_u16" => each(|a: u16| f16::from_f32(a.into())),
        "cvt_f32_i32" => each(|a: i32| a as f32),
        "cvt_f32_u32" => each(|a: u32| a as f32),
        "cvt_f64_i32" => each(|a: i32| f64::from(a)),
        "cvt_f64_u32" => each(|a: u32| f64::from(a)),
        "cvt_f32_ubyte0" => each(|a: u32| f32::from(a as u8)),
        "cvt_f32_ubyte1" => each(|a: u32| f32::from((a >> 8) as u8)),
        "cvt_f32_ubyte2" => each(|a: u32| f32::from((a >> 16) as u8)),
        "cvt_f32_ubyte3" => each(|a: u32| f32::from((a >> 24) as u8)),

        "cvt_i16_f16" => each(|a: f16| a.to_f32() as i16),
        "cvt_u16_f16" => each(|a: f16| a.to_f32() as u16),
        "cvt_i32_f32" => each(|a: f32| a as i32),
        "cvt_u32_f32" => each(|a: f32| a as u32),
        "cvt_i32_f64" => each(|a: f64| a as i32),
        "cvt_u32_f64" => each(|a: f64| a as u32),
        "cvt_flr_i32_f32" | "cvt_floor_i32_f32" => each(|a: f32| a.floor() as i32),
        "cvt_i32_i16" => each(|a: i16| i32::from(a)),
        "cvt_u32_u16" => each(|a: u16| u32::from(a)),

        "pack_b32_f16" => each(|low: f16, high: f16| Pair([low.to_bits(), high.to_bits()])),
        "cvt_pkrtz_f16_f32" | "cvt_pk_rtz_f16_f32" => {
            each(|low: f32, high: f32| Pair([low, high].map(toward_zero)))
        }
        "cvt_pk_u16_u32" => each(|low: u32, high: u32| Pair([low, high].map(|a| a.min(0xffff) as u16))),
        "cvt_pk_i16_i32" => {
            each(|low: i32, high: i32| Pair([low, high].map(|a| a.clamp(-0x8000, 0x7fff) as u16)))
        }

        "dot2_f32_f16" => dot2(|bits| f16::from_bits(bits).wide()),
        "dot2c_f32_f16" | "dot2acc_f32_f16" => dot2(|bits| f16::from_bits(bits).wide()).accumulating(),
        "dot2_f32_bf16" => dot2(|bits| bf16::from_bits(bits).to_f32().into()),
        _ => return None,
    })
}

/// The bits of the half that is next to `value` on the side of zero.
fn toward_zero(value: f32) -> u16 {
    let nearest = f16::from_f32(value);
    nearest.to_bits() - u16::from(nearest.to_f32().abs() > value.abs())
}

fn dot2(widen: fn(u16) -> f64) -> Function {
    each(move |Pair(a): Pair, Pair(b): Pair, sum: f32| {
        (f64::from(sum) + widen(a[0]) * widen(b[0]) + widen(a[1]) * widen(b[1])) as f32
    })
}
