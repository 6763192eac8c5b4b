//! Devices and their properties.

use twinlane::BackendKind;

use crate::allocation;
use crate::context::Context;
use crate::error::{Code, Out, Outcome, store};
use crate::file::FileTable;

/// The values of `cudaLimit`.
const STACK: i32 = 0;
const PRINTF_BUFFER: i32 = 1;
const HEAP: i32 = 2;

/// The first fields of `cudaDeviceProp`.
#[repr(C)]
pub struct DeviceProperties {
    name: [u8; 256],
    total_memory: usize,
    constant_memory: usize,
    shared_memory_without_opt_in: usize,
    max_shared_memory: usize,
    shared_memory_per_multiprocessor: usize,
    major: i32,
    minor: i32,
    multiprocessors: i32,
    max_threads_per_block: i32,
    max_block: [i32; 3],
    max_grid: [i32; 3],
    max_threads_per_multiprocessor: i32,
    max_blocks_per_multiprocessor: i32,
    registers_per_block: i32,
    registers_per_multiprocessor: i32,
    l2_cache: i32,
    clock_khz: i32,
    memory_clock_khz: i32,
    memory_bus_bits: i32,
    pci_address: [u32; 3],
    integrated: i32,
    cooperative_launch: i32,
    /// The header sets this field, which would otherwise be padding here.
    warp_size: i32,
}

/// A number as the `int` that CUDA has for it.
pub fn int(number: usize) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}

pub fn properties(result: Out<'_, DeviceProperties>, ordinal: i32, file: &FileTable) -> Outcome {
    let device = &Context::numbered(ordinal)?.device;
    let known = device.properties();
    let arch = file.code_for(device).cuda_arch as i32;
    let mut name = [0; 256];
    let length = known.name.len().min(name.len() - 1);
    name[..length].copy_from_slice(&known.name.as_bytes()[..length]);
    let properties = DeviceProperties {
        name,
        total_memory: known.total_memory,
        constant_memory: known.constant_memory,
        shared_memory_without_opt_in: known.shared_memory_without_opt_in,
        max_shared_memory: known.max_shared_memory,
        shared_memory_per_multiprocessor: known.shared_memory_per_multiprocessor,
        major: arch / 100,
        minor: arch % 100 / 10,
        multiprocessors: int(known.multiprocessors),
        max_threads_per_block: int(known.max_threads_per_block),
        max_block: known.max_block.map(int),
        max_grid: known.max_grid.map(int),
        max_threads_per_multiprocessor: int(known.max_threads_per_multiprocessor),
        max_blocks_per_multiprocessor: int(known.max_blocks_per_multiprocessor),
        registers_per_block: int(known.registers_per_block),
        registers_per_multiprocessor: int(known.registers_per_multiprocessor),
        l2_cache: int(known.l2_cache),
        clock_khz: int(known.clock_khz),
        memory_clock_khz: int(known.memory_clock_khz),
        memory_bus_bits: int(known.memory_bus_bits),
        pci_address: known.pci_address,
        integrated: known.integrated.into(),
        cooperative_launch: known.cooperative_launch.into(),
        warp_size: 0,
    };
    store(result, properties)
}

pub fn count(result: Out<'_, i32>) -> Outcome {
    let mut count = 0;
    let outcome = loop {
        match Context::numbered(count) {
            Ok(_) => count += 1,
            Err(failure) if failure.code == Code::INVALID_DEVICE => break Ok(()),
            Err(failure) => break Err(failure),
        }
    };
    // Programs read the count without looking at the error.
    store(result, count)?;
    outcome
}

pub fn get(ordinal: Out<'_, i32>) -> Outcome {
    store(ordinal, int(Context::current()?.device.ordinal()))
}

pub fn set(ordinal: i32) -> Outcome {
    Context::swap_current(Some(Context::numbered(ordinal)?));
    Ok(())
}

/// A GPU has the limits that CUDA starts with. The simulator's kernels use the host's `malloc` and `printf`.
pub fn limit(bytes: Out<'_, usize>, limit: i32) -> Outcome {
    let device = &Context::current()?.device;
    let is_simulated = device.backend() == BackendKind::Sim;
    let present = match limit {
        STACK if is_simulated => 512 << 10,
        PRINTF_BUFFER | HEAP if is_simulated => device.properties().total_memory,
        STACK => 1 << 10,
        PRINTF_BUFFER => 1 << 20,
        HEAP => 8 << 20,
        _ => {
            return Code::UNSUPPORTED_LIMIT.fail(format!("Twinlane does not know the size of limit {limit}"));
        }
    };
    store(bytes, present)
}

pub fn synchronize() -> Outcome {
    Ok(Context::current()?.device.synchronize()?)
}

/// Rust may be using the device too, so only what C++ has allocated is freed.
pub fn reset() -> Outcome {
    let context = Context::current()?;
    context.device.synchronize()?;
    allocation::free_all(context);
    Ok(())
}
