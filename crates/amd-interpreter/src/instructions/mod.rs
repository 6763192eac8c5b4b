//! What each instruction does, after AMD's "Instruction Set Architecture" guides for MI300 and RDNA 3.

mod control;
mod cross_lane;
mod matrix;
mod memory;
mod scalar;
mod vector;

use anyhow::{Context as _, Result};

pub use self::control::can_jump_or_stop;
pub use self::vector::Workspace;
use crate::context::Context;
use crate::descriptor::Descriptor;
use crate::syntax::Syntax;
use crate::wave::Wave;

/// Executes one instruction. The wavefront's `pc` is already past the instruction.
pub type Operation = Box<dyn Fn(&mut Wave, &mut Context<'_>) -> Result<()> + Send + Sync>;

/// The result of a group of instructions, which is `None` if the mnemonic is not in the group.
type Translation = Result<Option<Operation>>;

fn operation(
    execute: impl Fn(&mut Wave, &mut Context<'_>) -> Result<()> + Send + Sync + 'static,
) -> Translation {
    Ok(Some(Box::new(execute)))
}

/// An operation that touches only registers, and cannot fail.
fn on_registers(execute: impl Fn(&mut Wave) + Send + Sync + 'static) -> Translation {
    operation(move |wave, _| {
        execute(wave);
        Ok(())
    })
}

pub fn translate(text: &str, descriptor: &Descriptor) -> Result<Operation> {
    const UNKNOWN: &str = "the instruction is not implemented";

    if let Some((first, second)) = text.split_once(" :: ") {
        return vector::dual([first, second].map(|text| Syntax::parse(text, descriptor)))?.context(UNKNOWN);
    }
    let mut syntax = Syntax::parse(text, descriptor);
    if control::has_no_effect(syntax.name) {
        return Ok(Box::new(|_, _| Ok(())));
    }
    let groups = [
        control::translate,
        memory::translate,
        scalar::translate,
        cross_lane::translate,
        matrix::translate,
        vector::translate,
    ];
    for group in groups {
        if let Some(operation) = group(&mut syntax)? {
            syntax.finish()?;
            return Ok(operation);
        }
    }
    anyhow::bail!(UNKNOWN)
}
