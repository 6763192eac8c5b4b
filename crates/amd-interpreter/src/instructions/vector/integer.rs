//! Vector operations on integers and bits, by their mnemonic without `v_` and `nc_`.

use super::function::{Function, each};
use crate::number::{LaneNumber, Number, low_bits, sign_extend};

fn u24(value: u32) -> u64 {
    (value & 0xff_ffff).into()
}

fn i24(value: i32) -> i64 {
    (value << 8 >> 8).into()
}

/// A 32-bit result, with whether the exact result carried or borrowed.
fn carried(exact: i64) -> (u32, bool) {
    (exact as u32, exact >> 32 != 0)
}

pub fn arithmetic(name: &str) -> Option<Function> {
    Some(match name {
        "add_u32" | "add_i32" => each(u32::wrapping_add),
        "sub_u32" | "sub_i32" => each(u32::wrapping_sub),
        "subrev_u32" => each(|a: u32, b: u32| b.wrapping_sub(a)),
        "add3_u32" => each(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_add(c)),
        "xad_u32" => each(|a: u32, b: u32, c: u32| (a ^ b).wrapping_add(c)),
        "lshl_add_u32" => each(|a: u32, b: u32, c: u32| a.wrapping_shl(b).wrapping_add(c)),
        "add_lshl_u32" => each(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_shl(c)),
        "lshl_add_u64" => each(|a: u64, b: u32, c: u64| (a << (b & 7)).wrapping_add(c)),

        "add_co_u32" => each(u32::overflowing_add),
        "sub_co_u32" => each(u32::overflowing_sub),
        "subrev_co_u32" => each(|a: u32, b: u32| b.overflowing_sub(a)),
        "addc_co_u32" | "add_co_ci_u32" => {
            each(|a: u32, b: u32, carry: bool| carried(i64::from(a) + i64::from(b) + i64::from(carry)))
        }
        "subb_co_u32" | "sub_co_ci_u32" => {
            each(|a: u32, b: u32, borrow: bool| carried(i64::from(a) - i64::from(b) - i64::from(borrow)))
        }
        "subbrev_co_u32" | "subrev_co_ci_u32" => {
            each(|a: u32, b: u32, borrow: bool| carried(i64::from(b) - i64::from(a) - i64::from(borrow)))
        }

        "mul_lo_u32" => each(u32::wrapping_mul),
        "mul_hi_u32" => each(|a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32),
        "mul_hi_i32" => each(|a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32),
        "mul_u32_u24" => each(|a: u32, b: u32| (u24(a) * u24(b)) as u32),
        "mul_i32_i24" => each(|a: i32, b: i32| (i24(a) * i24(b)) as i32),
        "mul_hi_u32_u24" => each(|a: u32, b: u32| ((u24(a) * u24(b)) >> 32) as u32),
        "mul_hi_i32_i24" => each(|a: i32, b: i32| ((i24(a) * i24(b)) >> 32) as i32),
        "mad_u32_u24" => each(|a: u32, b: u32, c: u32| ((u24(a) * u24(b)) as u32).wrapping_add(c)),
        "mad_i32_i24" => each(|a: i32, b: i32, c: i32| ((i24(a) * i24(b)) as i32).wrapping_add(c)),
        "mad_u32_u16" => each(|a: u16, b: u16, c: u32| (u32::from(a) * u32::from(b)).wrapping_add(c)),
        "mad_i32_i16" => each(|a: i16, b: i16, c: i32| (i32::from(a) * i32::from(b)).wrapping_add(c)),
        "mad_u64_u32" => each(|a: u32, b: u32, c: u64| (u64::from(a) * u64::from(b)).overflowing_add(c)),
        // The flag is bit 64 of the signed sum.
        "mad_i64_i32" => each(|a: i32, b: i32, c: i64| {
            let exact = i128::from(a) * i128::from(b) + i128::from(c);
            (exact as i64, exact < 0)
        }),

        "add_u16" | "add_i16" => each(u16::wrapping_add),
        "sub_u16" | "sub_i16" => each(u16::wrapping_sub),
        "subrev_u16" => each(|a: u16, b: u16| b.wrapping_sub(a)),
        "mul_lo_u16" => each(u16::wrapping_mul),
        "mad_u16" | "mad_i16" => each(|a: u16, b: u16, c: u16| a.wrapping_mul(b).wrapping_add(c)),

        "sad_u32" => each(|a: u32, b: u32, c: u32| a.abs_diff(b).wrapping_add(c)),
        "sad_u8" => each(|a: u32, b: u32, c: u32| {
            let bytes = a.to_le_bytes().into_iter().zip(b.to_le_bytes());
            bytes.fold(c, |sum, (a, b)| sum.wrapping_add(a.abs_diff(b).into()))
        }),
        "dot4_u32_u8" => dot4([false; 2]),
        "dot4_i32_i8" => dot4([true; 2]),
        "dot4c_i32_i8" => dot4([true; 2]).accumulating(),
        _ => return None,
    })
}

/// The forms with the `clamp` modifier.
pub fn saturating(name: &str) -> Option<Function> {
    Some(match name {
        "add_u32" => each(u32::saturating_add),
        "sub_u32" => each(u32::saturating_sub),
        "subrev_u32" => each(|a: u32, b: u32| b.saturating_sub(a)),
        "add_i32" => each(i32::saturating_add),
        "sub_i32" => each(i32::saturating_sub),
        "add_u16" => each(u16::saturating_add),
        "sub_u16" => each(u16::saturating_sub),
        "add_i16" => each(i16::saturating_add),
        "sub_i16" => each(i16::saturating_sub),
        _ => return None,
    })
}

/// The sum of the products of four bytes, and of the third source.
pub fn dot4(is_signed: [bool; 2]) -> Function {
    each(move |a: u32, b: u32, c: i32| {
        let byte = |word: u32, index: usize, is_signed: bool| {
            let byte = word.to_le_bytes()[index];
            if is_signed { i32::from(byte as i8) } else { i32::from(byte) }
        };
        (0..4).fold(c, |sum, index| {
            sum.wrapping_add(byte(a, index, is_signed[0]) * byte(b, index, is_signed[1]))
        })
    })
}

pub fn bitwise(name: &str) -> Option<Function> {
    Some(match name {
        "mov_b16" => each(|a: u16| a),
        "mov_b32" | "accvgpr_read_b32" | "accvgpr_write_b32" | "accvgpr_mov_b32" => each(|a: u32| a),
        "mov_b64" => each(|a: u64| a),
        "cndmask_b16" => each(|a: u16, b: u16, takes_b: bool| if takes_b { b } else { a }),
        "cndmask_b32" => each(|a: u32, b: u32, takes_b: bool| if takes_b { b } else { a }),

        "not_b16" => each(|a: u16| !a),
        "and_b16" => each(|a: u16, b: u16| a & b),
        "or_b16" => each(|a: u16, b: u16| a | b),
        "xor_b16" => each(|a: u16, b: u16| a ^ b),
        "not_b32" => each(|a: u32| !a),
        "and_b32" => each(|a: u32, b: u32| a & b),
        "or_b32" => each(|a: u32, b: u32| a | b),
        "xor_b32" => each(|a: u32, b: u32| a ^ b),
        "xnor_b32" => each(|a: u32, b: u32| !(a ^ b)),
        "or3_b32" => each(|a: u32, b: u32, c: u32| a | b | c),
        "xor3_b32" => each(|a: u32, b: u32, c: u32| a ^ b ^ c),
        "and_or_b32" => each(|a: u32, b: u32, c: u32| a & b | c),
        "lshl_or_b32" => each(|a: u32, b: u32, c: u32| a.wrapping_shl(b) | c),
        "bfi_b32" => each(|mask: u32, a: u32, b: u32| mask & a | !mask & b),

        "lshlrev_b16" => each(|count: u16, a: u16| a << (count & 15)),
        "lshrrev_b16" => each(|count: u16, a: u16| a >> (count & 15)),
        "ashrrev_i16" => each(|count: u16, a: i16| a >> (count & 15)),
        "lshlrev_b32" => each(|count: u32, a: u32| a << (count & 31)),
        "lshrrev_b32" => each(|count: u32, a: u32| a >> (count & 31)),
        "ashrrev_i32" => each(|count: u32, a: i32| a >> (count & 31)),
        "lshlrev_b64" => each(|count: u32, a: u64| a << (count & 63)),
        "lshrrev_b64" => each(|count: u32, a: u64| a >> (count & 63)),
        "ashrrev_i64" => each(|count: u32, a: i64| a >> (count & 63)),
        "alignbit_b32" => each(|high: u32, low: u32, count: u16| (joined(high, low) >> (count & 31)) as u32),
        "alignbyte_b32" => {
            each(|high: u32, low: u32, count: u16| (joined(high, low) >> (8 * (count & 3))) as u32)
        }
        "perm_b32" => each(|high: u32, low: u32, selectors: u32| {
            u32::from_le_bytes(
                selectors.to_le_bytes().map(|selector| select_byte(joined(high, low), selector)),
            )
        }),

        "bfe_u32" => each(|a: u32, first: u32, bits: u32| a >> (first & 31) & low_bits(bits & 31) as u32),
        "bfe_i32" => {
            each(|a: i32, first: u32, bits: u32| sign_extend((a >> (first & 31)) as u64, bits & 31) as i32)
        }
        "bfm_b32" => each(|bits: u32, first: u32| (low_bits(bits & 31) as u32) << (first & 31)),
        "bfrev_b32" => each(u32::reverse_bits),
        "bcnt_u32_b32" => each(|a: u32, b: u32| a.count_ones().wrapping_add(b)),
        "ffbh_u32" | "clz_i32_u32" => each(|a: u32| if a == 0 { u32::MAX } else { a.leading_zeros() }),
        "ffbl_b32" | "ctz_i32_b32" => each(|a: u32| if a == 0 { u32::MAX } else { a.trailing_zeros() }),
        "ffbh_i32" | "cls_i32" => each(|a: i32| match a {
            0 | -1 => u32::MAX,
            _ => (a ^ a >> 31).leading_zeros(),
        }),
        "mbcnt_lo_u32_b32" => each(|mask: u32, sum: u32, LaneNumber(lane): LaneNumber| {
            (mask & low_bits(lane) as u32).count_ones().wrapping_add(sum)
        }),
        "mbcnt_hi_u32_b32" => each(|mask: u32, sum: u32, LaneNumber(lane): LaneNumber| {
            (mask & (low_bits(lane) >> 32) as u32).count_ones().wrapping_add(sum)
        }),
        _ => return None,
    })
}

fn joined(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn select_byte(bytes: u64, selector: u8) -> u8 {
    match selector {
        0..8 => (bytes >> (8 * selector)) as u8,
        // The sign of one of the four 16-bit words.
        8..12 => 0xff * ((bytes >> (16 * (selector - 8) + 15)) as u8 & 1),
        12 => 0,
        _ => 0xff,
    }
}

/// Minima and maxima, by their mnemonic without the type.
pub fn ordered<T: Number + Ord>(verb: &str) -> Option<Function> {
    Some(match verb {
        "min" => each(T::min),
        "max" => each(T::max),
        "min3" => each(|a: T, b: T, c: T| a.min(b).min(c)),
        "max3" => each(|a: T, b: T, c: T| a.max(b).max(c)),
        "med3" => each(|a: T, b: T, c: T| a.min(b).max(a.max(b).min(c))),
        "minmax" => each(|a: T, b: T, c: T| a.min(b).max(c)),
        "maxmin" => each(|a: T, b: T, c: T| a.max(b).min(c)),
        _ => return None,
    })
}
