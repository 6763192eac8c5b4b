//! Issuing a segment: as a graph from the cache, as a new graph, or launch by launch.
//!
//! The caller holds one of the queue's locks, so no room is made in memory for a graph. A graph that cannot be had is never an
//! error.

use std::time::Instant;

use twinlane_backend::{Error, ErrorKind, Launch};

use super::edges::{Edges, MAX_BRANCHES, members};
use super::failure::FailedOutputs;
use super::graph::{Miss, SegmentGraph};
use super::segment::{CommandSegment, Poison};
use super::stats::SingleCause;
use super::{Deferral, flusher};
use crate::driver::gate::PauseGuard;
use crate::queue::{Queue, SubmissionId};

/// A graph that lacks an edge is built again with the edges of both segments. After this many times it becomes one
/// chain, which suits any addresses.
const MAX_EDGE_MISSES: usize = 4;

/// A graph that has the parameters of a segment.
struct ReadyGraph {
    graph: Box<SegmentGraph>,
    /// How many nodes were patched. `None` for a new graph.
    patched: Option<usize>,
}

impl Deferral {
    /// `failed` holds the failure of an earlier segment whose outputs this segment may read, and gets any new failure.
    pub(super) fn issue<'a>(
        &'a self,
        queue: &Queue,
        segment: &'a CommandSegment,
        failed: &mut Option<FailedOutputs<'a>>,
    ) {
        if segment.is_empty() || self.driver.check_alive().is_err() {
            return;
        }
        if let Some(earlier) = failed {
            earlier.continue_in(segment);
            return self.issue_singly(queue, segment, SingleCause::NoGraph, failed);
        }
        let ready = match self.prepare_graph(queue, segment) {
            Ok(ready) => ready,
            Err(cause) => return self.issue_singly(queue, segment, cause, failed),
        };
        match self.launch_graph(queue, segment, ready) {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                self.issue_singly(queue, segment, SingleCause::NoGraph, failed)
            }
            Err(error) => *failed = Some(FailedOutputs::of_graph(self, queue, segment, &error)),
        }
    }

    /// Patches and launches the segment's graph. `None` if the cache has no graph that needs only a patch.
    pub(super) fn replay_from_cache(
        &self,
        queue: &Queue,
        segment: &CommandSegment,
    ) -> Option<Result<(), Error>> {
        self.driver.check_alive().ok()?;
        let runtime = self.runtime();
        let mut graph = self.cache.lock().take(segment.key(), segment, queue.id, &runtime.tracker.queues)?;
        let patched = (!graph.could_overlap_more(segment)).then(|| graph.patch(&self.driver, segment));
        match patched {
            Some(Ok(patched)) => {
                return Some(self.launch_graph(queue, segment, ReadyGraph { graph, patched: Some(patched) }));
            }
            Some(Err(Miss::Patch)) => self.evict(vec![*graph]),
            Some(Err(Miss::Edge | Miss::Form)) | None => {
                let evicted = self.cache.lock().put(graph);
                self.evict(evicted);
            }
        }
        None
    }

    fn prepare_graph(&self, queue: &Queue, segment: &CommandSegment) -> Result<ReadyGraph, SingleCause> {
        if segment.len() < 2 {
            return Err(SingleCause::Alone);
        }
        let key = segment.key();
        let runtime = self.runtime();
        let mut cache = self.cache.lock();
        let Some(mut graph) = cache.take(key, segment, queue.id, &runtime.tracker.queues) else {
            if !cache.remember(key) {
                return Err(SingleCause::New);
            }
            drop(cache);
            return self.build_graph(queue, segment, None, None);
        };
        drop(cache);

        if graph.could_overlap_more(segment)
            && let Ok(better) = self.build_graph(queue, segment, Some(&graph), None)
        {
            self.evict(vec![*graph]);
            return Ok(better);
        }
        let miss = match graph.patch(&self.driver, segment) {
            Ok(patched) => return Ok(ReadyGraph { graph, patched: Some(patched) }),
            Err(miss) => miss,
        };
        let replacement = self.build_graph(queue, segment, Some(&graph), Some(miss));
        if miss != Miss::Patch && replacement.is_err() {
            // The graph still suits the addresses that it was built for.
            let evicted = self.cache.lock().put(graph);
            self.evict(evicted);
        } else {
            self.evict(vec![*graph]);
        }
        replacement
    }

    /// The graph replaces `earlier`, because of `miss` or to use forms that have been loaded since.
    #[cold]
    fn build_graph(
        &self,
        queue: &Queue,
        segment: &CommandSegment,
        earlier: Option<&SegmentGraph>,
        miss: Option<Miss>,
    ) -> Result<ReadyGraph, SingleCause> {
        // The flusher serves every queue of the device, so it takes no time to build.
        if flusher::is_this_thread() {
            return Err(SingleCause::New);
        }
        if !self.cache.lock().can_pay_for_build(segment.len()) {
            return Err(SingleCause::BackedOff);
        }
        let _collectives_excluded = self.prepare_instantiation(segment)?;
        self.cache.lock().pay_for_build(segment.len());
        let edge_misses =
            earlier.map_or(0, |graph| graph.edge_misses) + usize::from(miss == Some(Miss::Edge));
        let unsuited = earlier.map_or(0, |graph| graph.unsuited);
        let max_branches = if edge_misses < MAX_EDGE_MISSES { MAX_BRANCHES } else { 1 };
        let edges = Edges::new(segment, earlier.map(|graph| &graph.edges), max_branches);
        let built = SegmentGraph::build(&self.driver, segment, edges, unsuited, first_unissued(queue));
        if let Err(error) = &built {
            tracing::debug!(device = self.driver.name, %error, "could not build a graph for deferred work");
        }
        let mut graph = Box::new(built.ok().flatten().ok_or(SingleCause::NoGraph)?);
        graph.edge_misses = edge_misses;
        self.wanted.add_overlappable(members(graph.lacks_forms).map(|index| &segment.functions[index]));
        self.cache.lock().stats.graphs_built += 1;
        Ok(ReadyGraph { graph, patched: None })
    }

    /// Keep the result until the graph is instantiated.
    fn prepare_instantiation(&self, segment: &CommandSegment) -> Result<Option<PauseGuard>, SingleCause> {
        if !self.driver.capabilities().loads_wait_for_device {
            return Ok(None);
        }
        // A segment with a kernel that the program has dropped cannot come again.
        let kernel = segment.functions[0].kernel.upgrade().ok_or(SingleCause::NoGraph)?;
        let start = Instant::now();
        let guard = self.idle_waits.wait(kernel.device());
        self.cache.lock().pay_for_wait(start.elapsed());
        guard.map(Some).ok_or(SingleCause::DeviceBusy)
    }

    fn launch_graph(&self, queue: &Queue, segment: &CommandSegment, ready: ReadyGraph) -> Result<(), Error> {
        let ReadyGraph { mut graph, patched } = ready;
        graph.last_launch = first_unissued(queue);
        // SAFETY: the segment's launches were ordered by the tracker, and the edges order them among themselves.
        if let Err(error) = unsafe { self.driver.launch_graph(graph.executable, queue.raw()) } {
            self.evict(vec![*graph]);
            return Err(error);
        }
        let mut cache = self.cache.lock();
        cache.stats.count_replay(segment.len(), patched.unwrap_or(0));
        if patched.is_some() {
            cache.earn_by_replay(segment.len());
        }
        let evicted = cache.put(graph);
        drop(cache);
        self.evict(evicted);
        Ok(())
    }

    /// After a launch has failed, the launches that would read what it was to write are left out too.
    fn issue_singly<'a>(
        &'a self,
        queue: &Queue,
        segment: &'a CommandSegment,
        cause: SingleCause,
        failed: &mut Option<FailedOutputs<'a>>,
    ) {
        let mut poisons = segment.poisons.iter().peekable();
        for index in 0..segment.len() {
            while let Some(poison) = poisons.next_if(|poison| poison.before_launch == index) {
                self.issue_poison(queue, poison);
            }
            if let Some(failed) = failed
                && failed.is_read_by(index)
            {
                failed.add(index);
                continue;
            }
            match (self.launch(queue, segment, index), &mut *failed) {
                (Ok(()), None) => {}
                (Ok(()), Some(failed)) => failed.remove_overwritten_by(index),
                (Err(error), failed) => failed
                    .get_or_insert_with(|| FailedOutputs::new(self, queue, segment, index..index + 1, &error))
                    .add(index),
            }
        }
        for poison in poisons {
            self.issue_poison(queue, poison);
        }
        let mut cache = self.cache.lock();
        cache.stats.count_singles(segment.len(), cause);
        cache.earn_by_single_launches(segment.len());
    }

    fn launch(&self, queue: &Queue, segment: &CommandSegment, index: usize) -> Result<(), Error> {
        let function = &segment.functions[index];
        // SAFETY: the tracker has ordered the launch, and keeps its memory and its module until it is complete.
        let call = |launch: Launch<'_>| unsafe { self.driver.launch(queue.raw(), &launch) };
        let result = segment.launches.with_raw(index, function.raw, call);
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory)
            && let Some(kernel) = function.kernel.upgrade()
        {
            // The queue is locked, which rules out the allocator's other ways to free memory.
            kernel.device().0.memory.free_segments_of_issued_work()?;
            return segment.launches.with_raw(index, function.raw, call);
        }
        result
    }

    /// Nothing depends on poison, so a graph leaves it out and a failure is only logged.
    #[cold]
    fn issue_poison(&self, queue: &Queue, Poison { range, .. }: &Poison) {
        // SAFETY: the tracker has ordered a write of the range.
        let issued = unsafe {
            self.driver.observe_alloc(queue.raw(), range.start, (range.end - range.start) as usize)
        };
        if let Err(error) = self.driver.check(issued) {
            tracing::debug!(device = self.driver.name, %error, "could not poison an allocation");
        }
    }
}

/// The first submission of the segment that is being issued. No event lies between it and the segment's last.
pub(super) fn first_unissued(queue: &Queue) -> SubmissionId {
    SubmissionId::new(queue.id, queue.last_issued().seq() + 1)
}
