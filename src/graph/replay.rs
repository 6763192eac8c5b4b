//! Submitting a graph.

use smallvec::SmallVec;
use twinlane_backend::{Direction, Result, bail};

use super::{Executable, Graph};
use crate::capture::Recording;
use crate::command::Command;
use crate::driver::thread;
use crate::memory::{Operand, Region, postpone_oom_observers};
use crate::stream::{Stream, direction};
use crate::track::Access;

/// Copies that run with a replay, as part of the same command. Their memory is on the graph's device, or pinned.
#[derive(Default)]
pub(crate) struct Copies<'a> {
    directions: SmallVec<[Direction; 4]>,
    operands: SmallVec<[Operand<'a>; 8]>,
}

impl<'a> Copies<'a> {
    pub fn push(&mut self, dst: Region<'a>, src: Region<'a>) {
        debug_assert_eq!(dst.bytes, src.bytes);
        if dst.bytes > 0 {
            self.directions.push(direction(dst, src));
            self.operands.push(dst.operand(Access::Write));
            self.operands.push(src.operand(Access::Read));
        }
    }
}

impl Stream {
    /// Queues a graph. Replays of one graph never overlap. In a capture, the graph as it is now becomes a
    /// part of the new one.
    #[inline]
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        self.check_is_of_device(graph)?;
        if self.capture().is_none() {
            let command =
                Command::Replay { executable: &graph.executable, host_steps: None, before: &[], after: &[] };
            return self.submit(command, &[]).map(drop);
        }
        self.with_child(graph, |child| self.submit(Command::ChildGraph(child), &[]).map(drop))
    }

    #[inline]
    pub(super) fn check_is_of_device(&self, graph: &Graph) -> Result<()> {
        if graph.device() != self.device() {
            bail!(
                InvalidArgument,
                "a graph of {} was given to a stream of {}",
                graph.device(),
                self.device()
            );
        }
        Ok(())
    }

    /// Locks a graph while `add` makes it a part of this stream's capture.
    pub(super) fn with_child(&self, graph: &Graph, add: impl FnOnce(&Recording) -> Result<()>) -> Result<()> {
        self.check_usable()?;
        // A foreign call holds the capture's recorder, and must not wait for an executable.
        thread::check_not_in_callback()?;
        postpone_oom_observers(|| {
            graph.executable.with(|instance| {
                instance.recording.make_template(self.device())?;
                add(&instance.recording)
            })
        })
    }

    /// Queues the copies of `before`, the graph and the copies of `after`, as one command. Not for a capture.
    pub(crate) fn replay_with_copies(
        &self,
        executable: &Executable,
        before: &Copies<'_>,
        after: &Copies<'_>,
    ) -> Result<()> {
        debug_assert!(self.capture().is_none());
        let mut operands = SmallVec::<[_; 16]>::from_slice(&before.operands);
        operands.extend_from_slice(&after.operands);
        let command = Command::Replay {
            executable,
            host_steps: None,
            before: &before.directions,
            after: &after.directions,
        };
        self.submit(command, &operands).map(drop)
    }
}
