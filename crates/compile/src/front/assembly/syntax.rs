//! Splits the template of an `asm` statement into items.

use super::Lowered;
use crate::ptx::{self, Token};

pub enum Item<'a> {
    OpenScope,
    CloseScope,
    Label(&'a str),
    /// `.reg .b32 a, b<4>`.
    Registers {
        type_name: &'a str,
        names: Vec<String>,
    },
    Instruction(InstructionSyntax<'a>),
}

pub struct InstructionSyntax<'a> {
    /// The tokens after `@`.
    pub guard: Vec<Token<'a>>,
    pub opcode: &'a str,
    /// Without their dots.
    pub modifiers: Vec<&'a str>,
    pub operands: Vec<Vec<Token<'a>>>,
}

impl InstructionSyntax<'_> {
    /// As in `ld.global.b32`.
    pub fn name(&self) -> String {
        [&[self.opcode], &self.modifiers[..]].concat().join(".")
    }
}

/// More registers than any GPU has.
const MAX_REGISTERS: u32 = 1024;

pub fn items(template: &str) -> Lowered<Vec<Item<'_>>> {
    let tokens: Vec<_> = ptx::tokens(template).collect();
    let mut rest = &tokens[..];
    let mut items = Vec::new();
    while let [first, after @ ..] = rest {
        let end = rest.iter().position(|token| token.text == ";").unwrap_or(rest.len());
        let length = match first.text {
            ";" => 1,
            "{" | "}" => {
                items.push(if first.text == "{" { Item::OpenScope } else { Item::CloseScope });
                1
            }
            label if after.first().is_some_and(|next| next.text == ":") => {
                items.push(Item::Label(label));
                2
            }
            ".pragma" => end,
            ".reg" => {
                items
                    .push(registers(&rest[1..end]).ok_or("a `.reg` declaration is not of scalar registers")?);
                end
            }
            directive if first.is_dotted() => {
                return Err(format!("the directive `{directive}` is not supported"));
            }
            _ => {
                items.push(Item::Instruction(instruction(&rest[..end]).ok_or("an instruction has no name")?));
                end
            }
        };
        rest = &rest[length..];
    }
    Ok(items)
}

fn registers<'a>(tokens: &[Token<'a>]) -> Option<Item<'a>> {
    let (type_name, list) = tokens.split_first()?;
    let mut names = Vec::new();
    for declarator in split_at_commas(list) {
        match declarator[..] {
            [name] if name.is_name() => names.push(name.text.to_owned()),
            [name, Token { text: "<", .. }, count, _] => {
                let count = count.text.parse().ok().filter(|&count| count <= MAX_REGISTERS)?;
                names.extend((0..count).map(|index| format!("{}{index}", name.text)));
            }
            _ => return None,
        }
    }
    Some(Item::Registers { type_name: type_name.text.strip_prefix('.')?, names })
}

fn instruction<'a>(tokens: &[Token<'a>]) -> Option<InstructionSyntax<'a>> {
    let guard_length = match tokens {
        [Token { text: "@", .. }, Token { text: "!", .. }, ..] => 3,
        [Token { text: "@", .. }, ..] => 2,
        _ => 0,
    };
    let (guard, rest) = tokens.split_at_checked(guard_length)?;
    let (opcode, rest) = rest.split_first().filter(|(opcode, _)| opcode.is_name())?;
    let (modifiers, operands) = rest.split_at(rest.iter().take_while(|token| token.is_dotted()).count());
    Some(InstructionSyntax {
        guard: guard.iter().skip(1).copied().collect(),
        opcode: opcode.text,
        modifiers: modifiers.iter().map(|token| &token.text[1..]).collect(),
        operands: split_at_commas(operands),
    })
}

/// A comma inside brackets does not split.
pub fn split_at_commas<'a>(tokens: &[Token<'a>]) -> Vec<Vec<Token<'a>>> {
    if tokens.is_empty() {
        return Vec::new();
    }
    let mut depth = 0;
    let is_separator = |token: &Token<'_>| {
        depth += i32::from(matches!(token.text, "{" | "[" | "("))
            - i32::from(matches!(token.text, "}" | "]" | ")"));
        depth == 0 && token.text == ","
    };
    tokens.split(is_separator).map(<[_]>::to_vec).collect()
}
