//! Loads, stores and atomics, in every address space.

mod address;
mod atomic;
mod transfer;

use anyhow::Context as _;

use self::address::Form;
use super::{Translation, operation};
use crate::number::Number;
use crate::operand::Place;
use crate::syntax::Syntax;

pub fn translate(syntax: &mut Syntax<'_>) -> Translation {
    let Some((prefix, name)) = syntax.name.split_once('_') else { return Ok(None) };
    let form = match prefix {
        "s" if name.starts_with("load_") => return scalar_load(syntax),
        "global" => Form::Global,
        "flat" => Form::Flat,
        "scratch" => Form::Scratch,
        "buffer" => Form::Buffer,
        "ds" => Form::Shared,
        _ => return Ok(None),
    };
    let translation = match transfer::translate(syntax, form, name)? {
        Some(operation) => Some(operation),
        None => atomic::translate(syntax, form, name)?,
    };
    ignore_cache_policy(syntax);
    Ok(translation)
}

/// There are no caches here.
fn ignore_cache_policy(syntax: &mut Syntax<'_>) {
    for policy in ["glc", "slc", "dlc", "sc0", "sc1", "nt"] {
        syntax.flag(policy);
    }
}

fn scalar_load(syntax: &mut Syntax<'_>) -> Translation {
    let to = syntax.operand()?.scalar()?.context("the result is discarded")?;
    let base = syntax.operand()?.uniform(u64::TYPE)?;
    let offset = syntax.operand()?;
    // An offset in a register is unsigned, and an immediate offset is signed.
    let offset =
        offset.uniform(if matches!(offset.place, Place::Scalar(_)) { u32::TYPE } else { u64::TYPE })?;
    let immediate = syntax.number("offset")?.unwrap_or(0);
    ignore_cache_policy(syntax);
    operation(move |wave, context| {
        let address = base.get(wave).wrapping_add(offset.get(wave)).wrapping_add_signed(immediate) & !3;
        let source = context.global(address, 4 * to.count)?.cast::<u32>();
        for index in 0..to.count {
            // SAFETY: the context has checked the address, which is aligned.
            wave.scalars[to.first + index] = unsafe { source.add(index).read_volatile() };
        }
        Ok(())
    })
}
