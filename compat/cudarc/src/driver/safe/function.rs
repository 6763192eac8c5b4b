//! Kernels, their attributes and their occupancy.

use std::ffi::c_int;
use std::fmt;

use twinlane::Kernel;

use super::{CudaStream, LaunchConfig, OpenDevice};
use crate::coded::Coded;
use crate::driver::result::Result;
use crate::driver::sys::CUfunction_attribute::{self, *};
use crate::driver::sys::CUresult::{CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_NOT_SUPPORTED};
use crate::driver::sys::{CUfunc_cache, CUoccupancy_flags};

/// A kernel. It keeps its module loaded.
#[derive(Clone)]
pub struct CudaFunction {
    pub(super) kernel: Kernel,
    pub(super) open: &'static OpenDevice,
}

macro_rules! attributes {
    ($($(#[$doc:meta])+ $name:ident: $attribute:ident,)+) => {$(
        $(#[$doc])+
        pub fn $name(&self) -> Result<i32> {
            self.get_attribute($attribute)
        }
    )+};
}

impl CudaFunction {
    /// One of the kernel's attributes.
    pub fn get_attribute(&self, attribute: CUfunction_attribute) -> Result<i32> {
        let known = self.kernel.attributes().coded()?;
        let value = match attribute {
            CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => self.kernel.max_threads_per_block(),
            CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES => known.static_shared_memory,
            CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES => known.constant_memory,
            CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES => known.local_memory,
            CU_FUNC_ATTRIBUTE_NUM_REGS => known.registers,
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => known.max_dynamic_shared_memory,
            CU_FUNC_ATTRIBUTE_PTX_VERSION | CU_FUNC_ATTRIBUTE_BINARY_VERSION => {
                self.open.compute_capability()
            }
            _ => {
                return CUDA_ERROR_NOT_SUPPORTED
                    .fail(format!("Twinlane does not know a kernel's {attribute:?}"));
            }
        };
        Ok(value as i32)
    }

    attributes! {
        /// The registers of each thread.
        num_regs: CU_FUNC_ATTRIBUTE_NUM_REGS,
        /// The static shared memory of each block.
        shared_size_bytes: CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
        /// The constant memory.
        const_size_bytes: CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES,
        /// The local memory of each thread.
        local_size_bytes: CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES,
        /// The largest block that the kernel can run with.
        max_threads_per_block: CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
        /// The device's compute capability, such as 90.
        ptx_version: CU_FUNC_ATTRIBUTE_PTX_VERSION,
        /// The device's compute capability, such as 90.
        binary_version: CU_FUNC_ATTRIBUTE_BINARY_VERSION,
    }

    /// Checks a limit on dynamic shared memory, which a launch raises by itself. The carveout has no effect.
    pub fn set_attribute(&self, attribute: CUfunction_attribute, value: i32) -> Result {
        match attribute {
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => match self.get_attribute(attribute)? {
                limit if (0..=limit).contains(&value) => Ok(()),
                limit => CUDA_ERROR_INVALID_VALUE.fail(format!(
                    "kernel `{}` can have {limit} bytes of dynamic shared memory, not {value}",
                    self.kernel.name()
                )),
            },
            CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => Ok(()),
            _ => CUDA_ERROR_NOT_SUPPORTED.fail(format!("Twinlane cannot set a kernel's {attribute:?}")),
        }
    }

    /// Has no effect.
    pub fn set_function_cache_config(&self, _attribute: CUfunc_cache) -> Result {
        Ok(())
    }

    /// The most dynamic shared memory with which a multiprocessor still holds `num_blocks` blocks.
    pub fn occupancy_available_dynamic_smem_per_block(
        &self,
        num_blocks: u32,
        block_size: u32,
    ) -> Result<usize> {
        let mut enough = 0;
        let mut too_much = self.kernel.attributes().coded()?.max_dynamic_shared_memory + 1;
        while enough + 1 < too_much {
            let middle = usize::midpoint(enough, too_much);
            if self.occupancy_max_active_blocks_per_multiprocessor(block_size, middle, None)? >= num_blocks {
                enough = middle;
            } else {
                too_much = middle;
            }
        }
        Ok(enough)
    }

    /// How many such blocks a multiprocessor holds at once.
    pub fn occupancy_max_active_blocks_per_multiprocessor(
        &self,
        block_size: u32,
        dynamic_smem_size: usize,
        _flags: Option<CUoccupancy_flags>,
    ) -> Result<u32> {
        Ok(self.kernel.blocks_per_multiprocessor(block_size as usize, dynamic_smem_size).coded()? as u32)
    }

    /// The least grid that fills the device, and the block size with the most resident threads. A limit of zero is none.
    pub fn occupancy_max_potential_block_size(
        &self,
        block_size_to_dynamic_smem_size: extern "C" fn(block_size: c_int) -> usize,
        _dynamic_smem_size: usize,
        block_size_limit: u32,
        _flags: Option<CUoccupancy_flags>,
    ) -> Result<(u32, u32)> {
        let shared_memory = |threads: usize| block_size_to_dynamic_smem_size(threads as c_int);
        let limit = if block_size_limit == 0 { usize::MAX } else { block_size_limit as usize };
        let threads = self.kernel.suggested_block_size(limit, shared_memory).coded()?;
        let resident = self.kernel.blocks_per_multiprocessor(threads, shared_memory(threads)).coded()?;
        Ok(((resident * self.open.device.properties().multiprocessors) as u32, threads as u32))
    }

    /// Always fails.
    pub fn occupancy_max_active_clusters(&self, _config: LaunchConfig, _stream: &CudaStream) -> Result<u32> {
        CUDA_ERROR_NOT_SUPPORTED.fail("Twinlane does not know the occupancy of clusters")
    }

    /// Always fails.
    pub fn occupancy_max_potential_cluster_size(
        &self,
        config: LaunchConfig,
        stream: &CudaStream,
    ) -> Result<u32> {
        self.occupancy_max_active_clusters(config, stream)
    }
}

impl fmt::Debug for CudaFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CudaFunction({})", self.kernel)
    }
}
