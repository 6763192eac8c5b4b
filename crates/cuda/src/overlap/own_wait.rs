//! Completes the waits of a kernel that has a `griddepcontrol.wait` of its own.
//!
//! Such a kernel vouches for one thing: what it loads on the way to its wait is not being written. The runtime sees to
//! the rest. It follows every path from the kernel's entry to a wait, and adds a wait before:
//!
//! - The first instruction from which no wait can be reached. So a thread that skips the kernel's wait has an ordinary
//!   launch's order. No thread ends without a wait, which keeps the order along a chain of kernels transitive.
//! - A write outside the block's own memory. The allocator may have given the kernel an output that a parent still reads.
//! - A non-coherent load. The compiler takes such data for constant, and may have moved the load above the wait.
//! - A call, and any instruction that is not known to be none of those.
//!
//! A second wait returns at once, so it does no harm where a path that has waited joins one that has not.

use super::flow::{self, Instruction};
use super::wait::{ARITHMETIC, trigger, wait};
use crate::ptx::Edit;

/// With [`ARITHMETIC`], the instructions that never write global memory.
const HARMLESS: [&str; 39] = [
    "activemask",
    "addc",
    "bar",
    "barrier",
    "bfind",
    "bra",
    "brev",
    "clz",
    "copysign",
    "cos",
    "createpolicy",
    "ex2",
    "fence",
    "griddepcontrol",
    "isspacep",
    "ldmatrix",
    "lg2",
    "madc",
    "match",
    "mbarrier",
    "membar",
    "mma",
    "nanosleep",
    "popc",
    "prefetch",
    "prefetchu",
    "prmt",
    "rcp",
    "redux",
    "rsqrt",
    "set",
    "shf",
    "shfl",
    "sin",
    "slct",
    "sqrt",
    "subc",
    "tanh",
    "vote",
];

pub(super) fn is_harmless(opcode: &str) -> bool {
    ARITHMETIC.contains(&opcode) || HARMLESS.contains(&opcode)
}

pub(super) fn is_wait(instruction: &Instruction<'_>) -> bool {
    instruction.opcode == "griddepcontrol" && instruction.has(".wait")
}

pub(super) fn is_trigger(instruction: &Instruction<'_>) -> bool {
    instruction.opcode == "griddepcontrol" && instruction.has(".launch_dependents")
}

/// The insertions for one kernel. With `adds_triggers`, a trigger follows each wait.
pub(super) fn insertions(instructions: &[Instruction<'_>], adds_triggers: bool) -> Vec<Edit> {
    let mut edits = Vec::new();
    for own in instructions.iter().filter(|instruction| adds_triggers && is_wait(instruction)) {
        edits.push(Edit::insert(own.end, format!("\n\t{}", trigger(&own.guard))));
    }

    let reaches_wait = flow::reaches(instructions, is_wait);
    let mut is_visited = vec![false; instructions.len()];
    // The instructions that a thread can come to without having waited.
    let mut unvisited = vec![0];
    while let Some(index) = unvisited.pop() {
        let instruction = &instructions[index];
        if is_visited[index] || is_wait(instruction) && instruction.guard.is_empty() {
            continue;
        }
        is_visited[index] = true;
        if reaches_wait[index] && instruction.ends_thread() {
            // The instruction is guarded, and only the threads that end here wait.
            edits.push(Edit::insert(instruction.start, wait(&instruction.guard, adds_triggers)));
        } else if !reaches_wait[index] || !may_run_early(instruction) {
            edits.push(Edit::insert(instruction.start, wait("", adds_triggers)));
            continue;
        }
        unvisited.extend(&instruction.successors);
    }
    edits
}

fn may_run_early(instruction: &Instruction<'_>) -> bool {
    // A copy names its destination first.
    let space = instruction
        .modifiers
        .iter()
        .find(|word| word.starts_with(".shared") || matches!(**word, ".global" | ".local"));
    let writes_own_memory = space.is_some_and(|&space| space != ".global");
    match instruction.opcode {
        "ld" => !instruction.has(".nc"),
        "st" | "atom" | "red" => writes_own_memory,
        "cp" => writes_own_memory || space.is_none() || instruction.has(".prefetch"),
        opcode => is_harmless(opcode),
    }
}
