//! Predicts which submissions of a queue other queues will wait for, where the memory itself cannot tell.
//!
//! An event that is recorded only when a wait needs it also covers the work queued in between. Memory that has moved
//! between queues before gets its events early, from its access history. A pipeline that allocates each step's output
//! anew has no such memory. So the producing queue learns how many submissions lie between two that were waited for,
//! and expects the same period again.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Steps need not be equally long, so events are spread over the period. A wait then covers at most this fraction
/// of a step more than it needs.
const EVENTS_PER_PERIOD: u64 = 8;
/// Waits for submissions that are closer than this fraction of the lag are for outputs of the same step.
const MAX_STEPS_OF_LAG: u64 = 16;

/// The fields are in sequence numbers. Threads may race on them, since any values give a correct order.
#[derive(Default)]
pub(super) struct PipelinePredictor {
    last_awaited: AtomicU64,
    period: AtomicU64,
    /// The prediction ends before this submission, so a queue that nobody waits for stops recording events.
    end: AtomicU64,
}

impl PipelinePredictor {
    /// Learns that another queue waits for `awaited`, at a time when this queue has issued up to `issued`, and has issued
    /// or deferred up to `submitted`.
    pub fn add_wait(&self, awaited: u64, issued: u64, submitted: u64) {
        // Deferred submissions count, or the first period would depend on how far the flusher has come.
        let lag = submitted.saturating_sub(awaited);
        let last_awaited = self.last_awaited.load(Relaxed);
        let period = if last_awaited == 0 { lag } else { awaited.saturating_sub(last_awaited) };
        // With nothing issued since, an event that is recorded now covers no later work.
        if issued <= awaited || period <= lag / MAX_STEPS_OF_LAG {
            return;
        }
        self.last_awaited.store(awaited, Relaxed);
        self.period.store(period, Relaxed);
        self.end.store(submitted + 2 * period + 1, Relaxed);
    }

    /// Whether to record an event after submission `seq`, which writes a recent allocation.
    #[inline(always)]
    pub fn wants_event(&self, seq: u64) -> bool {
        seq < self.end.load(Relaxed) && self.is_in_phase(seq)
    }

    #[inline(never)]
    fn is_in_phase(&self, seq: u64) -> bool {
        let period = self.period.load(Relaxed).max(1);
        let phase = seq.saturating_sub(self.last_awaited.load(Relaxed)) % period;
        phase.is_multiple_of(period.div_ceil(EVENTS_PER_PERIOD))
    }
}
