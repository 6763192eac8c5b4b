//! Graph trees: functions that record and replay themselves, in one pool.
//!
//! A recording is made around the outputs that the caller holds at the time, and knows every place in the
//! pool that it writes. It fits a later call if its inputs are where they were and no held output lies in
//! those places; otherwise the call records another. So the paths of the tree are the sets of held outputs,
//! and the pool's books are always up to date, with no checkpoint to restore.
//!
//! Lock order: a function's shapes, then the tree's nodes, then anything else.

mod function;
mod node;
mod nodes;
mod reach;
mod shapes;
mod signature;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

pub use function::TreeFn;
use parking_lot::Mutex;
pub use signature::{Input, Inputs, Outputs};
use twinlane_backend::{Priority, Result, bail};

use self::nodes::Nodes;
use crate::buffer::Pool;
use crate::device::Device;
use crate::graph::CaptureOptions;
use crate::memory::Cache;
use crate::stream::Stream;

/// Options for [`GraphTree::new_with`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TreeOptions {
    max_recordings: usize,
    max_bytes: usize,
    capture: CaptureOptions,
}

impl Default for TreeOptions {
    fn default() -> Self {
        Self { max_recordings: 256, max_bytes: usize::MAX, capture: CaptureOptions::new() }
    }
}

impl TreeOptions {
    /// At most 256 recordings, and no limit on memory.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most recordings to keep. The one that has gone longest unused makes room.
    pub fn max_recordings(self, max_recordings: usize) -> Self {
        Self { max_recordings, ..self }
    }

    /// The most memory for the pool to keep. A call that needs more runs eagerly.
    pub fn max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes, ..self }
    }

    /// How recordings are captured. A tree has its own pool, so these options name none.
    pub fn capture(self, capture: CaptureOptions) -> Self {
        Self { capture, ..self }
    }
}

/// What a [`GraphTree`] has done and holds. Each call counts once: as a warm-up, a recording, a replay, or
/// one of the eager fall-backs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TreeStats {
    /// First calls of a key and shape.
    pub warm_ups: u64,
    /// Calls that made a recording.
    pub recordings: u64,
    /// Calls that found one.
    pub replays: u64,
    /// Calls run eagerly because the budget or the device had no room to keep their recording.
    pub eager_over_budget: u64,
    /// Calls run eagerly because recordings kept failing to fit, as when a fixed input keeps changing.
    pub eager_unstable: u64,
    /// Calls run eagerly because the function does what a capture cannot, such as a download.
    pub eager_uncapturable: u64,
    /// Recordings dropped to make room.
    pub evictions: u64,
    /// Recordings held now.
    pub recordings_held: usize,
    /// The memory that the pool holds now.
    pub pool_bytes: usize,
}

struct Tree {
    options: TreeOptions,
    nodes: Mutex<Nodes>,
    stats: Mutex<TreeStats>,
    pool: Arc<Pool>,
    /// Where warm-ups run.
    side: Stream,
    /// A function has been dropped, and its recordings not yet.
    has_orphans: AtomicBool,
}

impl Tree {
    /// Never waits: a call that holds the nodes, perhaps on this very thread, comes here when it ends.
    #[inline]
    fn remove_orphans(&self) {
        while self.has_orphans.load(SeqCst)
            && let Some(mut nodes) = self.nodes.try_lock()
        {
            self.has_orphans.store(false, SeqCst);
            nodes.remove_orphans(self);
        }
    }
}

impl Cache for Tree {
    fn spare_bytes(&self) -> usize {
        self.pool.vacant_segments().iter().map(|it| (it.end - it.start) as usize).sum()
    }

    fn shrink(&self) -> bool {
        let shrank = self.nodes.try_lock().is_some_and(|mut nodes| nodes.shrink(self, None));
        self.remove_orphans();
        shrank
    }
}

/// Functions that turn into graphs by being called, and share one pool of memory.
///
/// Call them in any order, with any shapes, and with host code between them. An output is never overwritten
/// while it is held. Clones are handles to the same tree.
///
/// ```
/// use twinlane::{Device, GraphTree, Input};
///
/// # fn main() -> twinlane::Result<()> {
/// let gpu = Device::open_default()?;
/// let (stream, tree) = (gpu.current_stream(), GraphTree::new(&gpu)?);
/// let repeat = tree.wrap(|stream, &times: &usize, inputs| {
///     let x = inputs.get::<u32>(0)?;
///     let mut y = stream.alloc::<u32>(x.len() * times)?;
///     for at in (0..y.len()).step_by(x.len()) {
///         stream.copy(&mut y.slice_mut(at..at + x.len())?, &x)?;
///     }
///     Ok(y)
/// });
/// for step in 0..4 {
///     let x = stream.upload(&[step, 7])?;
///     let y = repeat.call(&stream, &2, [Input::new(&x)])?;
///     assert_eq!(stream.download(&y)?, [step, 7, step, 7u32]);
/// }
/// assert_eq!(tree.stats().replays, 2);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct GraphTree(Arc<Tree>);

impl GraphTree {
    /// An empty tree.
    pub fn new(device: &Device) -> Result<Self> {
        Self::new_with(device, &TreeOptions::new())
    }

    /// Like [`new`](Self::new), with a budget or other options.
    pub fn new_with(device: &Device, options: &TreeOptions) -> Result<Self> {
        if options.capture.pool.is_some() {
            bail!(InvalidArgument, "a tree has a pool of its own; leave `pool` out of its capture options");
        }
        let (pool, side) = (Pool::new(device, true), device.dedicated_stream(Priority::Normal)?);
        let tree = Arc::new(Tree {
            options: options.clone(),
            nodes: Mutex::default(),
            stats: Mutex::default(),
            pool,
            side,
            has_orphans: AtomicBool::new(false),
        });
        device.0.memory.enrol(Arc::downgrade(&tree) as _);
        Ok(Self(tree))
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.0.pool.device
    }

    /// What it has done and holds.
    pub fn stats(&self) -> TreeStats {
        TreeStats { pool_bytes: self.0.pool.reserved_bytes(), ..*self.0.stats.lock() }
    }
}

impl fmt::Debug for GraphTree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GraphTree({} recordings on {})", self.stats().recordings_held, self.device())
    }
}
