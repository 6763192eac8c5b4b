//! Work for a device, as data.
//!
//! Every operation takes the same steps. A public method validates its arguments, builds a [`Command`] and a list of
//! [operands](crate::memory::Operand), and passes both to [`Stream::submit`](crate::Stream::submit). That orders the
//! command by its operands, on a queue or in a capture. [`issue`] then makes the driver calls, unless the command is
//! stored in a [`LaunchList`] to be [deferred](crate::defer) or compared.
//!
//! A command holds no address. It names memory by position in the list of operands, since a buffer that was allocated
//! in a capture gets its address only while its first command is ordered.

mod function;
mod issue;
mod launch;
mod list;
mod note;
mod pitched;

use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

use twinlane_backend::{
    Address, ConditionKind, Direction, Exchange, Gemm, HostFn, Number, Pattern, RawContext, RawStream, Result,
};

pub(crate) use self::function::{Function, LowLatencyFunction};
pub(crate) use self::issue::{IssueError, issue};
pub(crate) use self::launch::{Argument, KernelLaunch, LaunchShape, Passing};
pub(crate) use self::list::LaunchList;
pub(crate) use self::note::Note;
pub(crate) use self::pitched::Rows;
use crate::capture::Recording;
use crate::comm::CommOwner;
use crate::graph::{Executable, HostReplay};

#[derive(Clone, Copy)]
pub(crate) enum Command<'a> {
    /// Operands: the memory of the arguments, then the kernel's module.
    Launch(&'a KernelLaunch<'a>),
    /// A launch whose blocks are all resident at once. Never deferred or overlapped. Operands: as for a launch.
    CooperativeLaunch(&'a KernelLaunch<'a>),
    /// A launch whose blocks form clusters of this shape. Never deferred, overlapped or patched. Operands: as for a launch.
    ClusterLaunch(&'a KernelLaunch<'a>, &'a [u32; 3]),
    /// Operands: the destination, then the source. A longer destination is filled with repeats of the source.
    Copy {
        name: &'static str,
        direction: Direction,
        /// The host or another stream is likely to wait for exactly this copy.
        is_awaited: bool,
    },
    /// Operands: the destination, then the source, each from its first row to the end of its last.
    PitchedCopy { rows: &'a Rows, direction: Direction },
    /// Sets each element of some rows to `value`. Operand: the destination, from its first row to the end of its last.
    PitchedFill { rows: &'a Rows, value: &'a [u8] },
    /// A copy between two devices. Operands: the destination, then the source.
    PeerCopy { dst: RawContext, src: RawContext },
    /// An upload of pageable bytes, so few that the driver takes its copy of them at once. Never in a capture.
    /// Operand: the destination. A longer destination is filled with repeats of the bytes.
    Upload(&'a [u8]),
    /// Operand: the destination.
    Fill(Pattern),
    /// Tells the simulator that its operand has a new owner, and unspecified contents.
    Poison,
    /// Operands: the product's `c`, `a` and `b`, whose addresses in the `Gemm` are ignored, then the workspace.
    Matmul(&'a Gemm),
    /// Like `Matmul`, with an output of `f32`.
    MatmulToF32(&'a Gemm),
    /// A product and the launches around it, which run in turn as one operation. Each has its own range of the operands.
    Sequence(&'a [(Command<'a>, Range<usize>)]),
    /// Collectives that proceed side by side. Operands: their memory, then the communicator.
    Collectives { name: &'static str, comm: &'a Arc<CommOwner>, calls: &'a [CollectiveCall] },
    /// Operand: the object that keeps `data` alive.
    HostFn { function: HostFn, data: *mut c_void },
    /// A graph's replay, between two lists of copies. Never in a capture.
    ///
    /// Operands: the destination and the source of each copy. The graph's own accesses were given to the tracker
    /// when the graph was instantiated.
    ///
    /// `host_steps` is filled in once the executable is locked, if the host decides the graph's conditionals.
    Replay {
        executable: &'a Executable,
        host_steps: Option<&'a HostReplay<'a>>,
        before: &'a [Direction],
        after: &'a [Direction],
    },
    /// A graph as one node of another. Only in a capture. The recording has the operands.
    ChildGraph(&'a Recording),
    /// A graph that runs while, or if, a flag says so. Only in a capture. Operand: the flag. The recording has the others.
    Conditional { kind: ConditionKind, body: &'a Recording },
    /// No work of ours. The command stands for work on its operands that another library has put on the stream.
    Marker,
    /// Another library's work, queued by a closure that gets the stream and each operand's address.
    Foreign { name: &'a str, call: &'a dyn Fn(RawStream, &[Address]) -> Result<()> },
}

/// One collective. `src` and `dst` are positions among the operands. A side that this rank does not use has the
/// other side's position.
#[derive(Clone, Copy)]
pub(crate) struct CollectiveCall {
    pub exchange: Exchange,
    pub number: Number,
    pub count: usize,
    pub src: usize,
    pub dst: usize,
}

impl<'a> Command<'a> {
    /// The label of the command's node in a graph.
    pub fn name(&self) -> &'a str {
        match *self {
            Self::Launch(launch) | Self::CooperativeLaunch(launch) | Self::ClusterLaunch(launch, _) => {
                launch.kernel.name()
            }
            Self::Copy { name, .. } | Self::Collectives { name, .. } => name,
            Self::Foreign { name, .. } => name,
            Self::PitchedCopy { .. } => "pitched copy",
            Self::PitchedFill { .. } => "pitched fill",
            Self::PeerCopy { .. } => "peer copy",
            Self::Upload(_) => "upload",
            Self::Fill(_) => "fill",
            Self::Poison => "alloc",
            Self::Matmul(_) | Self::MatmulToF32(_) | Self::Sequence(_) => "gemm",
            Self::HostFn { .. } => "host function",
            Self::Replay { .. } | Self::ChildGraph(_) => "graph",
            Self::Conditional { kind: ConditionKind::If, .. } => "if",
            Self::Conditional { kind: ConditionKind::Else, .. } => "else",
            Self::Conditional { kind: ConditionKind::While, .. } => "while",
            Self::Marker => "marker",
        }
    }

    /// Whether the command may reach memory that is not among its operands. In a graph nothing runs beside a barrier.
    pub fn is_barrier(&self) -> bool {
        match self {
            Self::Launch(launch) | Self::CooperativeLaunch(launch) | Self::ClusterLaunch(launch, _) => {
                launch.is_barrier
            }
            Self::ChildGraph(child) => child.contents.has_barrier,
            Self::HostFn { .. } | Self::Foreign { .. } | Self::Conditional { .. } => true,
            _ => false,
        }
    }

    /// Whether the command is or contains a collective. In a graph each such command follows the one before, of
    /// whatever communicator, so that all ranks keep one order.
    pub fn has_collective(&self) -> bool {
        match self {
            Self::Collectives { .. } => true,
            Self::ChildGraph(child) | Self::Conditional { body: child, .. } => {
                !child.contents.comms.is_empty()
            }
            _ => false,
        }
    }

    #[inline(always)]
    pub fn is_launch(&self) -> bool {
        matches!(self, Self::Launch(_) | Self::CooperativeLaunch(_) | Self::ClusterLaunch(..))
    }

    /// Whether the command is or contains a launch that is cooperative, or has clusters.
    pub fn has_launch_attributes(&self) -> bool {
        match self {
            Self::CooperativeLaunch(_) | Self::ClusterLaunch(..) => true,
            Self::ChildGraph(child) => child.contents.has_launch_attributes,
            _ => false,
        }
    }

    /// Whether to record an event straight after the command. An event that is recorded only once somebody waits
    /// also covers later work.
    #[inline(always)]
    pub fn is_awaited(&self) -> bool {
        matches!(
            self,
            Self::Copy { is_awaited: true, .. }
                | Self::PitchedCopy { direction: Direction::Upload | Direction::Download, .. }
                | Self::PeerCopy { .. }
                | Self::Marker
        )
    }
}
