//! Other people's kernels: those of the crate candle-kernels 0.11.1, compiled unchanged.
//!
//! `TWINLANE_CANDLE_KERNELS` names the unpacked crate. `cargo xtask matrix` fetches it and runs these.

use std::path::PathBuf;
use std::{env, fs};

use twinlane::{Binary, CompileOptions, Grid, Module, bf16, f16};

use crate::support::{self, Rig};

const FILES: [&str; 11] = [
    "affine",
    "binary",
    "cast",
    "conv",
    "fill",
    "indexing",
    "quantized",
    "reduce",
    "sort",
    "ternary",
    "unary",
];

fn source(file: &str) -> (String, CompileOptions) {
    let root = PathBuf::from(env::var_os("TWINLANE_CANDLE_KERNELS").expect("TWINLANE_CANDLE_KERNELS is set"));
    let folder = if root.join("src").is_dir() { root.join("src") } else { root };
    let name = format!("{file}.cu");
    (
        fs::read_to_string(folder.join(&name)).unwrap(),
        CompileOptions::new().file_name(name).include_dir(folder),
    )
}

fn module(rig: &Rig, file: &str) -> Module {
    let (text, options) = source(file);
    rig.gpu().compile_with(&text, &options).unwrap()
}

/// Scattered numbers between -4 and 4.
fn numbers(count: usize) -> Vec<bf16> {
    (0..count).map(|i| bf16::from_f32(4.0 * (i as f32 * 12.9898).sin())).collect()
}

#[track_caller]
fn assert_close(got: &[bf16], expected: impl Iterator<Item = f64>, tolerance: f64) {
    let expected: Vec<_> = expected.collect();
    assert_eq!(got.len(), expected.len());
    for (at, (got, expected)) in got.iter().zip(expected).enumerate() {
        let close = (got.to_f64() - expected).abs() <= tolerance * expected.abs();
        assert!(close, "number {at} is {got}, not {expected}");
    }
}

#[test]
#[ignore = "needs TWINLANE_CANDLE_KERNELS, and the compilers of TWINLANE_TEST_TARGETS"]
fn every_file_compiles_to_the_same_kernels_for_every_target() {
    let targets = env::var("TWINLANE_TEST_TARGETS").unwrap_or_else(|_| "sim".into());
    let targets: Vec<_> = targets.split([',', ' ']).filter(|target| !target.is_empty()).collect();
    assert!(!targets.is_empty(), "TWINLANE_TEST_TARGETS names no target");
    let mut total = 0;
    for file in FILES {
        let (text, options) = source(file);
        let names = |target: &&str| {
            let binary = Binary::compile(&text, target, &options).unwrap_or_else(|error| panic!("{error}"));
            binary.kernel_names().map(str::to_owned).collect::<Vec<_>>()
        };
        let all: Vec<_> = targets.iter().map(names).collect();
        for (target, names) in targets.iter().zip(&all) {
            assert_eq!(names, &all[0], "{file}.cu for {target} and for {}", targets[0]);
        }
        println!("{file}.cu: {} kernels for each of {targets:?}", all[0].len());
        total += all[0].len();
    }
    // What NVRTC finds for sm_90 with NVIDIA's own headers, so kernels cannot vanish from all targets alike.
    assert_eq!(total, 755);
}

/// With `HSA_STANDIN_CHECK_CODE=1`, a module loads only if the interpreter knows all of its instructions.
#[test]
#[ignore = "needs TWINLANE_CANDLE_KERNELS"]
fn the_interpreter_knows_every_instruction_of_every_file() {
    if support::interpreted_processor().is_none() {
        skip!("it needs the interpreter");
    }
    assert_eq!(env::var("HSA_STANDIN_CHECK_CODE").as_deref(), Ok("1"));
    let rig = Rig::new();
    let mut total = 0;
    for file in FILES {
        let module = module(&rig, file);
        for name in module.kernel_names() {
            module.kernel(name).unwrap();
            total += 1;
        }
    }
    assert_eq!(total, 755);
}

#[test]
#[ignore = "needs TWINLANE_CANDLE_KERNELS"]
fn bfloat16_softmax_matches_the_host() {
    let rig = Rig::new();
    let kernel = module(&rig, "reduce").kernel("softmax_bf16").unwrap();
    let stream = rig.gpu().current_stream();
    let rows = 5;
    let columns = 333;
    let host = numbers(rows * columns);
    let input = stream.upload(&host).unwrap();
    let mut output = stream.zeros::<bf16>(host.len()).unwrap();
    let grid = Grid::blocks(rows, 1, 1).threads(1, 32, 1);
    // SAFETY: each block reads and writes one row.
    unsafe { stream.launch(&kernel, grid, (&input, &mut output, columns as i32)) }.unwrap();

    let expected = host.chunks(columns).flat_map(|row| {
        // The kernel subtracts the largest in bfloat16.
        let largest = row.iter().copied().fold(bf16::MIN, bf16::max);
        let power = move |x: &bf16| (*x - largest).to_f64().exp();
        let sum: f64 = row.iter().map(power).sum();
        row.iter().map(move |x| power(x) / sum)
    });
    assert_close(&stream.download(&output).unwrap(), expected, 0.015);
}

#[test]
#[ignore = "needs TWINLANE_CANDLE_KERNELS"]
fn bfloat16_rms_norm_matches_the_host_with_one_warp_and_with_32() {
    let rig = Rig::new();
    let kernel = module(&rig, "reduce").kernel("rmsnorm_bf16").unwrap();
    let stream = rig.gpu().current_stream();
    for (columns, threads) in [(100, 32), (1500, 1024)] {
        let rows = 3;
        let epsilon = 1e-5f32;
        let host = numbers(rows * columns);
        let weights = numbers(columns + 1).split_off(1);
        let input = stream.upload(&host).unwrap();
        let alpha = stream.upload(&weights).unwrap();
        let mut output = stream.zeros::<bf16>(host.len()).unwrap();
        let arguments = (&input, &mut output, &alpha, columns as i32, threads as i32, epsilon);
        // SAFETY: each block reads the weights, and reads and writes one row.
        unsafe { stream.launch(&kernel, Grid::blocks(rows, 1, 1).threads(threads, 1, 1), arguments) }
            .unwrap();

        let expected = host.chunks(columns).flat_map(|row| {
            let mean = row.iter().map(|x| x.to_f64().powi(2)).sum::<f64>() / columns as f64;
            let scale = (mean + f64::from(epsilon)).sqrt().recip();
            row.iter().zip(&weights).map(move |(x, weight)| x.to_f64() * scale * weight.to_f64())
        });
        assert_close(&stream.download(&output).unwrap(), expected, 0.005);
    }
}

#[test]
#[ignore = "needs TWINLANE_CANDLE_KERNELS"]
fn half_affine_of_a_transposed_matrix_matches_the_host() {
    let rig = Rig::new();
    let kernel = module(&rig, "affine").kernel("affine_f16").unwrap();
    let stream = rig.gpu().current_stream();
    let host: Vec<_> = (0..600).map(|i| f16::from_f32(i as f32)).collect();
    let input = stream.upload(&host).unwrap();
    let mut output = stream.zeros::<f16>(600).unwrap();
    let shape_and_strides = stream.upload(&[20u64, 30, 1, 20]).unwrap();
    let arguments =
        (600u64, 2u64, &shape_and_strides, &input, &mut output, f16::from_f32(0.5), f16::from_f32(-3.0));
    // SAFETY: the strides stay within the 600 numbers.
    unsafe { stream.launch(&kernel, Grid::cover(600), arguments) }.unwrap();
    let expected: Vec<_> =
        (0..600).map(|i| f16::from_f32((i / 30 + i % 30 * 20) as f32 * 0.5 - 3.0)).collect();
    assert_eq!(stream.download(&output).unwrap(), expected);
}

#[test]
#[ignore = "needs TWINLANE_CANDLE_KERNELS"]
fn cast_to_bfloat16_matches_the_half_crate() {
    let rig = Rig::new();
    let kernel = module(&rig, "cast").kernel("cast_f32_bf16").unwrap();
    let stream = rig.gpu().current_stream();
    let host: Vec<_> = (0..1003).map(|i| (i as f32 * 0.37).tan()).collect();
    let input = stream.upload(&host).unwrap();
    let mut output = stream.zeros::<bf16>(1003).unwrap();
    let shape_and_strides = stream.upload(&[1003u64, 1]).unwrap();
    // SAFETY: both buffers hold the 1003 numbers.
    unsafe {
        stream.launch(&kernel, Grid::cover(1003), (1003u64, 1u64, &shape_and_strides, &input, &mut output))
    }
    .unwrap();
    assert_eq!(stream.download(&output).unwrap(), Vec::from_iter(host.into_iter().map(bf16::from_f32)));
}

#[test]
#[ignore = "needs TWINLANE_CANDLE_KERNELS"]
fn quantized_matrix_times_vector_matches_the_host() {
    let rig = Rig::new();
    let kernel = module(&rig, "quantized").kernel("dequantize_mul_mat_vec_q8_0_cuda").unwrap();
    let stream = rig.gpu().current_stream();
    let rows = 7;
    let columns = 256;
    // A block is a half that scales the 32 signed bytes after it. These sums are exact in any order.
    let scale = |i: usize| 0.25 * (i / 32 % 5 + 1) as f32;
    let weight = |i: usize| (i * 37) as i8;
    let block = |first| {
        f16::from_f32(scale(first))
            .to_le_bytes()
            .into_iter()
            .chain((first..first + 32).map(|i| weight(i) as u8))
    };
    let matrix = stream.upload(&(0..rows * columns).step_by(32).flat_map(block).collect::<Vec<_>>()).unwrap();
    let host: Vec<_> = (0..columns).map(|i| (i % 9) as f32 - 4.0).collect();
    let vector = stream.upload(&host).unwrap();
    let mut output = stream.zeros::<f32>(rows).unwrap();
    // Two rows to a block: each is a warp, and on a card with 64 lanes they share a wavefront.
    let grid = Grid::blocks(rows.div_ceil(2), 1, 1).threads(32, 2, 1);
    // SAFETY: the buffers have the stated rows and columns.
    unsafe { stream.launch(&kernel, grid, (&matrix, &vector, &mut output, columns as i32, rows as i32)) }
        .unwrap();

    let product = |i: usize| scale(i) * f32::from(weight(i)) * host[i % columns];
    let expected: Vec<f32> =
        (0..rows).map(|row| (row * columns..(row + 1) * columns).map(product).sum()).collect();
    assert_eq!(stream.download(&output).unwrap(), expected);
}
