//! The trait that Twinlane's backends implement, with its plain types and the error type.
//!
//! A backend translates and never validates. Checks and tracking are written once, in the runtime above.
//! This crate is internal to Twinlane: programs use the `twinlane` crate.

mod backend;
mod collective;
mod control;
mod device;
mod error;
mod gemm;
mod handle;
mod intercept;
mod tensor_map;
mod work;

pub use backend::{Backend, Context, Platform};
pub use collective::{Collective, Exchange, Link, Membership, Number, Reduction, UniqueId};
pub use control::{ConditionKind, Step};
pub use device::{BackendKind, Capabilities, KernelAttributes, LibraryInfo, Priority, Properties};
pub use error::{Error, ErrorKind, Result};
pub use gemm::{Gemm, GemmCompute, GemmElement, GemmMatrix};
pub use handle::{
    Address, IpcKey, RawContext, RawEvent, RawExec, RawFunction, RawGraph, RawModule, RawNode, RawStream,
};
pub use intercept::{Intercept, Phase};
pub use tensor_map::{TensorElement, TiledTensor};
pub use work::{
    Access, BufferEvent, Direction, FunctionInfo, HostFn, KernelNode, KernelStart, Launch, LowLatencyModule,
    MemoryInfo, Pattern, PitchedCopy,
};
