//! Floating-point arithmetic. See `include/twinlane/ptx/float.h`.

use super::super::Lowered;
use super::super::instruction::Instruction;
use super::super::types::{BF16, F16, F32, F64};

pub const ROUNDINGS: [&str; 4] = ["rn", "rz", "rm", "rp"];

pub fn lower(instruction: &mut Instruction<'_>) -> Lowered {
    let of = instruction.take_type()?;
    if ![F16, BF16, F32, F64].contains(&of.element()) {
        return Err("its type is not supported".into());
    }
    let result = instruction.operand()?;
    let opcode = if instruction.opcode == "mad" { "fma" } else { instruction.opcode };
    let count = match opcode {
        "fma" => 3,
        "add" | "sub" | "mul" | "div" | "min" | "max" | "copysign" => 2,
        _ => 1,
    };
    let function = match opcode {
        "div" | "rcp" | "sqrt" if instruction.take("approx") => format!("{opcode}_approx"),
        "div" if instruction.take("full") => "div<__ptx_rn>".into(),
        "add" | "sub" | "mul" | "fma" | "div" | "rcp" | "sqrt" => {
            let roundings = if of.bits > 16 { &ROUNDINGS[..] } else { &["rn"] };
            format!("{opcode}<__ptx_{}>", instruction.take_any(roundings).unwrap_or("rn"))
        }
        "min" | "max" => {
            let keeps_nan = instruction.take("NaN");
            let xors_signs = instruction.take("xorsign") && instruction.take("abs");
            format!("extreme<{}, {keeps_nan}, {xors_signs}>", opcode == "max")
        }
        "abs" | "neg" | "copysign" => opcode.into(),
        _ => format!("{opcode}_{}", instruction.require(&["approx"])?),
    };
    let flush = instruction.take_flush();
    let limit =
        instruction.take_any(&["sat", "relu"]).map_or(String::new(), |limit| format!("__ptx_{limit}"));
    let value = instruction.elementwise(of, count, |values| {
        let values: Vec<_> = values.iter().map(|value| format!("{flush}({value})")).collect();
        format!("{limit}({flush}(__ptx_{function}({})))", values.join(", "))
    })?;
    result.write(&value)
}
