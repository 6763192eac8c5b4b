//! The one file that names the vendors: finding backends, and opening their devices.

use std::sync::{Arc, LazyLock, Once};

use twinlane_backend::{
    BackendKind, Context, Error, ErrorKind, LibraryInfo, Platform, Properties, Result, bail, error,
};

use crate::device::{Device, Lifetime};
use crate::driver::fork::{self, Process};
use crate::lock::{Mutex, rank};
use crate::runtime::{FindCompiler, Runtime};

/// In order of preference.
const KINDS: [BackendKind; 3] = [BackendKind::Cuda, BackendKind::Hip, BackendKind::Sim];

/// A backend crate's entry points.
pub(crate) struct Vendor {
    platform: fn() -> Result<Arc<dyn Platform>>,
    libraries: fn() -> Vec<LibraryInfo>,
    pub compiler: FindCompiler,
}

#[cfg_attr(not(any_backend), allow(clippy::match_single_binding))]
pub(crate) fn vendor(kind: BackendKind) -> Result<Vendor> {
    match kind {
        #[cfg(feature = "cuda")]
        BackendKind::Cuda => Ok(Vendor {
            platform: twinlane_cuda::platform,
            libraries: twinlane_cuda::libraries,
            compiler: twinlane_cuda::compiler,
        }),
        #[cfg(feature = "hip")]
        BackendKind::Hip => Ok(Vendor {
            platform: twinlane_hip::platform,
            libraries: twinlane_hip::libraries,
            compiler: twinlane_hip::compiler,
        }),
        #[cfg(feature = "sim")]
        BackendKind::Sim => Ok(Vendor {
            platform: || {
                let checks = twinlane_sim::KernelChecks::from_env();
                Ok(twinlane_sim::Sim::with_checks(twinlane_sim::Config::from_env()?, checks)?)
            },
            libraries: twinlane_sim::libraries,
            compiler: twinlane_sim::compiler,
        }),
        _ => bail!(MissingLibrary, "this build has no {kind} backend; turn on Twinlane's `{kind}` feature"),
    }
}

/// DLPack's conventions for one backend.
pub(crate) struct DlpackConventions {
    /// The backend's `DLDeviceType`.
    pub device_type: i32,
    /// The number of the driver's null stream.
    pub null_stream: i64,
    /// Whether stream number 2 is the calling thread's own stream.
    pub per_thread_stream: bool,
}

pub(crate) fn dlpack_conventions(kind: BackendKind) -> DlpackConventions {
    match kind {
        BackendKind::Cuda => DlpackConventions { device_type: 2, null_stream: 1, per_thread_stream: true },
        BackendKind::Hip => DlpackConventions { device_type: 10, null_stream: 0, per_thread_stream: false },
        _ => DlpackConventions { device_type: 12, null_stream: 0, per_thread_stream: false },
    }
}

/// A loaded driver, and the devices that have been opened so far.
pub(crate) struct LoadedBackend {
    pub platform: Arc<dyn Platform>,
    pub runtime: Arc<Runtime>,
    lifetime: Lifetime,
    process: Process,
    devices: Mutex<Vec<Option<Device>>, rank::OpenDevices>,
}

impl LoadedBackend {
    pub fn new(platform: Arc<dyn Platform>, runtime: Arc<Runtime>, lifetime: Lifetime) -> Self {
        let devices = Mutex::new(vec![None; platform.device_count()]);
        Self { devices, platform, runtime, lifetime, process: Process::current() }
    }

    pub fn device(&self, ordinal: usize) -> Result<Device> {
        if self.process.is_ancestor() {
            return Err(fork::inherited(&format!("the {} backend", self.runtime.kind)));
        }
        let mut devices = self.devices.lock();
        let kind = self.runtime.kind;
        let count = devices.len();
        match devices.get(ordinal) {
            None => {
                bail!(NoDevice, "there is no device {kind}:{ordinal}; {kind} has {count}, numbered from 0")
            }
            Some(Some(device)) => Ok(device.clone()),
            Some(None) => {
                let backend = self.platform.open(ordinal, Context::Primary)?;
                let device = Device::new(&self.runtime, ordinal, backend, self.lifetime)?;
                for other in devices.iter().flatten() {
                    device.share_pinned_memory(other);
                }
                devices[ordinal] = Some(device.clone());
                // A subscriber is the program's code.
                drop(devices);
                tracing::info!(%device, name = device.properties().name, "opened a device");
                Ok(device)
            }
        }
    }

    pub fn all(&self) -> Result<Vec<Device>> {
        (0..self.platform.device_count()).map(|ordinal| self.device(ordinal)).collect()
    }
}

impl Drop for LoadedBackend {
    fn drop(&mut self) {
        // The simulator's own drop would wait for threads that a forked child does not have.
        if self.process.is_ancestor() {
            std::mem::forget(self.platform.clone());
        }
    }
}

/// Loads a backend's driver at the first call. The result is never dropped, so that the process's exit makes no call into a driver that is shutting down.
pub(crate) fn opened(kind: BackendKind) -> Result<&'static LoadedBackend> {
    fn open(kind: BackendKind) -> Result<LoadedBackend> {
        let vendor = vendor(kind)?;
        Ok(LoadedBackend::new(
            (vendor.platform)()?,
            Runtime::new(kind, Arc::default(), vendor.compiler),
            Lifetime::Process,
        ))
    }
    static ALL: [LazyLock<Result<LoadedBackend>>; 3] = [
        LazyLock::new(|| open(KINDS[0])),
        LazyLock::new(|| open(KINDS[1])),
        LazyLock::new(|| open(KINDS[2])),
    ];
    match KINDS.iter().position(|&known| known == kind) {
        Some(index) => ALL[index].as_ref().map_err(Error::clone),
        None => bail!(Unsupported, "this build does not know the {kind} backend"),
    }
}

/// The backend that `TWINLANE_BACKEND` names, or else the first that has a GPU, or else the simulator.
pub(crate) fn preferred() -> Result<&'static LoadedBackend> {
    if let Some(kind) = named_backend()? {
        return opened(kind);
    }
    match first_gpu_backend() {
        Err(no_gpu) if no_gpu.kind() == ErrorKind::NoDevice => match opened(BackendKind::Sim) {
            Ok(simulator) => {
                static WARNED: Once = Once::new();
                WARNED.call_once(|| {
                    tracing::warn!(reasons = %no_gpu, "no GPU found; using the simulator");
                    eprintln!("twinlane: no GPU found, so the simulator runs on the CPU (`twinlane info` says why; TWINLANE_BACKEND=sim silences this)");
                });
                Ok(simulator)
            }
            Err(error) if means_no_device(&error) => {
                bail!(NoDevice, "{no_gpu}\n{}: {error}", BackendKind::Sim)
            }
            Err(error) => Err(error),
        },
        result => result,
    }
}

/// Like [`preferred`], but the simulator is taken only if it is named.
pub(crate) fn preferred_gpu() -> Result<&'static LoadedBackend> {
    let with_advice = |error: Error| match error.kind() {
        ErrorKind::NoDevice => error!(NoDevice, "{error}\nTo run on the simulator, set TWINLANE_BACKEND=sim"),
        _ => error,
    };
    named_backend()?.map_or_else(|| first_gpu_backend().map_err(with_advice), opened)
}

fn named_backend() -> Result<Option<BackendKind>> {
    let name = std::env::var_os("TWINLANE_BACKEND").unwrap_or_default();
    let name = name.to_string_lossy();
    let kind = KINDS.into_iter().find(|kind| kind.to_string().eq_ignore_ascii_case(name.trim()));
    if kind.is_none() && !name.trim().is_empty() {
        bail!(InvalidArgument, "TWINLANE_BACKEND is `{name}`; set it to cuda, hip or sim, or unset it")
    }
    Ok(kind)
}

fn first_gpu_backend() -> Result<&'static LoadedBackend> {
    let mut reasons = String::new();
    for kind in KINDS.into_iter().filter(|&kind| kind != BackendKind::Sim) {
        match opened(kind) {
            Err(error) if means_no_device(&error) => reasons += &format!("\n{kind}: {error}"),
            result => return result,
        }
    }
    bail!(NoDevice, "no GPU found:{reasons}")
}

fn means_no_device(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::MissingLibrary | ErrorKind::NoDevice)
}

impl Device {
    /// The first NVIDIA GPU, else the first AMD GPU, else the simulator, with one warning on stderr.
    /// `TWINLANE_BACKEND=cuda|hip|sim` picks the backend.
    ///
    /// A GPU whose driver is broken is an error, not a reason to take the simulator.
    pub fn open_default() -> Result<Self> {
        preferred()?.device(0)
    }

    /// Every device of the backend that [`open_default`](Self::open_default) takes.
    pub fn all() -> Result<Vec<Self>> {
        preferred()?.all()
    }

    /// One device of one backend, whatever `TWINLANE_BACKEND` says.
    pub fn open(backend: BackendKind, ordinal: usize) -> Result<Self> {
        opened(backend)?.device(ordinal)
    }
}

/// What was found of one backend.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BackendInfo {
    /// Which backend.
    pub kind: BackendKind,
    /// The backend's libraries and tools, found or not.
    pub libraries: Vec<LibraryInfo>,
    /// The backend's devices, or why there are none.
    pub devices: Result<Vec<Properties>>,
}

/// Looks for every backend, in order of preference, and opens all their devices.
pub fn backends() -> Vec<BackendInfo> {
    let describe = |kind| BackendInfo {
        kind,
        libraries: vendor(kind).map_or(Vec::new(), |vendor| (vendor.libraries)()),
        devices: opened(kind)
            .and_then(LoadedBackend::all)
            .map(|all| all.iter().map(|device| device.properties().clone()).collect()),
    };
    KINDS.map(describe).into()
}
