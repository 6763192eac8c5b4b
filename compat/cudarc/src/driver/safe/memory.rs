//! The memory behind slices and views.

use std::sync::Arc;

use twinlane::{Buffer, PinnedBuffer, View};

use super::CudaStream;
use super::small_upload::SmallUpload;
use crate::coded::Coded;
use crate::driver::result::Result;
use crate::driver::sys::CUmemAttach_flags::{self, CU_MEM_ATTACH_SINGLE};
use crate::driver::sys::CUresult::CUDA_ERROR_NOT_PERMITTED;

pub(super) enum Memory {
    Owned(Buffer<u8>),
    /// A second handle to another slice's memory, or to a module's variable.
    Borrowed(Buffer<u8>),
    Small(Box<SmallUpload>),
    Unified(PinnedBuffer<u8>, CUmemAttach_flags),
}

/// A place in a slice's memory.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub memory: &'a Memory,
    /// In bytes.
    pub offset: usize,
    /// The slice's own stream.
    pub stream: &'a Arc<CudaStream>,
}

impl<'a> Place<'a> {
    #[inline]
    pub fn start_of(memory: &'a Memory, stream: &'a Arc<CudaStream>) -> Self {
        Self { memory, offset: 0, stream }
    }

    #[inline]
    pub fn advance<T>(self, elements: usize) -> Self {
        Self { offset: self.offset + elements * size_of::<T>(), ..self }
    }

    /// The memory from here to its end, for work on the stream `user`. A kernel gets only the address, and may go past a view.
    #[inline]
    pub fn rest(self, user: &CudaStream) -> Result<View<'a, u8>> {
        let all = match self.memory {
            Memory::Owned(buffer) | Memory::Borrowed(buffer) => buffer.view(),
            Memory::Small(upload) => {
                let is_same_device = std::ptr::eq(user.ctx.open, self.stream.ctx.open);
                upload.own_buffer(if is_same_device { user } else { self.stream })?.view()
            }
            Memory::Unified(buffer, _) => {
                self.check_device_access(user)?;
                buffer.view()
            }
        };
        all.slice(self.offset..).coded()
    }

    /// The address, which can then be traced back to the memory. A failure gives null, and is kept in `user`'s context.
    #[inline]
    pub fn address(self, user: &CudaStream) -> u64 {
        let address = self.rest(user).and_then(|rest| rest.address().coded());
        user.ctx.record_err(address);
        address.unwrap_or(0)
    }

    /// Fails if the memory is attached to another stream than `user`.
    pub fn check_device_access(self, user: &CudaStream) -> Result {
        if matches!(self.memory, Memory::Unified(_, CU_MEM_ATTACH_SINGLE)) && **self.stream != *user {
            return CUDA_ERROR_NOT_PERMITTED.fail("the unified memory is attached to another stream");
        }
        Ok(())
    }
}
