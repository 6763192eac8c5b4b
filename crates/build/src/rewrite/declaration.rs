//! Finds the parts of a declaration, without knowing which names are types.

use std::ops::Range;

use twinlane_compile::lex::{Token, closing};

use super::MARKS;

/// The words whose parentheses hold no parameters.
const TAKE_OPERANDS: [&str; 10] = [
    "__attribute__",
    "__declspec",
    "__typeof__",
    "alignas",
    "asm",
    "decltype",
    "noexcept",
    "sizeof",
    "throw",
    "typeof",
];
const QUALIFIERS: [&str; 9] = [
    "const",
    "volatile",
    "register",
    "static",
    "extern",
    "inline",
    "constexpr",
    "__restrict__",
    "__restrict",
];
const TYPE_KEYWORDS: [&str; 16] = [
    "auto", "bool", "char", "char16_t", "char32_t", "double", "float", "int", "long", "short", "signed",
    "unsigned", "void", "wchar_t", "__int128", "_Float16",
];
/// The words that a type's name follows.
const TYPE_INTRODUCERS: [&str; 5] = ["class", "enum", "struct", "typename", "union"];

/// A declaration that has one of CUDA's marks. Ranges are of tokens.
pub struct Declaration<'a> {
    tokens: &'a [Token<'a>],
    /// All that comes before the body, or before the semicolon.
    pub head: Range<usize>,
    /// What is inside a function's parentheses.
    pub parameters: Range<usize>,
    /// The colon before a constructor's member initializers.
    pub member_initializers: Option<usize>,
    /// A function's body, with its braces.
    pub body: Option<Range<usize>>,
    pub is_variable: bool,
    pub is_lambda: bool,
}

impl<'a> Declaration<'a> {
    /// The declaration that has a mark at `mark`, in a statement that begins at `start`. `None` if it does not end.
    pub fn around(tokens: &'a [Token<'a>], start: usize, mark: usize) -> Option<Self> {
        let is_lambda =
            matches!(tokens[start..mark], [.., inner, last] if last.text == "]" && inner.text != "]");
        let start = if is_lambda { mark } else { start };
        let mut parameters = None;
        let mut is_after_parameters = false;
        let mut member_initializers = None;
        let mut has_initializer = false;
        let mut at = mark + 1;
        loop {
            let before = tokens[at - 1];
            let next = tokens.get(at + 1).map_or("", |token| token.text);
            match tokens.get(at)?.text {
                "operator" if next == "(" => at += 2,
                "operator" => at += tokens[at..].iter().position(|token| token.text == "(")? - 1,
                "(" => {
                    let close = closing(tokens, at)?;
                    if !TAKE_OPERANDS.contains(&before.text) && !is_after_parameters && !has_initializer {
                        parameters = Some(at + 1..close);
                    }
                    at = close;
                }
                "[" => at = closing(tokens, at)?,
                "-" if next == ">" => is_after_parameters = true,
                ":" if next == ":" => at += 1,
                ":" if parameters.is_some() && before.text == ")" || before.text == "noexcept" => {
                    is_after_parameters = true;
                    member_initializers = member_initializers.or(Some(at));
                }
                "=" if is_assignment(tokens, at) => has_initializer |= !matches!(next, "delete" | "default"),
                "{" => {
                    let close = closing(tokens, at)?;
                    let initializes_member =
                        member_initializers.is_some() && (before.is_word() || before.text == ">");
                    if (parameters.is_some() || is_lambda) && !has_initializer && !initializes_member {
                        let parameters = parameters.unwrap_or_default();
                        let body = Some(at..close + 1);
                        return Some(Self {
                            tokens,
                            head: start..at,
                            parameters,
                            member_initializers,
                            body,
                            is_variable: false,
                            is_lambda,
                        });
                    }
                    at = close;
                }
                ";" => {
                    let is_variable = has_initializer || parameters.is_none();
                    let parameters = parameters.unwrap_or_default();
                    return Some(Self {
                        tokens,
                        head: start..at,
                        parameters,
                        member_initializers: None,
                        body: None,
                        is_variable,
                        is_lambda,
                    });
                }
                ")" | "]" | "}" => return None,
                _ => {}
            }
            at += 1;
        }
    }

    /// The position of a word in the head.
    pub fn find(&self, word: &str) -> Option<usize> {
        self.head.clone().find(|&at| self.tokens[at].text == word)
    }

    pub fn has(&self, word: &str) -> bool {
        self.find(word).is_some()
    }
}

/// Whether the `=` at `at` is no part of a comparison.
fn is_assignment(tokens: &[Token<'_>], at: usize) -> bool {
    let ends_comparison = !tokens[at].follows_space && matches!(tokens[at - 1].text, "=" | "!" | "<" | ">");
    !ends_comparison && tokens.get(at + 1).is_some_and(|next| next.text != "=")
}

/// The items of a list of parameters or declarators, without their initializers.
pub fn declarators(tokens: &[Token<'_>], list: Range<usize>) -> Vec<Range<usize>> {
    let mut items = Vec::new();
    let mut start = list.start;
    let mut initializer = None;
    let mut angle_depth = 0usize;
    let mut at = list.start;
    while at < list.end {
        match tokens[at].text {
            "(" | "[" | "{" => at = closing(tokens, at).unwrap_or(list.end),
            "<" if tokens[at - 1].is_word() && tokens[at + 1].text != "<" => angle_depth += 1,
            ">" => angle_depth = angle_depth.saturating_sub(1),
            "=" if angle_depth == 0 => initializer = initializer.or(Some(at)),
            "," if angle_depth == 0 => {
                items.push(start..initializer.take().unwrap_or(at));
                start = at + 1;
            }
            _ => {}
        }
        at += 1;
    }
    items.push(start..initializer.unwrap_or(list.end));
    items.retain(|item| !item.is_empty());
    items
}

/// Where a declarator has its name.
#[derive(Debug, PartialEq)]
pub enum Name {
    At(usize),
    /// The declarator has no name, and one would go before this token.
    MissingBefore(usize),
}

/// Finds the name in a declarator. `has_type` is false for those after the first comma of a declaration.
pub fn name_in(tokens: &[Token<'_>], declarator: Range<usize>, has_type: bool) -> Name {
    let mut needs_type = has_type;
    let mut angle_depth = 0usize;
    let mut at = declarator.start;
    while at < declarator.end {
        let token = tokens[at];
        let before = at.checked_sub(1).map_or("", |index| tokens[index].text);
        let next = tokens.get(at + 1).map_or("", |token| token.text);
        match token.text {
            "<" => angle_depth += 1,
            ">" => angle_depth = angle_depth.saturating_sub(1),
            "(" | "[" | "{"
                if angle_depth > 0 || TAKE_OPERANDS.contains(&before) || next == "[" || token.text == "{" =>
            {
                needs_type &= !matches!(before, "decltype" | "typeof" | "__typeof__" | "struct");
                at = closing(tokens, at).unwrap_or(declarator.end);
            }
            _ if angle_depth > 0 => {}
            // The parentheses of a pointer to a function or to an array.
            "(" if matches!(next, "*" | "&") => {}
            "(" | "[" | ")" => return Name::MissingBefore(at),
            word if TYPE_KEYWORDS.contains(&word) => needs_type = false,
            word if [&QUALIFIERS[..], &TAKE_OPERANDS, &TYPE_INTRODUCERS, &MARKS, &["template"]]
                .concat()
                .contains(&word) => {}
            _ if !token.is_word() => {}
            _ if needs_type || before == ":" || next == ":" => needs_type = false,
            _ if before == "template" => {}
            _ => return Name::At(at),
        }
        at += 1;
    }
    Name::MissingBefore(declarator.end)
}
