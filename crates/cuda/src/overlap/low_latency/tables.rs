//! Lets a kernel read its tables before it waits.
//!
//! A *table* is memory that all threads read at the same addresses, such as a tensor's sizes and strides. The address of a
//! load from a table is computed from parameters alone. The runtime is told those parameters, and uses this form only
//! where no earlier launch of the graph writes their memory.
//!
//! A pointer that the kernel also indexes or writes through is usually a parent's output, which would rule the form out.
//! So a load counts only if one of its parameters is used for no other kind of access.

use std::collections::HashMap;

use super::super::Kernel;
use super::super::flow::Instruction;
use super::super::own_wait::is_harmless;
use super::super::wait::{ARITHMETIC, is_counter, trigger, wait};
use crate::ptx::Edit;

/// What a value is computed from: one bit for each parameter, and [`NOT_A_PARAMETER`].
type Sources = u64;

/// Stands for all else, such as a thread's index or a loaded value.
const NOT_A_PARAMETER: Sources = 1 << 63;

pub(super) struct Tables {
    /// One bit for each parameter that the address of a load from a table is computed from.
    pub parameters: u64,
    /// The offsets of the instructions that a wait must come before.
    waits: Vec<usize>,
}

/// `None` if the kernel reads no table before its first other access.
pub(super) fn find(kernel: &Kernel<'_, '_>, instructions: &[Instruction<'_>]) -> Option<Tables> {
    let sources = sources_by_name(kernel, instructions);
    let address_of = |instruction: &Instruction<'_>| union(&sources, instruction.address());
    let is_uniform_load = |instruction: &Instruction<'_>| {
        instruction.opcode == "ld"
            && instruction.has(".global")
            && instruction.is_weak()
            && address_of(instruction) & NOT_A_PARAMETER == 0
    };
    let mut used_otherwise = 0;
    for instruction in instructions {
        if !instruction.has(".param") && !is_uniform_load(instruction) {
            used_otherwise |= address_of(instruction);
        }
    }
    let is_table_load =
        |load: &Instruction<'_>| is_uniform_load(load) && address_of(load) & !used_otherwise != 0;

    // Each path from the entry is followed up to its first instruction that must wait.
    let mut tables = Tables { parameters: 0, waits: Vec::new() };
    let mut is_visited = vec![false; instructions.len()];
    let mut unvisited = vec![0];
    while let Some(index) = unvisited.pop() {
        if std::mem::replace(&mut is_visited[index], true) {
            continue;
        }
        let instruction = &instructions[index];
        if is_table_load(instruction) {
            tables.parameters |= address_of(instruction);
        } else if !may_always_run_early(instruction) {
            tables.waits.push(instruction.start);
            continue;
        }
        unvisited.extend(&instruction.successors);
    }
    (tables.parameters != 0).then_some(tables)
}

fn may_always_run_early(instruction: &Instruction<'_>) -> bool {
    match instruction.opcode {
        "ld" | "st" => [".param", ".local", ".shared"].iter().any(|space| instruction.has(space)),
        opcode => is_harmless(opcode) && !instruction.operands.iter().any(|token| is_counter(token.text)),
    }
}

impl Tables {
    /// The trigger comes first, so that a child works out its indices while this kernel works out its own.
    ///
    /// A run of such kernels can then be resident behind a slow one. The run ends at the first kernel with no table.
    pub fn insertions(&self, kernel: &Kernel<'_, '_>) -> Vec<Edit> {
        let mut edits = vec![Edit::insert(kernel.body_start, format!("\t{}", trigger("")))];
        edits.extend(self.waits.iter().map(|&offset| Edit::insert(offset, wait("", false))));
        edits
    }
}

/// A register counts as computed from all that any instruction assigns to it, wherever that instruction is.
fn sources_by_name<'a>(
    kernel: &Kernel<'_, 'a>,
    instructions: &[Instruction<'a>],
) -> HashMap<&'a str, Sources> {
    let mut sources: HashMap<_, _> =
        instructions.iter().flat_map(Instruction::results).map(|name| (name, 0)).collect();
    for (index, parameter) in kernel.parameters().take(NOT_A_PARAMETER.ilog2() as usize).enumerate() {
        sources.extend(parameter.iter().rfind(|token| token.is_name()).map(|name| (name.text, 1 << index)));
    }
    let mut has_grown = true;
    while std::mem::take(&mut has_grown) {
        for instruction in instructions {
            let is_computed = ARITHMETIC.contains(&instruction.opcode)
                || instruction.opcode == "ld" && instruction.has(".param");
            let added = if is_computed { union(&sources, instruction.inputs()) } else { NOT_A_PARAMETER };
            for result in instruction.results() {
                let known = sources.entry(result).or_default();
                has_grown |= added & !*known != 0;
                *known |= added;
            }
        }
    }
    sources
}

/// A name that nothing assigns is a special register or a variable.
fn union<'a>(sources: &HashMap<&str, Sources>, names: impl Iterator<Item = &'a str>) -> Sources {
    names.fold(0, |all, name| all | sources.get(name).unwrap_or(&NOT_A_PARAMETER))
}
