//! The thread that issues the segments that were [handed over](super::handover), and deferred work that no call asks for.
//!
//! To find the latter, the thread compares each queue's counters from tick to tick. So a submission reads no clock.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::Deferral;
use crate::driver::exit;
use crate::lock::Mutex;
use crate::queue::{Queue, QueueId, QueueTable, SubmissionId};

/// A queue is flushed once it has had no submission for a whole tick.
const TICK: Duration = Duration::from_micros(200);
/// A queue that keeps getting submissions is flushed once it has issued none for this many ticks.
const MAX_TICKS_UNISSUED: u32 = 4;
/// A queue is watched until it has had no submission for this many ticks. The thread ends with its last queue.
const MAX_QUIET_TICKS: u32 = 100;
/// After a segment, the thread polls for the next one this long. Waking a thread can take longer than filling a segment.
const POLLING_TIME: Duration = Duration::from_micros(400);
const SPINS_PER_YIELD: usize = 256;

thread_local!(static IS_FLUSHER: Cell<bool> = const { Cell::new(false) });

pub(super) fn is_this_thread() -> bool {
    IS_FLUSHER.get()
}

/// The alignment keeps what the thread writes out of the cache lines that each submission reads.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Flusher {
    state: Mutex<FlusherState>,
    /// Whether the thread is running, on a machine that has a second core for it.
    pub(super) takes_segments: AtomicBool,
    /// Set when a segment is handed over, and cleared by the thread before it looks at the queues.
    has_segment: AtomicBool,
}

#[derive(Default)]
struct FlusherState {
    /// The queues that the thread has not taken yet.
    incoming: Vec<QueueId>,
    /// The latest thread, which may have ended.
    thread: Option<JoinHandle<()>>,
    is_running: bool,
    is_stopped: bool,
}

/// A queue's counters at the last tick.
struct WatchedQueue {
    submitted: SubmissionId,
    issued: SubmissionId,
    quiet_ticks: u32,
    ticks_unissued: u32,
}

impl WatchedQueue {
    fn new(submitted: SubmissionId, issued: SubmissionId) -> Self {
        Self { submitted, issued, quiet_ticks: 0, ticks_unissued: 0 }
    }

    /// Counts a tick at which the queue has these counters, and returns whether the queue is due for a flush.
    fn tick(&mut self, submitted: SubmissionId, issued: SubmissionId) -> bool {
        let is_still_deferring = self.submitted != self.issued && issued == self.issued;
        self.ticks_unissued = if is_still_deferring { self.ticks_unissued + 1 } else { 0 };
        self.quiet_ticks = if submitted == self.submitted { self.quiet_ticks + 1 } else { 0 };
        self.submitted = submitted;
        self.issued = issued;
        is_still_deferring && (self.quiet_ticks > 0 || self.ticks_unissued >= MAX_TICKS_UNISSUED)
    }
}

impl Flusher {
    /// Ends the thread for good, and waits for it.
    pub fn stop(&self) {
        let mut state = self.state.lock();
        state.is_stopped = true;
        self.takes_segments.store(false, Relaxed);
        let thread = state.thread.take();
        drop(state);
        if let Some(thread) = thread {
            _ = thread.join();
        }
    }

    /// Spins for a few microseconds, or until a segment comes. Unlike a loop of system calls, spinning leaves a core to its
    /// other hardware thread, which may be the program's.
    fn poll_briefly(&self) {
        for _ in 0..SPINS_PER_YIELD {
            if self.has_segment.load(Relaxed) {
                return;
            }
            std::hint::spin_loop();
        }
        thread::yield_now();
    }

    /// Tells the thread that a segment has been handed over.
    pub(super) fn notify(&self) {
        self.has_segment.store(true, Release);
        if let Some(thread) = &self.state.lock().thread {
            thread.thread().unpark();
        }
    }
}

impl Deferral {
    /// Has the flusher look after a queue from now on. False if its thread cannot start.
    #[cold]
    pub(super) fn watch(self: &Arc<Self>, queue: &Queue) -> bool {
        let mut state = self.flusher.state.lock();
        if state.is_stopped {
            return true;
        }
        if !state.is_running {
            exit::register_after_driver();
            let deferral = self.clone();
            let runtime = self.runtime();
            let builder = thread::Builder::new().name("twinlane-flusher".into());
            let Ok(thread) = builder.spawn(move || deferral.run_flusher(&runtime.tracker.queues)) else {
                return false;
            };
            state.thread = Some(thread);
            state.is_running = true;
        }
        state.incoming.push(queue.id);
        true
    }

    fn run_flusher(&self, queues: &QueueTable) {
        IS_FLUSHER.set(true);
        let has_second_core = thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
        let mut watched = Vec::new();
        let mut polls_until = Instant::now();
        loop {
            let mut state = self.flusher.state.lock();
            for queue in state.incoming.drain(..).map(|id| queues.get(id)) {
                watched.push(WatchedQueue::new(queue.last_submitted(), queue.last_issued()));
            }
            state.is_running = !state.is_stopped && !watched.is_empty();
            self.flusher.takes_segments.store(state.is_running && has_second_core, Relaxed);
            if !state.is_running {
                return;
            }
            drop(state);

            let next_tick = Instant::now() + TICK;
            while let Some(remaining) = next_tick.checked_duration_since(Instant::now()) {
                if self.flusher.has_segment.load(Relaxed) && self.flusher.has_segment.swap(false, Acquire) {
                    let Ok(_exit_guard) = exit::delay_exit() else { return };
                    for entry in &watched {
                        if self.issue_handed_over(queues.get(entry.issued.queue())) {
                            polls_until = Instant::now() + POLLING_TIME;
                        }
                    }
                } else if Instant::now() < polls_until {
                    self.flusher.poll_briefly();
                } else {
                    thread::park_timeout(remaining);
                }
            }
            let Ok(_exit_guard) = exit::delay_exit() else { return };
            watched.retain_mut(|entry| self.tick(entry, queues.get(entry.issued.queue())));
        }
    }

    /// Returns whether to go on watching the queue.
    fn tick(&self, entry: &mut WatchedQueue, queue: &Queue) -> bool {
        if entry.tick(queue.last_submitted(), queue.last_issued()) && queue.try_flush() {
            self.cache.lock().stats.timer_flushes += 1;
        }
        entry.quiet_ticks < MAX_QUIET_TICKS || !queue.try_unwatch()
    }
}

#[cfg(all(test, not(twinlane_loom)))]
mod tests {
    use super::*;

    /// The ticks, from one, at which a queue is due. Each pair is its last submitted and its last issued number.
    fn due_ticks(counters: &[(u64, u64)]) -> Vec<usize> {
        let id = |seq| SubmissionId::new(0, seq);
        let mut queue = WatchedQueue::new(id(0), id(0));
        let mut due = Vec::new();
        for (tick, &(submitted, issued)) in (1..).zip(counters) {
            if queue.tick(id(submitted), id(issued)) {
                due.push(tick);
            }
        }
        due
    }

    #[test]
    fn a_queue_is_flushed_when_its_host_pauses_or_is_slow_and_otherwise_left_alone() {
        assert_eq!(due_ticks(&[(5, 0), (5, 0), (5, 5), (5, 5)]), [2]);
        assert_eq!(due_ticks(&[(1, 0), (2, 0), (3, 0), (4, 0), (5, 0), (6, 5)]), [5]);
        assert_eq!(due_ticks(&[(30, 0), (60, 0), (90, 64), (120, 64), (150, 128), (180, 128)]), [0; 0]);
    }
}
