//! The program's `.cu` files, and their kernels and variables on each device.
//!
//! Each file registers itself before `main`. Nothing is compiled or loaded until it is first used.

mod table;

use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, Release};

use parking_lot::{Mutex, RwLock};
use rustc_hash::{FxBuildHasher, FxHashMap};
use twinlane::{Kernel, Module};

pub use self::table::{CLAMP_OPTION, FileTable, best_target};
use crate::context::Context;
use crate::error::{Code, Failure, Out, Outcome, store};

struct File {
    table: &'static FileTable,
    /// Locked while a module is made, since a second module would have variables of its own.
    modules: Mutex<Vec<Module>>,
}

impl File {
    fn module(&self, context: &Context) -> Outcome<Module> {
        let device = &context.device;
        let mut modules = self.modules.lock();
        if let Some(module) = modules.iter().find(|module| module.device() == device) {
            return Ok(module.clone());
        }
        let module = match self.table.code_for(device).binary {
            Some(binary) => device.load(binary)?,
            None => device.compile_with(self.table.source(), &self.table.options(device).lazy(true))?,
        };
        modules.push(module.clone());
        Ok(module)
    }
}

/// A kernel that is loaded on one device, for the rest of the process.
pub struct Loaded {
    pub kernel: Kernel,
    pub cuda_arch: u32,
    /// A launch's dynamic shared memory is cut to this size.
    pub shared_memory_cap: usize,
}

pub struct KernelEntry {
    file: &'static File,
    symbol: &'static str,
    loaded: RwLock<Vec<&'static Loaded>>,
}

struct VariableEntry {
    file: &'static File,
    symbol: &'static str,
}

/// By the addresses of their stubs.
static KERNELS: RwLock<FxHashMap<usize, &KernelEntry>> = RwLock::new(FxHashMap::with_hasher(FxBuildHasher));
/// By the addresses of their stand-ins on the host.
static VARIABLES: RwLock<FxHashMap<usize, &VariableEntry>> =
    RwLock::new(FxHashMap::with_hasher(FxBuildHasher));

pub fn register(table: &'static FileTable) {
    let file = &*Box::leak(Box::new(File { table, modules: Mutex::default() }));
    let mut kernels = KERNELS.write();
    for row in table.kernels.iter() {
        // The linker keeps one stub of a template instance that several files have, and the first file serves.
        let new = || {
            &*Box::leak(Box::new(KernelEntry { file, symbol: row.symbol.text(), loaded: RwLock::default() }))
        };
        let entry = *kernels.entry(row.stub).or_insert_with(new);
        row.slot.store(ptr::from_ref(entry).cast_mut(), Release);
    }
    let mut variables = VARIABLES.write();
    for row in table.variables.iter() {
        let entry = Box::leak(Box::new(VariableEntry { file, symbol: row.symbol.text() }));
        variables.insert(row.holder.load(Relaxed).addr(), entry);
    }
}

impl KernelEntry {
    pub fn of_stub(stub: usize) -> Outcome<&'static Self> {
        match KERNELS.read().get(&stub) {
            Some(entry) => Ok(entry),
            None => Code::INVALID_DEVICE_FUNCTION
                .fail(format!("{stub:#x} is not the address of a `__global__` function")),
        }
    }

    #[inline]
    pub fn on(&self, context: &Context) -> Outcome<&'static Loaded> {
        if let Some(loaded) = find(&self.loaded.read(), context) {
            return Ok(loaded);
        }
        self.load(context)
    }

    /// No lock is held during the compile, so that threads compile different kernels side by side.
    #[cold]
    fn load(&self, context: &Context) -> Outcome<&'static Loaded> {
        let kernel = self.file.module(context)?.kernel(self.symbol)?;
        let clamps = self.file.table.clamps_shared_memory();
        let shared_memory_cap =
            if clamps { kernel.attributes()?.max_dynamic_shared_memory } else { usize::MAX };
        let mut all = self.loaded.write();
        if let Some(loaded) = find(&all, context) {
            return Ok(loaded);
        }
        let cuda_arch = self.file.table.code_for(&context.device).cuda_arch;
        let loaded = Box::leak(Box::new(Loaded { kernel, cuda_arch, shared_memory_cap }));
        all.push(loaded);
        Ok(loaded)
    }
}

#[inline]
fn find(all: &[&'static Loaded], context: &Context) -> Option<&'static Loaded> {
    all.iter().copied().find(|loaded| *loaded.kernel.device() == context.device)
}

pub fn find_variable(address: Out<'_, u64>, bytes: Out<'_, usize>, on_host: usize) -> Outcome {
    let Some(entry) = VARIABLES.read().get(&on_host).copied() else {
        return Code::INVALID_SYMBOL
            .fail("pass a `__device__` or `__constant__` variable itself, and not its name or address");
    };
    let module = entry.file.module(Context::current()?)?;
    let variable = module.global::<u8>(entry.symbol).map_err(|error| match error.kind() {
        twinlane::ErrorKind::NotFound => Failure { code: Code::INVALID_SYMBOL, error },
        _ => error.into(),
    })?;
    // The module stays loaded, so the address can be resolved from now on.
    store(address, variable.address()?)?;
    store(bytes, variable.len())
}
