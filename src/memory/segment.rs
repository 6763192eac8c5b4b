//! Segments: the allocations that the driver makes.

use std::sync::Arc;

use twinlane_backend::{Address, IpcKey, Result};

use super::blocks::BLOCK_UNIT;
use super::reservation::Reservation;
use crate::driver::Driver;

/// Drivers round an allocation up to a multiple of this size.
pub(crate) const SEGMENT_UNIT: usize = 2 << 20;

/// A size that is too large to round is left for the allocator to refuse.
pub(super) fn round_up(bytes: usize, unit: usize) -> usize {
    bytes.checked_next_multiple_of(unit).unwrap_or(bytes)
}

/// Which of the driver's calls allocate and free a segment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SegmentKind {
    Device,
    Pinned,
}

/// Owns one allocation of the driver's, or mappings that lie side by side.
///
/// A driver's free can block on the whole device, so `Drop` does not free the memory. See
/// [`PendingFree`](super::pending_free::PendingFree).
pub(super) struct Segment {
    origin: Origin,
    address: Address,
    size: usize,
}

enum Origin {
    Allocated(SegmentKind),
    Mapped {
        reservation: Arc<Reservation>,
        /// Where each mapping starts, in ascending order.
        starts: Vec<Address>,
    },
}

impl Segment {
    /// The segment's size is rounded up to the blocks' unit. The driver is asked for exactly `size`.
    pub fn allocate(driver: &Driver, kind: SegmentKind, size: usize) -> Result<Self> {
        let address = driver.check(match kind {
            SegmentKind::Device => driver.alloc(size),
            SegmentKind::Pinned => driver.alloc_pinned(size),
        })?;
        Ok(Self { origin: Origin::Allocated(kind), address, size: size.next_multiple_of(BLOCK_UNIT) })
    }

    /// Device memory that other processes can open with the key.
    pub fn allocate_ipc(driver: &Driver, size: usize) -> Result<(Self, IpcKey)> {
        let (address, key) = driver.check(driver.alloc_ipc(size))?;
        Ok((Self { origin: Origin::Allocated(SegmentKind::Device), address, size }, key))
    }

    /// # Safety
    ///
    /// As for [`Reservation::map`].
    pub unsafe fn map(reservation: &Arc<Reservation>, address: Address, size: usize) -> Result<Self> {
        // SAFETY: the caller's.
        unsafe { reservation.map(address, size) }?;
        Ok(Self {
            origin: Origin::Mapped { reservation: reservation.clone(), starts: vec![address] },
            address,
            size,
        })
    }

    /// A segment with no memory behind it.
    #[cfg(all(test, not(twinlane_loom)))]
    pub fn fake(address: Address, size: usize) -> Self {
        Self { origin: Origin::Allocated(SegmentKind::Device), address, size }
    }

    pub fn address(&self) -> Address {
        self.address
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn end(&self) -> Address {
        self.address + self.size as u64
    }

    /// Where each of the segment's mappings starts. Empty for an allocation.
    pub fn mapping_starts(&self) -> &[Address] {
        match &self.origin {
            Origin::Allocated(_) => &[],
            Origin::Mapped { starts, .. } => starts,
        }
    }

    pub fn is_in(&self, other: &Arc<Reservation>) -> bool {
        matches!(&self.origin, Origin::Mapped { reservation, .. } if Arc::ptr_eq(reservation, other))
    }

    /// Takes over `next`, which starts at this segment's end in the same reservation.
    pub fn append(&mut self, next: Self) {
        debug_assert_eq!(self.end(), next.address);
        let Origin::Mapped { starts, .. } = &mut self.origin else {
            unreachable!("only mappings are joined")
        };
        starts.extend(next.mapping_starts());
        self.size += next.size;
    }

    /// Makes a segment of the mappings from `address` on. A mapping other than the first starts there.
    pub fn split_off(&mut self, address: Address) -> Self {
        let size = (self.end() - address) as usize;
        let Origin::Mapped { reservation, starts } = &mut self.origin else {
            unreachable!("only mappings are split")
        };
        let index = starts.binary_search(&address).expect("a mapping starts at the address");
        self.size -= size;
        Self {
            origin: Origin::Mapped { reservation: reservation.clone(), starts: starts.split_off(index) },
            address,
            size,
        }
    }

    /// # Safety
    ///
    /// `driver` allocated the segment, and all work that accesses the segment is complete.
    pub unsafe fn free(self, driver: &Driver) {
        // SAFETY: the segment owns the memory, and the caller vouches for the rest.
        unsafe {
            match &self.origin {
                Origin::Allocated(SegmentKind::Device) => {
                    driver.log_release("memory", driver.free(self.address))
                }
                Origin::Allocated(SegmentKind::Pinned) => {
                    driver.log_release("memory", driver.free_pinned(self.address))
                }
                Origin::Mapped { reservation, starts } => {
                    let mut end = self.end();
                    for &start in starts.iter().rev() {
                        reservation.unmap(start, (end - start) as usize);
                        end = start;
                    }
                }
            }
        }
    }
}
