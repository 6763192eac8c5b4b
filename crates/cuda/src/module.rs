//! Modules, and their kernels and variables.

// These functions are the bodies of `Backend` methods, and share that trait's safety contract.
#![allow(unsafe_op_in_unsafe_fn)]

use std::ffi::{c_char, c_void};
use std::ptr::{null, null_mut};

use twinlane_backend::{
    Address, ErrorKind, FunctionInfo, KernelAttributes, LowLatencyModule, RawFunction, RawModule, Result,
    bail, error,
};
use twinlane_cuda_sys::driver::*;
use twinlane_loader::ffi::{self, Image};

use crate::call::relaxed_capture;
use crate::device::Device;
use crate::overlap::low_latency::{self, LowLatencyPtx};
use crate::status::Status;
use crate::{assemble, overlap, ptx};

pub(crate) unsafe fn load(device: &Device, image: &[u8]) -> Result<RawModule> {
    let (status, log) = match load_once(device, image) {
        Ok(module) => return Ok(module),
        Err(failure) => failure,
    };
    let too_new = status.code == CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    let no_jit =
        matches!(status.code, CUDA_ERROR_JIT_COMPILER_NOT_FOUND | CUDA_ERROR_JIT_COMPILATION_DISABLED);
    match ptx::text(image) {
        // A cubin loads on every driver of its major version, which PTX does not.
        Some(text) if too_new || no_jit => {
            tracing::debug!(why = status.describe(), "assembling PTX with nvJitLink");
            let cubin = assemble::assemble(text, &device.properties.architecture).map_err(|why| {
                error!(InvalidBinary, "{}\n{log}\nNor could it be assembled: {why}", status.error())
            })?;
            load_once(device, &cubin).map_err(|(status, log)| refusal(device, status, &log))
        }
        _ => Err(refusal(device, status, &log)),
    }
}

/// A failure comes with the log of the driver's compiler.
unsafe fn load_once(device: &Device, image: &[u8]) -> Result<RawModule, (Status, String)> {
    let image = Image::new(image);
    let mut module = null_mut();
    let mut log: Vec<c_char> = vec![0; 16 << 10];
    let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast::<c_void>(), log.len() as *mut c_void];
    let status = relaxed_capture!(
        device,
        cuModuleLoadDataEx(&mut module, image.as_ptr(), 2, options.as_mut_ptr(), values.as_mut_ptr())
    );
    if status.code == CUDA_SUCCESS {
        Ok(RawModule(module as usize))
    } else {
        Err((status, ffi::buffer_text(&log)))
    }
}

fn refusal(device: &Device, status: Status, log: &str) -> twinlane_backend::Error {
    if status.kind() != ErrorKind::InvalidBinary {
        return status.error();
    }
    let message = format!("{} ({})\n{log}", status.error(), device.properties.architecture);
    error!(InvalidBinary, "{}", message.trim_end())
}

pub(crate) unsafe fn load_overlapped(device: &Device, image: &[u8]) -> Result<Option<RawModule>> {
    if !device.capabilities.overlapped_launch {
        return Ok(None);
    }
    let loaded = match ptx_of(image).and_then(overlap::rewrite) {
        Ok(rewritten) => load_rewritten(device, &rewritten)?,
        Err(why) => Err(why),
    };
    Ok(loaded.inspect_err(|why| tracing::info!(why, "launches of a module's kernels will not overlap")).ok())
}

pub(crate) unsafe fn load_low_latency(
    device: &Device,
    image: &[u8],
    symbol: &str,
) -> Result<Option<LowLatencyModule>> {
    let loaded = match ptx_of(image).and_then(|text| low_latency::rewrite(text, symbol)) {
        Ok(LowLatencyPtx { text, early_parameters, splits_blocks }) => load_rewritten(device, &text)?
            .map(|module| LowLatencyModule { module, early_parameters, splits_blocks }),
        Err(why) => Err(why),
    };
    Ok(loaded.inspect_err(|why| tracing::debug!(symbol, why, "a kernel has no low-latency form")).ok())
}

fn ptx_of(image: &[u8]) -> Result<&str, String> {
    ptx::text(image).ok_or_else(|| "it is not PTX".to_owned())
}

/// The inner error is the driver's reason for refusing the text.
unsafe fn load_rewritten(device: &Device, text: &str) -> Result<Result<RawModule, String>> {
    match load(device, text.as_bytes()) {
        Err(error) if matches!(error.kind(), ErrorKind::DeviceLost | ErrorKind::OutOfMemory) => Err(error),
        loaded => Ok(loaded.map_err(|error| error.to_string())),
    }
}

pub(crate) unsafe fn function(
    device: &Device,
    module: RawModule,
    symbol: &str,
) -> Result<(RawFunction, FunctionInfo)> {
    let name = ffi::symbol(symbol)?;
    let mut function = null_mut();
    let status = relaxed_capture!(device, cuModuleGetFunction(&mut function, module.0 as _, name.as_ptr()));
    if status.code == CUDA_ERROR_NOT_FOUND {
        bail!(NotFound, "the module has no kernel `{symbol}`");
    }
    status.check()?;
    // Loading can wait for the whole device, so a launch that had to load its kernel could deadlock with a collective.
    if let Some(load) = device.driver.cuFuncLoad {
        relaxed_capture!(device, cuFuncLoad = load(function)).check()?;
    }
    let info = FunctionInfo {
        max_threads_per_block: attribute(device, function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        static_shared_memory: attribute(device, function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
        parameter_sizes: parameter_sizes(device, function)?,
    };
    Ok((RawFunction(function as usize), info))
}

pub(crate) unsafe fn kernel_attributes(device: &Device, function: RawFunction) -> Result<KernelAttributes> {
    let query = |which| attribute(device, function.0 as _, which).map(|value| value as usize);
    let mut attributes = KernelAttributes::default();
    attributes.registers = query(CU_FUNC_ATTRIBUTE_NUM_REGS)?;
    attributes.local_memory = query(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?;
    attributes.constant_memory = query(CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES)?;
    Ok(attributes)
}

pub(crate) unsafe fn attribute(
    device: &Device,
    function: CUfunction,
    attribute: CUfunction_attribute,
) -> Result<u32> {
    let mut value = 0;
    relaxed_capture!(device, cuFuncGetAttribute(&mut value, attribute, function)).check()?;
    Ok(value as u32)
}

unsafe fn parameter_sizes(device: &Device, function: CUfunction) -> Result<Option<Vec<u32>>> {
    let Some(info) = device.driver.cuFuncGetParamInfo else { return Ok(None) };
    let mut sizes = Vec::new();
    loop {
        let mut offset = 0;
        let mut size = 0;
        let status = relaxed_capture!(
            device,
            cuFuncGetParamInfo = info(function, sizes.len(), &mut offset, &mut size)
        );
        match status.code {
            CUDA_SUCCESS => sizes.push(size as u32),
            // Asking past the end is the one way to learn the count that every such driver has.
            CUDA_ERROR_INVALID_VALUE => return Ok(Some(sizes)),
            CUDA_ERROR_NOT_SUPPORTED => return Ok(None),
            _ => return Err(status.error()),
        }
    }
}

pub(crate) unsafe fn function_symbols(device: &Device, module: RawModule) -> Result<Option<Vec<String>>> {
    let Driver {
        cuModuleGetFunctionCount: Some(get_count),
        cuModuleEnumerateFunctions: Some(enumerate),
        cuFuncGetName: Some(get_name),
        ..
    } = *device.driver
    else {
        return Ok(None);
    };
    let module = module.0 as CUmodule;
    let mut count = 0;
    relaxed_capture!(device, cuModuleGetFunctionCount = get_count(&mut count, module)).check()?;
    let mut functions = vec![null_mut(); count as usize];
    if count > 0 {
        relaxed_capture!(
            device,
            cuModuleEnumerateFunctions = enumerate(functions.as_mut_ptr(), count, module)
        )
        .check()?;
    }
    let mut names = Vec::new();
    for function in functions {
        let mut name = null();
        relaxed_capture!(device, cuFuncGetName = get_name(&mut name, function)).check()?;
        names.push(ffi::text(name));
    }
    Ok(Some(names))
}

pub(crate) unsafe fn global(device: &Device, module: RawModule, symbol: &str) -> Result<(Address, usize)> {
    let name = ffi::symbol(symbol)?;
    let mut address = 0;
    let mut bytes = 0;
    let status = relaxed_capture!(
        device,
        cuModuleGetGlobal_v2(&mut address, &mut bytes, module.0 as _, name.as_ptr())
    );
    if status.code == CUDA_ERROR_NOT_FOUND {
        bail!(NotFound, "the module has no variable `{symbol}`");
    }
    status.check().map(|()| (address, bytes))
}

pub(crate) unsafe fn allow_shared_memory(device: &Device, function: RawFunction, bytes: u32) -> Result<()> {
    let function = function.0 as CUfunction;
    let limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    // The limit is the kernel's, not a launch's, so lowering the limit would fail another thread's launch.
    let _raising = device.shared_memory_limit.lock();
    if attribute(device, function, limit)? >= bytes {
        return Ok(());
    }
    relaxed_capture!(device, cuFuncSetAttribute(function, limit, bytes as i32)).check()
}
