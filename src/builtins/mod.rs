//! The runtime's own modules.
//!
//! On CUDA a module cannot be loaded while a collective waits for a peer. So a communicator loads these modules when it
//! starts, and keeps them loaded. The driver's pool of streams cannot grow at such a time either, so the communicator
//! grows that pool too.

mod products;

use std::sync::Arc;

use twinlane_backend::{Priority, Result};
use twinlane_compile::CompileOptions;

pub(crate) use self::products::{Format, Formats, KernelSet, ProductKernels};
use crate::device::Device;
use crate::kernel::{Kernel, Module};

/// Enough for both stream pools, for dedicated streams, and for the branches of graphs, which each take a stream
/// of the driver's. A stream takes about half a MiB.
const RESERVED_STREAMS: usize = 192;

/// The kernels that a device loads at their first use, and keeps.
#[derive(Default)]
pub(crate) struct OwnKernels {
    pub products: Option<Arc<ProductKernels>>,
    /// The kernels that stand in for deferred copies, fills and uploads.
    pub transfers: Option<Module>,
    pub timestamp: Option<Kernel>,
}

pub(crate) struct Builtins {
    pub random: Module,
    pub products: Arc<ProductKernels>,
}

/// The kernels of random fills.
pub(crate) fn compile_random(device: &Device) -> Result<Module> {
    device.compile_with(include_str!("../random/philox.cu"), &CompileOptions::new().file_name("philox.cu"))
}

/// Grows the driver's pool of streams, which keeps the memory of destroyed streams.
fn reserve_streams(device: &Device) {
    let driver = device.driver();
    let mut streams = Vec::new();
    while streams.len() < RESERVED_STREAMS
        && let Ok(stream) = driver.check(driver.create_stream(Priority::Normal))
    {
        streams.push(stream);
    }
    for stream in streams {
        // SAFETY: the stream is ours alone, and has no work.
        driver.log_release("a stream", unsafe { driver.destroy_stream(stream) });
    }
}

impl Builtins {
    /// The modules, if a communicator of the device has loaded them.
    pub fn loaded(device: &Device) -> Option<Arc<Self>> {
        device.0.builtins.lock().upgrade()
    }

    /// Loads the modules, on a device whose loads wait for collectives. Returns `None` if there is no compiler.
    pub fn preload(device: &Device) -> Option<Arc<Self>> {
        if !device.0.capabilities.loads_wait_for_device {
            return None;
        }
        if let Some(loaded) = Self::loaded(device) {
            return Some(loaded);
        }
        // A communicator that started without the modules may be waiting for the ranks of the one that starts now.
        let collectives_excluded = device.try_prepare_load().ok()?;
        reserve_streams(device);
        drop(collectives_excluded);
        let builtins = match Self::load(device) {
            Ok(builtins) => Arc::new(builtins),
            Err(error) => {
                tracing::info!(%device, %error, "the built-in kernels are not loaded ahead");
                return None;
            }
        };
        *device.0.builtins.lock() = Arc::downgrade(&builtins);
        Some(builtins)
    }

    fn load(device: &Device) -> Result<Self> {
        let random = compile_random(device)?;
        // The driver loads each kernel of a module only at the kernel's first lookup.
        for name in random.kernel_names() {
            random.kernel(name)?;
        }
        Ok(Self { random, products: ProductKernels::load_all(device)? })
    }
}

#[cfg(all(test, feature = "sim", not(twinlane_loom)))]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use twinlane_backend::{BackendKind, Context, ErrorKind, Platform, bail};

    use super::*;
    use crate::defer::TransferKernels;
    use crate::device::Lifetime;
    use crate::runtime::Runtime;
    use crate::{Simulator, SimulatorOptions};

    #[test]
    fn captured_fills_try_again_after_an_error_but_not_after_finding_no_compiler() {
        static SEARCHES: AtomicUsize = AtomicUsize::new(0);
        let runtime =
            Runtime::new(BackendKind::Sim, Arc::default(), || match SEARCHES.fetch_add(1, Relaxed) {
                0 => bail!(Io, "on purpose"),
                _ => bail!(MissingLibrary, "on purpose"),
            });
        let simulator = Simulator::new(&SimulatorOptions::new()).unwrap();
        let backend = simulator.sim.open(0, Context::Primary).unwrap();
        let device = Device::new(&runtime, 0, backend, Lifetime::Counted).unwrap();

        assert_eq!(TransferKernels::load_for_fills(&device).unwrap_err().kind(), ErrorKind::Io);
        for _ in 0..3 {
            TransferKernels::load_for_fills(&device).unwrap();
        }
        assert_eq!(SEARCHES.load(Relaxed), 2);
    }
}
