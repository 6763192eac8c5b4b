//! Products of column-major matrices.
//!
//! Small and skinny products run on Twinlane's own kernels, which are deferred like any launch. The others run on the
//! vendor's BLAS, if one is installed.

mod product;
pub mod result;
pub mod safe;
pub mod sys;

pub(crate) use self::product::{Sizes, multiply, operand};
pub use self::safe::*;
