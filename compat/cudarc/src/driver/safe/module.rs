//! Modules.

use std::fmt;
use std::sync::Arc;

use elsa::sync::FrozenMap;
use twinlane::{BackendKind, Device, Module};
use twinlane_compat_common::ModuleText;
use twinlane_cudart::compat::best_target;

use super::memory::{Memory, Place};
use super::{CudaContext, CudaFunction, CudaStream, CudaViewMut};
use crate::coded::Coded;
use crate::driver::result::Result;
use crate::driver::sys::CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU;
use crate::nvrtc::Ptx;

/// Kernels for one device.
pub struct CudaModule {
    module: Module,
    ctx: Arc<CudaContext>,
    /// The variables that have been asked for, which views borrow.
    variables: FrozenMap<String, Box<Variable>>,
}

struct Variable {
    memory: Memory,
    bytes: usize,
}

impl CudaContext {
    /// Loads what `compile_ptx` or `cudaforge` made, on any device. Real PTX, cubins and fatbins load on NVIDIA GPUs.
    ///
    /// With no binary for this device, each kernel is compiled when it is first [asked for](CudaModule::load_function).
    pub fn load_module(self: &Arc<Self>, ptx: Ptx) -> Result<Arc<CudaModule>> {
        self.bind_to_thread()?;
        let module = load(&self.open.device, &ptx.contents()?)?;
        Ok(Arc::new(CudaModule { module, ctx: self.clone(), variables: FrozenMap::new() }))
    }
}

fn load(device: &Device, contents: &[u8]) -> Result<Module> {
    let Some(text) = ModuleText::parse(contents).transpose().coded()? else {
        return device.load(contents).or_else(|error| match device.backend() {
            BackendKind::Cuda => Err(error).coded(),
            _ => CUDA_ERROR_NO_BINARY_FOR_GPU.fail(format!(
                "{error}; PTX runs only on NVIDIA GPUs, so give the kernels' source to `compile_ptx` or `cudaforge`"
            )),
        });
    };
    let best = best_target(device, text.binaries.keys().map(String::as_str));
    Ok(match best.and_then(|index| text.binaries.values().nth(index)) {
        Some(binary) => device.load(binary).coded()?,
        None => device.compile_with(&text.source, &text.options().lazy(true)).coded()?,
    })
}

impl CudaModule {
    /// Finds a kernel by its symbol or its name.
    #[inline]
    pub fn load_function(self: &Arc<Self>, fn_name: &str) -> Result<CudaFunction> {
        Ok(CudaFunction { kernel: self.module.kernel(fn_name).coded()?, open: self.ctx.open })
    }

    /// The bytes of a `__device__` or `__constant__` variable.
    pub fn get_global<'a>(
        self: &'a Arc<Self>,
        name: &str,
        stream: &'a Arc<CudaStream>,
    ) -> Result<CudaViewMut<'a, u8>> {
        let buffer = self.module.global::<u8>(name).coded()?;
        let variable = Variable { bytes: buffer.len(), memory: Memory::Borrowed(buffer) };
        let variable = self.variables.insert(name.into(), Box::new(variable));
        Ok(CudaViewMut::new(Place::start_of(&variable.memory, stream), 0..variable.bytes))
    }
}

impl fmt::Debug for CudaModule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CudaModule({})", self.ctx.open.device)
    }
}
