//! What the interpreter refuses, and what it poisons.

use super::{descriptor_words, execute, parse};
use crate::POISON;
use crate::Processor::{Gfx942, Gfx1100};

#[track_caller]
fn assert_fault(lines: &str, message: &str) {
    let fault = format!("{:#}", execute(Gfx1100, lines).expect_err("this should be a fault"));
    assert!(fault.contains(message), "`{message}` is not in: {fault}");
}

#[test]
fn an_unknown_instruction_is_a_fault() {
    for text in [
        "v_cubeid_f32 v1, v0, v0, v0",
        "s_wqm_b32 s2, s3",
        "ds_append v1",
        "global_atomic_csub_u32 v1, v0, v0, s[0:1] glc",
        "v_dual_mov_b32 v1, v0 :: v_dual_mul_dx9_zero_f32 v2, v0, v0",
    ] {
        assert_fault(text, "the instruction is not implemented");
    }
}

#[test]
fn an_unknown_modifier_or_operand_is_a_fault() {
    assert_fault("v_add_f32_e64 v1, v0, v0 mul:2", "the modifier `mul:2`");
    assert_fault("ds_store_b32 v0, v0 gds", "the modifier `gds`");
    assert_fault("v_mul_lo_u32 v1, v0, v0 clamp", "the modifier `clamp`");
    assert_fault("v_mov_b32_e32 v1, src_pops_exiting_wave_id", "the operand `src_pops_exiting_wave_id`");
    assert_fault("v_mov_b32_e32 v1, v0, v2", "the operand `v2`");
}

#[test]
fn a_register_that_the_kernel_did_not_ask_for_is_a_fault() {
    execute(Gfx1100, "v_mov_b32_e32 v31, 0").unwrap();
    assert_fault("v_mov_b32_e32 v32, 0", "outside the kernel's registers");
    assert_fault("s_mov_b32 m0, 31\nv_movrels_b32_e32 v1, v1", "outside the kernel's registers");
}

#[test]
fn an_access_that_ends_one_byte_outside_memory_is_a_fault() {
    // Lane 31 has the highest address.
    for (access, last_offset, memory) in [
        ("global_load_b32 v1, v0, s[0:1]", 221, "allocated memory"),
        ("global_store_b16 v0, v0, s[0:1]", 223, "allocated memory"),
        ("ds_load_b64 v[2:3], v0", 217, "256 bytes of shared memory"),
        ("scratch_store_b32 off, v0, off", 12, "16 bytes of private memory"),
    ] {
        execute(Gfx1100, &format!("{access} offset:{last_offset}")).unwrap();
        assert_fault(&format!("{access} offset:{}", last_offset + 1), &format!("are outside {memory}"));
    }
    assert_fault("global_load_b32 v1, v0, s[0:1] offset:-1", "outside allocated memory");
    assert_fault("s_load_b64 s[2:3], s[0:1], 0xfc", "outside allocated memory");
    assert_fault("v_mov_b32_e32 v1, 0x100\nglobal_atomic_add_u32 v1, v0, s[0:1]", "outside allocated memory");
}

#[test]
fn an_inactive_lane_accesses_nothing() {
    let lines = "v_lshlrev_b32_e32 v1, 20, v0\ns_mov_b32 exec_lo, 1\nglobal_store_b32 v1, v0, s[0:1]";
    assert_eq!(execute(Gfx1100, lines).unwrap().memory[..2], [0, 101]);
}

#[test]
fn a_misaligned_atomic_is_a_fault() {
    assert_fault("global_atomic_add_u32 v0, v0, s[0:1]", "not aligned");
}

#[test]
fn registers_and_memory_start_poisoned() {
    let lines = "v_mov_b32_e32 v1, s50\nds_read_b32 v2, v0\nscratch_load_dword v3, off, off";
    let outcome = execute(Gfx942, lines).unwrap();
    assert_eq!([1, 2, 3, 4].map(|register| outcome.vectors[register][0]), [POISON; 4]);
    assert!(f32::from_bits(POISON).is_nan() && half::f16::from_bits(POISON as u16).is_nan());
    assert_fault("global_load_b32 v1, v[2:3], off", "outside allocated memory");
}

#[test]
fn a_mode_that_is_not_implemented_is_a_fault() {
    assert_fault("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 2), 3", "only rounding to nearest");
    assert!(parse(descriptor_words(Gfx942), Gfx1100).unwrap_err().to_string().contains("64 lanes"));
}
