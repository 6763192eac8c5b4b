//! Segments that are off the books and not yet with the driver.

use std::sync::Arc;

use twinlane_backend::{Address, Result};

use super::blocks::Block;
use super::kind::Kind;
use crate::driver::Driver;
use crate::order::Clock;
use crate::runtime::Family;
use crate::sync::Mutex;

/// Any number of threads may release them, so that one which is short of memory need not wait for the reaper.
pub(super) struct Leaving {
    driver: Arc<Driver>,
    kind: Kind,
    uses: Clock,
    /// Locked while the driver frees them: whoever comes second must also find the room there.
    addresses: Mutex<Vec<Address>>,
}

impl Leaving {
    pub fn new(driver: &Arc<Driver>, kind: Kind, segments: &[Block]) -> Option<Arc<Self>> {
        let mut uses = Clock::default();
        segments.iter().for_each(|segment| uses.merge(&segment.uses));
        let addresses = Mutex::new(segments.iter().map(|segment| segment.address).collect());
        (!segments.is_empty()).then(|| Arc::new(Self { driver: driver.clone(), kind, uses, addresses }))
    }

    /// Waits for their last uses and frees them.
    pub fn release(self: Arc<Self>, family: &Arc<Family>) -> Result<()> {
        let waited = family.order.lanes.wait(self.uses.stamps());
        if waited.is_ok() {
            self.free()
        } else {
            self.release_later(family)
        }
        waited
    }

    pub fn release_later(self: Arc<Self>, family: &Arc<Family>) {
        family.release_when_idle(&self.driver.clone(), self.uses.clone(), move || self.free());
    }

    fn free(&self) {
        for address in self.addresses.lock().drain(..) {
            // SAFETY: the segment is off the books, and its last uses are over.
            unsafe { self.kind.free(&self.driver, address) };
        }
    }
}
