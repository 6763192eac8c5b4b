//! Atomics. Other kernels and the host run on other threads, so these are the host's atomics.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use anyhow::{Result, ensure};
use half::{bf16, f16};

use super::address::{Address, Form};
use crate::instructions::{Translation, operation};
use crate::number::{Float, Number, Pair};
use crate::operand::Value;
use crate::syntax::Syntax;
use crate::wave::lanes_of;

/// Computes the new value from the old value, the data, and the value to compare with.
type Update = fn(u64, u64, u64) -> u64;

fn add<F: Float>(old: u64, data: u64, _: u64) -> u64 {
    F::nearest(F::decode(old).wide() + F::decode(data).wide()).encode()
}

fn min<T: Number + PartialOrd>(old: u64, data: u64, _: u64) -> u64 {
    if T::decode(data) < T::decode(old) { data } else { old }
}

fn max<T: Number + PartialOrd>(old: u64, data: u64, _: u64) -> u64 {
    if T::decode(data) > T::decode(old) { data } else { old }
}

fn add_pairs(old: u64, data: u64, add: fn(u16, u16) -> u16) -> u64 {
    let Pair(old) = Pair::decode(old);
    let Pair(data) = Pair::decode(data);
    Pair([add(old[0], data[0]), add(old[1], data[1])]).encode()
}

/// The operation of a verb on a type. gfx942 leaves the type out of most mnemonics.
fn update(verb: &str, of: &str) -> Option<Update> {
    let is_integer = !of.contains('f');
    Some(match (verb, of) {
        ("add", "f32") => add::<f32>,
        ("add", "f64") => add::<f64>,
        ("pk_add", "f16") => {
            |old, data, _| add_pairs(old, data, |a, b| (f16::from_bits(a) + f16::from_bits(b)).to_bits())
        }
        ("pk_add", "bf16") => {
            |old, data, _| add_pairs(old, data, |a, b| (bf16::from_bits(a) + bf16::from_bits(b)).to_bits())
        }
        ("min", "f32") => min::<f32>,
        ("max", "f32") => max::<f32>,
        ("min", "f64") => min::<f64>,
        ("max", "f64") => max::<f64>,
        _ if !is_integer => return None,
        ("min", "i32") | ("smin", "") => min::<i32>,
        ("max", "i32") | ("smax", "") => max::<i32>,
        ("min", "i64") | ("smin", "x2") => min::<i64>,
        ("max", "i64") | ("smax", "x2") => max::<i64>,
        ("min" | "umin", _) => min::<u64>,
        ("max" | "umax", _) => max::<u64>,
        ("swap" | "wrxchg" | "storexchg", _) => |_, data, _| data,
        ("cmpswap" | "cmpst" | "cmpstore", _) => {
            |old, data, expected| if old == expected { data } else { old }
        }
        ("add", _) => |old, data, _| old.wrapping_add(data),
        ("sub", _) => |old, data, _| old.wrapping_sub(data),
        ("and", _) => |old, data, _| old & data,
        ("or", _) => |old, data, _| old | data,
        ("xor", _) => |old, data, _| old ^ data,
        ("inc", _) => |old, data, _| if old >= data { 0 } else { old + 1 },
        ("dec", _) => |old, data, _| if old == 0 || old > data { data } else { old - 1 },
        _ => return None,
    })
}

pub fn translate(syntax: &mut Syntax<'_>, form: Form, name: &str) -> Translation {
    let name = name.trim_start_matches("atomic_");
    let (verb, of) = name.rsplit_once('_').unwrap_or((name, ""));
    let is_named_to_return = verb.ends_with("_rtn");
    let verb = verb.trim_end_matches("_rtn");
    let Some(update) = update(verb, of) else { return Ok(None) };
    let returns = is_named_to_return || syntax.flag("glc") || syntax.flag("sc0");
    let is_pair = of == "x2" || of.ends_with("64");
    let words = 1 + usize::from(is_pair);

    let mut result = None;
    if returns && form != Form::Buffer {
        result = Some(syntax.operand()?.vector()?.first);
    }
    let mut vector = syntax.operand()?;
    let mut data = syntax.operand()?;
    if form == Form::Buffer {
        std::mem::swap(&mut vector, &mut data);
        result = returns.then_some(data.vector()?.first);
    }
    let first = data.vector()?.first;
    let registers = match verb {
        "cmpswap" => [first, first + words],
        "cmpstore" => [first, syntax.operand()?.vector()?.first],
        "cmpst" => [syntax.operand()?.vector()?.first, first],
        _ => [first; 2],
    };
    let [data, expected] = registers.map(|index| Value::Vector { index, is_pair });
    let address = Address::take(syntax, form, vector)?;

    operation(move |wave, context| {
        let targets = address.evaluate(wave)?;
        let bytes = 4 * words;
        for lane in lanes_of(wave.exec()) {
            let mut old = 0;
            if targets.bytes_in_range(lane, bytes) == bytes {
                let place = context.locate(wave, lane, address.space, targets.address(lane), bytes)?;
                let data = data.in_lane(wave, lane);
                let expected = expected.in_lane(wave, lane);
                // SAFETY: the context has checked the address.
                old = unsafe { exchange(place, bytes, |old| update(old, data, expected)) }?;
            }
            if let Some(first) = result {
                for word in 0..words {
                    wave.vectors[first + word][lane] = (old >> (32 * word)) as u32;
                }
            }
        }
        Ok(())
    })
}

/// Updates 4 or 8 bytes atomically, and returns their old value.
///
/// # Safety
/// The bytes can be read and written.
unsafe fn exchange(place: *mut u8, bytes: usize, update: impl Fn(u64) -> u64) -> Result<u64> {
    ensure!(
        (place as usize).is_multiple_of(bytes),
        "the address of an atomic of {bytes} bytes is not aligned"
    );
    // SAFETY: the place is accessible and aligned.
    let (Ok(old) | Err(old)) = unsafe {
        if bytes == 8 {
            AtomicU64::from_ptr(place.cast()).fetch_update(SeqCst, SeqCst, |old| Some(update(old)))
        } else {
            let narrow = AtomicU32::from_ptr(place.cast());
            narrow
                .fetch_update(SeqCst, SeqCst, |old| Some(update(old.into()) as u32))
                .map(u64::from)
                .map_err(u64::from)
        }
    };
    Ok(old)
}
