//! Lets each block of a kernel run as several smaller blocks, which spreads a small grid over more multiprocessors.
//!
//! The parts of a block lie along the grid's z axis, and the kernel is given the indices and sizes of the whole block.
//! Warps stay whole. So a kernel can be split if nothing connects the warps of a block.

use super::super::Kernel;
use super::super::flow::Instruction;
use super::super::own_wait::is_harmless;
use crate::ptx::Edit;

/// Of the instructions that never write global memory, those that order one warp's work against another's.
const SYNCHRONIZING: [&str; 5] = ["bar", "barrier", "fence", "mbarrier", "membar"];
/// The prefixes of the special registers that would tell a part from a block, and have no replacement.
const UNREPLACED: [&str; 5] = ["%cluster", "%envreg", "%nclusterid", "%smid", "%warpid"];

/// A special register, its component, and the register that stands in for the two.
const REPLACEMENTS: [[&str; 3]; 4] = [
    ["%tid", ".x", "%tl_thread"],
    ["%ntid", ".x", "%tl_threads"],
    ["%ctaid", ".z", "%tl_block"],
    ["%nctaid", ".z", "%tl_blocks"],
];

const PROLOGUE: &str = "
	.reg .b32 %tl_thread, %tl_threads, %tl_block, %tl_blocks;
	mov.u32 %tl_thread, %tid.x;
	mov.u32 %tl_threads, %ntid.x;
	mov.u32 %tl_block, %ctaid.z;
	mov.u32 %tl_blocks, %nctaid.z;
	mad.lo.u32 %tl_thread, %tl_block, %tl_threads, %tl_thread;
	mul.lo.u32 %tl_threads, %tl_blocks, %tl_threads;
	mov.u32 %tl_block, 0;
	mov.u32 %tl_blocks, 1;
";

/// `None` if the kernel cannot be split.
pub(super) fn edits(kernel: &Kernel<'_, '_>, instructions: &[Instruction<'_>]) -> Option<Vec<Edit>> {
    let has_fixed_shape =
        kernel.head.iter().any(|token| token.text == ".reqntid" || token.text.ends_with("cluster"));
    if has_fixed_shape || !instructions.iter().all(involves_one_warp) {
        return None;
    }
    let mut edits = vec![Edit::insert(kernel.body_start, PROLOGUE.to_owned())];
    for instruction in instructions {
        for (index, token) in instruction.operands.iter().enumerate() {
            let Some([_, replaced, register]) = REPLACEMENTS.iter().find(|[name, ..]| *name == token.text)
            else {
                continue;
            };
            let component =
                instruction.operands.get(index + 1).filter(|next| matches!(next.text, ".x" | ".y" | ".z"))?;
            if component.text == *replaced {
                edits.extend([Edit::replace(token, register), Edit::replace(component, "")]);
            }
        }
    }
    Some(edits)
}

/// Atomics and volatile accesses are left out, since a warp may spin on one until another warp of its block has run.
fn involves_one_warp(instruction: &Instruction<'_>) -> bool {
    let is_known = match instruction.opcode {
        "ld" | "st" => instruction.is_weak(),
        "exit" | "ret" | "trap" => true,
        opcode => is_harmless(opcode) && !SYNCHRONIZING.contains(&opcode),
    };
    let is_unreplaced = |name: &str| UNREPLACED.iter().any(|prefix| name.starts_with(prefix));
    is_known
        && !instruction.modifiers.iter().any(|modifier| modifier.starts_with(".shared"))
        && !instruction.operands.iter().any(|token| is_unreplaced(token.text))
}
