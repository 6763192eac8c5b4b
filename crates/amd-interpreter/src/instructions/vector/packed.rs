//! Packed instructions, which compute two numbers a lane, and instructions that mix halves with floats.

use anyhow::{Context, Result, bail, ensure};
use half::f16;

use super::destination::{Destination, Rest};
use super::function::each;
use super::source::{Field, Source};
use super::step::{Step, together};
use super::{clamped_function, table};
use crate::instructions::Translation;
use crate::number::{Number, Type};
use crate::operand::{Operand, Place, Registers};
use crate::syntax::Syntax;

/// Applies the function of `name` to the low numbers and to the high numbers.
pub fn packed(syntax: &mut Syntax<'_>, name: &str) -> Translation {
    if table::function(name).is_none() {
        return Ok(None);
    }
    let has_clamp = syntax.flag("clamp");
    let to = syntax.operand()?;
    let mut operands = Vec::new();
    while syntax.operands_left() > 0 {
        operands.push(syntax.operand()?);
    }
    let choices = [syntax.bits("op_sel", false)?, syntax.bits("op_sel_hi", true)?];
    let negations = [syntax.bits("neg_lo", false)?, syntax.bits("neg_hi", false)?];

    let step = |side: usize| -> Result<Step> {
        let (function, is_clamped) = clamped_function(name, has_clamp)?.context("the function is unknown")?;
        let of = function.result.context("the function has no result")?;
        let mut sources = Vec::new();
        if name == "mov_b32" {
            // Each side has a source of its own, and only `op_sel` counts.
            sources.push(Source::new(part(operands[side], of, choices[0][side])?, of)?);
        } else {
            for (index, (&operand, &of)) in operands.iter().zip(&function.sources).enumerate() {
                let source = Source::new(part(operand, of, choices[side][index])?, of)?;
                sources.push(Source { is_negated: negations[side][index], ..source });
            }
        }
        let to = part(to, of, side == 1)?;
        if function.accumulates {
            sources.push(Source::new(to, of)?);
        }
        ensure!(sources.len() == function.sources.len(), "a source is missing");
        let destination = Some(Destination { is_clamped, ..Destination::new(to, of)? });
        Ok(Step { function, sources, dpp: None, destination, masks: Vec::new() })
    };
    together([step(0)?, step(1)?])
}

/// The low or the high number of a packed operand.
fn part(operand: Operand, of: Type, is_high: bool) -> Result<Operand> {
    let place = operand.plain()?;
    if of.bits == 16 {
        return Ok(Operand { is_high_half: is_high, ..operand });
    }
    let one = |pair: Registers| Registers { first: pair.first + usize::from(is_high), count: 1 };
    let place = match place {
        Place::Vector(pair) if pair.count == 2 => Place::Vector(one(pair)),
        Place::Scalar(pair) if pair.count == 2 => Place::Scalar(one(pair)),
        Place::Integer(0) => place,
        Place::Integer(_) | Place::Float(_) if !is_high => place,
        other => bail!("that part of {other:?} is not implemented"),
    };
    Ok(Operand { place, ..operand })
}

/// `v_fma_mix`: a fused multiply-add of floats, where each source and the result may be a half.
pub fn mixed(syntax: &mut Syntax<'_>, name: &str) -> Translation {
    let function = match name {
        "fma_mix_f32" => each(f32::mul_add),
        _ => each(|a: f32, b: f32, c: f32| f16::from_f32(a.mul_add(b, c))),
    };
    let of = function.result.context("the function has no result")?;
    let to = Operand { is_high_half: name == "fma_mixhi_f16", ..syntax.operand()? };
    let destination =
        Destination { rest: Rest::Kept, is_clamped: syntax.flag("clamp"), ..Destination::new(to, of)? };
    let is_high = syntax.bits("op_sel", false)?;
    let is_half = syntax.bits("op_sel_hi", false)?;
    let mut sources = Vec::new();
    for index in 0..3 {
        let operand = syntax.operand()?;
        sources.push(if is_half[index] {
            let field = Some(Field::half(is_high[index] || operand.is_high_half));
            Source { field, is_widened: true, ..Source::new(operand, f16::TYPE)? }
        } else {
            Source::new(operand, f32::TYPE)?
        });
    }
    together([Step { function, sources, dpp: None, destination: Some(destination), masks: Vec::new() }])
}
