//! Instructions that move values between lanes, or between vector and scalar registers.

use anyhow::{Context as _, Result, bail};

use super::{Translation, on_registers};
use crate::number::Number;
use crate::operand::{Value, integer};
use crate::syntax::Syntax;
use crate::wave::{MAX_LANES, Wave, has_lane, lanes_of};

pub fn translate(syntax: &mut Syntax<'_>) -> Translation {
    match syntax.name {
        "v_readlane_b32" | "v_readfirstlane_b32" => read_lane(syntax),
        "v_writelane_b32" => {
            let to = vector(syntax)?;
            let value = scalar(syntax)?;
            let lane = scalar(syntax)?;
            on_registers(move |wave| {
                let lane = lane.get(wave) as usize % wave.lanes;
                wave.vectors[to][lane] = value.get(wave) as u32;
            })
        }
        "v_swap_b32" => {
            let first = vector(syntax)?;
            let second = vector(syntax)?;
            on_registers(move |wave| {
                for lane in lanes_of(wave.exec()) {
                    let held = wave.vectors[first][lane];
                    wave.vectors[first][lane] = wave.vectors[second][lane];
                    wave.vectors[second][lane] = held;
                }
            })
        }
        "v_permlane16_b32" => permute_rows(syntax, 0),
        "v_permlanex16_b32" => permute_rows(syntax, 16),
        "ds_bpermute_b32" | "ds_permute_b32" => permute(syntax),
        "ds_swizzle_b32" => swizzle(syntax),
        _ => Ok(None),
    }
}

fn vector(syntax: &mut Syntax<'_>) -> Result<usize> {
    Ok(syntax.operand()?.vector()?.first)
}

fn scalar(syntax: &mut Syntax<'_>) -> Result<Value> {
    syntax.operand()?.uniform(u32::TYPE)
}

fn read_lane(syntax: &mut Syntax<'_>) -> Translation {
    let to = syntax.operand()?.scalar()?.context("the result is discarded")?;
    let from = vector(syntax)?;
    let chosen = if syntax.name == "v_readlane_b32" { Some(scalar(syntax)?) } else { None };
    on_registers(move |wave| {
        let lane = match chosen {
            Some(lane) => lane.get(wave) as usize % wave.lanes,
            None => lanes_of(wave.exec()).next().unwrap_or(0),
        };
        wave.scalars[to.first] = wave.vectors[from][lane];
    })
}

/// Gives each active lane the value of the lane `source(lane)`, or zero if that lane is inactive.
fn gather(wave: &mut Wave, to: usize, from: usize, source: impl Fn(usize) -> usize) {
    let values = wave.vectors[from];
    let exec = wave.exec();
    for lane in lanes_of(exec) {
        let source = source(lane);
        wave.vectors[to][lane] = if has_lane(exec, source) { values[source] } else { 0 };
    }
}

fn permute(syntax: &mut Syntax<'_>) -> Translation {
    let to = vector(syntax)?;
    let addresses = vector(syntax)?;
    let from = vector(syntax)?;
    let offset = syntax.number("offset")?.unwrap_or(0) as usize;
    let is_backward = syntax.name == "ds_bpermute_b32";
    on_registers(move |wave| {
        let addresses = wave.vectors[addresses];
        let last_lane = wave.lanes - 1;
        let other = |lane: usize| ((addresses[lane] as usize + offset) / 4) & last_lane;
        if is_backward {
            return gather(wave, to, from, other);
        }
        let mut received = [0; MAX_LANES];
        for lane in lanes_of(wave.exec()) {
            received[other(lane)] = wave.vectors[from][lane];
        }
        for lane in lanes_of(wave.exec()) {
            wave.vectors[to][lane] = received[lane];
        }
    })
}

/// Each lane reads a chosen lane of the row of 16 that holds lane `lane ^ flip`.
fn permute_rows(syntax: &mut Syntax<'_>, flip: usize) -> Translation {
    let to = vector(syntax)?;
    let from = vector(syntax)?;
    let low = scalar(syntax)?;
    let high = scalar(syntax)?;
    let [fetches_inactive, inactive_is_zero, ..] = syntax.bits("op_sel", false)?;
    on_registers(move |wave| {
        let choices = high.get(wave) << 32 | low.get(wave);
        let values = wave.vectors[from];
        let exec = wave.exec();
        for lane in lanes_of(exec) {
            let source = (lane ^ flip) & !15 | (choices >> (lane % 16 * 4)) as usize & 15;
            if fetches_inactive || has_lane(exec, source) {
                wave.vectors[to][lane] = values[source];
            } else if inactive_is_zero {
                wave.vectors[to][lane] = 0;
            }
        }
    })
}

fn swizzle(syntax: &mut Syntax<'_>) -> Translation {
    let to = vector(syntax)?;
    let from = vector(syntax)?;
    let pattern = syntax.value("offset").context("the pattern is missing")?;
    let mut parts = pattern.trim_start_matches("swizzle(").trim_end_matches(')').split(',');
    let mode = parts.next().unwrap_or_default();
    let numbers: Vec<_> = parts.map(|part| Ok(integer(part)? as usize)).collect::<Result<_>>()?;
    let sources: [usize; MAX_LANES] = match (mode, &numbers[..]) {
        ("QUAD_PERM", [_, _, _, _]) => std::array::from_fn(|lane| lane & !3 | numbers[lane % 4]),
        ("SWAP", &[size]) => std::array::from_fn(|lane| lane ^ size),
        ("REVERSE", &[size]) => std::array::from_fn(|lane| lane ^ (size - 1)),
        ("BROADCAST", &[size, chosen]) => std::array::from_fn(|lane| lane / size * size + chosen),
        _ => bail!("the pattern `{pattern}` is not implemented"),
    };
    on_registers(move |wave| gather(wave, to, from, |lane| sources[lane]))
}
