//! Modules, and their kernels and variables.

// These functions implement `Backend` methods, and share that trait's safety contract.
#![allow(unsafe_op_in_unsafe_fn)]

use std::ptr::null_mut;

use twinlane_backend::{
    Address, ErrorKind, FunctionInfo, KernelAttributes, RawFunction, RawModule, Result, bail, error,
};
use twinlane_hip_sys::runtime::*;
use twinlane_loader::ffi::{self, Image};

use crate::call::{relaxed_capture, release};
use crate::device::Device;
use crate::exit::{LazyInitCalls, exit_error, exiting};

pub(crate) unsafe fn load(device: &Device, image: &[u8]) -> Result<RawModule> {
    static LOADS: LazyInitCalls = LazyInitCalls::new(exit_error);
    let _call = LOADS.begin()?;
    let aligned = Image::new(image);
    let mut module = null_mut();
    let status = relaxed_capture!(device, hipModuleLoadData(&mut module, aligned.as_ptr()));
    if matches!(status.kind(), ErrorKind::InvalidBinary | ErrorKind::InvalidArgument) {
        let failure = ffi::failure(ErrorKind::InvalidBinary, status.call, &status.describe());
        return Err(error!(InvalidBinary, "{failure} ({})", device.properties.architecture));
    }
    status.check()?;
    device.images.lock().insert(RawModule(module as usize), aligned);
    device.wide_kernels.add_module(RawModule(module as usize), image);
    Ok(RawModule(module as usize))
}

pub(crate) unsafe fn unload(device: &Device, module: RawModule) -> Result<()> {
    // The image is removed first, since another thread's module may get this handle right after the unload.
    let image = device.images.lock().remove(&module);
    device.wide_kernels.remove_module(module);
    let unloaded = release!(device, hipModuleUnload(module.0 as _));
    // In an exiting process the module stays loaded, and still points into the image.
    if exiting() {
        std::mem::forget(image);
    }
    unloaded
}

pub(crate) unsafe fn function(
    device: &Device,
    module: RawModule,
    symbol: &str,
) -> Result<(RawFunction, FunctionInfo)> {
    let name = ffi::symbol(symbol)?;
    let mut function = null_mut();
    let status = relaxed_capture!(device, hipModuleGetFunction(&mut function, module.0 as _, name.as_ptr()));
    if status.code == hipErrorNotFound || symbol.is_empty() {
        bail!(NotFound, "the module has no kernel `{symbol}`");
    }
    status.check()?;
    let raw = RawFunction(function as usize);
    device.wide_kernels.add_function(module, raw);
    let max_lanes = attribute(device, function, HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
    let info = FunctionInfo {
        max_threads_per_block: max_lanes / device.wide_kernels.lanes_per_thread(raw),
        static_shared_memory: attribute(device, function, HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
        parameter_sizes: None,
    };
    Ok((raw, info))
}

pub(crate) unsafe fn kernel_attributes(device: &Device, function: RawFunction) -> Result<KernelAttributes> {
    let query = |which| attribute(device, function.0 as _, which).map(|value| value as usize);
    let mut attributes = KernelAttributes::default();
    attributes.registers = query(HIP_FUNC_ATTRIBUTE_NUM_REGS)?;
    attributes.local_memory = query(HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?;
    attributes.constant_memory = query(HIP_FUNC_ATTRIBUTE_CONST_SIZE_BYTES)?;
    Ok(attributes)
}

unsafe fn attribute(
    device: &Device,
    function: hipFunction_t,
    attribute: hipFunction_attribute,
) -> Result<u32> {
    let mut value = 0;
    relaxed_capture!(device, hipFuncGetAttribute(&mut value, attribute, function)).check()?;
    Ok(value as u32)
}

pub(crate) unsafe fn global(device: &Device, module: RawModule, symbol: &str) -> Result<(Address, usize)> {
    let name = ffi::symbol(symbol)?;
    let mut address = null_mut();
    let mut bytes = 0;
    let status =
        relaxed_capture!(device, hipModuleGetGlobal(&mut address, &mut bytes, module.0 as _, name.as_ptr()));
    if status.code == hipErrorNotFound || symbol.is_empty() {
        bail!(NotFound, "the module has no variable `{symbol}`");
    }
    status.check().map(|()| (address as Address, bytes))
}
