//! The C++ around inline PTX: `asm volatile("template" : outputs : inputs : clobbers)`.

use std::ops::Range;

use super::Lowered;
use super::registers::Register;
use crate::front::preprocess::Token;
use crate::front::render::Edits;

pub struct Statement {
    /// From the keyword to the closing parenthesis.
    pub tokens: Range<usize>,
    pub template: String,
    /// The outputs, and then the inputs.
    operands: Vec<Binding>,
    clobbers_memory: bool,
}

/// An operand of the statement, such as `"=r"(x)`.
struct Binding {
    constraint: String,
    /// The expression, with its parentheses.
    tokens: Range<usize>,
}

impl Statement {
    /// `None` if the statement is malformed. The compiler then reports that.
    pub fn read(tokens: &[Token], keyword: usize) -> Option<Self> {
        let is_qualifier = |at: &usize| tokens.get(*at).is_some_and(Token::is_word);
        let open = keyword + (keyword..).take_while(is_qualifier).count();
        let close = closing_parenthesis(tokens, open)?;
        let mut statement = Self {
            tokens: keyword..close + 1,
            template: String::new(),
            operands: Vec::new(),
            clobbers_memory: false,
        };
        let mut section = 0;
        let mut strings = String::new();
        let mut at = open + 1;
        while at <= close {
            match &*tokens[at].text {
                "(" if matches!(section, 1 | 2) => {
                    let end = closing_parenthesis(tokens, at)?;
                    let constraint = std::mem::take(&mut strings);
                    statement.operands.push(Binding { constraint, tokens: at..end + 1 });
                    at = end;
                }
                ":" | ")" | "," => {
                    let ended = std::mem::take(&mut strings);
                    statement.clobbers_memory |= section == 3 && ended == "memory";
                    if section == 0 {
                        statement.template = ended;
                    }
                    section += usize::from(tokens[at].is(":"));
                }
                literal => strings += &string_value(literal)?,
            }
            at += 1;
        }
        Some(statement)
    }

    /// Whether the statement has no instruction, and no result but what an operand already holds.
    pub fn is_only_barrier(&self) -> bool {
        self.template.trim().is_empty()
            && !self.operands.iter().any(|operand| operand.constraint.contains('='))
    }

    /// The registers `%0`, `%1` and so on.
    pub fn registers(&self) -> Lowered<Vec<Register>> {
        (0..self.operands.len()).map(|index| self.register(index)).collect()
    }

    fn register(&self, index: usize) -> Lowered<Register> {
        let constraint = &self.operands[index].constraint;
        let cpp_type = match constraint.trim_start_matches(['=', '+', '&']) {
            "c" => "unsigned char",
            "h" => "unsigned short",
            "r" | "f" => "unsigned",
            "l" | "d" => "unsigned long long",
            "n" | "i" => "long long",
            _ => return Err(format!("the constraint `{constraint}` is not supported")),
        };
        Ok(Register { name: format!("__ptx_operand_{}_{index}", self.tokens.start), cpp_type })
    }

    /// Puts `text` in the statement's place.
    pub fn replace(&self, text: String, edits: &mut Edits) {
        edits.extend(self.tokens.clone().map(|at| (at, String::new())));
        edits.insert(self.tokens.start, text);
    }

    /// Makes the statement a block that reads the inputs, runs `code` and writes the outputs.
    pub fn wrap_operands(&self, code: &str, edits: &mut Edits) {
        let is_expression = |at: &usize| self.operands.iter().any(|operand| operand.tokens.contains(at));
        edits.extend(self.tokens.clone().filter(|at| !is_expression(at)).map(|at| (at, String::new())));
        edits.insert(self.tokens.start, "do {".into());
        let mut stores = String::new();
        for (index, Binding { constraint, tokens }) in self.operands.iter().enumerate() {
            let Register { name, cpp_type } = self.register(index).expect("the statement was lowered");
            let (before, after) = if constraint.starts_with(['=', '+']) {
                stores += &format!(" __ptx_set({name}_place, {name});");
                let value = if constraint.starts_with('+') { format!("{name}_place") } else { "0".into() };
                (
                    format!("auto&& {name}_place = ("),
                    format!("); auto {name} = __ptx_as<{cpp_type}>({value});"),
                )
            } else {
                (format!("auto {name} = __ptx_as<{cpp_type}>(("), "));".into())
            };
            edits.insert(tokens.start, format!(" {before}"));
            edits.insert(tokens.end - 1, after);
        }
        let barrier = if self.clobbers_memory { " __ptx_compiler_barrier();" } else { "" };
        edits.insert(self.tokens.end - 1, format!("{barrier}{code}{barrier}{stores} }} while (0)"));
    }
}

fn closing_parenthesis(tokens: &[Token], open: usize) -> Option<usize> {
    tokens.get(open).filter(|token| token.is("("))?;
    let mut depth = 0;
    (open..tokens.len()).find(|&at| {
        depth += i32::from(tokens[at].is("(")) - i32::from(tokens[at].is(")"));
        depth == 0
    })
}

/// The text that a string literal stands for. In PTX, every escape but that of a line's end only separates words.
fn string_value(literal: &str) -> Option<String> {
    if let Some(raw) = literal.strip_prefix("R\"") {
        return Some(raw.split_once('(')?.1.rsplit_once(')')?.0.to_owned());
    }
    let mut characters = literal.strip_prefix('"')?.strip_suffix('"')?.chars();
    let mut value = String::new();
    while let Some(character) = characters.next() {
        value.push(match character {
            '\\' if characters.next()? == 'n' => '\n',
            '\\' => ' ',
            _ => character,
        });
    }
    Some(value)
}
