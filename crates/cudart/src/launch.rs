//! Launches, and questions about kernels.

use std::ffi::c_void;
use std::slice;
use std::sync::Arc;

use smallvec::SmallVec;
use twinlane::{Error, ErrorKind, FoundMemory, Grid, Kernel, ParameterKind, Stream};

use crate::call;
use crate::context::Context;
use crate::device::int;
use crate::error::{Code, Failure, Out, Outcome, note_launch_failure, store};
use crate::file::{CLAMP_OPTION, KernelEntry, Loaded};
use crate::handles::Handle;
use crate::stream::Target;

/// What `<<<>>>` holds.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Shape {
    blocks: [u32; 3],
    threads: [u32; 3],
    shared_memory: usize,
    stream: Handle,
    is_cooperative: bool,
}

impl Shape {
    #[inline]
    fn grid(&self) -> Grid {
        let [x, y, z] = self.blocks.map(|blocks| blocks as usize);
        let grid = Grid::blocks(x, y, z);
        let [x, y, z] = self.threads.map(|threads| threads as usize);
        let grid = grid.threads(x, y, z).shared_memory(self.shared_memory);
        if self.is_cooperative { grid.cooperative() } else { grid }
    }
}

/// # Safety
///
/// `arguments` points at the address of a value for each of the kernel's parameters, and the launch is one that CUDA
/// allows.
#[inline]
pub unsafe fn launch(entry: &KernelEntry, shape: &Shape, arguments: *const *const c_void) -> Outcome {
    // SAFETY: the caller's.
    let outcome = unsafe { launch_or_record(entry, shape, arguments) };
    if outcome.is_err() {
        note_launch_failure();
    }
    outcome
}

/// # Safety
///
/// As for [`launch`].
#[inline]
unsafe fn launch_or_record(entry: &KernelEntry, shape: &Shape, arguments: *const *const c_void) -> Outcome {
    let target = Target::of(shape.stream)?;
    let context = target.context;
    let Loaded { kernel, shared_memory_cap, .. } = entry.on(context)?;
    let shape = &Shape { shared_memory: shape.shared_memory.min(*shared_memory_cap), ..*shape };
    let parameters = kernel.parameters().unwrap_or_default();
    let arguments = match parameters.len() {
        0 => &[],
        _ if arguments.is_null() => {
            return Code::INVALID_VALUE.fail(format!("kernel `{kernel}` was given no arguments"));
        }
        // SAFETY: the caller's.
        count => unsafe { slice::from_raw_parts(arguments, count) },
    };
    if arguments.iter().any(|argument| argument.is_null()) {
        return Code::INVALID_VALUE
            .fail(format!("kernel `{kernel}` needs the address of each argument, and one is null"));
    }
    let Some(recording) = target.recording() else {
        // SAFETY: the caller's.
        return target.queue(|stream| unsafe { queue_launch(context, stream, kernel, shape, arguments) });
    };

    let mut values = Vec::new();
    for (parameter, argument) in parameters.iter().zip(arguments) {
        // SAFETY: the caller's.
        values.push(unsafe { slice::from_raw_parts(argument.cast::<u8>(), parameter.size()) }.to_vec());
    }
    let shape = *shape;
    let operation = move |stream: &Stream| {
        let arguments: Vec<_> = values.iter().map(|value| value.as_ptr().cast()).collect();
        // SAFETY: the values are copies of the caller's.
        unsafe { queue_launch(context, stream, kernel, &shape, &arguments) }
    };
    recording.push(true, Arc::new(operation));
    Ok(())
}

/// # Safety
///
/// As for [`launch`].
#[inline]
unsafe fn queue_launch(
    context: &Context,
    stream: &Stream,
    kernel: &Kernel,
    shape: &Shape,
    arguments: &[*const c_void],
) -> Outcome {
    let attempt = |more: &[FoundMemory]| {
        // SAFETY: the caller's.
        call::with_lent(stream.device(), more, |lent| unsafe {
            stream.launch_raw(kernel, shape.grid(), arguments, lent)
        })
    };
    let result = match attempt(&[]) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            // SAFETY: the caller's.
            attempt(&unsafe { memory_of_other_devices(context, kernel, arguments) })
        }
        result => result,
    };
    result.map_err(launch_failure)
}

/// The buffers of other devices that the arguments point at. A kernel can use those that are pinned.
///
/// # Safety
///
/// As for [`launch`].
#[cold]
unsafe fn memory_of_other_devices(
    context: &Context,
    kernel: &Kernel,
    arguments: &[*const c_void],
) -> SmallVec<[FoundMemory; 4]> {
    let mut found = SmallVec::new();
    for (parameter, argument) in kernel.parameters().unwrap_or_default().iter().zip(arguments) {
        if matches!(parameter.kind(), ParameterKind::ConstPointer | ParameterKind::MutPointer) {
            // SAFETY: the argument is a pointer.
            let address = unsafe { argument.cast::<u64>().read_unaligned() };
            found.extend(context.locate(address).filter(|memory| memory.bytes.device() != kernel.device()));
        }
    }
    found
}

#[cold]
fn launch_failure(error: Error) -> Failure {
    // Twinlane has one kind for every grid that it refuses.
    let message = error.to_string();
    let code = match error.kind() {
        ErrorKind::NotFound => Code::INVALID_DEVICE_POINTER,
        ErrorKind::InvalidArgument if message.contains("resident") => Code::COOPERATIVE_LAUNCH_TOO_LARGE,
        ErrorKind::InvalidArgument if message.contains("shared memory") => {
            let advice =
                format!("if the kernel uses no more than that, build its file with the macro {CLAMP_OPTION}");
            return Error::new(error.kind(), format!("{message}; {advice}")).into();
        }
        ErrorKind::InvalidArgument if message.starts_with("kernel ") => Code::INVALID_CONFIGURATION,
        _ => return error.into(),
    };
    Failure { code, error }
}

/// `cudaFuncAttributes`.
#[repr(C)]
pub struct Attributes {
    static_shared_memory: usize,
    constant_memory: usize,
    local_memory: usize,
    max_threads_per_block: i32,
    registers: i32,
    ptx_version: i32,
    binary_version: i32,
    max_dynamic_shared_memory: i32,
    cache_mode: i32,
    preferred_carveout: i32,
}

pub fn attributes(result: Out<'_, Attributes>, stub: usize) -> Outcome {
    let loaded = KernelEntry::of_stub(stub)?.on(Context::current()?)?;
    let known = loaded.kernel.attributes()?;
    let version = loaded.cuda_arch as i32 / 10;
    let attributes = Attributes {
        static_shared_memory: known.static_shared_memory,
        constant_memory: known.constant_memory,
        local_memory: known.local_memory,
        max_threads_per_block: int(loaded.kernel.max_threads_per_block()),
        registers: int(known.registers),
        ptx_version: version,
        binary_version: version,
        max_dynamic_shared_memory: int(known.max_dynamic_shared_memory),
        cache_mode: 0,
        preferred_carveout: -1,
    };
    store(result, attributes)
}

pub fn occupancy(blocks: Out<'_, i32>, stub: usize, threads: i32, shared_memory: usize) -> Outcome {
    let kernel = &KernelEntry::of_stub(stub)?.on(Context::current()?)?.kernel;
    store(blocks, int(kernel.blocks_per_multiprocessor(threads.try_into().unwrap_or(0), shared_memory)?))
}

pub type SharedMemoryOf = unsafe extern "C" fn(*mut c_void, i32) -> usize;

/// # Safety
///
/// `shared_memory_of` can be called with `data`.
pub unsafe fn suggest_block_size(
    blocks: Out<'_, i32>,
    threads: Out<'_, i32>,
    stub: usize,
    max_threads: i32,
    shared_memory_of: SharedMemoryOf,
    data: *mut c_void,
) -> Outcome {
    let kernel = &KernelEntry::of_stub(stub)?.on(Context::current()?)?.kernel;
    // SAFETY: the caller's.
    let shared_memory = |threads: usize| unsafe { shared_memory_of(data, int(threads)) };
    let max_threads = if max_threads > 0 { max_threads as usize } else { usize::MAX };
    let size = kernel.suggested_block_size(max_threads, shared_memory)?;
    let resident = kernel.blocks_per_multiprocessor(size, shared_memory(size))?;
    store(blocks, int(resident * kernel.device().properties().multiprocessors))?;
    store(threads, int(size))
}
