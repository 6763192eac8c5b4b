//! The events that a queue records, to let other queues and the host wait for its submissions.

use std::collections::VecDeque;
use std::sync::Arc;

use twinlane_backend::{RawEvent, Result};

use super::{Queue, SubmissionId};
use crate::driver::Driver;

/// How many events a queue keeps. A wait for an older submission takes the oldest event, which is later than needed.
const MAX_KEPT_EVENTS: usize = 64;

/// A driver event that was recorded straight after a submission.
pub(crate) struct RecordedEvent {
    pub submission: SubmissionId,
    pub raw: RawEvent,
    pub timing: bool,
    pub driver: Arc<Driver>,
}

impl Drop for RecordedEvent {
    fn drop(&mut self) {
        self.driver.return_event(self.raw, self.timing);
    }
}

type Events = VecDeque<Arc<RecordedEvent>>;

impl Queue {
    /// Records an event for `id`, and passes the event to `use_event`. The submission has reached the driver.
    pub(super) fn record_event_for<R>(
        &self,
        id: SubmissionId,
        timing: bool,
        use_event: impl FnOnce(&Arc<RecordedEvent>) -> R,
    ) -> Result<R> {
        self.push_event(&mut self.events.lock(), id, timing).map(use_event)
    }

    fn push_event<'a>(
        &self,
        events: &'a mut Events,
        id: SubmissionId,
        timing: bool,
    ) -> Result<&'a Arc<RecordedEvent>> {
        debug_assert!(events.back().is_none_or(|newest| newest.submission.seq() <= id.seq()));
        let event = match self.reuse_oldest_event(events, id, timing) {
            Some(event) => event,
            None => {
                let raw = self.driver.take_event(timing)?;
                Arc::new(RecordedEvent { submission: id, raw, timing, driver: self.driver.clone() })
            }
        };
        // SAFETY: the event is of this device, and a queue's stream never captures.
        self.driver.check(unsafe { self.driver.record_event(event.raw, self.raw()) })?;
        events.push_back(event);
        Ok(&events[events.len() - 1])
    }

    /// Removes the oldest event if the queue can do without it, and returns it for `id` if it can be recorded again.
    fn reuse_oldest_event(
        &self,
        events: &mut Events,
        id: SubmissionId,
        timing: bool,
    ) -> Option<Arc<RecordedEvent>> {
        if events.len() < MAX_KEPT_EVENTS && !self.is_known_complete(events.front()?.submission) {
            return None;
        }
        let mut oldest = events.pop_front()?;
        // Another holder of the event would wait for later work if the event were recorded again.
        let event = Arc::get_mut(&mut oldest).filter(|event| event.timing == timing)?;
        event.submission = id;
        Some(oldest)
    }

    /// The earliest event at or after a submission, recorded now if there is none. `None` if the submission is known
    /// to be complete.
    pub fn event_after(&self, id: SubmissionId) -> Result<Option<Arc<RecordedEvent>>> {
        self.wait_until_issued(id);
        if self.is_known_complete(id) {
            return Ok(None);
        }
        let mut events = self.events.lock();
        // Another thread may have seen the submission complete meanwhile, and reused its event.
        if self.is_known_complete(id) {
            return Ok(None);
        }
        let found = match events.back() {
            Some(newest) if newest.submission == id => Some(newest),
            _ => events.get(events.partition_point(|event| event.submission.seq() < id.seq())),
        };
        match found {
            Some(event) => Ok(Some(event.clone())),
            None => self.push_event(&mut events, self.last_issued(), false).cloned().map(Some),
        }
    }

    pub(super) fn oldest_incomplete_event(&self) -> Option<Arc<RecordedEvent>> {
        let events = self.events.lock();
        events.get(events.partition_point(|event| self.is_known_complete(event.submission))).cloned()
    }

    /// Queries the events up to a submission from the oldest on, until one is not complete.
    pub(super) fn query_events_through(&self, id: SubmissionId) -> Result<()> {
        while let Some(event) = self.oldest_incomplete_event()
            && event.submission.seq() <= id.seq()
            && self.query_event(&event)?
        {}
        Ok(())
    }

    /// Asks the driver whether an event of this queue is complete.
    pub fn query_event(&self, event: &RecordedEvent) -> Result<bool> {
        // SAFETY: `event` keeps the driver's event alive.
        let is_complete = self.driver.check(unsafe { self.driver.query_event(event.raw) })?;
        if is_complete {
            self.advance_completed(event.submission);
        }
        Ok(is_complete)
    }

    /// Waits on the host for an event of this queue.
    pub fn wait_for_event(&self, event: &RecordedEvent) -> Result<()> {
        // SAFETY: `event` keeps the driver's event alive.
        self.driver.check(unsafe { self.driver.synchronize_event(event.raw) })?;
        self.advance_completed(event.submission);
        Ok(())
    }
}
