//! Places `griddepcontrol.wait` in a kernel that has none.
//!
//! Every thread must wait before it touches memory, and before it ends. The arithmetic before that can run while the
//! kernel's parents do. So the scan follows the straight line from the kernel's entry, for as long as it knows each
//! statement to be harmless, and the wait goes before the first statement that it does not know.
//!
//! A thread can leave that line early only by a guarded branch or return, which gets a wait under the same guard. No
//! branch leads into the line, since a label ends it. So every path has a wait, wherever the branches go.

use crate::ptx::{Edit, Token};

/// Instructions that use only registers. Any other instruction comes after the wait.
pub(super) const ARITHMETIC: [&str; 27] = [
    "abs", "add", "and", "bfe", "bfi", "cvt", "cvta", "div", "fma", "lop3", "mad", "mad24", "max", "min",
    "mov", "mul", "mul24", "neg", "not", "or", "rem", "selp", "setp", "shl", "shr", "sub", "xor",
];

/// Whether a special register changes with time. A kernel that times itself must not time its parents.
pub(super) fn is_counter(name: &str) -> bool {
    ["%clock", "%globaltimer", "%pm"].iter().any(|prefix| name.starts_with(prefix))
}

/// The insertions for one kernel. `body` starts after the kernel's opening brace, and may run on past its end.
pub(super) fn insertions(mut body: &[Token<'_>], adds_triggers: bool) -> Result<Vec<Edit>, String> {
    let mut edits = Vec::new();
    loop {
        let first = body.first().ok_or("a kernel has no end")?;
        let length = match classify(body) {
            Statement::Harmless { length } => length,
            Statement::GuardedExit { guard, length } => {
                edits.push(Edit::insert(first.start, wait(&guard, adds_triggers)));
                length
            }
            Statement::Other => {
                edits.push(Edit::insert(first.start, wait("", adds_triggers)));
                return Ok(edits);
            }
        };
        body = &body[length..];
    }
}

/// The wait, and with `adds_trigger` the trigger that lets the kernel's children start.
///
/// With the trigger after the wait, only the children of running kernels are resident. With the trigger before the
/// wait, a whole chain would pile up behind one slow kernel.
pub(super) fn wait(guard: &str, adds_trigger: bool) -> String {
    let trigger = if adds_trigger { trigger(guard) } else { String::new() };
    format!("{guard}griddepcontrol.wait;\n\t{trigger}")
}

pub(super) fn trigger(guard: &str) -> String {
    format!("{guard}griddepcontrol.launch_dependents;\n\t")
}

/// Each `length` is in tokens.
enum Statement {
    /// A declaration, a source location, arithmetic, or the load of a parameter.
    Harmless { length: usize },
    /// A branch or a return that only some threads take. `guard` is like `@!%p1 `.
    GuardedExit { guard: String, length: usize },
    /// Anything else, including a label and the start or end of a block.
    Other,
}

/// Classifies the statement that `tokens` starts with.
fn classify(tokens: &[Token<'_>]) -> Statement {
    // `.loc FILE LINE COLUMN` has no semicolon. Its longer form goes on with a comma, which ends the scan here.
    if let [directive, _, _, _, next, ..] = tokens
        && directive.text == ".loc"
        && next.text != ","
    {
        return Statement::Harmless { length: 4 };
    }
    let Some(semicolon) = tokens.iter().position(|token| token.text == ";") else { return Statement::Other };
    let length = semicolon + 1;
    let words: Vec<&str> = tokens[..semicolon].iter().map(|token| token.text).collect();
    let (guard, instruction) = match words[..] {
        ["@", "!", predicate, ref rest @ ..] => (Some(format!("@!{predicate} ")), rest),
        ["@", predicate, ref rest @ ..] => (Some(format!("@{predicate} ")), rest),
        _ => (None, &words[..]),
    };
    let reads_counter = words.iter().any(|word| is_counter(word));
    match (guard, instruction) {
        (None, [".reg" | ".local" | ".shared", ..]) | (_, ["ld", ".param", ..]) => {
            Statement::Harmless { length }
        }
        (Some(guard), ["bra" | "ret" | "exit", ..]) => Statement::GuardedExit { guard, length },
        // Without a modifier, the first word is a label that is named like an instruction.
        (_, [opcode, modifier, ..])
            if ARITHMETIC.contains(opcode) && modifier.starts_with('.') && !reads_counter =>
        {
            Statement::Harmless { length }
        }
        _ => Statement::Other,
    }
}
