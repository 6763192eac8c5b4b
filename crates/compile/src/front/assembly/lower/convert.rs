//! `cvt`. See `include/twinlane/ptx/convert.h`.

use super::super::Lowered;
use super::super::instruction::{Instruction, pack};
use super::super::types::{F16, F32, S32, Type, U32};
use super::float::ROUNDINGS;

pub fn lower(instruction: &mut Instruction<'_>) -> Lowered {
    if instruction.take("pack") {
        return pack_integers(instruction);
    }
    let [to, from] = [instruction.take_type()?, instruction.take_type()?];
    let result = instruction.operand()?;
    let elements = if to.count > from.count {
        let [high, low] = [instruction.read(from)?, instruction.read(from)?];
        vec![low, high]
    } else {
        let source = instruction.operand()?;
        (0..from.count).map(|index| source.read_element(from, index)).collect::<Lowered<_>>()?
    };
    let steps = steps(instruction, to.element(), from.element());
    let convert = |value: String| steps.iter().fold(value, |value, step| format!("__ptx_{step}({value})"));
    result.write(&pack(to, &elements.into_iter().map(convert).collect::<Vec<_>>()))
}

/// The functions that convert one element, in the order in which they apply.
fn steps(instruction: &mut Instruction<'_>, to: Type, from: Type) -> Vec<String> {
    let mut steps = Vec::new();
    let saturates = instruction.take("sat");
    // The modifier applies only to `f32`, and a GPU ignores it in a conversion to `f16`.
    let flushes = instruction.take("ftz");
    if flushes && from == F32 && to != F16 {
        steps.push("ftz".into());
    }
    if from.is_float() {
        let to_whole =
            instruction.take_with(|word| word.strip_suffix('i').filter(|mode| ROUNDINGS.contains(mode)));
        steps.extend(to_whole.map(|mode| format!("whole<__ptx_{mode}>")));
    }
    if !to.is_float() {
        if from.is_float() || saturates {
            steps.push(format!("clamp<{}>", to.cpp));
        }
        return steps;
    }
    let rounding =
        instruction.take_any(&ROUNDINGS).or_else(|| instruction.take_any(&["rna"])).unwrap_or("rn");
    steps.push(format!("round<{}, __ptx_{rounding}>", to.cpp));
    // The formats of 8 bits always saturate.
    if instruction.take("satfinite") && to.bits > 8 {
        steps.push("satfinite".into());
    }
    let others = [(flushes && to == F32, "ftz"), (instruction.take("relu"), "relu"), (saturates, "sat")];
    steps.extend(others.iter().filter(|(applies, _)| *applies).map(|(_, step)| (*step).to_owned()));
    steps
}

/// `cvt.pack.sat`.
fn pack_integers(instruction: &mut Instruction<'_>) -> Lowered {
    let to = instruction.require(&["u16", "s16", "u8", "s8", "u4", "s4", "u2", "s2"])?;
    instruction.require(&["sat"])?;
    instruction.require(&["s32"])?;
    let result = instruction.operand()?;
    let [high, low] = [instruction.read(S32)?, instruction.read(S32)?];
    let rest = if instruction.take("b32") { instruction.read(U32)? } else { "0".into() };
    result.write(&format!("__ptx_pack_clamped<{}, {}>({high}, {low}, {rest})", to.starts_with('s'), &to[1..]))
}
