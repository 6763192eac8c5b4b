//! A kernel's low-latency form: an overlapped form that also shortens the time from the wait to the kernel's end.
//!
//! Much of a small elementwise kernel's time goes into indices: it loads sizes and strides, and divides by them, on the
//! few multiprocessors that its large blocks occupy. So the form makes two changes, each where the kernel allows it:
//!
//! - [`tables`] moves the wait past those loads and that arithmetic.
//! - [`split`] lets each block run as several smaller ones.
//!
//! Each change is safe only for some launches. The runtime checks those conditions, and else takes the ordinary form.

mod split;
mod tables;

use std::ops::Range;

use super::flow;
use crate::ptx::{self, Edit, Token};

/// The fields after `text` are those of [`twinlane_backend::LowLatencyModule`].
pub(crate) struct LowLatencyPtx {
    /// A module with only the one kernel.
    pub text: String,
    pub early_parameters: u64,
    pub splits_blocks: bool,
}

/// The form of the kernel `symbol`, or why it has none.
pub(crate) fn rewrite(text: &str, symbol: &str) -> Result<LowLatencyPtx, String> {
    let text = &without_other_kernels(text, symbol);
    let tokens = super::checked_tokens(text)?;
    let entry = tokens.iter().position(|token| token.text == ".entry").ok_or("it has no such kernel")?;
    let kernel = super::Kernel::parse(&tokens[entry..])?;
    let instructions = flow::instructions(kernel.body)?;
    if instructions.iter().any(|instruction| instruction.opcode == "griddepcontrol") {
        return Err("it places its own wait or trigger".to_owned());
    }

    let tables = tables::find(&kernel, &instructions);
    let split = split::edits(&kernel, &instructions);
    let splits_blocks = split.is_some();
    if tables.is_none() && !splits_blocks {
        return Err("it reads no table, and its blocks cannot be split".to_owned());
    }
    let mut edits = super::coherent_loads(&tokens);
    edits.push(kernel.preload());
    edits.extend(split.unwrap_or_default());
    edits.extend(match &tables {
        Some(tables) => tables.insertions(&kernel),
        None => super::wait::insertions(kernel.body, true)?,
    });
    let early_parameters = tables.map_or(0, |tables| tables.parameters);
    Ok(LowLatencyPtx { text: ptx::apply(text, edits), early_parameters, splits_blocks })
}

/// The driver compiles every kernel of a module, and a program launches few of them.
fn without_other_kernels(text: &str, symbol: &str) -> String {
    let tokens: Vec<Token<'_>> = ptx::tokens(text).collect();
    let mut edits = Vec::new();
    for (index, pair) in tokens.windows(2).enumerate() {
        if pair[0].text == ".entry" && pair[1].text != symbol {
            edits.push(Edit::remove(kernel_text(&tokens, index)));
        }
    }
    ptx::apply(text, edits)
}

/// The offsets of the definition or declaration whose `.entry` is the token at `entry`.
fn kernel_text(tokens: &[Token<'_>], entry: usize) -> Range<usize> {
    let linkage =
        tokens[..entry].last().filter(|token| matches!(token.text, ".visible" | ".weak" | ".extern"));
    let mut depth = 0;
    let last = tokens[entry..].iter().find(|token| {
        depth += i32::from(token.text == "{") - i32::from(token.text == "}");
        depth == 0 && matches!(token.text, "}" | ";")
    });
    linkage.unwrap_or(&tokens[entry]).start..last.unwrap_or(&tokens[entry]).end()
}
