//! An instruction's operands, with their names resolved.

use super::Lowered;
use super::registers::{Register, Registers};
use super::syntax::split_at_commas;
use crate::ptx::Token;

#[derive(Clone)]
pub enum Operand {
    Register(Register),
    /// The C++ of a number, a special register, or an expression of those and of registers.
    Value(String),
    /// `[a + 4]`, as the C++ of what is between the brackets.
    Address(String),
    /// `{a, b}`.
    Vector(Vec<Operand>),
    /// `d|p`.
    Pair(Box<[Operand; 2]>),
    /// `_`.
    Sink,
}

/// The names that one statement can use.
pub struct Names<'a> {
    /// `%0`, `%1` and so on.
    pub numbered: &'a [Register],
    pub declared: &'a mut Registers,
    pub has_32_lanes: bool,
}

impl Names<'_> {
    /// Only an instruction's first operand can be a [pair](Operand::Pair).
    pub fn operand(&mut self, tokens: &[Token<'_>], is_first: bool) -> Lowered<Operand> {
        Ok(match tokens {
            [] => return Err("an operand is missing".into()),
            [Token { text: "_", .. }] => Operand::Sink,
            [Token { text: "[", .. }, inner @ .., Token { text: "]", .. }] => {
                Operand::Address(self.expression(inner)?)
            }
            [Token { text: "{", .. }, inner @ .., Token { text: "}", .. }] => {
                let elements =
                    split_at_commas(inner).into_iter().map(|element| self.operand(&element, false));
                Operand::Vector(elements.collect::<Lowered<_>>()?)
            }
            [first, Token { text: "|", .. }, second] if is_first => {
                Operand::Pair(Box::new([self.operand(&[*first], false)?, self.operand(&[*second], false)?]))
            }
            _ => match if let [name] = tokens { self.register(name.text) } else { None } {
                Some(register) => Operand::Register(register),
                None => Operand::Value(self.expression(tokens)?),
            },
        })
    }

    fn register(&mut self, name: &str) -> Option<Register> {
        match name.strip_prefix('%').and_then(|number| number.parse::<usize>().ok()) {
            Some(number) => self.numbered.get(number).cloned(),
            None => self.declared.find(name),
        }
    }

    /// PTX's constant expressions have C's operators, and integers of 64 bits.
    fn expression(&mut self, tokens: &[Token<'_>]) -> Lowered {
        let spelling: String = tokens.iter().map(|token| token.text).collect();
        if spelling.parse::<f64>().is_ok() && spelling.contains(['.', 'e', 'E']) {
            return Ok(format!("({spelling})"));
        }
        let mut text = String::from("(");
        let mut tokens = tokens.iter().peekable();
        while let Some(token) = tokens.next() {
            if token.is_name() {
                let name = token.text.to_owned()
                    + tokens.next_if(|next| next.is_dotted()).map_or("", |axis| axis.text);
                let register = self.register(&name).map(|register| register.name);
                let found = register.or_else(|| special_register(&name, self.has_32_lanes));
                text += &found.ok_or_else(|| {
                    format!("`{name}` is neither declared nor a supported special register")
                })?;
            } else if token.text.starts_with(|first: char| first.is_ascii_digit()) {
                text += &number(token.text).ok_or_else(|| format!("`{}` is no number", token.text))?;
            } else if token.text.len() == 1 && "+-*/<>=!~&|^()?:".contains(token.text) {
                // Two signs must not become an increment.
                text += token.text;
                text += if matches!(token.text, "+" | "-") { " " } else { "" };
            } else {
                return Err(format!("`{}` is not supported in an operand", token.text));
            }
        }
        Ok(text + ")")
    }
}

fn number(text: &str) -> Option<String> {
    let text = text.to_ascii_lowercase();
    let digits = text.trim_end_matches('u');
    let (digits, radix, cpp_type) = match digits.split_at_checked(2) {
        Some(("0f", bits)) => (bits, 16, "float"),
        Some(("0d", bits)) => (bits, 16, "double"),
        Some(("0x", rest)) => (rest, 16, "long long"),
        Some(("0b", rest)) => (rest, 2, "long long"),
        _ => (digits, if digits.starts_with('0') { 8 } else { 10 }, "long long"),
    };
    Some(format!("__ptx_as<{cpp_type}>({}ull)", u64::from_str_radix(digits, radix).ok()?))
}

fn special_register(name: &str, has_32_lanes: bool) -> Option<String> {
    if name == "WARP_SZ" {
        return Some("TWINLANE_WARP_SIZE".into());
    }
    let name = name.strip_prefix('%')?;
    if let Some((vector, axis)) = name.split_once('.') {
        let axis = ["x", "y", "z"].iter().position(|known| *known == axis)?;
        return ["tid", "ntid", "ctaid", "nctaid"]
            .contains(&vector)
            .then(|| format!("__ptx_{vector}({axis})"));
    }
    let scalars = [
        "laneid",
        "warpid",
        "nwarpid",
        "smid",
        "nsmid",
        "clock",
        "clock64",
        "globaltimer",
        "dynamic_smem_size",
    ];
    let masks = ["lanemask_eq", "lanemask_lt", "lanemask_le", "lanemask_gt", "lanemask_ge"];
    (scalars.contains(&name) || (has_32_lanes && masks.contains(&name))).then(|| format!("__ptx_{name}()"))
}
