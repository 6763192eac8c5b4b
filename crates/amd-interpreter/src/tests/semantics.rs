//! Corners of the specification that are easy to get wrong, and that compiled kernels seldom reach.

use super::execute;
use crate::Processor::{self, Gfx942, Gfx1100};

/// `v1` of the first four lanes.
#[track_caller]
fn results(processor: Processor, lines: &str) -> [u32; 4] {
    let outcome = execute(processor, lines).unwrap();
    std::array::from_fn(|lane| outcome.vectors[1][lane])
}

#[track_caller]
fn result(processor: Processor, lines: &str) -> u32 {
    results(processor, lines)[0]
}

#[test]
fn negative_zero_is_the_minimum_of_the_zeros() {
    for operands in ["0, 0x80000000", "0x80000000, 0"] {
        assert_eq!(result(Gfx942, &format!("v_min_f32_e64 v1, {operands}")), 0x8000_0000);
        assert_eq!(result(Gfx942, &format!("v_max_f32_e64 v1, {operands}")), 0);
    }
}

#[test]
fn clamp_limits_a_half_and_saturates_an_integer() {
    assert_eq!(result(Gfx942, "v_add_f16_e64 v1, 2.0, 0.5 clamp"), 0x3c00);
    assert_eq!(result(Gfx942, "v_add_f16_e64 v1, v9, 0.5 clamp"), 0);
    assert_eq!(results(Gfx942, "v_sub_u16_e64 v1, 2, v0 clamp"), [2, 1, 0, 0]);
    assert_eq!(result(Gfx1100, "v_mov_b32_e32 v2, 0x7ff08001\nv_pk_sub_i16 v1, v2, 5 clamp"), 0x7ff0_8000);
}

#[test]
fn a_half_result_clears_the_other_half_only_on_gfx942() {
    assert_eq!(result(Gfx942, "v_mul_f16_e64 v1, 2.0, 0.5"), 0x3c00);
    assert_eq!(result(Gfx1100, "v_mul_f16_e64 v1, 2.0, 0.5"), 0x7ffb_3c00);
}

#[test]
fn a_packed_sum_takes_each_float_from_its_own_scalar_register() {
    let lines = "s_mov_b32 s2, 1.0\ns_mov_b32 s3, 4.0\nv_pk_add_f32 v[2:3], s[2:3], 0.5 op_sel_hi:[1,0]";
    let outcome = execute(Gfx942, lines).unwrap();
    assert_eq!([2, 3].map(|register| f32::from_bits(outcome.vectors[register][9])), [1.5, 4.5]);
}

#[test]
fn a_lane_whose_source_is_inactive_keeps_its_value_or_reads_zero() {
    let shift = "v_add_u32_e32 v2, 10, v0\nv_mov_b32_e32 v1, 7\ns_mov_b64 exec, 13
        v_mov_b32_dpp v1, v2 row_shr:1 row_mask:0xf bank_mask:0xf";
    assert_eq!(results(Gfx942, shift), [7, 7, 7, 12]);
    assert_eq!(results(Gfx942, &format!("{shift} bound_ctrl:1")), [0, 7, 0, 12]);
}

#[test]
fn both_halves_of_a_dual_instruction_read_before_either_writes() {
    let outcome =
        execute(Gfx1100, "v_mov_b32_e32 v1, 9\nv_dual_mov_b32 v1, v0 :: v_dual_mov_b32 v0, v1").unwrap();
    assert_eq!([outcome.vectors[0][3], outcome.vectors[1][3]], [9, 3]);
}

#[test]
fn shared_atomics_apply_lane_by_lane_and_the_processors_order_their_operands_differently() {
    let prepare = "v_mov_b32_e32 v2, 0\nv_add_u32_e32 v3, 1, v0";
    assert_eq!(
        results(Gfx942, &format!("{prepare}\nds_write_b32 v2, v2\nds_add_rtn_u32 v1, v2, v3")),
        [0, 1, 3, 6]
    );
    assert_eq!(
        results(Gfx942, &format!("{prepare}\nds_write_b32 v2, v2\nds_cmpst_rtn_b32 v1, v2, v0, v3")),
        [0, 1, 2, 3]
    );
    assert_eq!(
        results(Gfx1100, &format!("{prepare}\nds_store_b32 v2, v2\nds_cmpstore_rtn_b32 v1, v2, v3, v0")),
        [0, 1, 2, 3]
    );
}

#[test]
fn a_packed_atomic_adds_two_bfloats() {
    let lines = "v_mov_b32_e32 v2, 0\nglobal_store_dword v2, v2, s[0:1]\nv_mov_b32_e32 v1, 0x3f80bf00
        global_atomic_pk_add_bf16 v2, v1, s[0:1]";
    assert_eq!(execute(Gfx942, lines).unwrap().memory[0], 0x4280_c200);
}

#[test]
fn a_buffer_reads_zero_and_drops_stores_past_its_end() {
    let prepare = "s_mov_b32 s2, 8\ns_mov_b32 s3, 0x20000\nv_lshlrev_b32_e32 v2, 2, v0";
    assert_eq!(
        results(Gfx942, &format!("{prepare}\nbuffer_load_dword v1, v2, s[0:3], 0 offen")),
        [100, 101, 0, 0]
    );
    let outcome = execute(Gfx942, &format!("{prepare}\nbuffer_store_dword v0, v2, s[0:3], 0 offen")).unwrap();
    assert_eq!(outcome.memory[..4], [0, 1, 102, 103]);
}

#[test]
fn shared_memory_that_no_card_has_reads_zero() {
    assert_eq!(result(Gfx942, "v_mov_b32_e32 v2, 0xf00000\nds_write_b32 v2, v2\nds_read_b32 v1, v2"), 0);
}

#[test]
fn the_first_bits_of_two_over_pi_reduce_a_small_argument() {
    let outcome = execute(Gfx942, "v_trig_preop_f64 v[2:3], 1.0, 0").unwrap();
    let found = f64::from_bits(u64::from(outcome.vectors[3][0]) << 32 | u64::from(outcome.vectors[2][0]));
    // The instruction truncates, and the constant is rounded up.
    assert_eq!(found, std::f64::consts::FRAC_2_PI.next_down());
}

#[test]
fn the_mode_decides_whether_denormal_floats_are_flushed() {
    assert_eq!(result(Gfx1100, "v_add_f32_e64 v1, 3, 4"), 7);
    assert_eq!(result(Gfx1100, "s_denorm_mode 12\nv_add_f32_e64 v1, 3, 4"), 0);
}
