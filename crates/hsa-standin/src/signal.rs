//! Signals: the counters through which queues, copies and the host wait for each other.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::abi::{Out, Status, write_out};
use crate::machine::Agent;
use crate::system;

/// What an `hsa_signal_t` points at. The first fields match `amd_signal_t`, which HIP may read directly.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Signal {
    kind: i64,
    value: AtomicI64,
    /// A kernel that changes the value writes to this address and raises an interrupt, unless the address is null.
    mailbox: AtomicU64,
    event: u64,
    /// When the signal's operation began and ended.
    times: [AtomicU64; 2],
    /// What `mailbox` points at.
    reserved: [AtomicU64; 2],
    /// Notified, and then removed, at the next change of the value.
    listeners: Mutex<Vec<Arc<Notifier>>>,
}

/// Destroyed signals, oldest first. No signal is ever freed, because the thread that completes an operation is still
/// using the signal when the waiter sees the new value and destroys the signal.
static SPARE: Mutex<VecDeque<&'static Signal>> = Mutex::new(VecDeque::new());

/// Every signal, by its address.
static ALL: Mutex<BTreeMap<usize, &'static Signal>> = Mutex::new(BTreeMap::new());

impl Signal {
    pub fn new(value: i64) -> &'static Self {
        let spare = SPARE.lock().pop_front();
        let signal = spare.unwrap_or_else(Self::allocate);
        signal.value.store(value, SeqCst);
        signal
    }

    fn allocate() -> &'static Self {
        let signal: &Self = Box::leak(Box::new(Self { kind: 1, ..Self::default() }));
        signal.mailbox.store(signal.reserved[0].as_ptr() as u64, SeqCst);
        ALL.lock().insert(signal.range_for_kernels().start, signal);
        signal
    }

    /// The signal whose [`range_for_kernels`](Self::range_for_kernels) holds an address.
    pub fn containing(address: usize) -> Option<&'static Self> {
        let nearest = ALL.lock().range(..=address).next_back().map(|(_, &signal)| signal);
        nearest.filter(|signal| signal.range_for_kernels().contains(&address))
    }

    /// The addresses of the `amd_signal_t`.
    pub fn range_for_kernels(&self) -> Range<usize> {
        let start = &raw const *self as usize;
        start..start + std::mem::offset_of!(Self, listeners)
    }

    /// Returns the current value, and has `notifier` notified when the value next changes.
    pub fn watch(&self, notifier: &Arc<Notifier>) -> i64 {
        let mut listeners = self.listeners.lock();
        if !listeners.iter().any(|listener| Arc::ptr_eq(listener, notifier)) {
            listeners.push(notifier.clone());
        }
        self.value.load(SeqCst)
    }

    pub fn add(&self, amount: i64) {
        self.value.fetch_add(amount, SeqCst);
        self.notify_listeners();
    }

    /// Reports the end of an operation that began at `start`.
    pub fn complete(&self, start: u64) {
        self.times[0].store(start, SeqCst);
        self.times[1].store(system::now(), SeqCst);
        self.add(-1);
    }

    pub fn notify_listeners(&self) {
        for listener in self.listeners.lock().drain(..) {
            listener.notify();
        }
    }
}

/// Wakes one thread, which may be watching several signals. A notification is kept until the next wait.
#[derive(Default)]
pub struct Notifier {
    notified: Mutex<bool>,
    changed: Condvar,
}

impl Notifier {
    pub fn notify(&self) {
        *self.notified.lock() = true;
        self.changed.notify_one();
    }

    pub fn wait(&self, deadline: Option<Instant>) {
        let mut notified = self.notified.lock();
        match deadline {
            Some(deadline) => {
                _ = self.changed.wait_while_until(&mut notified, |notified| !*notified, deadline)
            }
            None => self.changed.wait_while(&mut notified, |notified| !*notified),
        }
        *notified = false;
    }
}

/// `hsa_signal_condition_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Condition(u32);

impl Condition {
    pub fn holds(self, value: i64, operand: i64) -> bool {
        match self.0 {
            0 => value == operand,
            1 => value != operand,
            2 => value < operand,
            _ => value >= operand,
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_create(
    value: i64,
    _consumer_count: u32,
    _consumers: *const &Agent,
    out: Out<'_, &'static Signal>,
) -> Status {
    write_out(out, Signal::new(value))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_signal_create(
    value: i64,
    _consumer_count: u32,
    _consumers: *const &Agent,
    _attributes: u64,
    out: Out<'_, &'static Signal>,
) -> Status {
    write_out(out, Signal::new(value))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_destroy(signal: Option<&'static Signal>) -> Status {
    let Some(signal) = signal else { return Status::INVALID_ARGUMENT };
    SPARE.lock().push_back(signal);
    Status::SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_load_relaxed(signal: &Signal) -> i64 {
    signal.value.load(SeqCst)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_silent_store_relaxed(signal: &Signal, value: i64) {
    signal.value.store(value, SeqCst);
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_store_screlease(signal: &Signal, value: i64) {
    signal.value.store(value, SeqCst);
    signal.notify_listeners();
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_store_relaxed(signal: &Signal, value: i64) {
    hsa_signal_store_screlease(signal, value);
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_add_relaxed(signal: &Signal, amount: i64) {
    signal.add(amount);
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_subtract_relaxed(signal: &Signal, amount: i64) {
    signal.add(amount.wrapping_neg());
}

/// Sleeps even when asked to spin, since the "device" needs the CPU.
#[unsafe(no_mangle)]
extern "C" fn hsa_signal_wait_scacquire(
    signal: &Signal,
    condition: Condition,
    operand: i64,
    timeout_ticks: u64,
    _spin: u32,
) -> i64 {
    let deadline = Instant::now().checked_add(Duration::from_nanos(timeout_ticks));
    let notifier = Arc::default();
    loop {
        let value = signal.watch(&notifier);
        if condition.holds(value, operand) || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            signal.listeners.lock().retain(|listener| !Arc::ptr_eq(listener, &notifier));
            return value;
        }
        notifier.wait(deadline);
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_profiling_get_async_copy_time(signal: &Signal, out: Out<'_, [u64; 2]>) -> Status {
    write_out(out, signal.times.each_ref().map(|time| time.load(SeqCst)))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_profiling_get_dispatch_time(
    _: &Agent,
    signal: &Signal,
    out: Out<'_, [u64; 2]>,
) -> Status {
    hsa_amd_profiling_get_async_copy_time(signal, out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_ends_when_its_condition_holds_or_its_time_is_up() {
        const LESS: Condition = Condition(2);
        let signal = Signal::new(2);
        assert_eq!(hsa_signal_wait_scacquire(signal, LESS, 1, 1000, 0), 2);

        let waiter = std::thread::spawn(move || hsa_signal_wait_scacquire(signal, LESS, 1, u64::MAX, 0));
        signal.complete(0);
        signal.complete(0);
        assert_eq!(waiter.join().unwrap(), 0);
    }
}
