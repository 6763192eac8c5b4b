//! Compiling at run time.

pub mod result;
pub mod safe;
pub mod sys;

pub use self::safe::*;
