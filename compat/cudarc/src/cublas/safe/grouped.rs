//! Groups of products, each of its own shape.

use half::{bf16, f16};

use super::CudaBlas;
use crate::cublas::result::{Result, is_transposed};
use crate::cublas::sys::{cublasComputeType_t, cublasOperation_t, cudaDataType_t};
use crate::cublas::{Sizes, multiply, operand};
use crate::driver::{DevicePtr, DevicePtrMut, DeviceRepr};

/// A type that grouped products take.
pub trait GroupedGemmDtype: DeviceRepr {
    /// The type of the factors.
    type ComputeType: DeviceRepr + Copy + Into<f64>;

    /// cuBLAS's name for the type.
    fn data_type() -> cudaDataType_t;

    /// The precision of the sums.
    fn compute_type() -> cublasComputeType_t {
        cublasComputeType_t::CUBLAS_COMPUTE_32F
    }
}

impl GroupedGemmDtype for f16 {
    type ComputeType = f32;

    fn data_type() -> cudaDataType_t {
        cudaDataType_t::CUDA_R_16F
    }
}

impl GroupedGemmDtype for bf16 {
    type ComputeType = f32;

    fn data_type() -> cudaDataType_t {
        cudaDataType_t::CUDA_R_16BF
    }
}

/// Each list has an entry for each group. `problem_sizes` says how many products the group has.
#[allow(missing_docs)]
pub struct GroupedGemmConfig<T: GroupedGemmDtype> {
    pub transbs: Vec<cublasOperation_t>,
    pub transas: Vec<cublasOperation_t>,
    pub ms: Vec<usize>,
    pub ns: Vec<usize>,
    pub ks: Vec<usize>,
    pub alphas: Vec<T::ComputeType>,
    pub betas: Vec<T::ComputeType>,
    pub ldas: Vec<usize>,
    pub ldbs: Vec<usize>,
    pub ldcs: Vec<usize>,
    pub problem_sizes: Vec<usize>,
}

impl<T: GroupedGemmDtype> GroupedGemmConfig<T> {
    /// The products of all groups.
    pub fn problem_count(&self) -> usize {
        self.problem_sizes.iter().sum()
    }

    /// The number of groups.
    pub fn group_count(&self) -> usize {
        self.problem_sizes.len()
    }

    /// Panics unless each list has an entry for each group.
    pub fn validate(&self) {
        let sizes = [&self.ms, &self.ns, &self.ks, &self.ldas, &self.ldbs, &self.ldcs].map(Vec::len);
        let others = [self.transas.len(), self.transbs.len(), self.alphas.len(), self.betas.len()];
        let groups = self.group_count();
        assert!(sizes.into_iter().chain(others).all(|len| len == groups), "each list needs {groups} entries");
    }
}

/// Grouped products of `T`.
pub trait GroupedGemm<T: GroupedGemmDtype> {
    /// Queues the products one by one. Each list of slices has an entry for each product.
    ///
    /// # Safety
    ///
    /// The matrices lie within their slices or views.
    unsafe fn grouped_gemm<A: DevicePtr<T>, B: DevicePtr<T>, C: DevicePtrMut<T>>(
        &self,
        config: GroupedGemmConfig<T>,
        a_slices: &[&A],
        b_slices: &[&B],
        c_slices: &mut [&mut C],
    ) -> Result;
}

impl<T: GroupedGemmDtype> GroupedGemm<T> for CudaBlas {
    unsafe fn grouped_gemm<A: DevicePtr<T>, B: DevicePtr<T>, C: DevicePtrMut<T>>(
        &self,
        config: GroupedGemmConfig<T>,
        a_slices: &[&A],
        b_slices: &[&B],
        c_slices: &mut [&mut C],
    ) -> Result {
        config.validate();
        let products = config.problem_count();
        assert!(
            [a_slices.len(), b_slices.len(), c_slices.len()] == [products; 3],
            "each list needs {products} slices"
        );
        let stream = &self.state().stream;
        let groups = config
            .problem_sizes
            .iter()
            .enumerate()
            .flat_map(|(group, &size)| std::iter::repeat_n(group, size));
        for (product, group) in groups.enumerate() {
            let (a, _a_guard) = a_slices[product].device_ptr(stream);
            let (b, _b_guard) = b_slices[product].device_ptr(stream);
            let (c, _c_guard) = c_slices[product].device_ptr_mut(stream);
            let entry = |list: &[usize]| list[group] as i64;
            let sizes = Sizes { m: entry(&config.ms), n: entry(&config.ns), k: entry(&config.ks), batch: 1 };
            let operands = [
                operand(a, entry(&config.ldas), 0, is_transposed(config.transas[group]))?,
                operand(b, entry(&config.ldbs), 0, is_transposed(config.transbs[group]))?,
                operand(c, entry(&config.ldcs), 0, false)?,
            ];
            let factors = [config.alphas[group].into(), config.betas[group].into()];
            multiply(stream, T::data_type(), T::compute_type(), sizes, operands, factors)?;
        }
        Ok(())
    }
}
