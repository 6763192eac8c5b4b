//! Loading a kernel's forms for programmatic dependent launch, from rewritten PTX.
//!
//! A graph can do without them, so a load does not make room in memory, and a failure is only logged.

use twinlane_backend::{Error, LowLatencyModule, RawFunction, RawModule};

use super::Kernel;
use crate::command::LowLatencyFunction;
use crate::driver::gate::{DRIVER_ENTRY_TIMEOUT, PauseGuard};

fn give_up<T>(error: Error) -> Option<T> {
    tracing::warn!(%error, "could not load a kernel's overlapping form; its launches will be slower");
    None
}

impl Kernel {
    /// The kernel's overlappable function, if there can be one. The first call loads the function if `may_load` agrees.
    pub(crate) fn overlappable_function(&self, may_load: impl FnOnce() -> bool) -> Option<RawFunction> {
        if let Some(known) = self.function().overlappable.get() {
            return *known;
        }
        let (ptx, _collectives_excluded) = self.prepare_to_load_form(may_load)?;
        let driver = self.device().driver();
        // SAFETY: the PTX came from the compiler.
        let load_module = || driver.check(unsafe { driver.load_overlapped(ptx) }).unwrap_or_else(give_up);
        let find = || self.function_in((*self.0.code.modules.overlappable.get_or_init(load_module))?);
        *self.function().overlappable.get_or_init(find)
    }

    /// Loads the overlappable function and the low-latency one, each if `may_load` agrees. Returns whether both are now
    /// loaded or known not to exist.
    pub(crate) fn load_forms(&self, may_load: impl Fn() -> bool) -> bool {
        let function = self.function();
        self.overlappable_function(&may_load);
        let Some(overlappable) = function.overlappable.get() else { return false };
        if overlappable.is_none() {
            function.low_latency.get_or_init(|| None);
        } else if function.low_latency.get().is_none()
            && let Some((ptx, _collectives_excluded)) = self.prepare_to_load_form(may_load)
        {
            function.low_latency.get_or_init(|| self.load_low_latency(ptx));
        }
        function.low_latency.get().is_some()
    }

    fn prepare_to_load_form(&self, may_load: impl FnOnce() -> bool) -> Option<(&[u8], PauseGuard)> {
        let ptx = self.0.code.program.ptx.as_ref()?;
        if !may_load() {
            return None;
        }
        // Another thread may have queued a collective since the device was seen to be idle.
        Some((ptx, self.device().driver().collectives.try_exclude(DRIVER_ENTRY_TIMEOUT)?))
    }

    fn load_low_latency(&self, ptx: &[u8]) -> Option<LowLatencyFunction> {
        let driver = self.device().driver();
        // SAFETY: the PTX came from the compiler.
        let loaded = driver.check(unsafe { driver.load_low_latency(ptx, &self.0.info.symbol) });
        let LowLatencyModule { module, early_parameters, splits_blocks } = loaded.unwrap_or_else(give_up)?;
        self.0.code.modules.low_latency.lock().push(module);
        Some(LowLatencyFunction { raw: self.function_in(module)?, early_parameters, splits_blocks })
    }

    /// `None` if the form takes so many more registers that it cannot run the kernel's largest block.
    fn function_in(&self, module: RawModule) -> Option<RawFunction> {
        let driver = self.device().driver();
        // SAFETY: the module is loaded.
        let found = driver.check(unsafe { driver.function(module, &self.0.info.symbol) });
        let (function, info) = found.map_or_else(give_up, Some)?;
        (info.max_threads_per_block as usize >= self.max_threads_per_block()).then_some(function)
    }
}
