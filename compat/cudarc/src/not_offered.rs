//! What cudarc has and this crate lacks. Each use fails the build with a message that names it.

#![allow(missing_docs, non_camel_case_types, clippy::missing_safety_doc)]

use std::ffi::c_void;
use std::sync::Arc;

use crate::driver::{CudaContext, CudaEvent, CudaFunction, CudaGraph, CudaStream, DriverError, sys};

macro_rules! libraries {
    ($($feature:literal: $library:literal,)+) => {$(
        #[cfg(feature = $feature)]
        compile_error!(concat!(
            "Twinlane's stand-in for cudarc does not offer ", $library, "; turn off the feature `", $feature, "`"
        ));
    )+};
}

libraries! {
    "cudnn": "cuDNN",
    "cufft": "cuFFT",
    "cufile": "cuFile",
    "cupti": "CUPTI",
    "cusolver": "cuSOLVER",
    "cusparse": "cuSPARSE",
    "cutensor": "cuTENSOR",
    "nvtx": "NVTX",
}

/// No type has this trait.
#[diagnostic::on_unimplemented(
    message = "Twinlane's stand-in for cudarc does not offer `{Self}`",
    label = "needs NVIDIA's driver API",
    note = "the stand-in runs on other drivers too, so it takes and gives none of a driver's handles"
)]
pub trait Offered {}

/// The `for<'a>` puts off the check of the bound until a method is called.
macro_rules! methods {
    ($($type:ident::$name:ident($($parameters:tt)*) -> $result:ty;)+) => {$(
        pub struct $name;

        #[doc(hidden)]
        impl $type {
            pub fn $name($($parameters)*) -> $result
            where
                for<'a> $name: Offered,
            {
                unreachable!("no call of this method compiles")
            }
        }
    )+};
}

type Handle = *mut c_void;

methods! {
    CudaContext::cu_ctx(&self) -> Handle;
    CudaContext::from_raw_context(_: usize, _: sys::CUdevice, _: Handle) -> Result<Arc<Self>, DriverError>;
    CudaContext::wrap_borrowed_stream(self: &Arc<Self>, _: sys::CUstream) -> Arc<CudaStream>;
    CudaContext::import_external_memory(self: &Arc<Self>, _: std::fs::File, _: u64) -> Result<(), DriverError>;
    CudaEvent::cu_event(&self) -> Handle;
    CudaFunction::cu_function(&self) -> Handle;
    CudaGraph::cu_graph(&self) -> Handle;
    CudaGraph::cu_graph_exec(&self) -> Handle;
}
