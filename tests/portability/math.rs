//! Every math function agrees with NVIDIA's stored results, and keeps the accuracy that its vendor states.

mod functions;
mod inputs;

use twinlane::BackendKind;

use self::functions::{Accuracy, BOTH_PRECISIONS, FLOATS_ONLY};
use self::inputs::Row;
use super::{nvidia, rows};
use crate::support::{self, Rig};

struct Precision {
    type_name: &'static str,
    suffix: &'static str,
    bytes: usize,
    epsilon: f64,
    least_normal: f64,
    /// Twice NVIDIA's bound for the Bessel functions.
    error_near_zeros: f64,
}

const FLOAT: Precision = Precision {
    type_name: "float",
    suffix: "f",
    bytes: 4,
    epsilon: f32::EPSILON as f64,
    least_normal: f32::MIN_POSITIVE as f64,
    error_near_zeros: 4.4e-6,
};

const DOUBLE: Precision = Precision {
    type_name: "double",
    suffix: "",
    bytes: 8,
    epsilon: f64::EPSILON,
    least_normal: f64::MIN_POSITIVE,
    error_near_zeros: 1e-11,
};

impl Precision {
    fn functions(&self) -> Vec<(&'static str, Accuracy)> {
        [BOTH_PRECISIONS, if self.bytes == 4 { FLOATS_ONLY } else { &[] }].concat()
    }

    fn source(&self) -> String {
        let calls = self.functions().into_iter().map(|(call, _)| call.replace('$', self.suffix));
        let statements: String = calls.map(|call| format!("*out++ = {call};\n")).collect();
        let type_name = self.type_name;
        format!(
            r#"#include <cuda_bf16.h>
            #include <cuda_fp16.h>
            typedef {type_name} T;
            extern "C" __global__ void calls(const unsigned* input, unsigned* output, unsigned rows) {{
                unsigned row = blockIdx.x * blockDim.x + threadIdx.x;
                if (row >= rows) return;
                const double* in = (const double*)input + 4 * row;
                T* out = (T*)output + {columns} * row;
                T x = in[0], y = in[1], z = in[2], parts[] = {{x, y, z}}, first, second;
                int n = in[3], count;
                float small = x > 3 ? 3 : x < -3 ? -3 : x;
                __half h = float(x);
                __nv_bfloat16 b = float(x);
                {statements}
            }}"#,
            columns = self.functions().len(),
        )
    }

    /// The words of each function's result for each input.
    fn run(&self, inputs: &[Row]) -> Vec<u32> {
        let rig = Rig::new();
        let module = rig.gpu().compile(&self.source()).unwrap();
        let widths = (size_of::<Row>() / 4, self.functions().len() * self.bytes / 4);
        rows(&module, "calls", bytemuck::cast_slice(inputs), widths)
    }

    /// One list of results for each input.
    fn numbers(&self, words: &[u32]) -> Vec<Vec<f64>> {
        let number = |words: &[u32]| match *words {
            [word] => f32::from_bits(word).into(),
            _ => bytemuck::pod_read_unaligned::<f64>(bytemuck::cast_slice(words)),
        };
        let numbers: Vec<f64> = words.chunks(self.bytes / 4).map(number).collect();
        numbers.chunks(self.functions().len()).map(<[f64]>::to_vec).collect()
    }

    /// `ulps` chooses the allowed error from NVIDIA's and AMD's.
    fn allowed_error(&self, expected: f64, accuracy: Accuracy, ulps: impl Fn(u32, u32) -> u32) -> f64 {
        const EXPONENT_BITS: u64 = 0x7ff << 52;
        let power_of_two = f64::from_bits(expected.to_bits() & EXPONENT_BITS);
        let ulp = power_of_two.max(self.least_normal) * self.epsilon;
        match accuracy {
            Accuracy::Exact => 0.0,
            Accuracy::Ulps(nvidia, amd) => ulp * f64::from(ulps(nvidia, amd)),
            Accuracy::AwayFromZeros(nvidia, amd) => {
                self.error_near_zeros.max(ulp * f64::from(ulps(nvidia, amd)))
            }
            Accuracy::Relative(error) => error * expected.abs().max(1.0),
        }
    }

    /// Requires each result to be within its allowed error. Results that are not finite must be the same.
    fn compare(
        &self,
        inputs: &[Row],
        functions: impl Iterator<Item = (usize, (&'static str, Accuracy))>,
        [found, expected]: [&[Vec<f64>]; 2],
        ulps: impl Fn(u32, u32) -> u32,
    ) {
        let mut faults = Vec::new();
        for (column, (call, accuracy)) in functions {
            for (row, input) in inputs.iter().enumerate() {
                let (found, expected) = (found[row][column], expected[row][column]);
                let rounded = if self.bytes == 4 { f64::from(expected as f32) } else { expected };
                let is_same = found.to_bits() == rounded.to_bits() || (found.is_nan() && expected.is_nan());
                let is_near = (found - expected).abs() <= self.allowed_error(expected, accuracy, &ulps);
                let may_differ = expected.is_finite() && !matches!(accuracy, Accuracy::Exact);
                if !(is_same || (may_differ && is_near)) {
                    let call = call.replace('$', self.suffix);
                    faults.push(format!("{call} of {input:?} is {found:e}, not {expected:e}"));
                }
            }
        }
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    }

    fn compare_with_nvidia(&self, inputs: &[Row], stored: &nvidia::Stored) {
        let found = self.run(inputs);
        let expected = stored.expected_for(&found);
        let results = [&self.numbers(&found)[..], &self.numbers(&expected)];
        self.compare(inputs, self.functions().into_iter().enumerate(), results, |nvidia, amd| nvidia + amd);
    }
}

#[test]
fn functions_of_floats_agree_with_nvidias() {
    FLOAT.compare_with_nvidia(&inputs::floats(), &nvidia::FLOATS);
}

#[test]
fn functions_of_doubles_agree_with_nvidias() {
    DOUBLE.compare_with_nvidia(&inputs::doubles(), &nvidia::DOUBLES);
}

/// NVIDIA's result as a double stands for the exact one. The simulator is held to AMD's accuracy.
#[test]
fn functions_of_floats_have_their_stated_accuracy() {
    let inputs = inputs::floats();
    let is_nvidia = support::backend() == BackendKind::Cuda;
    let mut expected = DOUBLE.numbers(&nvidia::DOUBLES.words());
    // NVIDIA states each error from the correctly rounded result.
    if is_nvidia {
        for exact in expected.iter_mut().flatten() {
            *exact = f64::from(*exact as f32);
        }
    }
    let results = [&FLOAT.numbers(&FLOAT.run(&inputs))[..], &expected];
    let all = BOTH_PRECISIONS.iter().copied().enumerate();
    let inexact = all.filter(|(_, (_, accuracy))| !matches!(accuracy, Accuracy::Exact));
    FLOAT.compare(&inputs, inexact, results, |nvidia, amd| if is_nvidia { nvidia } else { amd });
}
