//! Captures: commands become the nodes of a graph, with the edges that their reads and writes need.
//!
//! | Part | Job |
//! |---|---|
//! | [`CaptureGuard`] | Begins the capture, and ends it, also on an error or a panic |
//! | [`Capture`] | What the capture's streams share. It locks the recorder |
//! | [`Recorder`] | Takes each command through the parts below |
//! | [`placement`] | Gives the buffers that were allocated in the capture their addresses |
//! | [`builder`] | Finds each node's parents. It knows no driver |
//! | [`overlap`] | Decides which kernels start before their parents end |
//! | [`driver_capture`] | Issues the command into the driver's capture, after those parents |
//! | [`child`] | Adds another graph: as one node, or as the body of a conditional |
//! | [`stored`] | Keeps the commands as data, which an update compares |
//! | [`footprint`] | Sums up what a replay reads and writes |

mod builder;
mod child;
mod communicators;
mod dag;
mod driver_capture;
mod footprint;
mod guard;
mod hazards;
mod join;
mod overlap;
mod placement;
mod recorder;
mod recording;
mod stored;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use twinlane_backend::{RawStream, Result, bail};

pub(crate) use self::builder::BranchId;
pub(crate) use self::communicators::Communicators;
pub(crate) use self::dag::NodeList;
pub(crate) use self::guard::{CaptureGuard, Captured, capture_in, capture_update};
pub(crate) use self::overlap::is_overlappable;
pub(crate) use self::recorder::Recorder;
pub(crate) use self::recording::{GraphContents, Recording, Template};
pub(crate) use self::stored::StoredCommands;
use crate::command::{Command, KernelLaunch};
use crate::driver::thread;
use crate::lock::{Mutex, rank};
use crate::memory::{CallSite, GraphPoolState, Operand, Resource, postpone_oom_observers};

/// How long a capture waits for the device to be idle, in order to load a kernel's overlappable function.
const IDLE_TIMEOUT: Duration = Duration::from_millis(250);

/// Which edges a capture gives its graph.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EdgeOptions {
    /// A node follows only the nodes that its operands need, and not the node before it on its stream.
    pub true_edges: bool,
    /// Edges between kernels may use programmatic dependent launch.
    pub overlap: bool,
}

pub(crate) struct Capture {
    /// From our own counter, so the id is known before the driver's capture begins and after it has ended.
    pub id: u64,
    stream: RawStream,
    /// The recorder has stopped storing commands.
    has_stopped_storing: AtomicBool,
    may_overlap: bool,
    pool: Arc<GraphPoolState>,
    /// The device was not idle within [`IDLE_TIMEOUT`] when a function was to be loaded.
    device_is_busy: AtomicBool,
    /// `None` once the capture has ended.
    recorder: Mutex<Option<Recorder>, rank::Recorder>,
}

impl Capture {
    /// Adds a command to a branch of the graph.
    #[inline(never)]
    pub fn record(&self, branch: BranchId, command: &Command<'_>, operands: &[Operand<'_>]) -> Result<()> {
        if !StoredCommands::can_store(command) {
            self.stop_storing()?;
        }
        // A load can wait, so the function is found before the recorder is locked.
        if let Command::Launch(launch) = *command
            && self.may_overlap
            && is_overlappable(launch.kernel.device(), launch.kernel.function(), &launch.shape)
            && let Some(function) = launch.kernel.overlappable_function(|| self.may_load())
        {
            let launch = KernelLaunch { function, ..*launch };
            return self.with(|recorder| recorder.record(branch, &Command::Launch(&launch), true, operands));
        }
        self.with(|recorder| recorder.record(branch, command, false, operands))
    }

    /// The driver's capturing stream, for work that is sent to it directly.
    pub fn raw_stream(&self) -> RawStream {
        // A failure fails the capture, which reports it.
        _ = self.stop_storing();
        self.stream
    }

    /// Does not lock the recorder a second time, since a foreign call runs with the recorder locked.
    fn stop_storing(&self) -> Result<()> {
        if !self.has_stopped_storing.load(Acquire) {
            self.with(Recorder::stop_storing)?;
            self.has_stopped_storing.store(true, Release);
        }
        Ok(())
    }

    /// Locks the recorder for `action`. Fails if the capture has ended or failed.
    pub fn with<R>(&self, action: impl FnOnce(&mut Recorder) -> Result<R>) -> Result<R> {
        thread::check_not_in_callback()?;
        self.pool.device.driver().check_alive()?;
        postpone_oom_observers(|| {
            let mut recorder = self.recorder.lock();
            let Some(recorder) = &mut *recorder else { return ended() };
            if let Some(failure) = recorder.failure() {
                bail!(Capture, "the capture has already failed: {failure}");
            }
            action(recorder)
        })
    }

    /// Fails if the capture has ended or failed.
    pub fn check_open(&self) -> Result<()> {
        self.with(|_| Ok(()))
    }

    pub fn is_open(&self) -> bool {
        // A foreign call in a capture runs with the recorder locked.
        thread::is_in_callback() || self.recorder.lock().is_some()
    }

    /// Whether to load code that the capture could do without. A driver's load waits for every running kernel,
    /// however long that takes, so the code is loaded only if the device's work ends soon.
    fn may_load(&self) -> bool {
        let device = &self.pool.device;
        let start = Instant::now();
        let queued = device.0.runtime.queued_on(device.driver());
        while !thread::is_in_callback() && !self.device_is_busy.load(Relaxed) {
            if device.tracker().queues.poll_all(queued.ids()) {
                return true;
            }
            if start.elapsed() > IDLE_TIMEOUT {
                tracing::warn!(%device, "the device is busy, so kernels new to captures will not overlap in this graph");
                self.device_is_busy.store(true, Relaxed);
            }
            std::thread::sleep(Duration::from_micros(100));
        }
        false
    }

    /// A buffer from the graph's pool. With a `constant`, the buffer starts every replay with those contents.
    pub fn alloc(
        &self,
        bytes: usize,
        site: CallSite,
        constant: Option<Arc<Resource>>,
    ) -> Result<Arc<Resource>> {
        let device = &self.pool.device;
        self.with(|recorder| {
            if bytes == 0 {
                return Ok(Resource::object(device, None));
            }
            device.0.memory.check_possible(bytes, device.properties().total_memory, site)?;
            let memory = self.pool.pool_buffer(bytes, site);
            recorder.buffers.add_own(&memory, constant);
            Ok(memory)
        })
    }
}

fn ended<T>() -> Result<T> {
    bail!(
        Capture,
        "this stream's capture has ended; it can be used only inside the closure that was given it"
    )
}
