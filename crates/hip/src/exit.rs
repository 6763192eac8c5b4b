//! Getting ahead of the runtime's exit handlers, which free its state while its own threads still use it.

use std::ffi::c_void;
use std::ptr::null;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use twinlane_hip_sys::runtime::Runtime;

/// How long an exit waits for work, which may be stuck for good.
const PATIENCE: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_micros(200);

static EXITING: AtomicBool = AtomicBool::new(false);
static OPENED: Mutex<Vec<(&Runtime, i32)>> = Mutex::new(Vec::new());

/// Whether the runtime's exit handlers may have run. Unlike CUDA's driver, it does not say so itself.
pub(crate) fn exiting() -> bool {
    EXITING.load(Ordering::Relaxed)
}

/// Handlers run in reverse, so one that is registered after the runtime started runs before the runtime's.
pub(crate) fn watch(hip: &'static Runtime, ordinal: i32) {
    static REGISTER: Once = Once::new();
    // SAFETY: the handler touches only statics that are never destroyed.
    REGISTER.call_once(|| _ = unsafe { libc::atexit(on_exit) });
    let mut opened = OPENED.lock();
    if opened.iter().all(|known| known.1 != ordinal) {
        opened.push((hip, ordinal));
    }
}

/// A callback that runs during the runtime's handlers uses freed memory, so work and its callbacks end first.
extern "C" fn on_exit() {
    EXITING.store(true, Ordering::Relaxed);
    let opened = std::mem::take(&mut *OPENED.lock());
    let wait = move || {
        for &(hip, ordinal) in &opened {
            // SAFETY: the calls have no precondition, and the runtime is still whole.
            unsafe {
                (hip.hipSetDevice)(ordinal);
                (hip.hipDeviceSynchronize)();
            }
        }
        opened.first().and_then(|&(hip, _)| drain_callbacks(hip));
    };
    let (start, Ok(waiter)) = (Instant::now(), std::thread::Builder::new().spawn(wait)) else { return };
    while !waiter.is_finished() && start.elapsed() < PATIENCE {
        std::thread::sleep(TICK);
    }
    // Its thread-local state in the runtime must go before the runtime does.
    if waiter.is_finished() {
        _ = waiter.join();
    }
}

/// Waits until the thread that retires finished work has nothing left to do. `None` if HSA is not beneath HIP.
///
/// No HIP call waits for that, and a host function leaves that thread with more to retire. So this asks HSA, whose
/// thread it is. Each of its passes calls every handler that is due, and only then takes new ones: once a second
/// handler has run, the pass of the first is over.
fn drain_callbacks(hip: &Runtime) -> Option<()> {
    type Create = unsafe extern "C" fn(value: i64, consumers: u32, *const c_void, signal: &mut u64) -> u32;
    type Handler = extern "C" fn(value: i64, data: usize) -> bool;
    type Watch = unsafe extern "C" fn(signal: u64, condition: u32, value: i64, Handler, data: usize) -> u32;
    const SUCCESS: u32 = 0;
    const EQUAL: u32 = 0;
    static PASSES: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: i64, _: usize) -> bool {
        PASSES.fetch_add(1, Ordering::Release);
        false
    }

    // SAFETY: the types are those of `hsa.h` and `hsa_ext_amd.h`, and the signal is never destroyed.
    unsafe {
        let create: Create = hip.library.function("hsa_signal_create")?;
        let watch: Watch = hip.library.function("hsa_amd_signal_async_handler")?;
        let mut signal = 0;
        (create(0, 0, null(), &mut signal) == SUCCESS).then_some(())?;
        for pass in 0..2 {
            (watch(signal, EQUAL, 0, count, 0) == SUCCESS).then_some(())?;
            while PASSES.load(Ordering::Acquire) == pass {
                std::thread::sleep(TICK);
            }
        }
    }
    Some(())
}
