//! Tracking one submission: finding its dependencies, and entering its accesses in the histories.

use twinlane_backend::{Error, Result};

use super::history::RangeAccess;
use super::slots::SlotSet;
use super::validity::UndoLog;
use super::{PendingResult, Replay, Tracker, TrackerState};
use crate::lock::modelled::SpinLockGuard;
use crate::lock::rank;
use crate::queue::{Queue, QueueGuard, QueueTable, Submission, SubmissionId, VectorClock};

/// How often a submission waits for its hazards to be issued, before it is tracked all the same. Without a limit, a
/// thread that keeps submitting conflicting work could keep the submission out for good.
const MAX_WAITS: usize = 8;

/// What the tracker needs to know of a command.
#[derive(Clone, Copy, Default)]
pub(crate) struct Work<'a, 'g> {
    /// Accesses to empty ranges are ignored.
    pub accesses: &'a [RangeAccess<'a>],
    pub replay: Option<&'a Replay<'g>>,
    /// The collectives that the command is or contains. The command's outputs are valid only if these succeed.
    pub pending_results: &'a [PendingResult],
    /// Whether to record an event straight after the command.
    pub records_event: bool,
    /// The command goes to its queue's backlog, and not to the driver.
    pub is_deferred: bool,
}

struct Locks<'a> {
    queue: QueueGuard<'a>,
    state: SpinLockGuard<'a, TrackerState, rank::Tracker>,
}

impl Tracker {
    /// Tracks `work` on `queue`, issues the waits that its memory needs, and then calls `issue` for the work itself.
    #[inline(always)]
    pub fn submit(
        &self,
        queue: &Queue,
        work: &Work<'_, '_>,
        issue: impl FnOnce(&mut Submission<'_>) -> Result<()>,
    ) -> Result<SubmissionId> {
        let mut locks = self.lock(queue, work);
        if !locks.state.unissued.has_only(queue.id) {
            locks = self.wait_for_unissued(queue, work, locks);
        }
        let mut submission = Submission::new(queue, locks.queue, work.is_deferred);
        submission.records_event |= work.records_event;
        let mut undo = UndoLog::default();
        let mut tracked = locks.state.track(&self.queues, &mut submission, work, &mut undo);
        drop(locks.state);

        // A wait must not hold up the earlier submissions. If one of those fails, the inputs of this one have changed.
        if work.is_deferred && submission.has_dependencies() && !submission.flush_earlier() && tracked.is_ok()
        {
            tracked = self.state.lock().validate(work.accesses.iter().cloned(), &[], &mut undo);
        }
        // Even refused work waits, since some histories may already name it in place of its dependencies.
        let result = match (submission.issue_waits(&self.queues), tracked) {
            (Ok(()), Ok(())) => issue(&mut submission),
            (Err(error), _) | (_, Err(error)) => Err(error),
        };
        match result {
            Ok(()) => {
                undo.discard();
                Ok(submission.id)
            }
            Err(error) => self.cancel(queue, undo, error),
        }
    }

    #[inline(always)]
    fn lock<'a>(&'a self, queue: &'a Queue, work: &Work<'_, '_>) -> Locks<'a> {
        let queue = if work.is_deferred { queue.lock() } else { queue.lock_and_flush() };
        Locks { queue, state: self.state.lock() }
    }

    /// Waits, with the queue and the tracker unlocked, until the submissions that `work` depends on have been issued.
    #[inline(never)]
    fn wait_for_unissued<'a>(
        &'a self,
        queue: &'a Queue,
        work: &Work<'_, '_>,
        mut locks: Locks<'a>,
    ) -> Locks<'a> {
        let mut waits = 0;
        while locks.state.unissued.switch_to(queue, &self.queues) && waits < MAX_WAITS {
            let mut hazards = locks.state.hazards(work);
            hazards.retain(|hazard| hazard.queue() != queue.id && !self.queues.is_issued(hazard));
            if hazards.ids().is_empty() {
                break;
            }
            drop(locks);
            for &hazard in hazards.ids() {
                self.queues.get(hazard.queue()).wait_until_issued(hazard);
            }
            waits += 1;
            locks = self.lock(queue, work);
        }
        locks
    }

    /// Restores the validity of what a submission would have written.
    #[cold]
    fn cancel(&self, queue: &Queue, undo: UndoLog<'_>, error: Error) -> Result<SubmissionId> {
        if !undo.is_empty() {
            self.state.lock().undo(undo);
        }
        queue.driver.check(Err(error))
    }
}

impl TrackerState {
    /// Enters `work` in the histories, and gives `submission` its dependencies.
    #[inline(always)]
    fn track<'a>(
        &mut self,
        queues: &QueueTable,
        submission: &mut Submission<'_>,
        work: &Work<'a, '_>,
        undo: &mut UndoLog<'a>,
    ) -> Result<()> {
        self.unissued.add(submission.id);
        let mut rest = work.accesses;
        // An access to ordinary data needs no validation if its history is inline, and so has no host guard.
        if work.replay.is_none() && work.pending_results.is_empty() {
            while let [access, others @ ..] = rest
                && access.is_to_ordinary_data(&mut self.token)
                && access.track_inline(&mut self.token, submission)
            {
                rest = others;
            }
            if rest.is_empty() {
                return Ok(());
            }
        }
        self.validate_and_track(queues, submission, work, rest, undo)
    }

    /// Validates all of `work`. Then tracks the accesses in `rest`, which are not yet tracked, and any replay.
    #[inline(never)]
    fn validate_and_track<'a>(
        &mut self,
        queues: &QueueTable,
        submission: &mut Submission<'_>,
        work: &Work<'a, '_>,
        rest: &[RangeAccess<'a>],
        undo: &mut UndoLog<'a>,
    ) -> Result<()> {
        let validated = match work.replay {
            Some(replay) => self.validate_replay(replay, work, undo),
            None => self.validate(work.accesses.iter().cloned(), work.pending_results, undo),
        };
        if validated.is_err() {
            self.undo(std::mem::take(undo));
            return validated;
        }
        for access in non_empty(rest) {
            self.track_access(queues, submission, access);
        }
        if let Some(replay) = work.replay {
            self.track_replay(queues, submission, replay.graph);
        }
        self.graphs.continue_evictions(&mut self.token, queues);
        Ok(())
    }

    /// Enters one access in its history, and makes `submission` depend on the access's hazards.
    #[inline(always)]
    pub(super) fn track_access(
        &mut self,
        queues: &QueueTable,
        submission: &mut Submission<'_>,
        access: &RangeAccess<'_>,
    ) {
        if !access.track_inline(&mut self.token, submission) {
            self.track_full(queues, submission, access);
        }
    }

    #[inline(never)]
    fn track_full(&mut self, queues: &QueueTable, submission: &mut Submission<'_>, access: &RangeAccess<'_>) {
        let history = access.history.expand(&mut self.token);
        if access.access.is_unordered() {
            let unordered = history.unordered_accesses();
            for &hazard in unordered.earlier.ids() {
                submission.add_dependency(hazard);
            }
            return unordered.last.insert(submission.id);
        }
        let writes = access.access.writes();
        let mut waits = false;
        let needs_progress = history.update_last(&access.range, queues, |last| {
            debug_assert!(last.is_before(submission.id), "a queue's accesses are tracked in order");
            for &hazard in last.hazards(writes) {
                waits |= submission.add_dependency(hazard);
            }
            last.add(submission.id, writes);
        });
        if needs_progress {
            submission.ask_for_progress();
        }
        for slot in self.graphs.conflicting(history, &access.range, writes).iter() {
            if let Some(last_replay) = self.graphs.add_conflict(slot, submission.id) {
                waits |= submission.add_dependency(last_replay);
            }
        }
        access.finish_full(&mut self.token, submission, waits);
    }

    /// The submissions that `work` would depend on if it were tracked now.
    fn hazards(&mut self, work: &Work<'_, '_>) -> VectorClock {
        let mut hazards = VectorClock::default();
        for access in non_empty(work.accesses) {
            self.add_hazards(access, &mut hazards);
        }
        if let Some(replay) = work.replay {
            self.add_replay_hazards(replay.graph, &mut hazards);
        }
        hazards
    }

    /// Adds the submissions, replays included, that an access conflicts with.
    pub(super) fn add_hazards(&mut self, access: &RangeAccess<'_>, hazards: &mut VectorClock) {
        if access.access.is_unordered() {
            return hazards.merge(&access.history.expand(&mut self.token).unordered_accesses().earlier);
        }
        let writes = access.access.writes();
        if let Some(history) = access.add_history_hazards(&mut self.token, hazards) {
            let graphs = self.graphs.conflicting(history, &access.range, writes);
            self.add_last_replays(graphs, hazards);
        }
    }

    pub(super) fn add_last_replays(&mut self, graphs: SlotSet, hazards: &mut VectorClock) {
        for slot in graphs.iter() {
            if let Some(last_replay) = self.graphs.in_slot(slot).last_replay {
                hazards.insert(last_replay);
            }
        }
    }
}

fn non_empty<'s, 'a>(accesses: &'s [RangeAccess<'a>]) -> impl Iterator<Item = &'s RangeAccess<'a>> {
    accesses.iter().filter(|access| !access.range.is_empty())
}
