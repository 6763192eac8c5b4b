//! The driver calls of each command. Launches that were stored are issued by [`defer`](crate::defer) and by updates.

use std::ffi::c_void;
use std::ops::Range;

use smallvec::SmallVec;
use twinlane_backend::{Address, Collective, Direction, Error, Gemm, Launch, Pattern, RawStream, Result};

use super::list::push_extents;
use super::{Command, KernelLaunch, LaunchList, pitched};
use crate::defer::{Transfer, TransferKernels};
use crate::device::Device;
use crate::driver::Driver;
use crate::track::RangeAccess;

/// A launch with at most this many arguments takes no heap allocation.
const INLINE_ARGUMENTS: usize = 16;

pub(crate) enum IssueError {
    /// The command has not taken effect, and may be issued again.
    NotIssued(Error),
    /// A replay's graph is on the stream, wholly or in part, and a later call failed. The replay must not be repeated.
    AfterGraph(Error),
}

impl IssueError {
    pub fn into_error(self) -> Error {
        let (Self::NotIssued(error) | Self::AfterGraph(error)) = self;
        error
    }
}

impl From<Error> for IssueError {
    fn from(error: Error) -> Self {
        Self::NotIssued(error)
    }
}

/// Queues a command on a driver stream, which may be capturing.
///
/// # Safety
///
/// The operands are those that the command's variant describes. They are live and ordered until the work is complete,
/// on every replay too. A replay's executable is locked and not destroyed. The callers of the public `unsafe`
/// functions vouch for kernels and foreign work.
#[inline(always)]
pub(crate) unsafe fn issue(
    device: &Device,
    stream: RawStream,
    command: &Command<'_>,
    operands: &[RangeAccess<'_>],
) -> Result<(), IssueError> {
    let driver = &**device.driver();
    let address = |operand: usize| operands[operand].range.start;
    let bytes = |operand: usize| len(&operands[operand].range);
    // SAFETY: the caller's.
    unsafe {
        match *command {
            Command::Launch(launch) => with_raw_launch(
                device,
                launch,
                operands,
                #[inline(always)]
                |raw| driver.launch(stream, raw),
            )?,
            Command::CooperativeLaunch(launch) => {
                with_raw_launch(device, launch, operands, |raw| driver.launch_cooperative(stream, raw))?;
            }
            Command::ClusterLaunch(launch, &cluster) => {
                with_raw_launch(device, launch, operands, |raw| {
                    driver.launch_clusters(stream, raw, cluster)
                })?;
            }
            Command::Copy { direction, .. } => {
                issue_copy(driver, stream, &operands[0].range, &operands[1].range, direction)?;
            }
            Command::PitchedCopy { rows, direction } => {
                driver.copy_pitched(stream, &rows.copy(address(0), address(1), direction))?;
            }
            Command::PitchedFill { rows, value } => {
                pitched::issue_fill(device, stream, address(0), *rows, value)?
            }
            Command::PeerCopy { dst, src } => {
                driver.copy_peer(stream, (dst, address(0)), (src, address(1)), bytes(0))?;
            }
            Command::Upload(data) => {
                let start = data.as_ptr().expose_provenance() as Address;
                let src = start..start + data.len() as u64;
                issue_copy(driver, stream, &operands[0].range, &src, Direction::Upload)?;
            }
            Command::Fill(pattern) => issue_fill(device, stream, address(0), pattern, bytes(0))?,
            Command::Poison => driver.observe_alloc(stream, address(0), bytes(0))?,
            Command::Matmul(gemm) => driver.gemm(stream, &with_addresses(gemm, operands), address(3))?,
            Command::MatmulToF32(gemm) => {
                driver.gemm_to_f32(stream, &with_addresses(gemm, operands), address(3))?
            }
            Command::Sequence(parts) => issue_sequence(device, stream, parts, operands)?,
            Command::Collectives { comm, calls, .. } => {
                let mut collectives = SmallVec::<[_; 2]>::new();
                for call in calls {
                    collectives.push(Collective {
                        exchange: call.exchange,
                        number: call.number,
                        count: call.count,
                        src: address(call.src),
                        dst: address(call.dst),
                    });
                }
                comm.communicate(stream, &collectives)?;
            }
            Command::HostFn { function, data } => driver.launch_host(stream, function, data)?,
            Command::Replay { executable, host_steps, before, after } => {
                let (operands_before, operands_after) = operands.split_at(2 * before.len());
                issue_copies(driver, stream, before, operands_before)?;
                match host_steps {
                    None => driver.launch_graph(executable.raw, stream)?,
                    Some(steps) => steps.run(stream, executable.raw)?,
                }
                issue_copies(driver, stream, after, operands_after).map_err(IssueError::AfterGraph)?;
            }
            Command::ChildGraph(child) => driver.capture_graph(stream, child.template().raw)?,
            Command::Conditional { .. } => unreachable!("a capture makes steps of it"),
            Command::Marker => {}
            Command::Foreign { call, .. } => {
                driver.make_current()?;
                call(stream, &(0..operands.len()).map(address).collect::<SmallVec<[_; 8]>>())?;
            }
        }
    }
    Ok(())
}

fn with_addresses(&(mut gemm): &Gemm, operands: &[RangeAccess<'_>]) -> Gemm {
    gemm.c.address = operands[0].range.start;
    gemm.a.address = operands[1].range.start;
    gemm.b.address = operands[2].range.start;
    gemm
}

/// Only the last part writes the program's memory, so a sequence that fails can be repeated.
#[inline(never)]
unsafe fn issue_sequence(
    device: &Device,
    stream: RawStream,
    parts: &[(Command<'_>, Range<usize>)],
    operands: &[RangeAccess<'_>],
) -> Result<(), IssueError> {
    for (command, own_operands) in parts {
        // SAFETY: the caller's.
        unsafe { issue(device, stream, command, &operands[own_operands.clone()]) }?;
    }
    Ok(())
}

#[inline(always)]
fn len(range: &Range<Address>) -> usize {
    (range.end - range.start) as usize
}

/// Queues the driver's fill, or the built-in kernel where the driver's cannot be trusted.
pub(super) unsafe fn issue_fill(
    device: &Device,
    stream: RawStream,
    dst: Address,
    pattern: Pattern,
    bytes: usize,
) -> Result<()> {
    let driver = device.driver();
    let Some(kernels) = TransferKernels::for_fills(device) else {
        // SAFETY: the caller's.
        return unsafe { driver.fill(stream, dst, pattern, bytes / width(pattern)) };
    };
    let mut launches = LaunchList::default();
    let function = kernels.push(Transfer::Fill(pattern), &(dst..dst + bytes as u64), &[], &mut launches);
    // SAFETY: the caller's, and the device keeps the kernel.
    launches.with_raw(0, function.raw, |launch| unsafe { driver.launch(stream, &launch) })
}

fn width(pattern: Pattern) -> usize {
    match pattern {
        Pattern::U8(_) => 1,
        Pattern::U16(_) => 2,
        Pattern::U32(_) => 4,
    }
}

/// Calls `start` with the launch as a backend takes it.
#[inline(always)]
fn with_raw_launch(
    device: &Device,
    launch: &KernelLaunch<'_>,
    operands: &[RangeAccess<'_>],
    start: impl FnOnce(&Launch<'_>) -> Result<()>,
) -> Result<()> {
    let count = launch.arguments.len();
    let mut on_stack = [std::ptr::null::<c_void>(); INLINE_ARGUMENTS];
    let mut on_heap;
    let values = if count <= INLINE_ARGUMENTS {
        &mut on_stack[..count]
    } else {
        on_heap = vec![std::ptr::null(); count];
        &mut on_heap[..]
    };
    for (value, argument) in values.iter_mut().zip(launch.arguments) {
        let first_word: *const u64 = if argument.passing.is_memory() {
            &operands[argument.word as usize].range.start
        } else if argument.element.size as usize > size_of::<u64>() {
            launch.large_values[argument.word as usize..].as_ptr()
        } else {
            &argument.word
        };
        *value = first_word.cast();
    }
    let raw = Launch {
        function: launch.function,
        grid: launch.shape.grid,
        block: launch.shape.block,
        shared_memory: launch.shape.shared_memory,
        values,
        sizes: &[],
        accesses: &[],
        overlap: launch.overlaps,
    };
    if device.0.capabilities.observes_accesses {
        with_observed_launch(&raw, launch, operands, start)
    } else {
        start(&raw)
    }
}

/// The simulator also needs the size of each argument, and what the kernel may read and write.
#[cold]
fn with_observed_launch(
    raw: &Launch<'_>,
    launch: &KernelLaunch<'_>,
    operands: &[RangeAccess<'_>],
    start: impl FnOnce(&Launch<'_>) -> Result<()>,
) -> Result<()> {
    let (_module, memory) = operands.split_last().expect("a launch's last operand is its module");
    let mut accesses = SmallVec::<[_; 8]>::new();
    push_extents(memory, |extent| accesses.push(extent));
    let sizes: SmallVec<[_; INLINE_ARGUMENTS]> =
        launch.arguments.iter().map(|argument| argument.size()).collect();
    start(&Launch { sizes: &sizes, accesses: &accesses, ..*raw })
}

/// Copies `src` to the start of `dst`. A longer `dst` is device memory, and further copies double what it holds.
#[inline(always)]
unsafe fn issue_copy(
    driver: &Driver,
    stream: RawStream,
    dst: &Range<Address>,
    src: &Range<Address>,
    direction: Direction,
) -> Result<()> {
    // SAFETY: the caller's.
    unsafe {
        driver.copy(stream, dst.start, src.start, len(src), direction)?;
        repeat_prefix(driver, stream, dst, len(src))
    }
}

/// Fills device memory with repeats of its first `filled` bytes, by copies that double them.
#[inline(always)]
pub(super) unsafe fn repeat_prefix(
    driver: &Driver,
    stream: RawStream,
    dst: &Range<Address>,
    mut filled: usize,
) -> Result<()> {
    while filled < len(dst) {
        let bytes = filled.min(len(dst) - filled);
        // SAFETY: both ranges lie in `dst`, and the source ends where the destination starts or before.
        unsafe { driver.copy(stream, dst.start + filled as u64, dst.start, bytes, Direction::Device) }?;
        filled += bytes;
    }
    Ok(())
}

/// `operands` has a destination and a source for each direction.
unsafe fn issue_copies(
    driver: &Driver,
    stream: RawStream,
    directions: &[Direction],
    operands: &[RangeAccess<'_>],
) -> Result<()> {
    for (&direction, sides) in directions.iter().zip(operands.chunks(2)) {
        // SAFETY: the caller's.
        unsafe { issue_copy(driver, stream, &sides[0].range, &sides[1].range, direction) }?;
    }
    Ok(())
}
