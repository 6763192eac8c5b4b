//! The safe layer.

mod comm;
mod group;

use std::ffi::c_char;

use twinlane::{CommunicatorId, Reduction};

pub use self::comm::Comm;
pub use self::group::Group;
use super::result::Result;
pub use super::result::{group_end, group_start};
use super::sys::ncclDataType_t::{self, *};
use crate::coded::Coded;
use crate::driver::OpenDevice;

/// What the ranks of a communicator meet by. One rank makes it, and gives its bytes to the others.
#[derive(Clone, Copy, Debug)]
pub struct Id([c_char; 128]);

impl Id {
    /// A new id.
    pub fn new() -> Result<Self> {
        Ok(Self(bytemuck::cast(CommunicatorId::new(&OpenDevice::any().coded()?.device).coded()?.to_bytes())))
    }

    /// The id with these bytes.
    pub fn uninit(internal: [c_char; 128]) -> Self {
        Self(internal)
    }

    /// The id's bytes.
    pub fn internal(&self) -> &[c_char; 128] {
        &self.0
    }
}

/// How the ranks' elements are combined.
#[allow(missing_docs)]
pub enum ReduceOp {
    Sum,
    Prod,
    Max,
    Min,
    Avg,
}

impl ReduceOp {
    fn reduction(&self) -> Reduction {
        match self {
            Self::Sum => Reduction::Sum,
            Self::Prod => Reduction::Product,
            Self::Max => Reduction::Max,
            Self::Min => Reduction::Min,
            Self::Avg => Reduction::Average,
        }
    }
}

/// A type that collectives take.
pub trait NcclType {
    /// NCCL's name for the type.
    fn as_nccl_type() -> ncclDataType_t;
}

macro_rules! types {
    ($($type:ty => $name:ident,)+) => {$(
        impl NcclType for $type {
            fn as_nccl_type() -> ncclDataType_t {
                $name
            }
        }
    )+};
}

types! {
    i8 => ncclInt8,
    u8 => ncclUint8,
    char => ncclUint32,
    i32 => ncclInt32,
    u32 => ncclUint32,
    i64 => ncclInt64,
    u64 => ncclUint64,
    half::f16 => ncclFloat16,
    half::bf16 => ncclBfloat16,
    f32 => ncclFloat32,
    f64 => ncclFloat64,
}
