//! Loads, stores, atomics, asynchronous copies and fences. See `include/twinlane/ptx/memory.h`.

use super::super::Lowered;
use super::super::instruction::Instruction;
use super::super::operand::Operand;
use super::super::types::{PREDICATE, U32, U64};

const SHARED: [&str; 2] = ["shared", "shared::cta"];
/// Off NVIDIA, an address in one of these spaces is a generic address.
const UNMAPPED_SPACES: [&str; 3] = ["global", "local", "const"];

/// Takes the state space, and says whether it is shared memory.
pub fn take_space(instruction: &mut Instruction<'_>) -> bool {
    instruction.take_any(&SHARED).is_some() || {
        instruction.take_any(&UNMAPPED_SPACES);
        false
    }
}

/// The next operand, as the number between its brackets.
pub fn take_address(instruction: &mut Instruction<'_>) -> Lowered {
    match instruction.operand()? {
        Operand::Address(address) => Ok(address),
        _ => Err("an address is not in brackets".into()),
    }
}

fn take_pointer(instruction: &mut Instruction<'_>, is_shared: bool) -> Lowered {
    Ok(format!("__ptx_pointer<{is_shared}>({})", take_address(instruction)?))
}

/// Takes the modifiers that only advise a cache, and says whether a last operand has a cache policy.
fn take_cache_hints(instruction: &mut Instruction<'_>) -> bool {
    let has_policy = instruction.take("L2::cache_hint");
    while instruction
        .take_with(|word| (word.starts_with("L1::") || word.starts_with("L2::")).then_some(()))
        .is_some()
    {}
    has_policy
}

fn take_length(instruction: &mut Instruction<'_>) -> usize {
    instruction.take_any(&["v2", "v4", "v8"]).map_or(1, |word| usize::from(word.as_bytes()[1] - b'0'))
}

/// The order and the scope as two arguments, or `None` if the instruction names no order.
fn take_ordering(instruction: &mut Instruction<'_>) -> Option<String> {
    let order = instruction.take_any(&["relaxed", "acquire", "release", "acq_rel", "sc"])?;
    Some(format!("__ptx_{order}, {}", take_scope(instruction)))
}

fn take_scope(instruction: &mut Instruction<'_>) -> String {
    format!("__ptx_{}", instruction.take_any(&["cta", "gpu", "sys"]).unwrap_or("gpu"))
}

/// The end of the name of a load's or store's function, and the call's last arguments.
fn take_consistency(instruction: &mut Instruction<'_>) -> (&'static str, String) {
    instruction.take_any(&["weak", "mmio"]);
    let is_volatile = instruction.take("volatile");
    match take_ordering(instruction).or_else(|| is_volatile.then(|| "__ptx_relaxed, __ptx_sys".into())) {
        Some(ordering) => ("_ordered", format!(", {ordering}")),
        None => ("", String::new()),
    }
}

pub fn load(instruction: &mut Instruction<'_>) -> Lowered {
    let of = instruction.take_type()?;
    let length = take_length(instruction);
    let (mut kind, ordering) = take_consistency(instruction);
    // These two skip the cache of a multiprocessor, so they see what other blocks have written.
    if instruction.take_any(&["cg", "cv"]).is_some() && kind.is_empty() {
        kind = "_uncached";
    }
    instruction.take_any(&["ca", "cs", "lu"]);
    instruction.take("nc");
    let result = instruction.operand()?;
    let is_shared = take_space(instruction);
    let pointer = take_pointer(instruction, is_shared)?;
    if take_cache_hints(instruction) {
        instruction.operand()?;
    }
    let element = if of.is_signed() { of } else { of.raw() }.cpp;
    result.write_vector(length, &format!("__ptx_load{kind}<{element}, {length}>({pointer}{ordering})"))
}

pub fn store(instruction: &mut Instruction<'_>) -> Lowered {
    let of = instruction.take_type()?;
    let length = take_length(instruction);
    let (kind, ordering) = take_consistency(instruction);
    instruction.take_any(&["wb", "cg", "cs", "wt"]);
    let is_shared = take_space(instruction);
    let pointer = take_pointer(instruction, is_shared)?;
    let values = instruction.operand()?.read_vector(of, length)?;
    if take_cache_hints(instruction) {
        instruction.operand()?;
    }
    Ok(format!(" __ptx_store{kind}({pointer}, {values}{ordering});"))
}

/// `atom` and `red`. Each element of a vector or a pair is atomic by itself.
pub fn atomic(instruction: &mut Instruction<'_>) -> Lowered {
    let operation =
        instruction.require(&["add", "min", "max", "and", "or", "xor", "exch", "inc", "dec", "cas"])?;
    let of = instruction.take_type()?;
    let length = take_length(instruction);
    instruction.take("noftz");
    let ordering =
        take_ordering(instruction).unwrap_or_else(|| format!("__ptx_relaxed, {}", take_scope(instruction)));
    let result = if instruction.opcode == "atom" { instruction.operand()? } else { Operand::Sink };
    let is_shared = take_space(instruction);
    let pointer = take_pointer(instruction, is_shared)?;
    let values = instruction.operand()?.read_vector(of, length)?;
    let call = if operation == "cas" {
        format!("__ptx_atomic_cas({pointer}, {values}, {}, {ordering})", instruction.read(of)?)
    } else {
        format!("__ptx_atomic<__ptx_atomic_{operation}, {}>({pointer}, {values}, {ordering})", of.cpp)
    };
    if take_cache_hints(instruction) {
        instruction.operand()?;
    }
    if let Operand::Sink = result { result.write(&call) } else { result.write_vector(length, &call) }
}

/// `cp.async`, with its groups.
pub fn copy(instruction: &mut Instruction<'_>) -> Lowered {
    instruction.require(&["async"])?;
    match instruction.require(&["ca", "cg", "commit_group", "wait_group", "wait_all"])? {
        "commit_group" => return Ok(" __ptx_commit_copies();".into()),
        "wait_all" => return Ok(" __ptx_commit_copies(); __ptx_wait_for_copies(0);".into()),
        "wait_group" => return Ok(format!(" __ptx_wait_for_copies({});", instruction.read(U32)?)),
        _ => {}
    }
    instruction.require(&SHARED)?;
    instruction.require(&["global"])?;
    let [to, from] = [take_pointer(instruction, true)?, take_pointer(instruction, false)?];
    let bytes = instruction.read(U32)?;
    let has_policy = take_cache_hints(instruction);
    let mut rest = Vec::from_iter(std::iter::from_fn(|| instruction.operand().ok()));
    rest.truncate(rest.len().saturating_sub(usize::from(has_policy)));
    let bytes_read = match &rest[..] {
        [] => bytes.clone(),
        [ignores @ Operand::Register(register)] if register.cpp_type == PREDICATE.cpp => {
            format!("{} ? 0 : {bytes}", ignores.read(PREDICATE)?)
        }
        [count] => count.read(U32)?,
        _ => return Err("it has more operands than the supported form".into()),
    };
    Ok(format!(" __ptx_copy_async({to}, {from}, {bytes}, {bytes_read});"))
}

/// `cvta` and `isspacep`.
pub fn address(instruction: &mut Instruction<'_>) -> Lowered {
    let result = instruction.operand()?;
    let address = instruction.read(U64)?;
    if instruction.opcode == "isspacep" {
        let space = instruction.require(&["shared", "shared::cta", "global", "local"])?;
        return result.write(&format!("__ptx_is_{}({address})", space.trim_end_matches("::cta")));
    }
    instruction.require(&["u64"])?;
    result.write(&match (instruction.take("to"), take_space(instruction)) {
        (true, true) => format!("__cvta_generic_to_shared(__ptx_pointer<false>({address}))"),
        (false, true) => format!("__cvta_shared_to_generic({address})"),
        (_, false) => address,
    })
}

/// The instructions that only advise a cache.
pub fn hint(instruction: &mut Instruction<'_>) -> Lowered {
    while instruction.take_with(|word| (word != "tensormap").then_some(())).is_some() {}
    let first = instruction.operand()?;
    while instruction.operand().is_ok() {}
    if instruction.opcode == "createpolicy" { first.write("0") } else { Ok(String::new()) }
}

/// `fence` and `membar`.
pub fn fence(instruction: &mut Instruction<'_>) -> Lowered {
    instruction.take("gl");
    let ordering =
        take_ordering(instruction).unwrap_or_else(|| format!("__ptx_sc, {}", take_scope(instruction)));
    Ok(format!(" __ptx_fence({ordering});"))
}
