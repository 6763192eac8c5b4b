//! Collectives, on NCCL, RCCL or the simulator.

mod operation;
pub mod result;
pub mod safe;
pub mod sys;

pub use self::safe::*;
