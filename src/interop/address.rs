//! From a raw address back to its buffer.

use crate::buffer::Buffer;
use crate::device::Device;
use crate::memory::{AddressMap, ResourceOffset};

/// The result of [`Device::memory_at`].
#[derive(Debug)]
#[non_exhaustive]
pub struct FoundMemory {
    /// The memory from the address to the end of its buffer. This handle keeps the whole buffer allocated.
    pub bytes: Buffer<u8>,
    /// Whether the buffer is a [`PinnedBuffer`](crate::PinnedBuffer). Copies and launches treat `bytes` as one then.
    pub is_pinned: bool,
}

impl Device {
    /// Finds the live buffer of this device that holds a raw address, for code that passes memory as plain pointers.
    ///
    /// A buffer can be found once the [`address`](Buffer::address) of any part of it has been asked for.
    ///
    /// ```
    /// # fn main() -> twinlane::Result<()> {
    /// # let gpu = twinlane::Device::open_default()?;
    /// # let stream = gpu.current_stream();
    /// let x = stream.upload(&[1u8, 2, 3, 4])?;
    /// // SAFETY: the second handle is only read.
    /// let found = unsafe { gpu.memory_at(x.address()? + 1) }.unwrap();
    /// assert_eq!(stream.download(&found.bytes)?, [2, 3, 4]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Safety
    ///
    /// The result is a second handle to the memory. While one handle is used to write a range, no other thread queues
    /// a use of that range through another.
    pub unsafe fn memory_at(&self, address: u64) -> Option<FoundMemory> {
        self.look_up(|addresses| addresses.find(address))
    }

    #[inline]
    pub(crate) fn look_up(
        &self,
        find: impl FnOnce(&AddressMap) -> Option<ResourceOffset>,
    ) -> Option<FoundMemory> {
        // In a forked child, the map may be locked by a thread that the child does not have.
        if self.driver().is_inherited() {
            return None;
        }
        let found = find(&self.0.addresses)?;
        let is_pinned = found.resource.is_pinned();
        Some(FoundMemory { bytes: Buffer::new(found.resource, found.offset, found.bytes_to_end), is_pinned })
    }
}
