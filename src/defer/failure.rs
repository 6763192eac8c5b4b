//! A deferred launch that the driver refuses, after its call has returned.
//!
//! What the launch was to write reads as its error, as after an aborted collective. The stream's next operation or wait
//! also returns the error, once.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use twinlane_backend::{Address, Error, Result};

use super::Deferral;
use super::issue::first_unissued;
use super::segment::{CommandSegment, Output};
use crate::lock::{Mutex, rank};
use crate::memory::Region;
use crate::queue::{Queue, QueueId, QueueTable, SubmissionId};
use crate::track::{Access, PendingResult, ResultSource};

struct LateFailure {
    /// The first submission of the failed launch's segment.
    submission: SubmissionId,
    error: Error,
    is_reported: AtomicBool,
}

impl ResultSource for LateFailure {
    fn is_confirmed(&self, _: u64) -> bool {
        false
    }

    fn verdict(&self, _: u64) -> Result<()> {
        self.is_reported.store(true, SeqCst);
        Err(self.error.clone())
    }
}

/// For each queue of a device, its first failure that has not been reported.
#[derive(Default)]
pub(crate) struct LateFailures {
    /// Whether the list has an entry. A submission reads nothing else.
    has_any: AtomicBool,
    list: Mutex<Vec<Arc<LateFailure>>, rank::AbortLog>,
}

impl LateFailures {
    fn add(&self, failure: &Arc<LateFailure>) {
        let mut list = self.list.lock();
        list.retain(|earlier| !earlier.is_reported.load(SeqCst));
        if !list.iter().any(|earlier| earlier.submission.has_queue_of(failure.submission)) {
            list.push(failure.clone());
        }
        self.has_any.store(true, SeqCst);
    }

    /// Keeps the failure of a queue from its next lease. What the launch was to write still reads as the error.
    pub fn forget(&self, queue: QueueId) {
        _ = self.report_on(queue);
    }

    /// Returns the failure of one queue.
    #[inline(always)]
    pub fn report_on(&self, queue: QueueId) -> Result<()> {
        if self.has_any.load(SeqCst) { self.report_first(&|failed| failed.queue() == queue) } else { Ok(()) }
    }

    /// Returns a failure that the awaited submission may have followed. `None` stands for all of the device's work.
    #[inline]
    pub fn report(&self, queues: &QueueTable, awaited: Option<SubmissionId>) -> Result<()> {
        let is_awaited = |failed| awaited.is_none_or(|awaited| queues.may_follow(awaited, failed));
        if self.has_any.load(SeqCst) { self.report_first(&is_awaited) } else { Ok(()) }
    }

    #[cold]
    fn report_first(&self, is_wanted: &dyn Fn(SubmissionId) -> bool) -> Result<()> {
        let mut list = self.list.lock();
        list.retain(|failure| !failure.is_reported.load(SeqCst));
        self.has_any.store(!list.is_empty(), SeqCst);
        match list.iter().find(|failure| is_wanted(failure.submission)) {
            Some(failure) => failure.verdict(0),
            None => Ok(()),
        }
    }
}

/// A part of an output that was not written.
struct Unwritten<'a> {
    output: &'a Output,
    range: Range<Address>,
}

/// Follows a failure through the rest of its segment, to find the memory that holds no result at the segment's end.
pub(super) struct FailedOutputs<'a> {
    deferral: &'a Deferral,
    segment: &'a CommandSegment,
    failure: Arc<LateFailure>,
    unwritten: Vec<Unwritten<'a>>,
    /// A launch that was left out may have had outputs that it did not declare.
    has_barrier: bool,
}

impl<'a> FailedOutputs<'a> {
    /// `launches` were in the driver call that failed with `cause`.
    #[cold]
    pub fn new(
        deferral: &'a Deferral,
        queue: &Queue,
        segment: &'a CommandSegment,
        launches: Range<usize>,
        cause: &Error,
    ) -> Self {
        let name = &segment.functions[launches.start].name;
        let message = match launches.len() - 1 {
            0 => format!("the deferred launch of `{name}` failed: {cause}"),
            others => {
                format!("the graph of the deferred launch of `{name}` and {others} more failed: {cause}")
            }
        };
        let checked = deferral.driver.check::<()>(Err(Error::new(cause.kind(), message)));
        let error = checked.expect_err("an error stays one");
        tracing::warn!(device = deferral.driver.name, %error, "deferred work has failed");
        let failure =
            LateFailure { submission: first_unissued(queue), error, is_reported: AtomicBool::new(false) };
        Self { deferral, segment, failure: Arc::new(failure), unwritten: Vec::new(), has_barrier: false }
    }

    /// The segment's graph may be on the stream despite the error, so none of its launches can be repeated.
    #[cold]
    pub fn of_graph(
        deferral: &'a Deferral,
        queue: &Queue,
        segment: &'a CommandSegment,
        cause: &Error,
    ) -> Self {
        let mut failed = Self::new(deferral, queue, segment, 0..segment.len(), cause);
        for launch in 0..segment.len() {
            failed.add(launch);
        }
        failed
    }

    /// Goes on with the queue's next segment, which was tracked before the failure was known.
    pub fn continue_in(&mut self, next: &'a CommandSegment) {
        self.segment = next;
    }

    fn outputs_of(&self, launch: usize) -> impl Iterator<Item = &'a Output> + use<'a> {
        self.segment.outputs.iter().filter(move |output| output.launch == launch)
    }

    /// Whether a later launch may read memory that was not written.
    pub fn is_read_by(&self, launch: usize) -> bool {
        let overlap = |a: &Range<Address>, b: &Range<Address>| a.start < b.end && b.start < a.end;
        let reads = |unwritten: &Unwritten<'_>| {
            let mut inputs = self.segment.launches.extents(launch).iter().filter(|extent| !extent.write);
            // An output of another resource is a block with a new owner, whose old contents do not matter.
            let mut updated = self
                .outputs_of(launch)
                .filter(|output| output.access.reads() && output.has_owner_of(unwritten.output));
            inputs
                .any(|input| overlap(&(input.address..input.address + input.bytes as u64), &unwritten.range))
                || updated.any(|output| overlap(&output.range, &unwritten.range))
        };
        self.has_barrier || self.segment.types[launch].is_barrier() || self.unwritten.iter().any(reads)
    }

    /// Counts a launch as not issued.
    pub fn add(&mut self, launch: usize) {
        self.has_barrier |= self.segment.types[launch].is_barrier();
        self.remove_overwritten_by(launch);
        for output in self.outputs_of(launch) {
            self.unwritten.push(Unwritten { output, range: output.range.clone() });
        }
    }

    /// Forgets the memory that a later launch writes.
    pub fn remove_overwritten_by(&mut self, launch: usize) {
        for written in self.outputs_of(launch) {
            for Unwritten { output, range } in std::mem::take(&mut self.unwritten) {
                let below = range.start..range.end.min(written.range.start);
                let above = range.start.max(written.range.end)..range.end;
                for range in [below, above] {
                    if !range.is_empty() {
                        self.unwritten.push(Unwritten { output, range });
                    }
                }
            }
        }
    }

    /// Makes the memory read as the error, and leaves the error for the stream's next call.
    pub fn invalidate(self) {
        let runtime = self.deferral.runtime();
        let failure = PendingResult { source: self.failure.clone(), seq: 0 };
        for Unwritten { output, range } in self.unwritten {
            let Some(resource) = output.resource.upgrade() else { continue };
            if let Ok(resolved) = Region::first(&resource, 0).operand(Access::Write).resolve() {
                let mut access = resolved.range_access();
                access.range = range;
                runtime.tracker.invalidate(&access, &failure);
            }
        }
        self.deferral.failures.add(&self.failure);
    }
}
