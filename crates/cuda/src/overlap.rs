//! Rewrites PTX for programmatic dependent launch, in which a kernel starts while its parents still run.
//!
//! From sm_90 on, `griddepcontrol.wait` holds a kernel until its parents have ended and their writes are visible.
//! With the wait before any access to memory, only the launch overlaps, and the order of accesses is unchanged. The
//! order is transitive too, because no kernel ends before its own wait returns.
//!
//! A kernel may place the wait itself, and load its weights first. [`own_wait`] keeps the order for such a kernel.
//! [`low_latency`] makes a further form, which also loads before the wait. The runtime checks which launches can use it.
//!
//! Two things could still change a result:
//!
//! - A non-coherent load (`ld.global.nc`, `ldu`) promises that the data is constant while the kernel is resident,
//!   so the assembler may move the load above the wait. Those loads become plain ones. Textures and tensor maps make
//!   the same promise and have no plain form, so they are refused.
//! - The result is a second module, with its own copy of each variable and its own function addresses. Whatever
//!   could tell the two modules apart is refused.

mod check;
mod flow;
mod kernel;
pub(crate) mod low_latency;
mod own_wait;
mod wait;

use self::kernel::Kernel;
use crate::ptx::{self, Edit, Token};

/// The rewritten PTX, or why the module cannot be shown safe.
pub(crate) fn rewrite(text: &str) -> Result<String, String> {
    let tokens = checked_tokens(text)?;
    let mut edits = coherent_loads(&tokens);
    for (index, token) in tokens.iter().enumerate() {
        if token.text == ".entry" {
            edits.extend(kernel_edits(&Kernel::parse(&tokens[index..])?)?);
        }
    }
    if !tokens.iter().any(|token| token.text == ".entry") {
        return Err("it has no kernel".to_owned());
    }
    Ok(ptx::apply(text, edits))
}

/// The symbols of the kernels that place their own wait.
pub(crate) fn kernels_with_own_wait(image: &[u8]) -> Vec<String> {
    let Some(text) = ptx::text(image).filter(|text| text.contains("griddepcontrol")) else {
        return Vec::new();
    };
    let tokens: Vec<Token<'_>> = ptx::tokens(text).collect();
    let name_if_waiting = |kernel: &[Token<'_>]| {
        let brace = kernel.iter().position(|token| token.text == "{")?;
        let instructions = flow::instructions(&kernel[brace + 1..]).ok()?;
        instructions.iter().any(own_wait::is_wait).then(|| kernel[0].text.to_owned())
    };
    tokens.split(|token| token.text == ".entry").skip(1).filter_map(name_if_waiting).collect()
}

fn checked_tokens(text: &str) -> Result<Vec<Token<'_>>, String> {
    check::target(text)?;
    let tokens: Vec<Token<'_>> = ptx::tokens(text).collect();
    check::instructions(&tokens)?;
    check::declarations(&tokens)?;
    Ok(tokens)
}

/// The edits that make every non-coherent load a plain one.
fn coherent_loads(tokens: &[Token<'_>]) -> Vec<Edit> {
    let mut edits = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        match token.text {
            ".nc" => edits.push(Edit::replace(token, "")),
            "ldu" if ptx::is_opcode(tokens, index) => edits.push(Edit::replace(token, "ld")),
            _ => {}
        }
    }
    edits
}

fn kernel_edits(kernel: &Kernel<'_, '_>) -> Result<Vec<Edit>, String> {
    let mut edits = vec![kernel.preload()];
    let instructions = flow::instructions(kernel.body)?;
    // A kernel with a trigger of its own has chosen when its children start.
    let adds_triggers = !instructions.iter().any(own_wait::is_trigger);
    if instructions.iter().any(own_wait::is_wait) {
        edits.extend(own_wait::insertions(&instructions, adds_triggers));
    } else {
        edits.extend(wait::insertions(kernel.body, adds_triggers)?);
    }
    Ok(edits)
}

#[cfg(test)]
mod tests;
