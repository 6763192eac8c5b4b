//! Descriptions of work to queue.

use std::ffi::c_void;

use crate::{Address, RawFunction, RawModule};

/// A range of memory that an operation touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// The first byte.
    pub address: Address,
    /// The length in bytes.
    pub bytes: usize,
    /// Whether the range may be written.
    pub write: bool,
}

impl Access {
    /// In the accesses of a [`Launch`], stands before those whose order across streams the program vouches for.
    pub const BEFORE_UNORDERED: Self = Self { address: 0, bytes: 0, write: false };
}

/// What a backend that checks kernels is told of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BufferEvent {
    /// The program has taken the buffer's address.
    Exposed,
    /// A buffer that was exposed has been freed.
    Freed,
    /// Any kernel may access the buffer without declaring it, as under CUDA's own APIs.
    Reachable,
    /// Undoes [`Reachable`](Self::Reachable).
    Unreachable,
}

/// One kernel launch, already checked against the device and the kernel.
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    /// The kernel.
    pub function: RawFunction,
    /// Blocks along each axis.
    pub grid: [u32; 3],
    /// Threads along each axis.
    pub block: [u32; 3],
    /// Bytes of dynamic shared memory.
    pub shared_memory: u32,
    /// A pointer to each argument's value, valid during the call and not always aligned.
    pub values: &'a [*const c_void],
    /// The size of each argument's value. Empty unless the backend observes accesses.
    pub sizes: &'a [u32],
    /// What the kernel reads and writes. Empty unless the backend observes accesses.
    pub accesses: &'a [Access],
    /// The kernel may start before its predecessors end. Only set in a graph, for a function of a module
    /// from [`load_overlapped`](crate::Backend::load_overlapped) whose predecessors are all such kernels.
    pub overlap: bool,
}

/// A module with one kernel, in an overlapped form that ends sooner but suits only some launches.
#[derive(Clone, Copy, Debug)]
pub struct LowLatencyModule {
    /// The module, in which the kernel has its usual symbol.
    pub module: RawModule,
    /// One bit for each parameter through which the kernel loads before it waits. No earlier launch of the graph may write
    /// that memory. If any bit is set, the kernel's children can start before its parents have ended.
    pub early_parameters: u64,
    /// Whether the grid's z axis counts the parts of a block, in place of blocks. The kernel then sees a grid of depth
    /// one, with blocks that are `grid[2]` times as wide as `block[0]`. Several parts must each have whole warps along x.
    pub splits_blocks: bool,
}

/// When a kernel that was captured with [`Launch::overlap`] may start, in place of the default: once its predecessors
/// are running, which is after their own predecessors have ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelStart {
    /// Once its predecessors have started, even if they are still waiting for their own.
    AfterStart,
    /// Once its predecessors have ended, as without [`Launch::overlap`].
    AfterEnd,
}

/// One node of a graph that is built without a capture.
#[derive(Clone, Copy, Debug)]
pub struct KernelNode<'a> {
    /// The kernel and its arguments.
    pub launch: Launch<'a>,
    /// The indices of the nodes that this node depends on. Each is lower than the node's own, and appears once.
    pub parents: &'a [u32],
}

/// What the driver knows of a kernel.
#[derive(Clone, Debug, Default)]
pub struct FunctionInfo {
    /// The largest block that the kernel can run with.
    pub max_threads_per_block: u32,
    /// Bytes of static shared memory.
    pub static_shared_memory: u32,
    /// Each parameter's size, if the driver reports sizes.
    pub parameter_sizes: Option<Vec<u32>>,
}

/// Which sides of a copy are on the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From pinned memory, or from pageable memory within
    /// [`inline_upload_bytes`](crate::Capabilities::inline_upload_bytes) and outside a capture.
    Upload,
    /// To pinned memory.
    Download,
    /// Within the device. The ranges do not overlap.
    Device,
}

/// A copy of `height` rows of `width` bytes. Neither is zero, and no pitch is less than the width.
///
/// The rows of one side may lie in the gaps of the other. No two rows overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PitchedCopy {
    /// The destination's first row.
    pub dst: Address,
    /// Bytes from the start of one row of the destination to the start of the next.
    pub dst_pitch: usize,
    /// The source's first row.
    pub src: Address,
    /// Bytes from the start of one row of the source to the start of the next.
    pub src_pitch: usize,
    /// Bytes in a row.
    pub width: usize,
    /// The number of rows.
    pub height: usize,
    /// Which sides are on the device. A side on the host is pinned.
    pub direction: Direction,
}

impl PitchedCopy {
    /// The destination and the source of each row.
    pub fn rows(self) -> impl Iterator<Item = (Address, Address)> {
        (0..self.height as u64)
            .map(move |row| (self.dst + row * self.dst_pitch as u64, self.src + row * self.src_pitch as u64))
    }
}

/// The value that a fill repeats. The destination is aligned to the value's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// One byte.
    U8(u8),
    /// Two bytes.
    U16(u16),
    /// Four bytes.
    U32(u32),
}

/// The driver's count of a device's memory, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryInfo {
    /// Memory that no process holds.
    pub free: u64,
    /// All of the device's memory.
    pub total: u64,
}

/// A function that a stream calls on one of the driver's threads. The function makes no backend call.
pub type HostFn = unsafe extern "C" fn(*mut c_void);
