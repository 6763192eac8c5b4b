//! Random numbers. They have cuRAND's distributions, and are other numbers than cuRAND's for a seed.

pub mod result;
pub mod safe;
pub mod sys;

pub use self::safe::*;
