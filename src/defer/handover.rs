//! Leaving a complete segment to the device's flusher thread, so that the program's thread can queue the next one.
//!
//! Patching and launching a graph is about a quarter of the host's time in a loop of small kernels. The flusher does only
//! that, for a segment whose graph is in the cache. Building a graph, single launches and failures need the queue's lock,
//! so the flusher leaves those to the queue's next flush.

use std::sync::atomic::Ordering::Relaxed;

use twinlane_backend::{Error, ErrorKind};

use super::Deferral;
use super::segment::CommandSegment;
use crate::lock::modelled::{MutexGuard, wait_until};
use crate::lock::rank;
use crate::queue::Queue;

/// A queue's one segment on its way to the flusher. Whoever issues any segment of the queue keeps this value locked.
#[derive(Default)]
pub(crate) struct Handover {
    /// Stays here once it is issued, so that the thread which filled the segment also clears it.
    pub(super) segment: CommandSegment,
    pub(super) state: HandoverState,
}

#[derive(Default)]
pub(super) enum HandoverState {
    #[default]
    Issued,
    /// `last` is the number of the segment's last submission.
    Waiting { last: u64 },
    /// The flusher has no graph that suits the segment.
    Declined,
    /// The driver has refused to launch the segment's graph, which may be on the stream all the same.
    Failed(Error),
}

/// Locks a queue's handover, and says whether the flusher had it locked.
///
/// The thread polls, since the flusher is done with a segment in less time than a sleeping thread takes to wake.
pub(super) fn lock(queue: &Queue) -> (MutexGuard<'_, Handover, rank::Handover>, bool) {
    let mut guard = queue.handover.try_lock();
    let was_locked = guard.is_none();
    if was_locked {
        wait_until(|| {
            guard = queue.handover.try_lock();
            guard.is_some()
        });
    }
    (guard.expect("the wait ends with the lock"), was_locked)
}

impl Deferral {
    /// Whether the flusher is likely to issue this segment, and soon.
    pub(super) fn can_hand_over(&self, segment: &CommandSegment) -> bool {
        self.flusher.takes_segments.load(Relaxed) && self.cache.lock().contains(segment.key())
    }

    /// The flusher's side. Returns whether a segment was waiting.
    pub(super) fn issue_handed_over(&self, queue: &Queue) -> bool {
        let Some(mut handover) = queue.handover.try_lock() else { return false };
        let HandoverState::Waiting { last } = handover.state else { return false };
        handover.state = match self.replay_from_cache(queue, &handover.segment) {
            Some(Ok(())) => {
                queue.count_as_issued(last);
                handover.segment.release_imports();
                HandoverState::Issued
            }
            Some(Err(error)) if error.kind() != ErrorKind::OutOfMemory => HandoverState::Failed(error),
            _ => HandoverState::Declined,
        };
        true
    }
}
