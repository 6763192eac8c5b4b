//! Devices, streams, memory, kernels and graphs.

pub mod result;
pub mod safe;
pub mod sys;

pub use self::safe::*;
