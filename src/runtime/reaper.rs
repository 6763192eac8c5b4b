//! Releases that a `Drop` must not make itself, because they can block on the whole device.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::exit;

/// Tries a release without waiting for the device, and says whether it is finished.
pub(crate) type Job = Box<dyn FnMut() -> bool + Send>;

#[derive(Default)]
struct Jobs {
    fresh: Vec<Job>,
    running: bool,
}

/// A thread that lives while it has jobs. It polls, so that one that is stuck holds up no other.
#[derive(Default)]
pub(crate) struct Reaper {
    jobs: Mutex<Jobs>,
    changed: Condvar,
}

impl Reaper {
    pub fn push(self: &Arc<Self>, job: Job) {
        let mut jobs = self.jobs.lock();
        jobs.fresh.push(job);
        if !jobs.running {
            exit::precede_driver();
            let reaper = self.clone();
            // If no thread can be had, the job stays for the next attempt.
            jobs.running = std::thread::Builder::new()
                .name("twinlane-reaper".into())
                .spawn(move || reaper.run())
                .is_ok();
        }
    }

    fn run(&self) {
        const SHORTEST: Duration = Duration::from_micros(200);
        let (mut waiting, mut pause) = (Vec::<Job>::new(), SHORTEST);
        loop {
            {
                let mut jobs = self.jobs.lock();
                if !jobs.fresh.is_empty() {
                    waiting.append(&mut jobs.fresh);
                    pause = SHORTEST;
                } else if waiting.is_empty() {
                    jobs.running = false;
                    self.changed.notify_all();
                    return;
                }
            }
            // Dropping the jobs would call the driver, and forgetting them would show in a leak checker.
            let Some(in_driver) = exit::hold_off_exit() else {
                loop {
                    std::thread::park();
                }
            };
            // A job may drop a user's closure, which may panic.
            waiting.retain_mut(|job| !catch_unwind(AssertUnwindSafe(job)).unwrap_or(true));
            drop(in_driver);
            if !waiting.is_empty() {
                std::thread::sleep(pause);
                pause = (pause * 2).min(Duration::from_millis(10));
            }
        }
    }

    /// Waits until there is nothing left to release, and says whether that came in time.
    pub fn drain(&self, limit: Duration) -> bool {
        !self.changed.wait_while_for(&mut self.jobs.lock(), |jobs| jobs.running, limit).timed_out()
    }
}
