//! Comparisons and selections.

use super::super::Lowered;
use super::super::instruction::{Instruction, pack};
use super::super::types::{PREDICATE, Type};
use super::bits::operator;

/// Each comparison, as the outcomes for which it holds. The bits are less, equal, greater and unordered, from the lowest.
fn outcomes(name: &str) -> Option<u32> {
    Some(match name {
        "lt" | "lo" => 0b0001,
        "eq" => 0b0010,
        "le" | "ls" => 0b0011,
        "gt" | "hi" => 0b0100,
        "ne" => 0b0101,
        "ge" | "hs" => 0b0110,
        "num" => 0b0111,
        "nan" => 0b1000,
        "ltu" | "equ" | "leu" | "gtu" | "neu" | "geu" => 0b1000 | outcomes(&name[..2])?,
        _ => return None,
    })
}

/// `set` and `setp`.
pub fn compare(instruction: &mut Instruction<'_>) -> Lowered {
    let outcomes = instruction.take_with(outcomes).ok_or("its comparison is not supported")?;
    let result_type = if instruction.opcode == "set" { instruction.take_type()? } else { PREDICATE };
    let of = instruction.take_type()?;
    let flush = instruction.take_flush();
    let [result, a, b] = [instruction.operand()?, instruction.operand()?, instruction.operand()?];
    let combine = match instruction.take_any(&["and", "or", "xor"]) {
        Some(name) => operator(name).to_owned() + &instruction.read(PREDICATE)?,
        None => String::new(),
    };
    let holds = |index: u32, negation: &str| -> Lowered {
        let [a, b] = [a.read_element(of, index)?, b.read_element(of, index)?];
        Ok(format!("bool(({negation}__ptx_compare<{outcomes}>({flush}({a}), {flush}({b}))){combine})"))
    };
    if result_type == PREDICATE {
        let second = if of.count == 2 { holds(1, "")? } else { holds(0, "!")? };
        return result.write_pair(&format!("__ptx_vector<bool, 2>{{{{{}, {second}}}}}", holds(0, "")?));
    }
    let is_split = of.count > result_type.count;
    let result_type = if is_split { Type { count: 2, ..Type::integer(false, 16) } } else { result_type };
    let element = |index| Ok(format!("__ptx_truth<{}>({})", result_type.cpp, holds(index, "")?));
    result.write(&pack(result_type, &(0..of.count).map(element).collect::<Lowered<Vec<_>>>()?))
}

/// `selp` and `slct`.
pub fn select(instruction: &mut Instruction<'_>) -> Lowered {
    let of = instruction.take_type()?;
    let result = instruction.operand()?;
    let [a, b] = [instruction.read(of)?, instruction.read(of)?];
    let condition = if instruction.opcode == "selp" {
        instruction.read(PREDICATE)?
    } else {
        let condition_type = instruction.take_type()?;
        let flush = instruction.take_flush();
        format!("{flush}({}) >= 0", instruction.read(condition_type)?)
    };
    result.write(&format!("({condition} ? {a} : {b})"))
}

/// `testp`.
pub fn test(instruction: &mut Instruction<'_>) -> Lowered {
    let property =
        instruction.require(&["finite", "infinite", "number", "notanumber", "normal", "subnormal"])?;
    let of = instruction.take_type()?;
    let result = instruction.operand()?;
    result.write(&format!("__ptx_is_{property}({})", instruction.read(of)?))
}
