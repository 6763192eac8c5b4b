//! Graphs: work that is captured once and replayed.

mod conditional;
mod destroy;
mod executable;
mod host_steps;
mod options;
mod replay;
mod update;

use std::fmt::{self, Write};
use std::sync::Arc;

pub(crate) use executable::Executable;
pub(crate) use host_steps::{HostReplay, HostSteps};
pub use options::{CaptureOptions, GraphPool};
pub(crate) use replay::Copies;
use twinlane_backend::{Result, bail};

use crate::capture::{Captured, EdgeOptions, Recording, capture_in, capture_update};
use crate::device::Device;
use crate::driver::thread;
use crate::stream::Stream;

/// Captured work, which [`Stream::replay`] queues as one operation.
///
/// A graph keeps alive all that it touches, and is ordered with other work by what it reads and writes.
///
/// Dropping a graph waits for its last replay (on HIP, for the device). While a capture is open or a collective
/// unfinished, a background thread does that instead.
pub struct Graph {
    executable: Arc<Executable>,
    pool: GraphPool,
    edges: EdgeOptions,
    auto_free: bool,
}

/// How [`Graph::update`] changed a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GraphUpdate {
    /// The shape was the same, and the new parameters were patched in.
    Patched,
    /// The shape was another, so the graph was instantiated again.
    Instantiated,
}

impl Device {
    /// Records the work that `body` sends to its stream, without running it, and returns the graph with the
    /// closure's result.
    ///
    /// Each operation gets only the dependencies that its reads and writes need, so independent kernels run
    /// side by side. Buffers allocated inside hold their data after a replay. A download, a synchronize or
    /// work for another of the device's streams is an error. Other threads are not disturbed, and an error
    /// or a panic leaves nothing behind.
    ///
    /// ```
    /// # fn main() -> twinlane::Result<()> {
    /// let gpu = twinlane::Device::open_default()?;
    /// let stream = gpu.current_stream();
    /// let mut input = stream.zeros::<u32>(3)?;
    /// let (graph, output) = gpu.capture(|stream| {
    ///     let mut output = stream.alloc::<u32>(3)?;
    ///     stream.copy(&mut output, &input)?;
    ///     Ok(output)
    /// })?;
    /// stream.write(&mut input, &[1, 2, 3])?;
    /// stream.replay(&graph)?;
    /// assert_eq!(stream.download(&output)?, [1, 2, 3]);
    /// # Ok(()) }
    /// ```
    ///
    /// ```
    /// use twinlane::Error;
    ///
    /// # fn main() -> twinlane::Result<()> {
    /// # let gpu = twinlane::Device::open_default()?;
    /// # let stream = gpu.current_stream();
    /// // A program's own error leaves the closure through `Error::other`.
    /// let failed = gpu.capture(|stream| stream.zeros::<u8>("many".parse().map_err(Error::other)?)).unwrap_err();
    /// assert!(failed.downcast_ref::<std::num::ParseIntError>().is_some());
    /// # Ok(()) }
    /// ```
    pub fn capture<R>(&self, body: impl FnOnce(&Stream) -> Result<R>) -> Result<(Graph, R)> {
        self.capture_with(&CaptureOptions::new(), body)
    }

    /// Like [`capture`](Self::capture), with a shared pool or other options.
    pub fn capture_with<R>(
        &self,
        options: &CaptureOptions,
        body: impl FnOnce(&Stream) -> Result<R>,
    ) -> Result<(Graph, R)> {
        self.driver().check_alive()?;
        let pool = options.pool.clone().unwrap_or_else(|| GraphPool::for_one_graph(self));
        if pool.0.device != *self {
            bail!(
                InvalidArgument,
                "a pool of {} was given to a capture on {self}; make one for each device",
                pool.0.device
            );
        }
        let Captured { recording, result, .. } = capture_in(&pool.0, options.edges, body)?;
        Ok((Graph::new(recording, pool, options)?, result))
    }
}

impl Graph {
    pub(crate) fn new(recording: Recording, pool: GraphPool, options: &CaptureOptions) -> Result<Self> {
        let device = &pool.0.device;
        if recording.contents.nodes.is_empty() {
            tracing::warn!(%device, "captured an empty graph; was its work sent to another device?");
        }
        let executable = Executable::new(device, recording, options.auto_free);
        if executable.is_err() {
            pool.0.trim();
        }
        Ok(Self { executable: executable?, pool, edges: options.edges, auto_free: options.auto_free })
    }

    /// The device that the graph runs on.
    pub fn device(&self) -> &Device {
        &self.executable.device
    }

    /// The graph's pool, to share with a later capture.
    pub fn pool(&self) -> &GraphPool {
        &self.pool
    }

    /// Captures `body` and makes that this graph's work, as a decode loop does when its position moves.
    ///
    /// If the operations and their dependencies are the same, only scalars, grids and addresses are patched, which is much
    /// cheaper than instantiating, and cheapest if only launches have changed. Replays already queued are not changed. Buffers
    /// allocated inside are new ones, so use those that this call returns. A graph with a collective, a launch with
    /// [clusters](crate::Grid::cluster), a loop or a branch is always instantiated again.
    ///
    /// After an error the graph is as it was, unless the driver could not instantiate even that; then replays
    /// fail until an update succeeds.
    ///
    /// ```
    /// use twinlane::Stream;
    ///
    /// # fn main() -> twinlane::Result<()> {
    /// # let gpu = twinlane::Device::open_default()?;
    /// # let stream = gpu.current_stream();
    /// let mut cache = stream.zeros::<u32>(3)?;
    /// let mut step = |stream: &Stream, at: usize| stream.fill(&mut cache.slice_mut(at..=at)?, 7);
    /// let (mut graph, ()) = gpu.capture(|stream| step(stream, 0))?;
    /// stream.replay(&graph)?;
    /// graph.update(|stream| step(stream, 2))?;
    /// stream.replay(&graph)?;
    /// assert_eq!(stream.download(&cache)?, [7, 0, 7]);
    /// # Ok(()) }
    /// ```
    pub fn update<R>(&mut self, body: impl FnOnce(&Stream) -> Result<R>) -> Result<(GraphUpdate, R)> {
        let previous = self.executable.patchable_commands();
        let Captured { recording, result, .. } =
            capture_update(&self.pool.0, self.edges, previous.as_deref(), body)?;
        let update = self.patch_or_instantiate(recording);
        if let Some(old) = self.executable.needs_reinstantiation()
            && let Err(error) = self.instantiate(old)
        {
            tracing::warn!(%error, "could not bring a graph back after a failed update");
        }
        // Temporaries that grow from update to update leave segments that are too small.
        self.pool.0.trim();
        Ok((update?, result))
    }

    fn patch_or_instantiate(&mut self, mut recording: Recording) -> Result<GraphUpdate> {
        if self.executable.patch_launches(&mut recording)? {
            return Ok(GraphUpdate::Patched);
        }
        recording.make_template(self.device())?;
        if self.executable.update(&mut recording)? {
            return Ok(GraphUpdate::Patched);
        }
        tracing::debug!(device = %self.device(), "a graph's shape changed; instantiating it again");
        self.instantiate(recording)?;
        Ok(GraphUpdate::Instantiated)
    }

    fn instantiate(&mut self, recording: Recording) -> Result<()> {
        let fresh = Executable::new(self.device(), recording, self.auto_free)?;
        let old = std::mem::replace(&mut self.executable, fresh);
        self.executable.replace(&old);
        Ok(())
    }

    /// The graph's operations and their dependencies, in Graphviz's DOT language, with kernels by name.
    /// Kernels that may start before their parents end are dashed, and so are child graphs that have such kernels.
    pub fn to_dot(&self) -> Result<String> {
        self.executable.with(|instance| {
            let mut dot = String::from("digraph twinlane {\n");
            for (id, node) in (1..).zip(&instance.recording.contents.nodes) {
                _ = writeln!(dot, "  n{id} [label={:?}];", node.name);
                if node.overlaps {
                    _ = writeln!(dot, "  n{id} [style=dashed];");
                }
                for parent in node.parents.iter().rev() {
                    _ = writeln!(dot, "  n{parent} -> n{id};");
                }
            }
            for (id, note) in &instance.recording.contents.notes {
                _ = writeln!(dot, "  n{id} [xlabel=\"{note}\"];");
            }
            Ok(dot + "}\n")
        })
    }

    /// Like dropping the graph, but always waits for the last replay, and reports its failure.
    pub fn close(self) -> Result<()> {
        thread::check_eager(self.device().driver())?;
        self.executable.wait_for_replays()?;
        self.executable.release()
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        self.device().driver().log_release("a graph", self.executable.release());
        self.pool.0.trim();
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operations = self.executable.with(|instance| Ok(instance.recording.contents.nodes.len()));
        write!(f, "Graph({} operations on {})", operations.unwrap_or(0), self.device())
    }
}
