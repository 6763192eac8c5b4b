//! CUDA source gives the same results on every backend. See `docs/portability.md`.

mod atomics;
mod curand;
mod exact;
mod groups;
mod implied;
mod math;
mod microscaling;
mod numbers;
mod nvidia;
mod ptx;
mod random_kernels;
mod waiting;
mod warps;

use twinlane::{BackendKind, CompileOptions, Grid, Module};

use crate::support::{self, Rig};

/// The same scattered numbers on every run.
fn random(count: usize) -> Vec<u32> {
    let step = |state: &u64| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
    std::iter::successors(Some(1), step).skip(1).map(|state| (state >> 32) as u32).take(count).collect()
}

/// Runs a kernel that gives each thread one row of `input` and one of the output, of these `widths`.
fn rows(module: &Module, kernel: &str, input: &[u32], widths: (usize, usize)) -> Vec<u32> {
    let stream = module.device().current_stream();
    let kernel = module.kernel(kernel).unwrap();
    let rows = input.len() / widths.0;
    let input = stream.upload(input).unwrap();
    let mut output = stream.zeros::<u32>(rows * widths.1).unwrap();
    // SAFETY: each thread below `rows` touches only its own two rows.
    unsafe { stream.launch(&kernel, Grid::cover(rows), (&input, &mut output, rows as u32)) }.unwrap();
    stream.download(&output).unwrap()
}

/// What one thread of kernel `answer(int*)` writes.
fn answer(source: &str, options: &CompileOptions) -> twinlane::Result<i32> {
    let rig = Rig::new();
    let device = rig.gpu();
    let stream = device.current_stream();
    let kernel = device.compile_with(source, options)?.kernel("answer")?;
    let mut out = stream.zeros::<i32>(1)?;
    // SAFETY: the one thread writes the one number.
    unsafe { stream.launch(&kernel, Grid::blocks(1, 1, 1).threads(1, 1, 1), (&mut out,)) }?;
    Ok(stream.download(&out)?[0])
}

#[test]
fn macros_named_like_template_parameters_do_not_disturb_the_headers() {
    let source = r#"
        #define N 7
        #define U 1
        #define F 2
        #include <cstdint>
        #include <cuda_bf16.h>
        #include <cuda_fp16.h>
        #include <type_traits>
        extern "C" __global__ void answer(int* out) { *out = int(float(T(6.0f))) * N * UINT32_C(1); }"#;
    assert_eq!(answer(source, &CompileOptions::new().define("T", "__half")).unwrap(), 42);
}

#[test]
fn intrinsics_give_nvidias_results() {
    let rig = Rig::new();
    let module = rig.gpu().compile(include_str!("kernels/portability/intrinsics.cu")).unwrap();
    let edges = [0, 0x8080_8080, 0x7f7f_7f7f, u32::MAX, 0x4020_0000, 0x4f00_0000, 0xff80_0000];
    let mut input: Vec<_> = edges.iter().flat_map(|&a| edges.map(|b| [a, b])).flatten().collect();
    input.extend(random(4000));
    for (pair, got) in input.chunks(2).zip(rows(&module, "intrinsics", &input, (2, 24)).chunks(24)) {
        let a = pair[0];
        let b = pair[1];
        let x = f32::from_bits(pair[0]);
        let bytes = || a.to_le_bytes().into_iter().zip(b.to_le_bytes());
        let each = |f: fn(u8, u8) -> u8| bytes().rev().fold(0, |word, (a, b)| word << 8 | u32::from(f(a, b)));
        let total = |f: fn(u8, u8) -> i32| bytes().map(|(a, b)| f(a, b)).sum::<i32>() as u32;
        let both = u64::from(b) << 32 | u64::from(a);
        let low_24 = |word: u32| (word << 8) as i32 >> 8;
        let signed = a as i32 as f32;
        let unsigned = a as f32;
        let expected = [
            total(|a, b| i32::from(a as i8) * i32::from(b as i8)).wrapping_add(7),
            total(|a, b| i32::from(a) * i32::from(b)) + 7,
            each(|a, b| (a as i8).saturating_sub(b as i8) as u8),
            each(u8::saturating_add),
            each(u8::wrapping_sub),
            each(|a, b| 255 * u8::from(a as i8 > b as i8)),
            each(|a, b| 255 * ((a ^ b) & 1)),
            each(u8::abs_diff),
            each(|a, b| (a as i8).max(b as i8) as u8),
            each(|a, b| (u16::from(a) + u16::from(b)).div_ceil(2) as u8),
            total(|a, b| a.abs_diff(b).into()),
            u32::from_le_bytes([0, 4, 8, 12].map(|shift| both.to_le_bytes()[(b >> shift) as usize % 8])),
            (both << (a % 32) >> 32) as u32,
            a.reverse_bits(),
            (a >> (b % 32)).leading_zeros() * 100 + ((a << (b % 32)).trailing_zeros() + 1) % 33,
            ((u64::from(a) * u64::from(b)) >> 32) as u32,
            ((i64::from(a as i32) * i64::from(b as i32)) >> 32) as u32,
            low_24(a).wrapping_mul(low_24(b)) as u32,
            x.round_ties_even() as i32 as u32,
            x.floor() as i32 as u32,
            x as u32,
            signed.to_bits() - u32::from(f64::from(signed).abs() > f64::from(a as i32).abs()),
            unsigned.to_bits() + u32::from(f64::from(unsigned) < f64::from(a)),
            a.min(b),
        ];
        assert_eq!(got, expected, "of {pair:x?}");
    }
}

#[test]
fn the_standard_headers_can_be_included_and_used() {
    let rig = Rig::new();
    let device = rig.gpu();
    let module = device.compile(include_str!("kernels/portability/library.cu")).unwrap();
    let stream = device.current_stream();
    let mut out = stream.zeros::<f64>(6).unwrap();
    // SAFETY: the one thread writes six numbers.
    unsafe {
        stream.launch(
            &module.kernel("library").unwrap(),
            Grid::blocks(1, 1, 1).threads(1, 1, 1),
            (4f32, &mut out),
        )
    }
    .unwrap();
    let x = 4f64;
    let pi = std::f64::consts::PI;
    let erf_2 = 0.995_322_265;
    let normal_below_minus_4 = 0.000_031_671;
    let expected =
        [3.5, 27.0, x.exp() * pi, erf_2 + 0.5 + normal_below_minus_4, x.sin() * pi + x.cos(), 15.0];
    for (got, expected) in stream.download(&out).unwrap().into_iter().zip(expected) {
        assert!((got / expected - 1.0).abs() < 1e-6, "got {got}, expected {expected}");
    }
}

#[test]
fn a_kernel_behind_an_architecture_guard_is_there() {
    let source =
        "#if __CUDA_ARCH__ >= 750\n__global__ void answer(int* out) { *out = __CUDA_ARCH__; }\n#endif";
    let architecture = answer(source, &CompileOptions::new()).unwrap();
    if support::backend() == BackendKind::Cuda {
        assert!(architecture >= 750);
    } else {
        assert_eq!(architecture, 890);
        assert_eq!(answer(source, &CompileOptions::new().define("__CUDA_ARCH__", 800)).unwrap(), 800);
    }
}

#[test]
fn a_source_for_both_vendors_takes_its_cuda_branch() {
    let source = "#if defined(__HIPCC__) || defined(__HIP_PLATFORM_AMD__) || defined(__AMDGCN_WAVEFRONT_SIZE)
        #include <hip/hip_runtime.h>
        #elif defined(__CUDACC__)
        __global__ void answer(int* out) { *out = warpSize; }
        #endif";
    assert_eq!(answer(source, &CompileOptions::new()).unwrap(), 32);
}

#[test]
fn a_source_may_lean_on_nvccs_declarations_or_bring_its_own() {
    let leaning = "__global__ void answer(int* out) {
        *out = sizeof(int64_t) + uint(M_PI) + std::is_same<uint8_t, unsigned char>::value; }";
    assert_eq!(answer(leaning, &CompileOptions::new()).unwrap(), 12);

    let own = "typedef long long int64_t;
        using uint64_t = unsigned long long;
        typedef unsigned int uint32_t;
        #define INFINITY __int_as_float(0x7f800000)
        namespace std { template <class A, class B> struct is_same { static const int value = 5; }; }
        #ifndef TWINLANE_CUDA
        __device__ int __dp4a(int, int, int sum) { return sum; }
        #endif";
    let source = "#include \"own.h\"\n#include <cuda_fp16.h>\n__global__ void answer(int* out) {
        *out = __dp4a(0, 0, sizeof(int64_t)) + std::is_same<int, uint64_t>::value + isinf(INFINITY); }";
    assert_eq!(answer(source, &CompileOptions::new().header("own.h", own)).unwrap(), 14);
}

#[test]
fn a_users_header_wins_over_ours_of_the_same_name() {
    let source =
        "#include \"math.h\"\n__global__ void answer(int* out) { *out = MINE + int(std::sqrt(4.0)); }";
    assert_eq!(answer(source, &CompileOptions::new().header("math.h", "#define MINE 5")).unwrap(), 7);
}

#[test]
fn host_code_beside_the_kernels_is_skipped() {
    let folder = tempfile::tempdir().unwrap();
    let header = "#pragma once\n__global__ void answer(int* out) { *out = 42; }
        inline void launch(int* out, cudaStream_t stream) { answer<<<1, 1, 0, stream>>>(out); }";
    std::fs::write(folder.path().join("answer.cuh"), header).unwrap();
    let source = "#include <cuda_runtime.h>\n#include <iostream>\n#include <vector>\n#include \"answer.cuh\"
        static int first(const std::vector<int>& all) { return all.at(0); }
        int main() { int* out; cudaMalloc(&out, 4); launch(out, 0); std::cout << first({1}); }";
    assert_eq!(answer(source, &CompileOptions::new().include_dir(folder.path())).unwrap(), 42);
}

#[test]
fn every_common_spelling_keeps_its_meaning() {
    assert_eq!(answer(include_str!("kernels/portability/spellings.cu"), &CompileOptions::new()).unwrap(), 42);
}

#[test]
fn a_lower_architecture_chooses_the_other_branch_of_a_source() {
    if support::backend() == BackendKind::Cuda {
        skip!("NVIDIA's compiler defines the macro");
    }
    let source = "__global__ void answer(int* out) {\n#if __CUDA_ARCH__ >= 750\n*out = 1;\n#else\n*out = 2;\n#endif\n}";
    assert_eq!(answer(source, &CompileOptions::new()).unwrap(), 1);
    assert_eq!(answer(source, &CompileOptions::new().define("__CUDA_ARCH__", 700)).unwrap(), 2);
}

#[test]
fn complex_numbers_and_three_way_extremes_are_right() {
    assert_eq!(answer(include_str!("kernels/portability/extras.cu"), &CompileOptions::new()).unwrap(), 0);
}
