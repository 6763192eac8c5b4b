//! Code loaded on a device.

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};

use bytemuck::Pod;
use rustc_hash::FxHashMap;
use twinlane_backend::{Capabilities, ErrorKind, RawFunction, RawModule, Result, bail};
use twinlane_compile::{
    Cache, CompileOptions, KernelInfo, LazyProgram, Parameter, ParameterKind, Program, Target,
};

use super::Kernel;
use super::lazy::LazyCode;
use crate::buffer::Buffer;
use crate::device::Device;
use crate::driver::{Driver, thread};
use crate::lock::Mutex;
use crate::lock::modelled::SpinLock;
use crate::memory::Resource;
use crate::runtime::Blocking;

/// The driver's modules for one program.
pub(super) struct RawModules {
    plain: RawModule,
    /// The module for programmatic dependent launch, loaded when a graph first wants it.
    pub overlappable: OnceLock<Option<RawModule>>,
    /// A module for each kernel whose low-latency form is loaded.
    pub low_latency: Mutex<Vec<RawModule>>,
}

impl RawModules {
    fn unload(&self, driver: &Driver) {
        let low_latency = std::mem::take(&mut *self.low_latency.lock());
        for module in self.overlappable.get().into_iter().flatten().chain(&low_latency).chain([&self.plain]) {
            // SAFETY: nothing can launch from the module any more, and its launches are over.
            driver.log_release("a module", unsafe { driver.unload_module(*module) });
        }
    }
}

/// What a module and its kernels share.
pub(super) struct Code {
    /// An operand of every launch. Dropping the resource unloads the modules, after their last launch.
    pub resource: Arc<Resource>,
    /// The program without its image.
    pub program: Program,
    pub modules: Arc<RawModules>,
    /// The symbols of the kernels that need a cooperative launch.
    pub grid_synchronizing: Vec<String>,
    /// The symbols of the kernels that place their own wait for their parents.
    pub with_own_wait: Vec<String>,
}

/// Kernels loaded on one device. Clones share the module, which is unloaded after its last kernel, graph and launch.
#[derive(Clone)]
pub struct Module {
    contents: Contents,
    kernels: Arc<SpinLock<FxHashMap<String, Kernel>>>,
}

#[derive(Clone)]
enum Contents {
    Loaded(Arc<Code>),
    Lazy(Arc<LazyCode>),
}

impl Device {
    /// The device's name for [`Binary::compile`](crate::Binary::compile) and `twinlane compile`, such as `sm_90`.
    pub fn target(&self) -> String {
        self.compile_target().to_string()
    }

    fn compile_target(&self) -> Target {
        let properties = self.properties();
        Target {
            backend: self.backend(),
            architecture: properties.architecture.clone(),
            warp_size: properties.warp_size as u32,
        }
    }

    /// Compiles CUDA C++ for this device, or finds it in the disk cache, and loads it.
    ///
    /// Like the program's own, the source is trusted: on the simulator it becomes a library of this process.
    pub fn compile(&self, source: &str) -> Result<Module> {
        self.compile_with(source, &CompileOptions::new())
    }

    /// Like [`compile`](Self::compile), with macros, includes, template kernels and so on.
    ///
    /// ```
    /// use twinlane::{CompileOptions, Grid};
    ///
    /// # fn main() -> twinlane::Result<()> {
    /// # let gpu = twinlane::Device::open_default()?;
    /// # let stream = gpu.current_stream();
    /// let source = "template <class T> __global__ void set(T* x) { *x = VALUE; }";
    /// let options = CompileOptions::new().define("VALUE", 7).instantiate("set<int>");
    /// let kernel = gpu.compile_with(source, &options)?.kernel("set<int>")?;
    /// let mut x = stream.alloc::<i32>(1)?;
    /// // SAFETY: one thread writes the one element.
    /// unsafe { stream.launch(&kernel, Grid::blocks(1, 1, 1).threads(1, 1, 1), (&mut x,)) }?;
    /// assert_eq!(stream.download(&x)?, [7]);
    /// # Ok(()) }
    /// ```
    pub fn compile_with(&self, source: &str, options: &CompileOptions) -> Result<Module> {
        if !options.is_lazy() {
            return self.load_program(self.build_program(source, options)?);
        }
        thread::check_not_in_callback()?;
        self.driver().check_alive()?;
        let compiler = self.0.runtime.compiler()?.clone();
        let options = &self.with_checks(options);
        let program =
            LazyProgram::new(Cache::from_environment()?, compiler, &self.compile_target(), source, options)?;
        Ok(Module {
            contents: Contents::Lazy(Arc::new(LazyCode::new(self, program))),
            kernels: Arc::default(),
        })
    }

    /// Asks for a checked build if the device checks kernels.
    fn with_checks<'a>(&self, options: &'a CompileOptions) -> Cow<'a, CompileOptions> {
        if self.0.capabilities.checks_kernels {
            Cow::Owned(options.clone().define(Capabilities::CHECKED_MACRO, 1))
        } else {
            Cow::Borrowed(options)
        }
    }

    /// Compiles for this device, and loads nothing.
    pub(crate) fn build_program(&self, source: &str, options: &CompileOptions) -> Result<Program> {
        self.driver().check_alive()?;
        let options = &self.with_checks(options);
        twinlane_compile::build(&**self.0.runtime.compiler()?, &self.compile_target(), source, options)
    }

    /// Loads ready-made code, with no compiler: the output of `twinlane compile` or of
    /// [`Binary::to_bytes`](crate::Binary::to_bytes), whose signatures are checked in full, or PTX, a cubin,
    /// a fatbin or an AMD code object, which tell only the sizes of their parameters.
    ///
    /// Twinlane's binary for an older NVIDIA architecture loads too: the driver compiles the PTX that it holds.
    ///
    /// Like a library, the code is trusted: the simulator's builds run on the host.
    pub fn load(&self, binary: &[u8]) -> Result<Module> {
        let load = |program| self.load_program(program);
        Program::from_bytes(binary)?.load_on(&self.compile_target(), &self.to_string(), load)
    }

    /// Has the driver make room for a kernel's local memory. The kernel's first launch would do so too, but
    /// would wait for the whole device.
    fn reserve_stack(&self, function: RawFunction) -> Result<()> {
        let driver = self.driver();
        // SAFETY: the function is loaded.
        if !driver.check(unsafe { driver.needs_larger_stack(function) })? {
            return Ok(());
        }
        let reserved = self.0.memory.retry_on_oom(|| {
            let _collectives_excluded = self.prepare_load("a kernel that needs more local memory");
            // SAFETY: the function is loaded.
            driver.check(unsafe { driver.reserve_stack(function) })
        });
        // The kernel may never be launched, and a launch asks again.
        reserved.or_else(|error| {
            tracing::debug!(device = %self, %error, "could not reserve a kernel's local memory");
            driver.check_alive()
        })
    }

    pub(crate) fn load_program(&self, program: Program) -> Result<Module> {
        Ok(Module { contents: Contents::Loaded(self.load_code(program)?), kernels: Arc::default() })
    }

    pub(super) fn load_code(&self, mut program: Program) -> Result<Arc<Code>> {
        let driver = self.driver();
        thread::check_not_in_callback()?;
        driver.check_alive()?;
        let image = std::mem::take(&mut program.image);
        let grid_synchronizing = driver.grid_synchronizing_kernels(&image, program.ptx.as_deref());
        let with_own_wait = driver.kernels_with_own_wait(program.ptx.as_deref().unwrap_or_default());
        let plain = self.0.memory.retry_on_oom(|| {
            let _collectives_excluded = self.prepare_load("loading a module");
            // SAFETY: the image came from a compiler, or was checked to be whole.
            driver.check(unsafe { driver.load_module(&image) })
        })?;
        tracing::debug!(device = %self, kernels = program.kernels.as_ref().map(Vec::len), "loaded a module");
        let modules =
            Arc::new(RawModules { plain, overlappable: OnceLock::new(), low_latency: Mutex::default() });
        let to_unload = modules.clone();
        let release = move |device: &Device, launches| {
            let driver = device.driver().clone();
            let work = device.0.runtime.with_queued(&driver, launches);
            device.0.runtime.release_after(work, Blocking::Driver, move || to_unload.unload(&driver));
        };
        let resource = Resource::object(self, Some(Box::new(release)));
        if program.kernels.is_none() {
            let unnamed = |symbol: String| KernelInfo { name: symbol.clone(), symbol, parameters: None };
            // SAFETY: the module is loaded.
            let symbols = driver.check(unsafe { driver.function_symbols(plain) })?;
            program.kernels = symbols.map(|symbols| symbols.into_iter().map(unnamed).collect());
        }
        Ok(Arc::new(Code { resource, program, modules, grid_synchronizing, with_own_wait }))
    }
}

impl Module {
    /// The device that the module is loaded on.
    pub fn device(&self) -> &Device {
        match &self.contents {
            Contents::Loaded(code) => &code.resource.device,
            Contents::Lazy(lazy) => &lazy.device,
        }
    }

    /// The names of the module's kernels. Empty for a foreign binary that hides them.
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        let names: Vec<_> = match &self.contents {
            Contents::Loaded(code) => {
                code.program.kernels.iter().flatten().map(|kernel| kernel.name.as_str()).collect()
            }
            Contents::Lazy(lazy) => lazy.program.kernel_names().iter().map(String::as_str).collect(),
        };
        names.into_iter()
    }

    /// Finds a kernel by its name, such as `axpy`, `ops::gelu` or `scale<float, 4>`, or by its symbol.
    /// After the first time this is a look-up in a table.
    ///
    /// A [lazy](CompileOptions::lazy) module first compiles and loads the kernel, which may be any instance of a template.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let driver = self.device().driver();
        driver.check_alive()?;
        if let Some(kernel) = self.kernels.lock().get(name) {
            return Ok(kernel.clone());
        }
        thread::check_not_in_callback()?;
        let code = match &self.contents {
            Contents::Loaded(code) => code.clone(),
            Contents::Lazy(lazy) => lazy.with_kernel(name)?,
        };
        let hidden = || KernelInfo { name: name.into(), symbol: name.into(), parameters: None };
        let mut info = code.program.kernel(name)?.cloned().unwrap_or_else(hidden);
        // SAFETY: the module is loaded.
        let find = || driver.check(unsafe { driver.function(code.modules.plain, &info.symbol) });
        let (function, mut found) = self.device().0.memory.retry_on_oom(find)?;
        self.device().reserve_stack(function)?;
        let sized =
            |size: u32| Parameter { kind: ParameterKind::Unknown, size, spelling: format!("{size} bytes") };
        if info.parameters.is_none() {
            info.parameters =
                found.parameter_sizes.take().map(|sizes| sizes.into_iter().map(sized).collect());
        }
        let kernel = Kernel::new(code, info, function, &found);
        Ok(self.kernels.lock().entry(name.into()).or_insert_with(|| kernel.clone()).clone())
    }

    /// A `__device__` or `__constant__` variable, by its symbol. Uses of the variable are ordered with the module's
    /// launches.
    ///
    /// ```
    /// # fn main() -> twinlane::Result<()> {
    /// # let gpu = twinlane::Device::open_default()?;
    /// # let stream = gpu.current_stream();
    /// let module = gpu.compile(r#"__device__ int total = 1; extern "C" __global__ void add() { atomicAdd(&total, 1); }"#)?;
    /// // SAFETY: the kernel touches only its module's variable, atomically.
    /// unsafe { stream.launch(&module.kernel("add")?, twinlane::Grid::cover(256), ()) }?;
    /// assert_eq!(stream.download(&module.global::<i32>("total")?)?, [257]);
    /// # Ok(()) }
    /// ```
    pub fn global<T: Pod>(&self, symbol: &str) -> Result<Buffer<T>> {
        let driver = self.device().driver();
        thread::check_not_in_callback()?;
        driver.check_alive()?;
        let code = match &self.contents {
            Contents::Loaded(code) => code.clone(),
            Contents::Lazy(lazy) => lazy.with_variables()?,
        };
        // SAFETY: the module is loaded.
        let find = || driver.check(unsafe { driver.global(code.modules.plain, symbol) });
        let (address, bytes) = match self.device().0.memory.retry_on_oom(find) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!(
                    NotFound,
                    "the module has no variable `{symbol}`; it must be `__device__` or `__constant__`, and neither `const` nor `static`; one in a namespace goes by its mangled name"
                )
            }
            found => found?,
        };
        Ok(Buffer::<u8>::new(code.resource.clone(), address, bytes).cast()?)
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Module({} kernels on {})", self.kernel_names().count(), self.device())
    }
}
