//! The CUDA runtime API on Twinlane, for host code that the crate `twinlane-build` has built into the program.
//!
//! A launch or a copy from C++ is an operation of a Twinlane stream like any other, so it is ordered, captured and
//! deferred. [`call`] gives a launcher its stream and buffers.

mod allocation;
mod call;
mod context;
mod copy;
mod device;
mod entry;
mod error;
mod event;
mod file;
mod graph;
mod handles;
mod launch;
mod product;
mod random;
mod stream;

pub use self::call::{Call, call};
pub use self::stream::StreamHandle;

/// What the `twinlane` command needs of this crate. It is no part of the API, and changes without notice.
#[doc(hidden)]
pub mod command {
    pub use crate::context::synchronize_all;
    pub use crate::entry::entry_points;
    pub use crate::error::print_failures;
}
