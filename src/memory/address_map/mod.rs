//! Finding the live buffer that holds a raw address.
//!
//! A buffer enters its device's map when the program first asks for an address in it, so allocation pays nothing. The
//! buffer leaves the map before its memory can be reused, so a recycled block or pool range never has two entries.
//! Only imports overlap. They share one access history, so any import that holds an address is a correct answer.
//!
//! A tensor library asks for an address, passes it to one launch and soon drops the buffer. So each address that is given
//! out leaves a *hint* of its buffer, and device blocks enter the search tree only once a hint has failed.

use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use smallvec::SmallVec;
use twinlane_backend::{Address, BufferEvent, Result};

use super::interval_tree::{IntervalKey, IntervalTree};
use super::region::Region;
use super::resource::Resource;
use crate::lock::modelled::SpinLock;

const HINT_BITS: u32 = 10;
/// Any large odd number spreads addresses over the hints.
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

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

pub(crate) struct AddressMap {
    state: SpinLock<AddressMapState>,
    /// By a hash of an address, the [`AddressMapId`] that was last seen with such an address, or zero.
    hints: [AtomicU32; 1 << HINT_BITS],
}

impl Default for AddressMap {
    fn default() -> Self {
        Self { state: SpinLock::default(), hints: [const { AtomicU32::new(0) }; 1 << HINT_BITS] }
    }
}

#[derive(Default)]
struct AddressMapState {
    tree: IntervalTree<MappedResource>,
    /// Indexed by [`AddressMapId`] less one.
    entries: Vec<Entry>,
    unused_ids: Vec<AddressMapId>,
    /// The entries that may have a block which is not in the tree.
    unsorted: Vec<AddressMapId>,
}

#[derive(Default)]
struct Entry {
    /// Set for a device block, which no other range overlaps.
    block: Option<(Range<u64>, MappedResource)>,
    /// The resource's ranges in the tree. A module has one for each range of its variables whose address was asked for.
    keys: SmallVec<[IntervalKey; 1]>,
    /// Whether the id is in `unsorted`. It stays there when the resource leaves.
    is_listed: bool,
}

impl AddressMapState {
    fn new_id(&mut self) -> AddressMapId {
        self.unused_ids.pop().unwrap_or_else(|| {
            self.entries.push(Entry::default());
            AddressMapId::new(self.entries.len() as u32).expect("fewer than 2^32 buffers are alive")
        })
    }

    /// The byte at `address`, if it is in the device block of the entry that `hint` names.
    #[inline]
    fn in_block(&self, hint: u32, address: Address) -> Option<ResourceOffset> {
        let (range, mapped) = self.entries.get(index_of(AddressMapId::new(hint)?))?.block.as_ref()?;
        if range.contains(&address) { mapped.byte_at(range.end, address) } else { None }
    }

    /// The tree, with every range in it.
    fn sorted(&mut self) -> &mut IntervalTree<MappedResource> {
        for id in self.unsorted.drain(..) {
            let entry = &mut self.entries[index_of(id)];
            entry.is_listed = false;
            if let Some((range, mapped)) = entry.block.clone() {
                entry.keys.push(self.tree.insert(range, mapped));
            }
        }
        &mut self.tree
    }
}

#[inline]
fn index_of(id: AddressMapId) -> usize {
    id.get() as usize - 1
}

/// The resource that a range of addresses belongs to.
#[derive(Clone)]
pub(crate) struct MappedResource {
    pub resource: Weak<Resource>,
    /// The address at the resource's offset zero.
    pub base: Address,
}

impl MappedResource {
    /// `end` is that of the resource's range. `None` if another thread is dropping the resource.
    #[inline]
    fn byte_at(&self, end: Address, address: Address) -> Option<ResourceOffset> {
        let resource = self.resource.upgrade()?;
        // A growable buffer's entry covers all that the buffer can grow to.
        let end = resource.growable().map_or(end, |growable| self.base + growable.len.load(Relaxed) as u64);
        Some(ResourceOffset {
            resource,
            offset: address - self.base,
            bytes_to_end: end.saturating_sub(address) as usize,
        })
    }
}

fn find_in(tree: &mut IntervalTree<MappedResource>, address: Address) -> Option<ResourceOffset> {
    loop {
        let (key, mapped) = tree.longest_from(address)?;
        match mapped.byte_at(key.end, address) {
            Some(found) => return Some(found),
            // The range may hide a live import.
            None => tree.remove(key),
        }
    }
}

impl AddressMap {
    /// The live resource that holds `address`, if the program has asked for an address in that resource.
    #[inline]
    pub fn find(&self, address: Address) -> Option<ResourceOffset> {
        let hinted = self.state.lock().in_block(self.hint(address).load(Relaxed), address);
        hinted.or_else(|| self.search(address))
    }

    /// Like [`find`](Self::find), for pinned memory only. That is always in the tree, so a miss moves no device block there.
    pub fn find_pinned(&self, address: Address) -> Option<ResourceOffset> {
        let found = find_in(&mut self.state.lock().tree, address);
        found.filter(|found| found.resource.is_pinned())
    }

    #[inline]
    fn hint(&self, address: Address) -> &AtomicU32 {
        &self.hints[(address.wrapping_mul(MULTIPLIER) >> (u64::BITS - HINT_BITS)) as usize]
    }

    #[inline]
    fn set_hint(&self, address: Address, resource: &Resource) {
        self.hint(address).store(resource.address_map_id().map_or(0, AddressMapId::get), Relaxed);
    }

    fn search(&self, address: Address) -> Option<ResourceOffset> {
        let mut state = self.state.lock();
        let found = find_in(&mut state.tree, address).or_else(|| find_in(state.sorted(), address))?;
        drop(state);
        self.set_hint(address, &found.resource);
        // A growable buffer's entry also covers the addresses that the buffer has not grown to.
        let is_past_end = found
            .resource
            .growable()
            .is_some_and(|growable| found.offset > growable.len.load(Relaxed) as u64);
        (!is_past_end).then_some(found)
    }

    fn insert(&self, resource: &Arc<Resource>, base: Address, range: Range<u64>) {
        let state = &mut *self.state.lock();
        let id = resource.address_map_id().unwrap_or_else(|| state.new_id());
        let entry = &mut state.entries[index_of(id)];
        let covers = |key: &IntervalKey| key.start <= range.start && range.end <= key.end;
        if entry.block.is_some() || entry.keys.iter().any(covers) {
            return;
        }
        let mapped = MappedResource { resource: Arc::downgrade(resource), base };
        if resource.is_device_block() {
            entry.block = Some((range, mapped));
            if !std::mem::replace(&mut entry.is_listed, true) {
                state.unsorted.push(id);
            }
        } else {
            entry.keys.push(state.tree.insert(range, mapped));
        }
        resource.set_address_map_id(id);
    }

    pub(super) fn remove(&self, id: AddressMapId) {
        let state = &mut *self.state.lock();
        let entry = &mut state.entries[index_of(id)];
        entry.block = None;
        while let Some(key) = entry.keys.pop() {
            state.tree.remove(key);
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
            if !range.is_empty() {
                resource.device.0.addresses.insert(resource, address - self.offset, range);
                resource.observe(BufferEvent::Exposed);
            }
        }
        resource.device.0.addresses.set_hint(address, resource);
        Ok(address)
    }
}

#[cfg(all(test, feature = "sim", not(twinlane_loom)))]
mod tests;
