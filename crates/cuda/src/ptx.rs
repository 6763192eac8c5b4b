//! Reads and edits PTX, token by token.

use std::ops::Range;

pub(crate) use twinlane_compile::ptx::{Token, tokens};

/// The text of an image that may be PTX, without its final NULs.
pub(crate) fn text(image: &[u8]) -> Option<&str> {
    let text = std::str::from_utf8(image).ok()?.trim_end_matches('\0');
    (!text.contains('\0')).then_some(text)
}

/// The architecture that `.target` names.
pub(crate) fn target(text: &str) -> Option<&str> {
    tokens(text).skip_while(|token| token.text != ".target").nth(1).map(|token| token.text)
}

/// Tells an instruction from a kernel or variable of the same name, which no modifier follows.
pub(crate) fn is_opcode(tokens: &[Token<'_>], index: usize) -> bool {
    tokens.get(index + 1).is_some_and(Token::is_dotted)
}

/// A change to a range of the text.
pub(crate) struct Edit {
    range: Range<usize>,
    replacement: String,
}

impl Edit {
    pub fn insert(offset: usize, text: String) -> Self {
        Self { range: offset..offset, replacement: text }
    }

    pub fn remove(range: Range<usize>) -> Self {
        Self { range, replacement: String::new() }
    }

    pub fn replace(token: &Token<'_>, text: &str) -> Self {
        Self { range: token.start..token.end(), replacement: text.to_owned() }
    }
}

/// Applies edits whose ranges are disjoint. Insertions at one offset keep their order.
pub(crate) fn apply(text: &str, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|edit| (edit.range.start, edit.range.end));
    let mut edited = String::with_capacity(text.len());
    let mut copied = 0;
    for edit in edits {
        edited += &text[copied..edit.range.start];
        edited += &edit.replacement;
        copied = edit.range.end;
    }
    edited + &text[copied..]
}

/// Gives each kernel that has no bounds of its own a limit on its registers, as the assembler's flag does.
pub(crate) fn with_max_registers(text: &str, count: u32) -> String {
    let tokens: Vec<Token<'_>> = tokens(text).collect();
    let limit_of = |kernel: &[Token<'_>]| {
        let ends_head =
            |token: &&Token<'_>| matches!(token.text, "{" | ";" | ".maxnreg" | ".maxntid" | ".reqntid");
        let brace = kernel.iter().find(ends_head).filter(|token| token.text == "{")?;
        Some(Edit::insert(brace.start, format!(".maxnreg {count}\n")))
    };
    apply(text, tokens.split(|token| token.text == ".entry").skip(1).filter_map(limit_of).collect())
}
