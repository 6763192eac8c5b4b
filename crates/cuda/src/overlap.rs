//! Rewrites PTX so that a kernel can be launched while its predecessors still run.
//!
//! From sm_90 on, a kernel may start once every block of its predecessors has, and `griddepcontrol.wait` holds it
//! until they have ended and their writes are visible. With that before any access to memory, only the launch
//! overlaps and the order of memory accesses is unchanged. It is transitive too: no kernel ends before its own wait
//! returns.
//!
//! Two things could still break it:
//!
//! - A non-coherent load (`ld.global.nc`, `ldu`) promises that the data is constant while the kernel is resident,
//!   so the assembler may move it above the wait. Those become plain loads. Textures and tensor maps make the same
//!   promise and have no plain form, so they are refused.
//! - The result is a second module, with its own copy of each variable and its own function addresses. Whatever
//!   could tell the two modules apart is refused.

use std::collections::HashMap;
use std::ops::Range;

use crate::ptx::{self, Token};

/// What a kernel starts with, given its parameters.
///
/// The first read of the parameters misses the constant caches, and the assembler leaves it until after the wait.
/// So each pointer is first used for something harmless that cannot be optimized away.
fn prologue(parameters: &[Token<'_>]) -> String {
    let mut warm = String::new();
    for parameter in parameters.split(|token| token.text == ",") {
        if let Some(name) = parameter.iter().rfind(|token| token.is_name())
            && parameter.iter().any(|token| token.text == ".u64")
            && parameter.iter().all(|token| token.text != "[")
        {
            warm += &format!(
                "\tld.param.u64 %tl_next, [{}];\n\txor.b64 %tl_all, %tl_all, %tl_next;\n",
                name.text
            );
        }
    }
    if !warm.is_empty() {
        warm = format!(
            "\t{{\n\t.reg .b64 %tl_all, %tl_next;\n\t.reg .pred %tl_rare;\n\tcvt.u64.u32 %tl_all, %tid.x;\n{warm}\
             \tsetp.eq.u64 %tl_rare, %tl_all, 0x7477696e6c616e65;\n\t@%tl_rare nanosleep.u32 1;\n\t}}\n"
        );
    }
    format!("\n{warm}\tgriddepcontrol.wait;\n")
}

/// The rewritten PTX, or why it cannot be shown safe.
pub(crate) fn rewrite(text: &str) -> Result<String, String> {
    let number = |target: &str| target.strip_prefix("sm_")?.trim_end_matches(['a', 'f']).parse::<u32>().ok();
    if ptx::target(text).and_then(number) < Some(90) {
        return Err("its target is below sm_90".to_owned());
    }
    let tokens: Vec<Token<'_>> = ptx::tokens(text).collect();
    check_instructions(&tokens)?;
    check_declarations(&tokens)?;

    let mut edits = prologues(&tokens)?;
    for (index, token) in tokens.iter().enumerate() {
        match token.text {
            ".nc" => edits.push((token.start..token.end(), String::new())),
            "ldu" if is_opcode(&tokens, index) => edits.push((token.start..token.end(), "ld".into())),
            _ => {}
        }
    }
    edits.sort_by_key(|(range, _)| (range.start, range.end));

    let (mut rewritten, mut copied) = (String::with_capacity(text.len()), 0);
    for (range, replacement) in edits {
        rewritten.extend([&text[copied..range.start], &replacement]);
        copied = range.end;
    }
    Ok(rewritten + &text[copied..])
}

/// Tells an instruction from a kernel or variable of the same name, which no modifier follows.
fn is_opcode(tokens: &[Token<'_>], index: usize) -> bool {
    tokens.get(index + 1).is_some_and(Token::is_dotted)
}

/// An insertion straight after each kernel's opening brace, which is before every label and instruction.
fn prologues(tokens: &[Token<'_>]) -> Result<Vec<(Range<usize>, String)>, String> {
    let mut edits = Vec::new();
    for (index, _) in tokens.iter().enumerate().filter(|(_, token)| token.text == ".entry") {
        let head = tokens[index..]
            .split_inclusive(|token| matches!(token.text, "{" | ";"))
            .next()
            .unwrap_or_default();
        let parameters = head.split(|token| matches!(token.text, "(" | ")")).nth(1).unwrap_or_default();
        match head.last() {
            Some(brace) if brace.text == "{" => edits.push((brace.end()..brace.end(), prologue(parameters))),
            _ => return Err("a kernel is declared apart from its body".to_owned()),
        }
    }
    if edits.is_empty() { Err("it has no kernel".to_owned()) } else { Ok(edits) }
}

fn check_instructions(tokens: &[Token<'_>]) -> Result<(), String> {
    for (index, token) in tokens.iter().enumerate() {
        let why = match token.text {
            "griddepcontrol" if is_opcode(tokens, index) => "it controls its own overlap",
            "tex" | "tld4" | "txq" | "suld" | "sust" | "sured" | "suq" if is_opcode(tokens, index) => {
                "it uses textures or surfaces"
            }
            ".tex" | ".texref" | ".samplerref" | ".surfref" => "it uses textures or surfaces",
            "tensormap" if is_opcode(tokens, index) => "it uses tensor maps",
            ".tensor" | ".tensormap" => "it uses tensor maps",
            ".callprototype" | ".calltargets" => "it calls through function pointers",
            "#" => "it needs the preprocessor",
            _ => continue,
        };
        return Err(format!("{why} (`{}`)", token.text));
    }
    Ok(())
}

fn check_declarations(tokens: &[Token<'_>]) -> Result<(), String> {
    let mut mentions = HashMap::<&str, usize>::new();
    for token in tokens.iter().filter(|token| token.is_name()) {
        *mentions.entry(token.text).or_default() += 1;
    }
    let (mut braces, mut parentheses) = (0, 0);
    for (index, token) in tokens.iter().enumerate() {
        let statement = || tokens[index..].iter().take_while(|token| token.text != ";");
        match token.text {
            "{" => braces += 1,
            "}" => braces -= 1,
            "(" => parentheses += 1,
            ")" => parentheses -= 1,
            ".const" if parentheses > 0 => return Err("a parameter points into constant memory".to_owned()),
            ".global" | ".const" if parentheses == 0 => {
                // In a body these words are mostly modifiers, which follow an opcode.
                let head = tokens[..index].iter().rfind(|token| !token.is_dotted());
                if braces > 0 && head.is_some_and(Token::is_name) {
                    continue;
                }
                let initialized = statement().any(|token| token.text == "=");
                let harmless = |name: &str| mentions[name] == 1 || initialized && is_compilers_constant(name);
                if let Some(name) = statement().find(|token| token.is_name() && !harmless(token.text)) {
                    return Err(format!("it uses the variable `{}`", name.text));
                }
            }
            ".extern" if tokens.get(index + 1).is_some_and(|next| next.text == ".func") => {
                // The result's declaration, in parentheses, may come before the function's name.
                let mut depth = 0;
                let name = statement().find(|token| {
                    depth += i32::from(token.text == "(") - i32::from(token.text == ")");
                    depth == 0 && token.is_name()
                });
                if let Some(name) = name.filter(|name| !matches!(name.text, "vprintf" | "__assertfail")) {
                    return Err(format!("it calls `{}`, which is outside the module", name.text));
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// Whether the compiler made the variable, for a string, an initializer or a table of its math library. No source
/// can name one, so nothing writes it.
fn is_compilers_constant(name: &str) -> bool {
    ["$str", "__cudart_", "__unnamed_", "__const_$", "__const$"].iter().any(|prefix| name.starts_with(prefix))
}

#[cfg(test)]
mod tests;
