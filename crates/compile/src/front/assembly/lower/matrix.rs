//! The instructions of tensor cores. See `include/twinlane/ptx/matrix.h`.

use super::super::Lowered;
use super::super::instruction::Instruction;
use super::super::types::{F16, F32, F64, S32, Type, U32, U64};
use super::memory::{take_address, take_space};

const UNSUPPORTED: &str = "its shape or its types are not supported";

/// `ldmatrix`, `stmatrix` and `movmatrix`.
pub fn transfer(instruction: &mut Instruction<'_>) -> Lowered {
    for modifier in ["sync", "aligned", "m8n8", "b16"] {
        instruction.require(&[modifier])?;
    }
    let is_transposed = instruction.take("trans");
    if instruction.opcode == "movmatrix" {
        let result = instruction.operand()?;
        return result.write(&format!("__ptx_movmatrix({})", instruction.read(U32)?));
    }
    let count = usize::from(instruction.require(&["x1", "x2", "x4"])?.as_bytes()[1] - b'0');
    let arguments = format!("{count}, {is_transposed}, {}", take_space(instruction));
    if instruction.opcode == "ldmatrix" {
        let result = instruction.operand()?;
        return result
            .write_vector(count, &format!("__ptx_ldmatrix<{arguments}>({})", take_address(instruction)?));
    }
    let address = take_address(instruction)?;
    Ok(format!(
        " __ptx_stmatrix<{arguments}>({address}, {});",
        instruction.operand()?.read_vector(U32, count)?
    ))
}

/// The C++ type and the size of an element of A or B.
fn factor_type(name: &str) -> Option<(&'static str, usize)> {
    match name {
        "s4" => Some(("__ptx_s4", 4)),
        "u4" => Some(("__ptx_u4", 4)),
        "f16" | "bf16" | "tf32" | "f64" | "s8" | "u8" | "e4m3" | "e5m2" => {
            Type::named(name).map(|of| (of.cpp, of.bits as usize))
        }
        _ => None,
    }
}

/// The rows of A and its columns, from a name such as `m16n8k16`.
fn shape(name: &str) -> Option<(usize, usize)> {
    let (rows, depth) = name.strip_prefix('m')?.split_once("n8k")?;
    Some((rows.parse().ok().filter(|rows| matches!(rows, 8 | 16))?, depth.parse().ok()?))
}

/// `mma`.
pub fn multiply(instruction: &mut Instruction<'_>) -> Lowered {
    instruction.require(&["sync"])?;
    instruction.require(&["aligned"])?;
    let layouts = [instruction.require(&["row", "col"])?, instruction.require(&["row", "col"])?];
    let (rows, depth) = instruction.take_with(shape).ok_or(UNSUPPORTED)?;
    let sum = instruction.take_type()?;
    let (a_type, bits) = instruction.take_with(factor_type).ok_or(UNSUPPORTED)?;
    let (b_type, b_bits) = instruction.take_with(factor_type).ok_or(UNSUPPORTED)?;
    if (rows, depth, a_type, b_type) == (8, 4, F16.cpp, F16.cpp) {
        return multiply_in_quad_pairs(instruction, layouts, sum);
    }
    // A row of A is split among four lanes, each of which has `b_count` registers of it.
    let word = if sum == F64 { U64 } else { U32 };
    let b_count = depth * bits / (4 * word.bits as usize);
    let is_known_sum = [F16, F32, F64, S32].contains(&sum) && instruction.take_type()? == sum;
    let is_known_shape = matches!(b_count, 1 | 2) && (sum != F64 || (rows, depth) == (8, 4));
    if !is_known_sum || !is_known_shape || b_bits != bits || layouts != ["row", "col"] {
        return Err(UNSUPPORTED.into());
    }
    let saturates = sum == S32 && instruction.take("satfinite");
    instruction.take("rn");

    let (sum_register, sum_count) = if sum == F16 { (U32, rows / 8) } else { (sum, rows / 4) };
    let result = instruction.operand()?;
    let a = instruction.operand()?.read_vector(word, b_count * rows / 8)?;
    let b = instruction.operand()?.read_vector(word, b_count)?;
    let c = instruction.operand()?.read_vector(sum_register, sum_count)?;
    result.write_vector(sum_count, &format!("__ptx_mma<{a_type}, {b_type}, {saturates}>({a}, {b}, {c})"))
}

/// Volta's shape, m8n8k4 of halves.
fn multiply_in_quad_pairs(instruction: &mut Instruction<'_>, layouts: [&str; 2], sum: Type) -> Lowered {
    if ![F16, F32].contains(&sum) || instruction.take_type()? != sum {
        return Err(UNSUPPORTED.into());
    }
    let (sum_register, sum_count) = if sum == F16 { (U32, 4) } else { (sum, 8) };
    let result = instruction.operand()?;
    let [a, b] = [instruction.operand()?.read_vector(U32, 2)?, instruction.operand()?.read_vector(U32, 2)?];
    let c = instruction.operand()?.read_vector(sum_register, sum_count)?;
    let [a_has_rows, b_has_columns] = [layouts[0] == "row", layouts[1] == "col"];
    result.write_vector(
        sum_count,
        &format!("__ptx_mma_in_quad_pairs<{a_has_rows}, {b_has_columns}>({a}, {b}, {c})"),
    )
}
