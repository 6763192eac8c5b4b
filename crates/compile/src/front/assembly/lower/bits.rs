//! Logic, shifts, bit fields and moves. See `include/twinlane/ptx/integer.h`.

use super::super::Lowered;
use super::super::instruction::{Instruction, pack};
use super::super::operand::Operand;
use super::super::types::{PREDICATE, S32, Type, U32};

pub fn lower(instruction: &mut Instruction<'_>) -> Lowered {
    let of = instruction.take_type()?;
    let result = instruction.operand()?;
    let opcode = instruction.opcode;
    // The operands' types, and the modifiers, each of which adds to the name of the function.
    let (types, modifiers): (&[Type], &[&[&str]]) = match opcode {
        "and" | "or" | "xor" | "not" | "cnot" => return result.write(&logic(instruction, of)?),
        "popc" | "clz" | "brev" => (&[of], &[]),
        "bfind" => (&[of], &[&["shiftamt"]]),
        "shl" | "shr" => (&[of, U32], &[]),
        "bfe" => (&[of, U32, U32], &[]),
        "bfi" => (&[of, of, U32, U32], &[]),
        "fns" => (&[U32, U32, S32], &[]),
        "lop3" => (&[U32; 4], &[]),
        "szext" | "bmsk" => (&[of, U32], &[&["clamp"]]),
        "shf" => (&[U32; 3], &[&["l", "r"], &["clamp"]]),
        _ => (&[U32; 3], &[&["f4e", "b4e", "rc8", "ecl", "ecr", "rc16"]]),
    };
    let mut function = format!("__ptx_{opcode}");
    for choices in modifiers {
        function.extend(instruction.take_any(choices).map(|modifier| format!("_{modifier}")));
    }
    instruction.take("wrap");
    let arguments = types.iter().map(|&of| instruction.read(of)).collect::<Lowered<Vec<_>>>()?;
    result.write(&format!("{function}({})", arguments.join(", ")))
}

fn logic(instruction: &mut Instruction<'_>, of: Type) -> Lowered {
    match instruction.opcode {
        "not" if of != PREDICATE => instruction.elementwise(of, 1, |x| format!("~{}", x[0])),
        "not" | "cnot" => instruction.elementwise(of, 1, |x| format!("!{}", x[0])),
        opcode => instruction.elementwise(of, 2, |x| x.join(operator(opcode))),
    }
}

/// The C++ operator for `and`, `or` or `xor`.
pub fn operator(name: &str) -> &'static str {
    match name {
        "and" => " & ",
        "or" => " | ",
        _ => " ^ ",
    }
}

/// A vector on either side is the parts of the other side, the lowest first.
pub fn mov(instruction: &mut Instruction<'_>) -> Lowered {
    let of = instruction.take_type()?;
    let split = |count: usize| match count {
        2 | 4 if of.bits >= 8 * count as u32 => {
            Ok(Type { count: count as u32, ..Type::integer(false, of.bits / count as u32) })
        }
        _ => Err(format!("its type cannot be split into {count} parts")),
    };
    match (instruction.operand()?, instruction.operand()?) {
        (Operand::Vector(parts), source) => {
            let packed = split(parts.len())?;
            let vector = format!("__ptx_unpack<{}>({})", packed.cpp, source.read(packed)?);
            Operand::Vector(parts).write_vector(packed.count as usize, &vector)
        }
        (result, Operand::Vector(parts)) => {
            let packed = split(parts.len())?;
            let values = parts.iter().map(|part| part.read(packed.element())).collect::<Lowered<Vec<_>>>()?;
            result.write(&pack(packed, &values))
        }
        (result, source) => result.write(&source.read(of)?),
    }
}
