//! The host's own accesses to pinned memory.

use twinlane_backend::Result;

use super::history::RangeAccess;
use super::pending::PendingResults;
use super::validity::{UndoLog, check_input};
use super::{Access, Tracker, TrackerState};
use crate::queue::{QueueTable, VectorClock};

/// While the guard lives, submitting work that conflicts with the host's access is an error. A guard that is
/// forgotten lives for good.
pub(crate) struct HostGuard<'a> {
    tracker: &'a Tracker,
    access: RangeAccess<'a>,
}

/// The live guards of one range.
#[derive(Clone, Default, PartialEq)]
pub(super) struct GuardCounts {
    readers: isize,
    writers: isize,
}

impl GuardCounts {
    pub fn conflict_with(&self, access: Access) -> bool {
        self.writers > 0 || (self.readers > 0 && access.writes())
    }
}

impl Tracker {
    /// Waits for the work that the host's access conflicts with.
    pub fn use_on_host<'a>(&'a self, access: RangeAccess<'a>) -> Result<HostGuard<'a>> {
        let mut pending_results = PendingResults::default();
        let hazards = self.state.lock().add_host_guard(&self.queues, &access, &mut pending_results)?;
        let guard = HostGuard { tracker: self, access };
        self.queues.wait(hazards.ids())?;
        if guard.access.access.reads() {
            self.queues.check_peer_waits()?;
        }
        pending_results.verdict()?;
        Ok(guard)
    }
}

impl TrackerState {
    /// Returns the access's hazards. `pending_results` gets the results that the data to be read depends on.
    fn add_host_guard(
        &mut self,
        queues: &QueueTable,
        access: &RangeAccess<'_>,
        pending_results: &mut PendingResults,
    ) -> Result<VectorClock> {
        if access.access.reads() {
            check_input(&mut self.token, access, pending_results)?;
        } else {
            self.validate(std::iter::once(access.clone()), &[], &mut UndoLog::default())?;
        }
        let mut hazards = VectorClock::default();
        self.add_hazards(access, &mut hazards);
        self.count_host_guard(access, 1);
        let history = access.history.expand(&mut self.token);
        // The host's access is in no history, but must shorten a long history as a submission does.
        if history.last.len() > 1 {
            history.update_last(&access.range, queues, |_| ());
        }
        self.graphs.continue_evictions(&mut self.token, queues);
        Ok(hazards)
    }

    fn count_host_guard(&mut self, access: &RangeAccess<'_>, change: isize) {
        let guards = &mut access.history.expand(&mut self.token).host_guards;
        guards.update(&access.range, |counts| {
            let count = if access.access.writes() { &mut counts.writers } else { &mut counts.readers };
            *count += change;
        });
        guards.compact_range(&access.range, |_| (), |left, right| left == right);
        self.host_guards += change;
    }
}

impl Drop for HostGuard<'_> {
    fn drop(&mut self) {
        if self.tracker.process.is_ancestor() {
            return;
        }
        self.tracker.state.lock().count_host_guard(&self.access, -1);
    }
}
