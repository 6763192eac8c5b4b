//! The types and constants of CUDA's driver API that the safe layer takes. None of the driver's functions is offered.

#![allow(missing_docs, non_camel_case_types)]

mod attributes;
mod options;
mod results;

use std::ffi::{c_char, c_int};

pub use self::attributes::*;
pub use self::options::*;
pub use self::results::*;
pub use self::{
    CUctx_flags_enum as CUctx_flags, CUdevice_attribute_enum as CUdevice_attribute,
    CUevent_flags_enum as CUevent_flags, CUfunc_cache_enum as CUfunc_cache,
    CUfunction_attribute_enum as CUfunction_attribute,
    CUgraphInstantiate_flags_enum as CUgraphInstantiate_flags, CUlimit_enum as CUlimit,
    CUmemAttach_flags_enum as CUmemAttach_flags, CUoccupancy_flags_enum as CUoccupancy_flags,
    CUstreamCaptureMode_enum as CUstreamCaptureMode, CUstreamCaptureStatus_enum as CUstreamCaptureStatus,
    cudaError_enum as CUresult,
};

pub type CUdevice = c_int;
pub type CUdeviceptr = u64;
/// A stream of Twinlane's CUDA runtime API, which launchers that `cudaforge` built accept. No driver knows this handle.
pub type CUstream = *mut CUstream_st;

#[derive(Debug)]
pub enum CUstream_st {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(C)]
pub struct CUuuid_st {
    pub bytes: [c_char; 16],
}

pub type CUuuid = CUuuid_st;
