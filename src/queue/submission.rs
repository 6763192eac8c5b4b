//! One operation on its way through a queue: numbered, given its dependencies, and issued.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use twinlane_backend::Result;

use super::{Queue, QueueGuard, QueueTable, RecordedEvent, SubmissionId, VectorClock};
use crate::defer::{Backlog, Deferral};

/// A submission that has its number and is not yet issued. It keeps its queue locked.
///
/// Dropping the submission counts it as issued or deferred, whether its driver call succeeded, failed or panicked,
/// since other threads may be waiting for its number.
pub(crate) struct Submission<'a> {
    pub id: SubmissionId,
    /// Whether to record an event straight after the submission. A later event would also wait for later work.
    pub records_event: bool,
    /// The submission waits for another queue's use of a recent allocation. See [`PipelinePredictor`](super::PipelinePredictor).
    pub awaits_recent_allocation: bool,
    /// After its own event, the submission asks the driver which earlier events are complete.
    queries_events: bool,
    /// The submission's command goes to the backlog, which may hold earlier ones.
    is_deferred: bool,
    queue: &'a Queue,
    /// Submissions of other queues for which no wait has been issued yet.
    dependencies: VectorClock,
    state: QueueGuard<'a>,
}

impl<'a> Submission<'a> {
    /// Takes the next number of `queue`, which `state` is of. The queue is flushed, unless the submission is deferred.
    #[inline(always)]
    pub fn new(queue: &'a Queue, mut state: QueueGuard<'a>, is_deferred: bool) -> Self {
        if cfg!(all(debug_assertions, not(twinlane_loom))) {
            let previous = if is_deferred { queue.last_submitted() } else { queue.last_issued() };
            assert_eq!(state.tracked, previous.seq(), "an earlier submission has been left behind");
        }
        state.tracked += 1;
        Self {
            id: SubmissionId::new(queue.id, state.tracked),
            records_event: queue.foreign,
            awaits_recent_allocation: false,
            queries_events: false,
            is_deferred,
            queue,
            dependencies: VectorClock::default(),
            state,
        }
    }

    /// Where a deferred submission puts its command.
    #[inline(always)]
    pub fn backlog(&mut self, deferral: &Arc<Deferral>) -> &mut Backlog {
        debug_assert!(self.is_deferred);
        self.state.backlog.get_or_insert_with(|| Backlog::new(deferral))
    }

    /// Whether this submission is deferred, and `earlier` is one of the same queue that has not been issued either.
    #[inline]
    pub fn is_deferred_with(&self, earlier: SubmissionId) -> bool {
        self.is_deferred && earlier.has_queue_of(self.id) && !self.queue.is_issued(earlier)
    }

    /// Issues the deferred submissions before this one. Returns false if one of them has failed.
    pub fn flush_earlier(&mut self) -> bool {
        self.queue.flush_through(&mut self.state, self.id.seq() - 1)
    }

    /// Orders this submission after `earlier`, and says whether that takes a wait.
    #[inline(never)]
    pub fn add_dependency(&mut self, earlier: SubmissionId) -> bool {
        if earlier.queue() == self.queue.id {
            return false;
        }
        // A launch's buffers often have the same hazard.
        if self.dependencies.ids().contains(&earlier) {
            return true;
        }
        let needs_wait = !self.queue.waited_for.lock().covers(earlier);
        if needs_wait {
            self.dependencies.insert(earlier);
        }
        needs_wait
    }

    #[inline]
    pub fn has_dependencies(&self) -> bool {
        !self.dependencies.ids().is_empty()
    }

    /// Call if the submission writes a recent allocation. Asks for an event if another queue is likely to wait for the submission.
    #[inline(always)]
    pub fn predict_reader(&mut self) {
        if self.queue.predictor.wants_event(self.id.seq()) {
            self.records_event = true;
        }
    }

    /// Has the queue learn which of its earlier submissions are complete, and leave an event for the next time.
    pub fn ask_for_progress(&mut self) {
        self.records_event = true;
        self.queries_events = true;
    }

    /// Makes the driver's stream wait for the dependencies.
    #[inline(always)]
    pub fn issue_waits(&mut self, queues: &QueueTable) -> Result<()> {
        if self.has_dependencies() { self.issue_each_wait(queues) } else { Ok(()) }
    }

    /// The access histories already name this submission in place of its dependencies. So a wait that cannot be
    /// issued is made on the host, and if that fails too, the device is lost.
    fn issue_each_wait(&mut self, queues: &QueueTable) -> Result<()> {
        let mut result = Ok(());
        for &earlier in std::mem::take(&mut self.dependencies).ids() {
            let other = queues.get(earlier.queue());
            if self.awaits_recent_allocation && !other.is_known_complete(earlier) {
                other.predictor.add_wait(
                    earlier.seq(),
                    other.last_issued().seq(),
                    other.last_submitted().seq(),
                );
            }
            let issued = match other.event_after(earlier) {
                Ok(Some(event)) => self.issue_wait(queues, &event).map(|()| event.submission),
                Ok(None) => Ok(earlier),
                Err(error) => Err(error),
            };
            let waited = issued.or_else(|cause| {
                tracing::warn!(%cause, "could not queue a wait; waiting on the host");
                other.wait(earlier).map(|()| earlier)
            });
            match waited {
                Ok(awaited) => self.queue.waited_for.lock().insert(awaited),
                Err(error) => {
                    result =
                        other.driver.check_alive().and_then(|()| Err(self.queue.driver.mark_lost(&error)));
                }
            }
        }
        result
    }

    fn issue_wait(&mut self, queues: &QueueTable, event: &Arc<RecordedEvent>) -> Result<()> {
        let driver = &self.queue.driver;
        if !Arc::ptr_eq(driver, &event.driver) {
            queues.add_peer_wait(event);
        }
        // SAFETY: `event` keeps the driver's event alive, and a queue's stream never captures.
        driver.check(unsafe { driver.wait_event(self.queue.raw(), event.raw) })
    }

    /// Returns true if the submission stays in the backlog. Otherwise the backlog has been issued.
    #[inline(never)]
    fn defer_or_flush(&mut self) -> bool {
        let Some(backlog) = &mut self.state.backlog else { return false };
        if !self.records_event && backlog.can_wait(self.queue, self.id.seq()) {
            self.queue.deferred.store(self.id.seq(), Release);
            return true;
        }
        backlog.issue(self.queue);
        false
    }

    #[inline(never)]
    fn record_final_event(&self) {
        let recorded = self.queue.record_event_for(self.id, false, |_| ());
        // A foreign stream may be gone when the event is needed, so its work is waited for now.
        if recorded.is_err()
            && self.queue.foreign
            && let Err(error) = self.queue.synchronize_through(self.id)
        {
            self.queue.driver.mark_lost(&error);
        }
        if self.queries_events {
            // A failure is left to the next wait.
            _ = self.queue.query_events_through(SubmissionId::new(self.queue.id, self.id.seq() - 1));
        }
    }
}

impl Drop for Submission<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        debug_assert_eq!(self.state.tracked, self.id.seq(), "a submission is tracked before it is issued");
        if self.is_deferred && self.defer_or_flush() {
            return;
        }
        if self.records_event {
            self.record_final_event();
        }
        self.queue.issued.store(self.id.seq(), Release);
    }
}

impl Queue {
    /// Records an event after everything on the stream, other libraries' work included.
    pub fn record_event(&self, timing: bool) -> Result<Arc<RecordedEvent>> {
        let mut submission = Submission::new(self, self.lock_and_flush(), false);
        let event = self.record_event_for(submission.id, timing, Arc::clone)?;
        submission.records_event = false;
        Ok(event)
    }

    /// Makes later work on this queue wait for an event of any queue of `queues`.
    pub fn wait_event(&self, queues: &QueueTable, event: &Arc<RecordedEvent>) -> Result<()> {
        let mut submission = Submission::new(self, self.lock_and_flush(), false);
        if submission.add_dependency(event.submission) {
            submission.issue_wait(queues, event)?;
            self.waited_for.lock().insert(event.submission);
        }
        Ok(())
    }
}
