//! What the suite's tests share.

// Some of it serves only tests that need the simulator.
#![cfg_attr(not(feature = "sim"), allow(dead_code))]

mod calls;
pub mod child;
mod gate;
pub mod heap;
pub mod random;

use std::fmt::Debug;
use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

pub use calls::Calls;
pub use gate::Gate;
use twinlane::internals::{self, Releases};
use twinlane::{
    AsView, AsViewMut, BackendKind, Device, ErrorKind, Grid, Kernel, Module, Priority, Result, Stream,
};
#[cfg(feature = "sim")]
use twinlane::{Simulator, SimulatorOptions};

/// Ends a test that cannot apply, in a way that is seen and counted.
macro_rules! skip {
    ($($reason:tt)+) => {
        return $crate::support::say(&format!("skipped: {}: {}", $crate::support::child::test_name(), format_args!($($reason)+)))
    };
}

/// A rig for matrix products. The test is skipped on an AMD machine that lacks rocBLAS.
macro_rules! rig_with_blas {
    () => {
        match $crate::support::lacks_rocblas() {
            true => skip!("it needs rocBLAS"),
            false => $crate::support::Rig::new(),
        }
    };
}

/// Lets one device's kernels take another's buffers. The test is skipped where the driver refuses, as for two contexts of one card.
macro_rules! enable_peer_access {
    ($device:expr, $peer:expr) => {
        match $device.enable_peer_access($peer) {
            Err(error) if $crate::support::backend() == twinlane::BackendKind::Cuda => skip!("{error}"),
            result => result.unwrap(),
        }
    };
}

pub fn lacks_rocblas() -> bool {
    let is_missing = |library: &twinlane::LibraryInfo| library.name == "rocBLAS" && library.path.is_none();
    backend() == BackendKind::Hip && twinlane::backends().iter().any(|it| it.libraries.iter().any(is_missing))
}

/// Prints a line past the test runner's capture.
pub fn say(line: &str) {
    std::io::stderr().write_all(format!("\n{line}\n").as_bytes()).unwrap();
}

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{variable} is `{text}`")))
}

/// `TWINLANE_TEST_SLOWDOWN`, which is set where a tool slows the work under test.
pub fn slowdown() -> Option<u64> {
    number("TWINLANE_TEST_SLOWDOWN")
}

/// A time that healthy work must fit in, times any [`slowdown`].
pub fn stretched(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds * slowdown().unwrap_or(1))
}

/// The backend under test.
pub fn backend() -> BackendKind {
    internals::preferred_backend().unwrap()
}

/// The processor whose machine code the HSA stand-in executes, if the stand-in executes any.
pub fn interpreted_processor() -> Option<String> {
    std::env::var("HSA_STANDIN_EXECUTE").ok().filter(|name| !name.is_empty() && backend() == BackendKind::Hip)
}

/// Whether the driver ends the process when a kernel faults, as HIP does before 7.
pub fn faults_abort() -> bool {
    let is_hip_6 = |found: &twinlane::BackendInfo| {
        found.kind == BackendKind::Hip
            && found.libraries[0].version.as_ref().is_some_and(|v| v.starts_with("6."))
    };
    backend() == BackendKind::Hip && twinlane::backends().iter().any(is_hip_6)
}

/// Tests take turns at a real driver, whose frees and synchronizes wait for every test's work.
pub fn take_turn() -> Option<MutexGuard<'static, ()>> {
    static TURN: Mutex<()> = Mutex::new(());
    (backend() != BackendKind::Sim).then(|| TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner()))
}

/// Devices of one test's own. Make it first, so that it is dropped last.
///
/// The simulator runs with its race checker and delaying scheduler, and a race or a leak fails the test. So does a finding
/// of the kernel checks, even if no wait has reported it.
pub struct Rig {
    pub calls: Arc<Calls>,
    devices: Vec<(Device, OnceLock<Module>)>,
    #[cfg(feature = "sim")]
    pub simulator: Option<Simulator>,
    _turn: Option<MutexGuard<'static, ()>>,
}

impl Rig {
    /// One device of the backend under test.
    pub fn new() -> Self {
        Self::with_devices(1).unwrap()
    }

    /// So many devices (on one NVIDIA card, contexts), if there are that many.
    pub fn with_devices(count: usize) -> Option<Self> {
        #[cfg(feature = "sim")]
        if backend() == BackendKind::Sim {
            return Some(Self::simulated(count, |options| options));
        }
        let turn = take_turn();
        let calls = Arc::<Calls>::default();
        let devices = internals::isolated_devices(count, Some(calls.hook())).unwrap();
        let devices: Vec<_> = devices.into_iter().map(|device| (device, OnceLock::new())).collect();
        (devices.len() == count).then_some(Self {
            calls,
            devices,
            #[cfg(feature = "sim")]
            simulator: None,
            _turn: turn,
        })
    }

    /// A simulator, whatever the backend under test.
    #[cfg(feature = "sim")]
    pub fn simulated(count: usize, change: impl FnOnce(SimulatorOptions) -> SimulatorOptions) -> Self {
        Self::simulated_as(count, change, |_| ())
    }

    /// A simulator whose loads and frees wait for the device and block its launches, as CUDA's do.
    #[cfg(feature = "sim")]
    pub fn loading_as_cuda(count: usize) -> Self {
        Self::simulated_as(count, |options| options, |simulator| internals::machine(simulator).load_as_cuda())
    }

    #[cfg(feature = "sim")]
    fn simulated_as(
        count: usize,
        change: impl FnOnce(SimulatorOptions) -> SimulatorOptions,
        prepare: impl FnOnce(&Simulator),
    ) -> Self {
        let mut options = SimulatorOptions::from_env().unwrap().devices(count).check_races(true);
        if std::env::var_os("TWINLANE_SIM_SEED").is_none() {
            options = options.delay(Some(1));
        }
        let simulator = Simulator::new(&change(options)).unwrap();
        let calls = Arc::<Calls>::default();
        prepare(&simulator);
        let devices = internals::simulated_devices(&simulator, count, Some(calls.hook())).unwrap();
        let devices = devices.into_iter().map(|device| (device, OnceLock::new())).collect();
        Self { calls, devices, simulator: Some(simulator), _turn: None }
    }

    /// The first device.
    pub fn gpu(&self) -> &Device {
        self.device(0)
    }

    pub fn device(&self, index: usize) -> &Device {
        &self.devices[index].0
    }

    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.devices.iter().map(|entry| &entry.0)
    }

    /// Distinct streams of the first device, with the shared kernels loaded.
    pub fn streams<const N: usize>(&self) -> [Stream; N] {
        self.streams_on(0)
    }

    /// Like [`streams`](Self::streams), for a test that counts the driver calls of each operation.
    pub fn streams_not_deferring<const N: usize>(&self) -> [Stream; N] {
        let streams = self.streams();
        for stream in &streams {
            stream.set_deferred(false).unwrap();
        }
        streams
    }

    pub fn streams_on<const N: usize>(&self, index: usize) -> [Stream; N] {
        self.kernel(self.device(index), "hold");
        std::array::from_fn(|_| self.device(index).stream(Priority::Normal).unwrap())
    }

    /// One of kernels.cu. All are loaded at once, since a driver's load may wait for a held stream.
    pub fn kernel(&self, device: &Device, name: &str) -> Kernel {
        let load = || {
            let module = device.compile(include_str!("kernels.cu")).unwrap();
            for name in module.kernel_names() {
                drop(module.kernel(name).unwrap());
            }
            module
        };
        let (_, module) = self.devices.iter().find(|entry| entry.0 == *device).expect("a device of this rig");
        module.get_or_init(load).kernel(name).unwrap()
    }

    /// Holds a stream up until the gate is opened or dropped.
    pub fn gate(&self, stream: &Stream) -> Gate {
        Gate::close(stream, &self.kernel(stream.device(), "hold"))
    }

    /// `x += by`
    pub fn bump(&self, stream: &Stream, x: &mut impl AsViewMut<u32>, by: u32) -> Result<()> {
        let n = x.view().len();
        let kernel = self.kernel(stream.device(), "bump");
        // SAFETY: the kernel stays below `n`.
        unsafe { stream.launch(&kernel, Grid::cover(n), (x.view_mut(), by, n as u32)) }
    }

    /// `out = input + by`
    pub fn offset(
        &self,
        stream: &Stream,
        out: &mut impl AsViewMut<u32>,
        input: &impl AsView<u32>,
        by: u32,
    ) -> Result<()> {
        let n = out.view().len();
        let kernel = self.kernel(stream.device(), "offset");
        // SAFETY: the kernel stays below `n`.
        unsafe {
            stream.launch(&kernel, Grid::cover(n), (out.view_mut(), input.view().slice(..n)?, by, n as u32))
        }
    }

    /// `out = a + b`
    pub fn add(
        &self,
        stream: &Stream,
        out: &mut impl AsViewMut<u32>,
        a: &impl AsView<u32>,
        b: &impl AsView<u32>,
    ) -> Result<()> {
        let n = out.view().len();
        let kernel = self.kernel(stream.device(), "add");
        // SAFETY: the kernel stays below `n`.
        unsafe {
            stream.launch(
                &kernel,
                Grid::cover(n),
                (out.view_mut(), a.view().slice(..n)?, b.view().slice(..n)?, n as u32),
            )
        }
    }

    /// `count += x.first() != x.last()`
    pub fn count_torn(
        &self,
        stream: &Stream,
        count: &mut impl AsViewMut<u32>,
        x: &impl AsView<u32>,
    ) -> Result<()> {
        let kernel = self.kernel(stream.device(), "count_torn");
        // SAFETY: the kernel reads both ends of `x`, and writes one element.
        unsafe { stream.launch(&kernel, Grid::cover(1), (count.view_mut(), x.view(), x.view().len() as u32)) }
    }

    /// Queues an all-reduce of the first two devices' that the second never joins, and returns both ranks.
    pub fn stuck_all_reduce(
        &self,
        stream: &Stream,
        x: &mut impl AsViewMut<u32>,
    ) -> Vec<twinlane::Communicator> {
        let ranks = twinlane::Communicator::for_devices(&[0, 1].map(|at| self.device(at).clone())).unwrap();
        // A rank's first call waits on the host for its peers.
        std::thread::scope(|scope| {
            for rank in &ranks {
                let stream = rank.device().default_stream();
                scope.spawn(move || {
                    let mut x = stream.zeros::<u32>(1).unwrap();
                    rank.all_reduce(&stream, &mut x, twinlane::Reduction::Sum).unwrap();
                    stream.synchronize().unwrap();
                });
            }
        });
        ranks[0].all_reduce(stream, x, twinlane::Reduction::Sum).unwrap();
        ranks
    }

    /// Ends a test that loses or leaks something on purpose. Races still fail it.
    #[allow(unused_mut)]
    pub fn leak(mut self) {
        #[cfg(feature = "sim")]
        if let Some(simulator) = self.simulator.take() {
            assert_eq!(simulator.races(), [""; 0]);
        }
        self.calls.untap();
    }

    /// Runs `work` where no release may wait for the device, in a capture that then leaves nothing behind.
    pub fn in_a_capture(&self, work: impl FnOnce()) {
        let abandoned = self.gpu().capture(|_| -> Result<()> {
            work();
            Err(twinlane::Error::new(ErrorKind::Capture, "on purpose"))
        });
        assert_error(abandoned, ErrorKind::Capture, &["on purpose"]);
    }

    /// Waits for the releases that `Drop` left to the background.
    pub fn settle(&self) {
        assert!(Releases::of(self.gpu()).drain(stretched(30_000)), "a background release never ended");
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.calls.untap();
        let releases = Releases::of(self.gpu());
        #[cfg(feature = "sim")]
        let checked_devices =
            self.devices().filter(|device| twinlane::compat::checks_kernels(device)).count();
        self.devices.clear();
        let drained = releases.drain(stretched(30_000));
        if std::thread::panicking() {
            return;
        }
        assert!(drained, "a background release never ended");
        #[cfg(feature = "sim")]
        if let Some(simulator) = &self.simulator {
            assert_eq!(simulator.races(), [""; 0]);
            let live = internals::live_resources(simulator);
            // A finding loses its device, which then fails to open. Findings are reported first, since a `Gate` leaks its flag
            // on a lost device.
            for ordinal in 0..checked_devices {
                if let Err(finding) = simulator.device(ordinal) {
                    panic!("{finding}");
                }
            }
            assert_eq!(live, Default::default(), "the driver still holds these");
        }
    }
}

/// What the kernel `mix` makes of an element of its output and the opposite one of its input.
pub fn mixed(out: u32, input: u32, salt: u32) -> u32 {
    out.wrapping_mul(3).wrapping_add(input.wrapping_mul(31)).wrapping_add(salt)
}

/// Requires an error of this kind whose message has each of these parts.
#[track_caller]
pub fn assert_error<T: Debug>(result: Result<T>, kind: ErrorKind, parts: &[&str]) {
    let error = result.expect_err("this should have failed");
    assert_eq!(error.kind(), kind, "{error}");
    for part in parts.iter() {
        assert!(error.to_string().contains(part), "`{part}` is not in: {error}");
    }
}

/// Requires every element to have this value.
#[track_caller]
pub fn assert_all(stream: &Stream, view: &impl AsView<u32>, value: u32) {
    let found = stream.download(view).unwrap();
    assert!(!found.is_empty());
    assert_eq!(
        found.iter().enumerate().find(|(_, found)| **found != value),
        None,
        "expected {value} throughout"
    );
}

/// Requires that a stream's work does not end by itself.
#[track_caller]
pub fn assert_held(stream: &Stream) {
    for _ in 0..5 {
        std::thread::sleep(Duration::from_millis(1));
        assert!(!stream.is_idle().unwrap(), "{stream:?} did not wait");
    }
}
