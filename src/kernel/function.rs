//! One kernel of a loaded module.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, Weak};

use twinlane_backend::{FunctionInfo, RawFunction, Result};
use twinlane_compile::KernelInfo;

use super::grid::GridLimits;
use super::module::Code;
use super::parameter::Parameter;
use crate::command::{Function, LaunchShape};
use crate::device::Device;
use crate::memory::{Operand, Region};
use crate::track::Access;

/// A kernel of a [`Module`](super::Module). The kernel keeps the module loaded.
#[derive(Clone)]
pub struct Kernel(pub(super) Arc<KernelState>);

/// A handle that does not keep the kernel's module loaded.
#[derive(Clone)]
pub(crate) struct WeakKernel(Weak<KernelState>);

impl WeakKernel {
    pub fn upgrade(&self) -> Option<Kernel> {
        self.0.upgrade().map(Kernel)
    }

    pub fn is_loaded(&self) -> bool {
        self.0.strong_count() > 0
    }
}

pub(super) struct KernelState {
    pub code: Arc<Code>,
    pub info: KernelInfo,
    parameters: Option<Box<[Parameter]>>,
    function: Arc<Function>,
    pub limits: GridLimits,
    /// Whether every launch must be cooperative.
    pub synchronizes_grid: bool,
    /// Whether the kernel has been allowed all the shared memory that a block can have.
    pub has_opted_in: AtomicBool,
}

impl Kernel {
    pub(super) fn new(code: Arc<Code>, info: KernelInfo, raw: RawFunction, found: &FunctionInfo) -> Self {
        Self(Arc::new_cyclic(|state| {
            let mut function = Function::new(&info.name, raw, found, WeakKernel(state.clone()));
            function.has_own_wait = code.with_own_wait.contains(&info.symbol);
            if code.program.ptx.is_none() || code.program.mutable_globals {
                function.overlappable.get_or_init(|| None);
                function.low_latency.get_or_init(|| None);
            }
            KernelState {
                parameters: info.parameters.clone().map(|all| all.into_iter().map(Parameter::new).collect()),
                limits: GridLimits::new(&code.resource.device, found),
                synchronizes_grid: code.grid_synchronizing.contains(&info.symbol),
                code,
                info,
                function: Arc::new(function),
                has_opted_in: AtomicBool::new(false),
            }
        }))
    }

    #[inline(always)]
    pub(crate) fn function(&self) -> &Arc<Function> {
        &self.0.function
    }

    /// The kernel's name.
    pub fn name(&self) -> &str {
        &self.0.info.name
    }

    /// The device that the kernel is loaded on.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.0.code.resource.device
    }

    /// The driver's `CUfunction` or `hipFunction_t`, which is valid while the kernel lives. Launch it in a
    /// [foreign call](crate::Stream::call_foreign) that [keeps](crate::Foreign::keep) a clone of the kernel.
    pub fn raw(&self) -> *mut std::ffi::c_void {
        std::ptr::with_exposed_provenance_mut(self.function().raw.0)
    }

    /// The largest block that the kernel can run with.
    pub fn max_threads_per_block(&self) -> usize {
        self.0.limits.threads_per_block
    }

    /// The kernel's parameters, or `None` for a foreign binary that does not tell them.
    ///
    /// A library whose own API does not say which buffers a kernel writes can take that from `const`:
    ///
    /// ```
    /// use twinlane::{Args, Grid, ParameterKind};
    ///
    /// # fn main() -> twinlane::Result<()> {
    /// # let gpu = twinlane::Device::open_default()?;
    /// # let stream = gpu.current_stream();
    /// let source = r#"extern "C" __global__ void twice(const int* x, int* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }"#;
    /// let kernel = gpu.compile(source)?.kernel("twice")?;
    /// let mut buffers = [stream.upload(&[21])?, stream.alloc::<i32>(1)?];
    /// let mut args = Args::new();
    /// for (parameter, buffer) in kernel.parameters().unwrap().iter().zip(&mut buffers) {
    ///     match parameter.kind() {
    ///         ParameterKind::ConstPointer => args.push(&*buffer),
    ///         _ => args.push(buffer),
    ///     };
    /// }
    /// // SAFETY: one thread uses the one element of each buffer.
    /// unsafe { stream.launch(&kernel, Grid::blocks(1, 1, 1).threads(1, 1, 1), args) }?;
    /// assert_eq!(stream.download(&buffers[1])?, [42]);
    /// # Ok(()) }
    /// ```
    #[inline]
    pub fn parameters(&self) -> Option<&[Parameter]> {
        self.0.parameters.as_deref()
    }

    /// A launch reads its module, or writes it if the module has mutable globals.
    #[inline(always)]
    pub(super) fn module_operand(&self) -> Operand<'_> {
        let code = &*self.0.code;
        let access = if code.program.mutable_globals { Access::ReadWrite } else { Access::Read };
        Region::object(&code.resource).operand(access)
    }

    #[inline(always)]
    pub(crate) fn needs_shared_memory_opt_in(&self, shape: &LaunchShape) -> bool {
        self.function().shared_memory(shape) > self.device().0.capabilities.shared_memory_without_opt_in
    }

    /// Allows the kernel all the shared memory that a block can have.
    #[cold]
    pub(super) fn opt_in_to_shared_memory(&self) -> Result<()> {
        let driver = self.device().driver();
        let bytes = self.0.limits.shared_memory as u32;
        // SAFETY: the function is loaded.
        driver.check(unsafe { driver.allow_shared_memory(self.function().raw, bytes) })?;
        self.0.has_opted_in.store(true, Release);
        Ok(())
    }
}

/// The kernel's signature, such as `axpy(float, const float*, float*, unsigned int)`.
impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.info.fmt(f)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({self} on {})", self.device())
    }
}
