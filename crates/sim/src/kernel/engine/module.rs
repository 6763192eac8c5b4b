//! Handles to a loaded image and its kernels.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use twinlane_backend::{Address, Result};

use super::launch;
use super::loaded::{KernelEntry, LoadedImage};
use crate::kernel::{Fault, Given, Shape};

/// A loaded image, with global variables of its own. The image is unloaded when the last handle to the module or to
/// one of its kernels is dropped.
#[derive(Clone)]
pub struct Module(Arc<LoadedImage>);

impl Module {
    /// Loads an image that the simulator's compiler made. Loading needs no compiler.
    pub fn load(image: &[u8]) -> Result<Self> {
        Ok(Self(Arc::new(LoadedImage::from_image(image)?)))
    }

    /// The kernel with this symbol.
    pub fn kernel(&self, symbol: &str) -> Option<Kernel> {
        let index = self.0.entries.binary_search_by(|entry| entry.name.as_str().cmp(symbol)).ok()?;
        Some(Kernel { module: self.0.clone(), index })
    }

    /// The address and size of a `__device__` or `__constant__` variable that is not `const`.
    pub fn global(&self, symbol: &str) -> Option<(Address, usize)> {
        let internal = || self.0.globals.get(&format!("_ZL{}{symbol}", symbol.len()));
        self.0.globals.get(symbol).or_else(internal).copied()
    }

    /// The symbols of the module's kernels.
    pub fn symbols(&self) -> Vec<String> {
        self.0.entries.iter().map(|entry| entry.name.clone()).collect()
    }
}

/// A kernel, which keeps its [`Module`] loaded.
#[derive(Clone)]
pub struct Kernel {
    module: Arc<LoadedImage>,
    index: usize,
}

impl Kernel {
    fn entry(&self) -> &KernelEntry {
        &self.module.entries[self.index]
    }

    /// The kernel's symbol.
    pub fn name(&self) -> &str {
        &self.entry().name
    }

    /// The size of each parameter.
    pub fn parameter_sizes(&self) -> &[usize] {
        &self.entry().sizes
    }

    /// The alignment of each parameter.
    pub fn parameter_alignments(&self) -> &[usize] {
        &self.entry().alignments
    }

    /// The bytes of the `__shared__` variables declared in the kernel's own body.
    pub fn static_shared_bytes(&self) -> u32 {
        self.entry().shared.iter().map(|range| range.len() as u32).sum()
    }

    /// The bytes of the module's `__constant__` variables.
    pub(crate) fn constant_bytes(&self) -> usize {
        self.module.constant_bytes
    }

    /// The limit that `__launch_bounds__` sets, or 1024.
    pub fn max_threads_per_block(&self) -> u32 {
        self.entry().max_threads
    }

    /// Runs the whole grid on this thread. Any number of threads may do so at once.
    ///
    /// # Safety
    ///
    /// Each of `values` points at as many bytes as its parameter has, aligned or not. The kernel touches no
    /// memory of the process but its own: a stray access is caught only where nothing is mapped.
    pub unsafe fn run(
        &self,
        grid: [u32; 3],
        block: [u32; 3],
        shared_bytes: u32,
        values: &[*const c_void],
    ) -> Result<(), Fault> {
        let shape = Shape { grid, size: block, shared_bytes: shared_bytes as usize, is_cooperative: false };
        // SAFETY: the caller's promises are passed on.
        unsafe { self.run_shape(shape, values, None) }
    }

    /// Runs the whole grid with all blocks resident at once, each on a host thread of its own.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run).
    pub unsafe fn run_cooperative(
        &self,
        grid: [u32; 3],
        block: [u32; 3],
        shared_bytes: u32,
        values: &[*const c_void],
    ) -> Result<(), Fault> {
        let shape = Shape { grid, size: block, shared_bytes: shared_bytes as usize, is_cooperative: true };
        // SAFETY: the caller's promises are passed on.
        unsafe { self.run_shape(shape, values, None) }
    }

    /// Whether the kernel is from a checked build.
    pub(crate) fn is_checked(&self) -> bool {
        self.module.checked.is_some()
    }

    /// With `given`, a checked build runs with the kernel checks.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run).
    pub(crate) unsafe fn run_shape(
        &self,
        shape: Shape,
        values: &[*const c_void],
        given: Option<&Given<'_>>,
    ) -> Result<(), Fault> {
        // SAFETY: the caller's promises are passed on.
        unsafe { launch::run(&self.module, self.entry(), shape, values, given) }
            .map_err(|why| Fault(format!("kernel `{}` {why}", self.readable_name())))
    }

    /// The kernel's name as its source spells it, with any template arguments.
    fn readable_name(&self) -> String {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        let symbol = cpp_demangle::Symbol::new(self.name()).ok().filter(|_| self.name().starts_with("_Z"));
        let demangled = symbol.and_then(|symbol| symbol.demangle_with_options(&options).ok());
        demangled.unwrap_or_else(|| self.name().to_owned())
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Module").field(&self.symbols()).finish()
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.name()).finish()
    }
}
