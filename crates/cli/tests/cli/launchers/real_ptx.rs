//! Launchers of published crates whose kernels have inline PTX or `wmma`, against host references.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use twinlane::{Buffer, Result, Stream, bf16, f16};
use twinlane_cudart::call;

use super::real::{assert_close, build_of, launcher, numbers};
use super::{check_every_way, function, load};

fn halves(count: usize, seed: usize) -> Vec<f16> {
    numbers(count, seed).into_iter().map(f16::from_f32).collect()
}

fn download_halves(stream: &Stream, buffer: &Buffer<f16>) -> Result<Vec<f32>> {
    Ok(stream.download(buffer)?.into_iter().map(f16::to_f32).collect())
}

/// A code of four bits for each index, with no short period.
fn nibble(index: usize) -> u8 {
    (index * 2_654_435_761 % 1_000_003 % 16) as u8
}

#[test]
#[ignore = "needs the crates"]
fn mistralrs_paged_attention_attends_over_scattered_blocks() -> Result<()> {
    #[rustfmt::skip]
    type Attend = unsafe extern "C" fn(
        *mut f16, *const f16, *const f16, *const f16, *const f32, i32, f32, f32, *const u32, *const u32,
        i32, i32, i32, i32, i32, i32, i32, i32, i32, *mut c_void, u32, *const f32, *const f32, *const f32,
    );
    // SAFETY: the type is the launcher's.
    let attend: Attend = unsafe {
        launcher("mistralrs-paged-attn-0.8.1/src/cuda/pagedattention_v1_f16.cu", "paged_attention_v1_f16")
    };
    /// Both heads share one head of keys and values.
    const HEADS: usize = 2;
    const SIZE: usize = 64;
    const BLOCK: usize = 16;
    /// A key is stored in pieces of so many numbers, each beside the same piece of the block's other keys.
    const PIECE: usize = 8;
    const SCALE: f32 = 0.5;
    const TABLES: [[u32; 3]; 2] = [[3, 0, 4], [2, 0, 0]];
    const LENGTHS: [u32; 2] = [37, 9];
    let queries = halves(TABLES.len() * HEADS * SIZE, 1);
    let [keys, values] = [2, 3].map(|seed| halves(5 * BLOCK * SIZE, seed));

    let mut expected = Vec::new();
    for (head, query) in queries.chunks(SIZE).enumerate() {
        let block_of = |token: usize| TABLES[head / HEADS][token / BLOCK] as usize * BLOCK * SIZE;
        let weight = |token: usize| {
            let key =
                |at: usize| keys[block_of(token) + (at / PIECE * BLOCK + token % BLOCK) * PIECE + at % PIECE];
            (SCALE * (0..SIZE).map(|at| query[at].to_f32() * key(at).to_f32()).sum::<f32>()).exp()
        };
        let weights: Vec<_> = (0..LENGTHS[head / HEADS] as usize).map(weight).collect();
        for at in 0..SIZE {
            let term =
                |(token, weight)| weight * values[block_of(token) + at * BLOCK + token % BLOCK].to_f32();
            expected.push(weights.iter().enumerate().map(term).sum::<f32>() / weights.iter().sum::<f32>());
        }
    }
    check_every_way(
        |stream| {
            let inputs = [stream.upload(&queries)?, stream.upload(&keys)?, stream.upload(&values)?];
            Ok((
                stream.alloc(queries.len())?,
                inputs,
                stream.upload(TABLES.as_flattened())?,
                stream.upload(&LENGTHS)?,
            ))
        },
        |stream, (out, [queries, keys, values], tables, lengths)| {
            call(stream, |call| {
                let [heads, size, block] = [HEADS, SIZE, BLOCK].map(|count| count as i32);
                // SAFETY: the sizes are the buffers', and the tables name blocks that the caches have.
                #[rustfmt::skip]
                unsafe {
                    attend(
                        call.write(out)?, call.read(queries)?, call.read(keys)?, call.read(values)?, null(), 1, SCALE, 1.0,
                        call.read(tables)?, call.read(lengths)?, block, LENGTHS[0] as i32, 2, heads, size, 3,
                        heads * size, block * size, block * size, null_mut(), 0, null(), null(), null(),
                    )
                };
                Ok(())
            })
        },
        |stream, (out, ..)| {
            assert_close(&download_halves(stream, out)?, &expected, 3e-3);
            Ok(())
        },
    )
}

/// The depth is split among blocks, and each of those waits for a later one.
#[test]
#[ignore = "needs the crates"]
fn mistralrs_marlin_repacks_and_multiplies_four_bit_weights() -> Result<()> {
    type Repack = unsafe extern "C" fn(*const u32, *const u32, *mut u32, i32, i32, i32, i64);
    type Multiply = unsafe extern "C" fn(
        *const f16,
        *const u32,
        *const f16,
        *const u32,
        *mut f16,
        i32,
        i32,
        i32,
        *mut u32,
        i32,
        i64,
    );
    // The launcher always asks for 96 KiB, though it chooses its tiles by what the device has.
    let mut build = build_of("mistralrs-quant-0.8.1/kernels/marlin/marlin_matmul_f16.cu");
    build.define("TWINLANE_CLAMP_SHARED_MEMORY", "1");
    // SAFETY: the types are the launchers'.
    let (repack, multiply): (Repack, Multiply) = unsafe {
        (
            launcher("mistralrs-quant-0.8.1/kernels/marlin/marlin_repack.cu", "gptq_marlin_repack"),
            function(load(&build), "marlin_gptq_4bit_f16"),
        )
    };
    const ROWS: usize = 11;
    const COLUMNS: usize = 128;
    const DEPTH: usize = 384;
    const GROUP: usize = 128;
    let inputs = halves(ROWS * DEPTH, 1);
    let scales: Vec<_> =
        halves(DEPTH / GROUP * COLUMNS, 2).iter().map(|&scale| scale / f16::from_f32(8.0)).collect();
    // A word has eight codes of one column.
    let word = |at: usize| {
        let code = |k: usize| u32::from(nibble((at / COLUMNS * 8 + k) * COLUMNS + at % COLUMNS)) << (4 * k);
        (0..8).map(code).sum()
    };
    let packed: Vec<u32> = (0..DEPTH / 8 * COLUMNS).map(word).collect();
    let order: Vec<_> = (0..DEPTH as u32).collect();
    // The kernel takes each 64 scales as a transposed square.
    let marlin_scales: Vec<_> =
        (0..scales.len()).map(|at| scales[at / 64 * 64 + at % 8 * 8 + at / 8 % 8]).collect();
    let product = |at: usize| {
        let (row, column) = (at / COLUMNS, at % COLUMNS);
        let weight = |k: usize| {
            (f32::from(nibble(k * COLUMNS + column)) - 8.0) * scales[k / GROUP * COLUMNS + column].to_f32()
        };
        (0..DEPTH).map(|k| inputs[row * DEPTH + k].to_f32() * weight(k)).sum()
    };
    let expected: Vec<f32> = (0..ROWS * COLUMNS).map(product).collect();
    check_every_way(
        |stream| {
            let words = [
                stream.upload(&packed)?,
                stream.upload(&order)?,
                stream.alloc(packed.len())?,
                stream.zeros(COLUMNS)?,
            ];
            Ok((
                stream.alloc(expected.len())?,
                stream.upload(&inputs)?,
                stream.upload(&marlin_scales)?,
                words,
            ))
        },
        |stream, (out, inputs, scales, [packed, order, weights, locks])| {
            call(stream, |call| {
                let [rows, depth, columns, group] = [ROWS, DEPTH, COLUMNS, GROUP].map(|count| count as i32);
                let (out, weights, locks) = (call.write(out)?, call.write(weights)?, call.write(locks)?);
                // SAFETY: the sizes are the buffers'.
                unsafe {
                    repack(call.read(packed)?, call.read(order)?, weights, depth, columns, 4, 0);
                    multiply(
                        call.read(inputs)?,
                        weights,
                        call.read(scales)?,
                        null(),
                        out,
                        rows,
                        depth,
                        columns,
                        locks,
                        group,
                        0,
                    );
                }
                Ok(())
            })
        },
        |stream, (out, ..)| {
            assert_close(&download_halves(stream, out)?, &expected, 0.04);
            Ok(())
        },
    )
}

#[test]
#[ignore = "needs the crates"]
fn candle_mmq_multiplies_quantized_weights_with_mma() -> Result<()> {
    type Quantize = unsafe extern "C" fn(
        *const f32,
        *const i32,
        *mut u8,
        i32,
        i64,
        i64,
        i64,
        i64,
        i64,
        i64,
        i64,
        i64,
        *mut c_void,
    );
    type Multiply = unsafe extern "C" fn(
        *mut f32,
        *const u8,
        *const u8,
        *mut f32,
        i64,
        i64,
        i64,
        i64,
        i64,
        i32,
        i32,
        i64,
        i32,
        *mut c_void,
    );
    // SAFETY: the types are the launchers'.
    let (quantize, multiply): (Quantize, Multiply) = unsafe {
        (
            launcher("candle-kernels-0.11.1/src/mmq_gguf/mmq_quantize.cu", "launch_mmq_quantize_q8_1_DS4"),
            launcher("candle-kernels-0.11.1/src/mmq_gguf/mmq_instance_q4_0.cu", "launch_mmq_gguf_q4_0"),
        )
    };
    const TOKENS: usize = 7;
    const OUTPUTS: usize = 40;
    const DEPTH: usize = 512;
    /// A block of Q4_0 is a scale and then 16 bytes, whose low halves come before their high halves.
    const BLOCK: usize = 32;
    /// The launcher is told of an Ada card with two multiprocessors, which split the depth.
    const ARCHITECTURE: i32 = 890;
    const MULTIPROCESSORS: usize = 2;
    const TILE: usize = 128;
    let inputs = numbers(TOKENS * DEPTH, 1);
    let scales: Vec<_> =
        halves(OUTPUTS * DEPTH / BLOCK, 2).iter().map(|&scale| scale / f16::from_f32(8.0)).collect();
    let mut weights = Vec::new();
    for (block, scale) in scales.iter().enumerate() {
        weights.extend(scale.to_le_bytes());
        weights.extend((block * BLOCK..).take(BLOCK / 2).map(|at| nibble(at) | nibble(at + BLOCK / 2) << 4));
    }
    let product = |at: usize| {
        let weight = |index: usize| (f32::from(nibble(index)) - 8.0) * scales[index / BLOCK].to_f32();
        (0..DEPTH).map(|k| inputs[at / OUTPUTS * DEPTH + k] * weight(at % OUTPUTS * DEPTH + k)).sum()
    };
    let expected: Vec<f32> = (0..TOKENS * OUTPUTS).map(product).collect();
    check_every_way(
        |stream| {
            let floats = [
                stream.alloc(expected.len())?,
                stream.upload(&inputs)?,
                stream.alloc(MULTIPROCESSORS * TILE * TILE)?,
            ];
            // The kernel reads whole tiles of the quantized inputs, each number of which takes 9 / 8 bytes.
            Ok((floats, stream.upload(&weights)?, stream.zeros::<u8>(TILE * DEPTH * 9 / 8)?))
        },
        |stream, ([out, inputs, partial_sums], weights, quantized)| {
            call(stream, |call| {
                let [tokens, outputs, depth, block] =
                    [TOKENS, OUTPUTS, DEPTH, BLOCK].map(|count| count as i64);
                let quantized = call.write(quantized)?;
                // SAFETY: the sizes are the buffers'.
                #[rustfmt::skip]
                unsafe {
                    quantize(call.read(inputs)?, null(), quantized, 0, depth, depth, 0, 0, depth, tokens, 1, 1, null_mut());
                    multiply(
                        call.write(partial_sums)?, call.read(weights)?, quantized, call.write(out)?, depth, outputs, tokens,
                        depth / block, outputs, ARCHITECTURE, MULTIPROCESSORS as i32, 48 << 10, 32, null_mut(),
                    );
                };
                Ok(())
            })
        },
        |stream, ([out, ..], ..)| {
            // The inputs are rounded to 8 bits.
            assert_close(&stream.download(out)?, &expected, 0.1);
            Ok(())
        },
    )
}

/// With halves this launcher is wrong on every GPU, since it stores the bits of each result as a number.
#[test]
#[ignore = "needs the crates"]
fn candle_multiplies_tokens_by_their_experts_with_wmma() -> Result<()> {
    #[rustfmt::skip]
    type Multiply = unsafe extern "C" fn(
        *const bf16, *const bf16, *const i32, *const i32, *const f32, *mut bf16, *mut i32, *mut i32,
        i32, i32, i32, i32, i32, i32, bool, *mut c_void,
    );
    // SAFETY: the type is the launcher's.
    let multiply: Multiply =
        unsafe { launcher("candle-kernels-0.11.1/src/moe/moe_wmma.cu", "moe_gemm_wmma") };
    const EXPERTS: usize = 3;
    const TOKENS: usize = 13;
    const OUTPUTS: usize = 40;
    const DEPTH: usize = 48;
    let [inputs, weights] = [TOKENS, EXPERTS * OUTPUTS]
        .map(|rows| numbers(rows * DEPTH, rows).into_iter().map(bf16::from_f32).collect::<Vec<_>>());
    let expert_of = |token: i32| token * token % 5 % EXPERTS as i32;
    let mut sorted_tokens: Vec<_> = (0..TOKENS as i32).collect();
    sorted_tokens.sort_by_key(|&token| expert_of(token));
    let experts: Vec<_> = sorted_tokens.iter().copied().map(expert_of).collect();
    let product = |at: usize| {
        let row = expert_of((at / OUTPUTS) as i32) as usize * OUTPUTS + at % OUTPUTS;
        (0..DEPTH)
            .map(|k| inputs[at / OUTPUTS * DEPTH + k].to_f32() * weights[row * DEPTH + k].to_f32())
            .sum()
    };
    let expected: Vec<f32> = (0..TOKENS * OUTPUTS).map(product).collect();
    check_every_way(
        |stream| {
            let numbers = [stream.alloc(expected.len())?, stream.upload(&inputs)?, stream.upload(&weights)?];
            let scratch = [stream.alloc(EXPERTS)?, stream.alloc(EXPERTS + 1)?];
            Ok((numbers, stream.upload(&sorted_tokens)?, stream.upload(&experts)?, scratch))
        },
        |stream, ([out, inputs, weights], tokens, experts, [counts, offsets])| {
            call(stream, |call| {
                // SAFETY: the sizes are the buffers'.
                #[rustfmt::skip]
                unsafe {
                    multiply(
                        call.read(inputs)?, call.read(weights)?, call.read(tokens)?, call.read(experts)?, null(),
                        call.write(out)?, call.write(counts)?, call.write(offsets)?,
                        EXPERTS as i32, 1, TOKENS as i32, OUTPUTS as i32, DEPTH as i32, 1, false, null_mut(),
                    )
                };
                Ok(())
            })
        },
        |stream, ([out, ..], ..)| {
            let found: Vec<_> = stream.download(out)?.into_iter().map(bf16::to_f32).collect();
            assert_close(&found, &expected, 0.07);
            Ok(())
        },
    )
}
