//! Modules, their kernels, and launches.

mod args;
mod check;
mod cluster;
mod cooperative;
mod forms;
mod function;
mod grid;
mod launch;
mod lazy;
mod module;
mod occupancy;
mod parameter;
mod raw;
mod tensor_map;

pub use args::{Arg, ArgList, Args, ByValue, Declared};
pub use function::Kernel;
pub(crate) use function::WeakKernel;
pub use grid::Grid;
pub(crate) use launch::PreparedLaunch;
pub use module::Module;
pub use parameter::{Parameter, ParameterKind};
pub use raw::{RawArgument, launch_raw_arguments};
pub use tensor_map::{TensorLayout, TensorMap};
