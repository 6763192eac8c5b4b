//! Integer arithmetic. See `include/twinlane/ptx/integer.h`.

use super::super::Lowered;
use super::super::instruction::Instruction;
use super::super::types::{S32, Type, U32};

pub fn lower(instruction: &mut Instruction<'_>) -> Lowered {
    let of = instruction.take_type()?;
    let result = instruction.operand()?;
    let opcode = instruction.opcode;
    // Sums and products are exact in this type, and the result keeps their low bits.
    let wide = Type::integer(of.is_signed(), if of.bits == 64 { 128 } else { 64 }).cpp;
    let value = match opcode {
        "mul" | "mul24" | "mad" | "mad24" | "madc" => product(instruction, of, wide)?,
        "add" | "sub" | "addc" | "subc" if of.count == 1 => {
            let terms = [instruction.read(of)?, instruction.read(of)?];
            sum(instruction, of, terms)?
        }
        "add" => instruction.elementwise(of, 2, |x| format!("{} + {}", x[0], x[1]))?,
        "min" | "max" => {
            let floor = if instruction.take("relu") { "__ptx_relu" } else { "" };
            instruction.elementwise(of, 2, |x| format!("{floor}(__ptx_{opcode}({}, {}))", x[0], x[1]))?
        }
        "abs" | "neg" => instruction.elementwise(of, 1, |x| format!("__ptx_{opcode}({})", x[0]))?,
        "div" | "rem" => {
            instruction.elementwise(of, 2, |x| format!("__ptx_integer_{opcode}({})", x.join(", ")))?
        }
        "sad" => instruction.elementwise(of, 3, |x| format!("__ptx_sad({})", x.join(", ")))?,
        _ => return Err("its type is not supported".into()),
    };
    result.write(&value)
}

/// A sum or a difference, with its saturation or its carry.
fn sum(instruction: &mut Instruction<'_>, of: Type, [a, b]: [String; 2]) -> Lowered {
    let is_difference = instruction.opcode.starts_with("sub");
    if of == S32 && instruction.take("sat") {
        let sign = if is_difference { '-' } else { '+' };
        return Ok(format!("__ptx_clamp<int>((long long){a} {sign} {b})"));
    }
    let reads_carry = instruction.opcode.ends_with('c');
    let carry_in =
        if reads_carry { instruction.registers.carry_to_read()? } else { is_difference.to_string() };
    let carry_out = if instruction.take("cc") {
        format!(", &{}", instruction.registers.carry_to_write()?)
    } else {
        String::new()
    };
    // The GPU subtracts by adding the complement, so the flag is set when there is no borrow.
    let complement = if is_difference { "~" } else { "" };
    Ok(format!("__ptx_add_with_carry<{}>({a}, {complement}{b}, {carry_in}{carry_out})", of.raw().cpp))
}

fn product(instruction: &mut Instruction<'_>, of: Type, wide: &str) -> Lowered {
    let has_24_bits = instruction.opcode.ends_with("24");
    let mut factors = [instruction.read(of)?, instruction.read(of)?];
    if has_24_bits {
        factors = factors.map(|factor| format!("__ptx_bfe({factor}, 0, 24)"));
    }
    let [a, b] = factors;
    let (result_type, shift) = match instruction.require(&["lo", "hi", "wide"])? {
        "lo" => (of, 0),
        "hi" => (of, if has_24_bits { 16 } else { of.bits }),
        _ => (of.wide(), 0),
    };
    let part = format!("static_cast<{}>(({wide}){a} * {b} >> {shift})", result_type.cpp);
    if instruction.opcode.starts_with("mul") {
        return Ok(part);
    }
    let addend = instruction.read(result_type)?;
    sum(instruction, result_type, [part, addend])
}

pub fn dot_product(instruction: &mut Instruction<'_>) -> Lowered {
    let [left, right] = [instruction.take_type()?, instruction.take_type()?].map(Type::is_signed);
    let result = instruction.operand()?;
    let [a, b, c] = [instruction.read(U32)?, instruction.read(U32)?, instruction.read(U32)?];
    let (left_bits, shift) = match instruction.opcode {
        "dp4a" => (8, 0),
        _ => (16, if instruction.require(&["lo", "hi"])? == "hi" { 16 } else { 0 }),
    };
    let types = [Type::integer(left, left_bits).cpp, Type::integer(right, 8).cpp].join(", ");
    result.write(&format!("__ptx_dot<{types}>({a}, {b} >> {shift}, {c})"))
}
