//! Made-up weights. They are made on the host and uploaded, as a file's would be.

use candle_core::{DType, Device, Result, Shape, Tensor, WithDType, bail};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use half::{bf16, f16};

/// A prime, so that no two rows of a weight are the same.
const POOL_LEN: usize = 1_000_003;

/// Pseudo-random numbers between -0.05 and 0.05.
pub fn numbers(count: usize) -> Vec<f32> {
    let mut state = 0x2545_f491_4f6c_dd1du64;
    let mut numbers = Vec::with_capacity(count);
    for _ in 0..count {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        numbers.push(((state >> 40) as f32 / (1 << 24) as f32 - 0.5) / 10.0);
    }
    numbers
}

/// A number below `limit` that differs from name to name.
pub fn hash_below(name: &str, limit: usize) -> usize {
    name.bytes().fold(0, |hash, byte| (hash * 257 + usize::from(byte)) % limit)
}

/// Gives a weight of any name and shape.
pub fn builder(dtype: DType, device: &Device) -> VarBuilder<'static> {
    VarBuilder::from_backend(Box::new(Pool(numbers(POOL_LEN))), dtype, device.clone())
}

/// Each weight is a stretch of these numbers, repeated as often as needed.
struct Pool(Vec<f32>);

impl Pool {
    fn tensor<T: WithDType>(&self, shape: Shape, name: &str, mean: f32, device: &Device) -> Result<Tensor> {
        let count = shape.elem_count();
        let stretch = self.0.iter().cycle().skip(hash_below(name, POOL_LEN)).take(count.min(POOL_LEN));
        let stretch: Vec<T> = stretch.map(|number| T::from_f64((number + mean).into())).collect();
        let mut elements = stretch.repeat(count.div_ceil(POOL_LEN));
        elements.truncate(count);
        Tensor::from_vec(elements, shape, device)
    }
}

impl SimpleBackend for Pool {
    fn get(&self, shape: Shape, name: &str, init: Init, dtype: DType, device: &Device) -> Result<Tensor> {
        // The scale of a normalization, or a variance, stays near its initial one.
        let mean = if let Init::Const(value) = init { value as f32 } else { 0.0 };
        match dtype {
            DType::BF16 => self.tensor::<bf16>(shape, name, mean, device),
            DType::F16 => self.tensor::<f16>(shape, name, mean, device),
            _ => self.tensor::<f32>(shape, name, mean, device)?.to_dtype(dtype),
        }
    }

    fn get_unchecked(&self, name: &str, _: DType, _: &Device) -> Result<Tensor> {
        bail!("the weight `{name}` was asked for without a shape")
    }

    fn contains_tensor(&self, _: &str) -> bool {
        false
    }
}
