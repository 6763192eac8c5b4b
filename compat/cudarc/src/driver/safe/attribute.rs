//! A device's attributes.

use twinlane_compat_common::LAUNCHER_ARCH_OFF_NVIDIA;

use super::OpenDevice;
use crate::driver::result::Result;
use crate::driver::sys::CUdevice_attribute::{self, *};
use crate::driver::sys::CUresult::CUDA_ERROR_NOT_SUPPORTED;

/// Kernels see warps of this size on every device.
const WARP_SIZE: usize = 32;

impl OpenDevice {
    /// The compute capability without its point, such as 90.
    pub(super) fn compute_capability(&self) -> usize {
        let architecture = &self.device.properties().architecture;
        let number = architecture.strip_prefix("sm_").and_then(|number| number.parse().ok());
        number.unwrap_or(LAUNCHER_ARCH_OFF_NVIDIA as usize / 10)
    }

    pub fn attribute(&self, attribute: CUdevice_attribute) -> Result<i32> {
        let known = self.device.properties();
        let value = match attribute {
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => self.compute_capability() / 10,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => self.compute_capability() % 10,
            CU_DEVICE_ATTRIBUTE_WARP_SIZE => WARP_SIZE,
            CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => known.multiprocessors,
            CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK => known.max_threads_per_block,
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X => known.max_block[0],
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y => known.max_block[1],
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z => known.max_block[2],
            CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X => known.max_grid[0],
            CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y => known.max_grid[1],
            CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z => known.max_grid[2],
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK => known.shared_memory_without_opt_in,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => known.max_shared_memory,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR => {
                known.shared_memory_per_multiprocessor
            }
            CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR => known.max_threads_per_multiprocessor,
            CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR => known.max_blocks_per_multiprocessor,
            CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK => known.registers_per_block,
            CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR => known.registers_per_multiprocessor,
            CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY => known.constant_memory,
            CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE => known.l2_cache,
            CU_DEVICE_ATTRIBUTE_CLOCK_RATE => known.clock_khz,
            CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE => known.memory_clock_khz,
            CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH => known.memory_bus_bits,
            CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID => known.pci_address[0] as usize,
            CU_DEVICE_ATTRIBUTE_PCI_BUS_ID => known.pci_address[1] as usize,
            CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID => known.pci_address[2] as usize,
            CU_DEVICE_ATTRIBUTE_INTEGRATED => known.integrated.into(),
            CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH => known.cooperative_launch.into(),
            // This crate has these on every device.
            CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING
            | CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY
            | CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY
            | CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS
            | CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS
            | CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED => 1,
            // This crate has these on no device.
            CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS
            | CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH
            | CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED => 0,
            _ => {
                return CUDA_ERROR_NOT_SUPPORTED
                    .fail(format!("Twinlane does not know a device's {attribute:?}"));
            }
        };
        Ok(value.try_into().unwrap_or(i32::MAX))
    }
}
