//! Launchers of published crates, unchanged, against host references.
//!
//! `TWINLANE_TEST_CRATES` is a folder that holds each crate as `NAME-VERSION`. The matrix job `launchers` fetches them.

use std::env;
use std::ffi::c_void;
use std::path::PathBuf;
use std::ptr::null_mut;

use twinlane::{Buffer, Result, f16};
use twinlane_build::Build;
use twinlane_cudart::call;

use super::{check_every_way, function, load};

/// # Safety
///
/// `F` is the launcher's type.
pub unsafe fn launcher<F: Copy>(file: &str, name: &str) -> F {
    // SAFETY: the caller's.
    unsafe { function(load(&build_of(file)), name) }
}

pub fn build_of(file: &str) -> Build {
    let crates = PathBuf::from(env::var_os("TWINLANE_TEST_CRATES").expect("set TWINLANE_TEST_CRATES"));
    let mut build = Build::new();
    build.file(crates.join(file));
    build
}

/// Numbers from -1 to 1 that do not repeat soon.
pub fn numbers(count: usize, seed: usize) -> Vec<f32> {
    (0..count).map(|index| ((index * 7919 + seed * 104_729) % 2003) as f32 / 1001.0 - 1.0).collect()
}

#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(found.len(), expected.len());
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= tolerance, "element {index} is {found}, not {expected}");
    }
}

#[test]
#[ignore = "needs the crates"]
fn candle_rotary_rotates_half_queries_and_keys() -> Result<()> {
    type Rotary = unsafe extern "C" fn(
        *mut f16,
        *mut f16,
        *const f16,
        *const f16,
        i32,
        i32,
        i64,
        i32,
        i32,
        i32,
        i64,
        i64,
        u32,
    );
    // SAFETY: the type is the launcher's.
    let rotary: Rotary = unsafe { launcher("candle-rotary-0.0.1/kernels/rotary.cu", "rotary_embedding") };
    const TOKENS: usize = 5;
    const HEAD_SIZE: usize = 16;
    const PAIRS: usize = HEAD_SIZE / 2;
    const HEADS: [usize; 2] = [4, 2];
    let halves = |count, seed| numbers(count, seed).into_iter().map(f16::from_f32).collect::<Vec<_>>();
    let inputs = HEADS.map(|heads| halves(TOKENS * heads * HEAD_SIZE, heads));
    let cosines = halves(TOKENS * PAIRS, 5);
    let sines = halves(TOKENS * PAIRS, 6);
    let rotated = |input: &[f16], heads: usize| {
        let element = |index: usize| {
            let angle = index / (heads * HEAD_SIZE) * PAIRS + index % PAIRS;
            let partner =
                if index % HEAD_SIZE < PAIRS { -input[index + PAIRS] } else { input[index - PAIRS] };
            input[index].to_f32() * cosines[angle].to_f32() + partner.to_f32() * sines[angle].to_f32()
        };
        (0..input.len()).map(element).collect::<Vec<_>>()
    };
    check_every_way(
        |stream| {
            Ok([
                stream.upload(&inputs[0])?,
                stream.upload(&inputs[1])?,
                stream.upload(&cosines)?,
                stream.upload(&sines)?,
            ])
        },
        |stream, [query, key, cosines, sines]| {
            let [heads, key_heads] = HEADS.map(|heads| heads as i32);
            let [stride, key_stride] = HEADS.map(|heads| (heads * HEAD_SIZE) as i64);
            call(stream, |call| {
                let query = call.write(query)?;
                let key = call.write(key)?;
                let cosines = call.read(cosines)?;
                let sines = call.read(sines)?;
                // SAFETY: the sizes are the buffers'.
                unsafe {
                    rotary(
                        query,
                        key,
                        cosines,
                        sines,
                        1,
                        HEAD_SIZE as i32,
                        TOKENS as i64,
                        PAIRS as i32,
                        heads,
                        key_heads,
                        stride,
                        key_stride,
                        0,
                    )
                };
                Ok(())
            })
        },
        |stream, buffers| {
            for ((buffer, input), heads) in buffers.iter().zip(&inputs).zip(HEADS) {
                let found: Vec<_> = stream.download(buffer)?.into_iter().map(f16::to_f32).collect();
                assert_close(&found, &rotated(input, heads), 2e-3);
            }
            Ok(())
        },
    )
}

#[test]
#[ignore = "needs the crates"]
fn mistralrs_quant_dequantizes_four_bit_weights() -> Result<()> {
    type Dequantize = unsafe extern "C" fn(*const u8, *const f32, *const f32, *mut f32, i32, i32);
    // SAFETY: the type is the launcher's.
    let dequantize: Dequantize =
        unsafe { launcher("mistralrs-quant-0.8.1/kernels/hqq/hqq.cu", "dequantize_4bit_u8_kernel_f32") };
    const ROWS: usize = 9;
    const COLUMNS: usize = 40;
    let packed: Vec<_> = (0..ROWS * COLUMNS).map(|index| (index * 37) as u8).collect();
    let scales = numbers(COLUMNS, 1);
    let zeros = numbers(COLUMNS, 2);
    let codes = packed.iter().map(|byte| byte >> 4).chain(packed.iter().map(|byte| byte & 15));
    let weight =
        |(index, code): (usize, u8)| (f32::from(code) - zeros[index % COLUMNS]) * scales[index % COLUMNS];
    let expected: Vec<_> = codes.enumerate().map(weight).collect();
    check_every_way(
        |stream| {
            Ok((
                stream.upload(&packed)?,
                stream.upload(&scales)?,
                stream.upload(&zeros)?,
                stream.alloc(expected.len())?,
            ))
        },
        |stream, (packed, scales, zeros, weights)| {
            call(stream, |call| {
                let weights = call.write(weights)?;
                // SAFETY: the sizes are the buffers', and the kernel writes only the weights.
                unsafe {
                    dequantize(
                        call.read(packed)?,
                        call.read(scales)?,
                        call.read(zeros)?,
                        weights,
                        ROWS as i32,
                        COLUMNS as i32,
                    )
                };
                Ok(())
            })
        },
        |stream, (.., weights)| {
            assert_close(&stream.download(weights)?, &expected, 1e-5);
            Ok(())
        },
    )
}

#[test]
#[ignore = "needs the crates"]
fn mistralrs_core_sorts_rows() -> Result<()> {
    type Sort = unsafe extern "C" fn(*const f32, *mut u32, i32, i32, bool, i64);
    // SAFETY: the type is the launcher's.
    let sort: Sort = unsafe { launcher("mistralrs-core-0.8.1/src/cuda/sort.cu", "asort_asc_f32") };
    const COLUMNS: usize = 13;
    let values = numbers(2 * COLUMNS, 3);
    let mut expected = Vec::new();
    for row in values.chunks(COLUMNS) {
        let mut order: Vec<_> = (0..COLUMNS as u32).collect();
        order.sort_by(|&a, &b| row[a as usize].total_cmp(&row[b as usize]));
        expected.extend(order);
    }
    check_every_way(
        |stream| Ok((stream.upload(&values)?, stream.alloc(values.len())?)),
        |stream, (values, order)| {
            call(stream, |call| {
                // SAFETY: both buffers have two rows.
                unsafe { sort(call.read(values)?, call.write(order)?, 2, COLUMNS as i32, false, 0) };
                Ok(())
            })
        },
        |stream, (_, order)| {
            assert_eq!(stream.download(order)?, expected);
            Ok(())
        },
    )
}

#[test]
#[ignore = "needs the crates"]
fn mistralrs_paged_attention_copies_blocks_through_tables() -> Result<()> {
    type CopyBlocks = unsafe extern "C" fn(*const u64, *const u64, *const i64, i32, i32, i32, i32, i64);
    // SAFETY: the type is the launcher's.
    let copy_blocks: CopyBlocks =
        unsafe { launcher("mistralrs-paged-attn-0.8.1/src/cuda/copy_blocks_kernel.cu", "copy_blocks_f32") };
    const BLOCK: usize = 24;
    struct Buffers {
        /// The keys of two layers, and then their values.
        caches: Vec<Buffer<f32>>,
        addresses: Buffer<u64>,
        mapping: Buffer<i64>,
    }
    check_every_way(
        |stream| {
            let caches =
                (0..4).map(|cache| stream.upload(&numbers(4 * BLOCK, cache))).collect::<Result<Vec<_>>>()?;
            let addresses = caches.iter().map(Buffer::address).collect::<Result<Vec<_>>>()?;
            Ok(Buffers {
                caches,
                addresses: stream.upload(&addresses)?,
                mapping: stream.upload(&[0, 2, 3, 1])?,
            })
        },
        |stream, Buffers { caches, addresses, mapping }| {
            call(stream, |call| {
                for cache in caches {
                    call.write(cache)?;
                }
                let keys = call.read(&addresses.slice(..2)?)?;
                let values = call.read(&addresses.slice(2..)?)?;
                // SAFETY: the tables hold two layers, and the mapping two pairs of blocks that the caches have.
                unsafe {
                    copy_blocks(keys, values, call.read(mapping)?, 2, 2, BLOCK as i32, BLOCK as i32, 0)
                };
                Ok(())
            })
        },
        |stream, buffers| {
            for (index, cache) in buffers.caches.iter().enumerate() {
                let mut expected = numbers(4 * BLOCK, index);
                expected.copy_within(..BLOCK, 2 * BLOCK);
                expected.copy_within(3 * BLOCK.., BLOCK);
                assert_eq!(stream.download(cache)?, expected);
            }
            Ok(())
        },
    )
}

#[test]
#[ignore = "needs the crates"]
fn candle_aligns_tokens_to_blocks_of_experts() -> Result<()> {
    type Align = unsafe extern "C" fn(
        *const i32,
        *mut i32,
        *mut i32,
        *mut i32,
        *mut i32,
        i32,
        i32,
        i32,
        i32,
        *mut c_void,
    ) -> i32;
    // SAFETY: the type is the launcher's.
    let align: Align =
        unsafe { launcher("candle-kernels-0.11.1/src/moe/moe_align.cu", "candle_launch_moe_align") };
    const EXPERTS: i32 = 5;
    const BLOCK: usize = 4;
    const TOKENS: i32 = 23;
    const PADDED: usize = 40;
    let chosen: Vec<_> = (0..TOKENS).map(|token| token * token % 7 % EXPERTS).collect();
    let mut tokens_by_expert = Vec::new();
    let mut expert_of_block = Vec::new();
    for expert in 0..EXPERTS {
        let mut tokens: Vec<_> = (0..TOKENS).filter(|&token| chosen[token as usize] == expert).collect();
        tokens.resize(tokens.len().next_multiple_of(BLOCK), TOKENS);
        expert_of_block.extend(vec![expert; tokens.len() / BLOCK]);
        tokens_by_expert.push(tokens);
    }
    let total = (expert_of_block.len() * BLOCK) as i32;
    expert_of_block.resize(PADDED / BLOCK, -1);
    check_every_way(
        |stream| {
            let sums = stream.alloc(EXPERTS as usize + 1)?;
            Ok([
                stream.upload(&chosen)?,
                stream.alloc(PADDED)?,
                stream.alloc(PADDED / BLOCK)?,
                stream.alloc(1)?,
                sums,
            ])
        },
        |stream, [chosen, sorted, experts, total, sums]| {
            call(stream, |call| {
                let chosen = call.read(chosen)?;
                let sorted = call.write(sorted)?;
                let experts = call.write(experts)?;
                let total = call.write(total)?;
                let sums = call.write(sums)?;
                // SAFETY: the sizes are the buffers'.
                let status = unsafe {
                    align(
                        chosen,
                        sorted,
                        experts,
                        total,
                        sums,
                        EXPERTS,
                        BLOCK as i32,
                        TOKENS,
                        PADDED as i32,
                        null_mut(),
                    )
                };
                assert_eq!(status, 0);
                Ok(())
            })
        },
        |stream, [_, sorted, experts, found_total, _]| {
            assert_eq!(stream.download(found_total)?, [total]);
            assert_eq!(stream.download(experts)?, expert_of_block);
            // Atomics decide the order of one expert's tokens.
            let mut sorted = stream.download(sorted)?.into_iter();
            for expected in &tokens_by_expert {
                let mut found: Vec<_> = sorted.by_ref().take(expected.len()).collect();
                found.sort();
                assert_eq!(found, *expected);
            }
            Ok(())
        },
    )
}
