//! Lowers the items of one statement. Each other file here has one family of instructions.

mod bits;
mod compare;
mod convert;
mod float;
mod integer;
mod matrix;
mod memory;
mod sync;

use super::Lowered;
use super::instruction::Instruction;
use super::operand::Names;
use super::registers::{Register, Registers};
use super::statement::Statement;
use super::syntax::{self, InstructionSyntax, Item};
use super::types::{PREDICATE, Type};

pub struct Lowerer<'a> {
    statement: &'a Statement,
    registers: &'a mut Registers,
    has_32_lanes: bool,
    /// The statement's labels. A label's index names it in C++.
    labels: Vec<String>,
}

impl<'a> Lowerer<'a> {
    pub fn new(statement: &'a Statement, registers: &'a mut Registers, has_32_lanes: bool) -> Self {
        Self { statement, registers, has_32_lanes, labels: Vec::new() }
    }

    /// The C++ statements for the template, on one line.
    pub fn instructions(mut self) -> Lowered {
        if self.statement.is_only_barrier() {
            return Ok(String::new());
        }
        // `%=` makes a label unique, which each label here is anyway.
        let template = self.statement.template.replace("%%", "%").replace("%=", "");
        let items = syntax::items(&template)?;
        for item in &items {
            if let Item::Label(name) = item {
                self.labels.push((*name).to_owned());
            }
        }
        let numbered = self.statement.registers()?;
        let mut code = String::new();
        let mut refusal = None;
        // The items after a refusal still close their scopes.
        for item in &items {
            match self.item(item, &numbered) {
                Ok(text) => code += &text,
                Err(why) => _ = refusal.get_or_insert(why),
            }
        }
        refusal.map_or(Ok(code), Err)
    }

    fn item(&mut self, item: &Item<'_>, numbered: &[Register]) -> Lowered {
        match item {
            Item::OpenScope => self.registers.open_scope(),
            Item::CloseScope => self.registers.close_scope(),
            Item::Registers { type_name, names } => {
                let of = Type::named(type_name)
                    .ok_or_else(|| format!("the type `.{type_name}` is not supported"))?;
                for name in names {
                    self.registers.declare(name, of.raw().cpp);
                }
            }
            Item::Label(name) => return Ok(format!(" {}:;", self.label(name)?)),
            Item::Instruction(syntax) => {
                let lowered = self.guarded(syntax, numbered);
                return lowered
                    .map_err(|why| format!("`{}` cannot run on this target: {why}", syntax.name()));
            }
        }
        Ok(String::new())
    }

    fn label(&self, name: &str) -> Lowered {
        let mut matching = (0..self.labels.len()).filter(|&index| self.labels[index] == name);
        match (matching.next(), matching.next()) {
            (Some(index), None) => Ok(format!("__ptx_label_{}_{index}", self.statement.tokens.start)),
            _ => Err(format!("the statement does not have the label `{name}` exactly once")),
        }
    }

    fn guarded(&mut self, syntax: &InstructionSyntax<'_>, numbered: &[Register]) -> Lowered {
        let code = match (syntax.opcode, &syntax.operands[..]) {
            ("bra", [target]) if target.len() == 1 => format!(" goto {};", self.label(target[0].text)?),
            _ => self.instruction(syntax, numbered)?,
        };
        if syntax.guard.is_empty() {
            return Ok(code);
        }
        let mut names = Names { numbered, declared: self.registers, has_32_lanes: self.has_32_lanes };
        Ok(format!(" if ({}) {{{code} }}", names.operand(&syntax.guard, false)?.read(PREDICATE)?))
    }

    fn instruction(&mut self, syntax: &InstructionSyntax<'_>, numbered: &[Register]) -> Lowered {
        let family = family(syntax.opcode).ok_or("the instruction is not supported")?;
        if !self.has_32_lanes && needs_32_lanes(syntax) {
            return Err("it needs warps of 32 lanes; compile without `native_warp`".into());
        }
        let mut names = Names { numbered, declared: self.registers, has_32_lanes: self.has_32_lanes };
        let operands =
            syntax.operands.iter().enumerate().map(|(index, tokens)| names.operand(tokens, index == 0));
        let operands = operands.collect::<Lowered<_>>()?;
        let mut instruction = Instruction::new(syntax.opcode, &syntax.modifiers, operands, self.registers);
        let code = family(&mut instruction)?;
        instruction.finish()?;
        Ok(code)
    }
}

type Family = fn(&mut Instruction<'_>) -> Lowered;

fn family(opcode: &str) -> Option<Family> {
    Some(match opcode {
        "add" | "sub" | "mul" | "mad" | "div" | "abs" | "neg" | "min" | "max" => |instruction| {
            if instruction.has_float_type() { float::lower(instruction) } else { integer::lower(instruction) }
        },
        "addc" | "subc" | "madc" | "mul24" | "mad24" | "sad" | "rem" => integer::lower,
        "dp4a" | "dp2a" => integer::dot_product,
        "fma" | "rcp" | "sqrt" | "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh" | "copysign" => {
            float::lower
        }
        "and" | "or" | "xor" | "not" | "cnot" | "lop3" | "shl" | "shr" | "shf" | "popc" | "clz" | "bfind"
        | "fns" | "brev" | "bfe" | "bfi" | "szext" | "bmsk" | "prmt" => bits::lower,
        "mov" => bits::mov,
        "set" | "setp" => compare::compare,
        "selp" | "slct" => compare::select,
        "testp" => compare::test,
        "cvt" => convert::lower,
        "ld" | "ldu" => memory::load,
        "st" => memory::store,
        "atom" | "red" => memory::atomic,
        "cp" => memory::copy,
        "cvta" | "isspacep" => memory::address,
        "prefetch" | "prefetchu" | "applypriority" | "discard" | "createpolicy" => memory::hint,
        "fence" | "membar" => memory::fence,
        "shfl" | "vote" | "match" | "redux" | "activemask" | "elect" => sync::warp,
        "bar" | "barrier" => sync::barrier,
        "nanosleep" | "trap" | "brkpt" | "griddepcontrol" => sync::control,
        "ldmatrix" | "stmatrix" | "movmatrix" => matrix::transfer,
        "mma" => matrix::multiply,
        _ => return None,
    })
}

fn needs_32_lanes(syntax: &InstructionSyntax<'_>) -> bool {
    let opcodes =
        ["shfl", "vote", "match", "redux", "activemask", "elect", "ldmatrix", "stmatrix", "movmatrix", "mma"];
    opcodes.contains(&syntax.opcode) || syntax.modifiers.contains(&"warp")
}
