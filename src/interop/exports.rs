//! Twinlane's memory while another library holds it.
//!
//! Hazards follow memory, so an exported range that is imported again must become the same resource, with the same
//! access history.

use std::ops::Range;
use std::sync::Arc;

use twinlane_backend::{Result, bail};

use crate::device::Device;
use crate::memory::{IntervalKey, MappedResource, Region, Resource};

/// The resource that `range` was exported from, and the range's offset in that resource.
pub(super) fn find_export(device: &Device, range: &Range<u64>) -> Result<Option<(Arc<Resource>, u64)>> {
    let holds_range = |(export, _): &(IntervalKey, &MappedResource)| range.end <= export.end;
    let place_in =
        |exported: &MappedResource| Some((exported.resource.upgrade()?, range.start - exported.base));
    let mut exports = device.0.exports.lock();
    if let Some((_, exported)) = exports.unsorted_at(range.start).filter(holds_range) {
        return Ok(place_in(exported));
    }
    let exports = exports.sorted();
    let longest = exports.longest_from(range.start);
    if let Some((_, exported)) = longest.filter(holds_range) {
        return Ok(place_in(exported));
    }
    if longest.is_some() || exports.next_start_after(range.start).is_some_and(|start| start < range.end) {
        bail!(
            InvalidArgument,
            "the memory at {:#x}..{:#x} reaches past the end of a buffer that Twinlane exported; export all of it",
            range.start,
            range.end
        );
    }
    Ok(None)
}

/// A region that another library holds. The memory stays allocated, and an import of it is recognized.
pub(super) struct Export {
    pub memory: Arc<Resource>,
    offset: u64,
    bytes: usize,
    /// The region's entry in its device's exports.
    key: Option<IntervalKey>,
}

impl Export {
    /// `address` is the result of the region's [`expose_address`](Region::expose_address).
    pub fn new(region: Region<'_>, address: u64) -> Self {
        let Region { memory, offset, bytes } = region;
        let mut key = None;
        // An import of imported memory needs no entry, because all imports share one history.
        if bytes > 0 && !memory.is_imported() {
            let exported = MappedResource { resource: Arc::downgrade(memory), base: address - offset };
            key = Some(memory.device.0.exports.lock().insert(address..address + bytes as u64, exported));
        }
        Self { memory: memory.clone(), offset, bytes, key }
    }

    pub fn region(&self) -> Region<'_> {
        Region { memory: &self.memory, offset: self.offset, bytes: self.bytes }
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.memory.device.0.exports.lock().remove(key);
        }
    }
}
