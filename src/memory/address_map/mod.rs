//! Finding the live buffer that holds a raw address.
//!
//! A buffer enters its device's map when the program first asks for an address in it, so allocation pays nothing. The
//! buffer leaves the map before its memory can be reused, so a recycled block or pool range never has two entries.
//! Only imports overlap. They share one access history, so any import that holds an address is a correct answer.

use std::mem::take;
use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use twinlane_backend::{Address, Result};

use super::interval_tree::{IntervalKey, IntervalTree};
use super::region::Region;
use super::resource::Resource;
use crate::lock::Mutex;

/// Names a resource in its device's [`AddressMap`].
pub(super) type AddressMapId = NonZeroU32;

/// A byte of a resource.
pub(crate) struct ResourceOffset {
    pub resource: Arc<Resource>,
    /// As in a [`Region`].
    pub offset: u64,
    /// The bytes from this one to the end of the buffer or variable.
    pub bytes_to_end: usize,
}

impl ResourceOffset {
    /// The memory from this byte to the end of the buffer or variable.
    pub fn region(&self) -> Region<'_> {
        Region { memory: &self.resource, offset: self.offset, bytes: self.bytes_to_end }
    }
}

#[derive(Default)]
pub(crate) struct AddressMap(Mutex<AddressMapState>);

#[derive(Default)]
struct AddressMapState {
    ranges: IntervalTree<MappedResource>,
    /// Device blocks by their start, which are not in `ranges` yet.
    /// Most blocks are only looked up by their start and soon freed, so they never pay for the tree.
    unsorted_blocks: FxHashMap<Address, UnsortedBlock>,
    /// Indexed by [`AddressMapId`] less one. A buffer has one range. A module has one for each range of its variables whose address was asked for.
    keys: Vec<SmallVec<[IntervalKey; 1]>>,
    unused_ids: Vec<AddressMapId>,
}

struct UnsortedBlock {
    resource: Weak<Resource>,
    bytes: usize,
    id: AddressMapId,
}

impl AddressMapState {
    fn find_block_at(&self, start: Address) -> Option<ResourceOffset> {
        let block = self.unsorted_blocks.get(&start)?;
        Some(ResourceOffset { resource: block.resource.upgrade()?, offset: 0, bytes_to_end: block.bytes })
    }

    fn find_in_ranges(&mut self, address: Address) -> Option<ResourceOffset> {
        loop {
            let (key, mapped) = self.ranges.longest_from(address)?;
            match mapped.resource.upgrade() {
                Some(resource) => {
                    let bytes_to_end = (key.end - address) as usize;
                    return Some(ResourceOffset { resource, offset: address - mapped.base, bytes_to_end });
                }
                // Another thread is dropping the resource, whose range may hide a live import.
                None => self.ranges.remove(key),
            }
        }
    }

    /// Moves every unsorted block to `ranges`.
    fn sort_blocks(&mut self) {
        for (base, UnsortedBlock { resource, bytes, id }) in take(&mut self.unsorted_blocks) {
            let key = self.ranges.insert(base..base + bytes as u64, MappedResource { resource, base });
            self.keys_of(id).push(key);
        }
    }

    fn new_id(&mut self) -> AddressMapId {
        self.unused_ids.pop().unwrap_or_else(|| {
            self.keys.push(SmallVec::new());
            AddressMapId::new(self.keys.len() as u32).expect("fewer than 2^32 buffers are alive")
        })
    }

    fn keys_of(&mut self, id: AddressMapId) -> &mut SmallVec<[IntervalKey; 1]> {
        &mut self.keys[id.get() as usize - 1]
    }
}

/// The resource that a range of addresses belongs to.
pub(crate) struct MappedResource {
    pub resource: Weak<Resource>,
    /// The address at the resource's offset zero.
    pub base: Address,
}

impl AddressMap {
    /// The live resource that holds `address`, if the program has asked for an address in that resource.
    pub fn find(&self, address: Address) -> Option<ResourceOffset> {
        let mut state = self.0.lock();
        state.find_block_at(address).or_else(|| state.find_in_ranges(address)).or_else(|| {
            state.sort_blocks();
            state.find_in_ranges(address)
        })
    }

    fn insert_block(&self, resource: &Arc<Resource>, range: Range<u64>) {
        let state = &mut *self.0.lock();
        if resource.address_map_id().is_none() {
            let id = state.new_id();
            let bytes = (range.end - range.start) as usize;
            let block = UnsortedBlock { resource: Arc::downgrade(resource), bytes, id };
            state.unsorted_blocks.insert(range.start, block);
            resource.set_address_map_id(id);
        }
    }

    fn insert(&self, resource: &Arc<Resource>, base: Address, range: Range<u64>) {
        let state = &mut *self.0.lock();
        let covers = |key: &IntervalKey| key.start <= range.start && range.end <= key.end;
        let is_present = resource.address_map_id().is_some_and(|id| state.keys_of(id).iter().any(covers));
        if !is_present {
            let key = state.ranges.insert(range, MappedResource { resource: Arc::downgrade(resource), base });
            let id = resource.address_map_id().unwrap_or_else(|| state.new_id());
            state.keys_of(id).push(key);
            resource.set_address_map_id(id);
        }
    }

    /// `start` is the resource's own address.
    pub(super) fn remove(&self, id: AddressMapId, start: Address) {
        let state = &mut *self.0.lock();
        let keys = take(state.keys_of(id));
        if keys.is_empty() {
            state.unsorted_blocks.remove(&start);
        }
        for key in keys {
            state.ranges.remove(key);
        }
        state.unused_ids.push(id);
    }
}

impl Region<'_> {
    /// Like [`address`](Self::address), for an address that leaves the runtime. [`AddressMap::find`] then finds the
    /// resource.
    pub(crate) fn expose_address(self) -> Result<Address> {
        let address = self.address()?;
        let resource = self.memory;
        let is_entered = resource.address_map_id().is_some() && !resource.is_object();
        // In a forked child, the map may be locked by a thread that the child does not have.
        if !is_entered && !resource.device.driver().is_inherited() {
            let range = resource.address_range().unwrap_or(address..address + self.bytes as u64);
            let addresses = &resource.device.0.addresses;
            match range {
                range if range.is_empty() => {}
                range if resource.is_device_block() => addresses.insert_block(resource, range),
                range => addresses.insert(resource, address - self.offset, range),
            }
        }
        Ok(address)
    }
}

#[cfg(all(test, feature = "sim", not(twinlane_loom)))]
mod tests;
