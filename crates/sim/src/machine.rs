//! The lock, the threads that run queued work, and the host's waits for it.
//!
//! Any operation may block forever. So before a worker runs one, it makes sure that another worker will take any
//! other runnable work. The number of workers grows to the number of streams that run at once, and idle workers exit.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use twinlane_backend::{Error, Result, error};

use crate::buffers::Buffers;
use crate::condvar::Condvar;
use crate::schedule::{Job, Position, TICK};
use crate::state::State;
use crate::{Config, KernelChecks};

const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
const STACK_BYTES: usize = 8 << 20;

pub(crate) type Locked<'a> = MutexGuard<'a, State>;

pub(crate) struct Machine {
    pub config: Config,
    pub buffers: Arc<Buffers>,
    state: Mutex<State>,
    wake_worker: Condvar,
    wake_timer: Condvar,
    wake_hosts: Condvar,
    wake_launchers: Condvar,
}

/// Stops a machine's threads on drop. The threads hold the [`Machine`], so its own `Drop` would never run.
pub(crate) struct ShutdownGuard(pub Arc<Machine>);

impl Drop for ShutdownGuard {
    /// Work that has not started is dropped. A busy worker exits after its operation, and is not waited for.
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.threads.stopping = true;
        self.0.wake_worker.notify_all();
        self.0.wake_timer.notify_all();
        while state.threads.searching + state.threads.idle > 0 || state.threads.timer_alive {
            self.0.wake_hosts.wait(&mut state);
        }
    }
}

impl Machine {
    pub fn new(config: Config, checks: KernelChecks) -> Result<Arc<Self>> {
        let machine = Arc::new(Self {
            state: Mutex::new(State::new(&config)),
            config,
            buffers: Arc::new(Buffers::new(checks)),
            wake_worker: Condvar::default(),
            wake_timer: Condvar::default(),
            wake_hosts: Condvar::default(),
            wake_launchers: Condvar::default(),
        });
        if machine.config.delay_seed.is_some() {
            machine.lock().threads.timer_alive = true;
            machine.spawn(Self::run_timer)?;
        }
        Ok(machine)
    }

    pub fn lock(&self) -> Locked<'_> {
        self.state.lock()
    }

    /// Call after any change to the queues. Wakes the host threads, the timer and a worker, where they have work.
    pub fn advance(self: &Arc<Self>, state: &mut State) {
        if state.scheduler.pass_markers() {
            self.wake_hosts.notify_all();
        }
        if state.threads.timer_asleep && !state.scheduler.is_idle() {
            self.wake_timer.notify_one();
        }
        if state.threads.searching > 0 || state.threads.stopping || !state.scheduler.has_job() {
            return;
        }
        if state.threads.idle > 0 {
            state.threads.idle -= 1;
            state.threads.wakeups += 1;
            self.wake_worker.notify_one();
        } else if let Err(error) = self.spawn(Self::work) {
            for context in 0..state.contexts.len() {
                self.mark_lost(state, context, &error);
            }
            return;
        }
        state.threads.searching += 1;
    }

    /// Sleeps until all `positions` are reached or the context is lost.
    pub fn wait(
        self: &Arc<Self>,
        state: &mut Locked<'_>,
        context: usize,
        positions: &[Position],
    ) -> Result<()> {
        for &position in positions {
            state.scheduler.demand(position);
        }
        self.advance(state);
        for &position in positions {
            while !state.scheduler.reached(position) {
                state.check_not_lost(context)?;
                state.scheduler.wake_host_at(position);
                self.wake_hosts.wait(state);
            }
        }
        state.check_not_lost(context)
    }

    /// Sleeps until a context's work is done or the context is lost. Meanwhile
    /// [`lock_to_queue`](Self::lock_to_queue) blocks for that context.
    pub fn wait_blocking_launches(self: &Arc<Self>, state: &mut Locked<'_>, context: usize) {
        let ends = state.scheduler.ends(context);
        state.contexts[context].launch_blockers += 1;
        let _ = self.wait(state, context, &ends);
        state.contexts[context].launch_blockers -= 1;
        self.wake_launchers.notify_all();
    }

    /// Locks the machine once no call is blocking the context's launches.
    pub fn lock_to_queue(&self, context: usize) -> Locked<'_> {
        let mut state = self.lock();
        while state.contexts[context].launch_blockers > 0 {
            self.wake_launchers.wait(&mut state);
        }
        state
    }

    /// Marks a context as permanently lost, and returns the error that its calls give from now on.
    pub fn mark_lost(&self, state: &mut State, context: usize, cause: &Error) -> Error {
        // Workers skip the context's queued work, which unblocks other contexts' streams that wait for that work.
        for end in state.scheduler.ends(context) {
            state.scheduler.demand(end);
        }
        self.wake_hosts.notify_all();
        let lost = || error!(DeviceLost, "{cause}");
        state.contexts[context].lost.get_or_insert_with(lost).clone()
    }

    fn spawn(self: &Arc<Self>, body: fn(&Arc<Self>)) -> Result<()> {
        let machine = self.clone();
        let builder = thread::Builder::new().name("twinlane-sim".into()).stack_size(STACK_BYTES);
        match builder.spawn(move || body(&machine)) {
            Ok(_) => Ok(()),
            Err(cause) => Err(error!(Io, "the simulator could not start a thread: {cause}")),
        }
    }

    fn work(self: &Arc<Self>) {
        let mut state = self.lock();
        loop {
            let job = if state.threads.stopping { None } else { state.scheduler.take_job() };
            state.threads.searching -= 1;
            match job {
                Some(job) => self.run(&mut state, job),
                None if self.sleep(&mut state) => {}
                None => break,
            }
        }
        if state.threads.stopping {
            self.wake_hosts.notify_all();
        }
    }

    fn run(self: &Arc<Self>, state: &mut Locked<'_>, job: Job) {
        let Job { stream, context, op, mut shuffle } = job;
        self.advance(state);
        // Another context may have freed the memory since the operation was queued.
        let admitted = state.check_not_lost(context).and_then(|()| state.check_bounds(&op));
        // The closure also drops the operation: without the lock, and before any thread sees it finished.
        let outcome = MutexGuard::unlocked(state, || {
            // SAFETY: the operation's memory is live, and stays mapped until it ends (`State::freed`).
            let run = move || admitted.and_then(|()| unsafe { op.run(&mut shuffle, &self.buffers) });
            catch_unwind(AssertUnwindSafe(run))
                .unwrap_or_else(|_| Err(error!(DeviceLost, "queued work panicked")))
        });
        if let Err(cause) = outcome {
            self.mark_lost(state, context, &cause);
        }
        state.scheduler.finish_job(stream);
        state.threads.searching += 1;
        self.advance(state);
    }

    /// Sleeps until woken for work. Returns false if the worker should exit instead.
    fn sleep(&self, state: &mut Locked<'_>) -> bool {
        state.threads.idle += 1;
        let mut expired = false;
        while state.threads.wakeups == 0 {
            if expired || state.threads.stopping {
                state.threads.idle -= 1;
                return false;
            }
            expired = self.wake_worker.times_out(state, IDLE_TIMEOUT);
        }
        state.threads.wakeups -= 1;
        true
    }

    /// Ticks the delaying scheduler's timer while there is queued work.
    fn run_timer(self: &Arc<Self>) {
        let mut state = self.lock();
        while !state.threads.stopping {
            if state.scheduler.is_idle() {
                state.threads.timer_asleep = true;
                self.wake_timer.wait(&mut state);
                state.threads.timer_asleep = false;
            } else if self.wake_timer.times_out(&mut state, TICK) {
                state.scheduler.tick();
                self.advance(&mut state);
            }
        }
        state.threads.timer_alive = false;
        self.wake_hosts.notify_all();
    }
}
