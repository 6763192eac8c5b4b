//! The tables of instruction forms in `tests/kernels/ptx`.
//!
//! A line is `VARIABLES # PTX # OUTPUTS <- INPUTS # ERROR`.
//!
//! - `T=u32,s32` repeats the line with each value in the place of `$T`.
//! - PTX with no `;` is an instruction whose operands are the outputs and then the inputs.
//! - An operand is described in [`Operand`]. `b32*4` stands for four of them.
//! - The error is optional. It is a relative and an absolute error, as powers of two. Without it, the bits must be equal.

use super::numbers::{Number, Range};

pub struct Form {
    pub ptx: String,
    pub outputs: Vec<Operand>,
    pub inputs: Vec<Operand>,
    pub error: Option<AllowedError>,
}

#[derive(Clone, Copy)]
pub struct AllowedError {
    pub relative: f64,
    pub absolute: f64,
}

/// Written as `[SPACE:][RANGE:]TYPE`, or as one of the ranges of small integers.
#[derive(Clone, Copy)]
pub struct Operand {
    /// With a space, the operand is the address of [`SLOT_BYTES`] that hold such numbers.
    pub space: Option<Space>,
    pub range: Range,
    pub number: Number,
}

pub const SLOT_BYTES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Space {
    Global,
    /// A shared address of 32 bits.
    Shared,
    /// A generic pointer to shared memory.
    Generic,
}

pub fn parse(table: &str) -> Vec<Form> {
    let mut forms = Vec::new();
    for line in table.lines().filter(|line| !line.is_empty() && !line.starts_with("//")) {
        let (variables, rest) = line.split_once("# ").unwrap();
        let mut lines = vec![rest.to_owned()];
        for (name, values) in variables.split_whitespace().map(|variable| variable.split_once('=').unwrap()) {
            let name = &format!("${name}");
            let with_each =
                |line: &String| Vec::from_iter(values.split(',').map(|value| line.replace(name, value)));
            lines = lines.iter().flat_map(with_each).collect();
        }
        forms.extend(lines.iter().map(|line| form(line)));
    }
    forms
}

fn form(line: &str) -> Form {
    let fields: Vec<_> = line.split(" # ").collect();
    let (outputs, inputs) = fields[1].split_once("<-").unwrap();
    let [outputs, inputs] = [outputs, inputs].map(operands);
    let mut ptx = fields[0].to_owned();
    if !ptx.contains(';') {
        let all: Vec<_> = (0..outputs.len() + inputs.len()).map(|index| format!("%{index}")).collect();
        ptx += &format!(" {};", all.join(", "));
    }
    let error = fields.get(2).map(|field| {
        let mut errors = field.split(' ').map(|power| 2f64.powi(power.parse().unwrap()));
        AllowedError { relative: errors.next().unwrap(), absolute: errors.next().unwrap_or(0.0) }
    });
    Form { ptx, outputs, inputs, error }
}

fn operands(list: &str) -> Vec<Operand> {
    let mut operands = Vec::new();
    for item in list.split_whitespace() {
        let (item, count) = item.split_once('*').unwrap_or((item, "1"));
        let mut operand = Operand { space: None, range: Range::Any, number: Number::named("u32") };
        for word in item.split(':') {
            match word {
                "global" => operand.space = Some(Space::Global),
                "shared" => operand.space = Some(Space::Shared),
                "generic" => operand.space = Some(Space::Generic),
                "real" => operand.range = Range::Real,
                "whole" => operand.range = Range::Whole,
                "divisor" => operand.range = Range::Divisor,
                "bit" => operand.range = Range::Below(2),
                "lane" => operand.range = Range::Below(32),
                "position" => operand.range = Range::Below(72),
                "shift" => operand.range = Range::Shift,
                name => operand.number = Number::named(name),
            }
        }
        operands.extend(vec![operand; count.parse().unwrap()]);
    }
    operands
}
