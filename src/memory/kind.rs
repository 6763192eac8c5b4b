//! The two kinds of memory that the driver hands out.

use twinlane_backend::{Address, Result};

use crate::driver::Driver;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Device,
    Pinned,
}

impl Kind {
    pub(super) fn alloc(self, driver: &Driver, bytes: usize) -> Result<Address> {
        driver.check(match self {
            Self::Device => driver.alloc(bytes),
            Self::Pinned => driver.alloc_pinned(bytes),
        })
    }

    /// # Safety
    ///
    /// The address came from [`alloc`](Self::alloc), and its last uses are over.
    pub(super) unsafe fn free(self, driver: &Driver, address: Address) {
        // SAFETY: the caller's.
        let result = unsafe {
            match self {
                Self::Device => driver.free(address),
                Self::Pinned => driver.free_pinned(address),
            }
        };
        driver.released("memory", result);
    }
}
