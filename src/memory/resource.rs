//! What a buffer's handle and a graph both keep alive.

use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use twinlane_backend::{Address, BufferEvent, IpcKey, Result};

use super::address_map::AddressMapId;
use super::allocator::{Allocator, Requester};
use super::blocks::{BlockId, CallSite};
use super::growable::Growable;
use super::imports::Import;
use super::pool_buffer::PoolBuffer;
use super::reservation::Reservation;
use super::segment::{SEGMENT_UNIT, Segment, SegmentKind, round_up};
use super::state::AllocatedBlock;
use crate::device::Device;
use crate::queue::VectorClock;
use crate::track::AccessHistory;

/// Called with an object's last accesses when the object is dropped.
type ObjectDestructor = Box<dyn FnOnce(&Device, VectorClock) + Send + Sync>;

/// The range of a history that covers any address.
const ALL_ADDRESSES: Range<u64> = 0..u64::MAX;

enum Backing {
    /// A block of the device's allocator.
    Device {
        id: BlockId,
        /// What was asked for. The block may be larger.
        bytes: usize,
        /// Whether any capture has used the block.
        captured: AtomicBool,
    },
    /// A block of the device's pinned allocator.
    Pinned(BlockId),
    Growable(Box<Growable>),
    /// A block of the device's allocator that other processes can open. The block is a whole segment, of which the buffer has `bytes`.
    Ipc {
        id: BlockId,
        bytes: usize,
    },
    Pool(Box<PoolBuffer>),
    /// Another library's memory.
    Imported(Box<Import>),
    /// Something with no memory of the allocator's: a module, a host function, an empty buffer.
    Object(Option<Box<ObjectDestructor>>),
}

/// Memory or another object that operations access, with the history of those accesses.
pub(crate) struct Resource {
    pub device: Device,
    /// Zero for a pool buffer and for an object.
    address: Address,
    /// Unused for a pool buffer, whose segment has the history, and for an import, which shares the device's.
    history: AccessHistory,
    /// An [`AddressMapId`], or zero while the resource is not in the address map. Set under the map's lock.
    address_map_id: AtomicU32,
    /// How many `Buffer`s and `PinnedBuffer`s refer to the resource.
    handles: AtomicU32,
    /// Dropped by `Drop for Resource`, except in a forked child.
    backing: ManuallyDrop<Backing>,
}

impl Resource {
    #[inline(always)]
    pub fn on_device(
        device: &Device,
        bytes: usize,
        requester: Requester,
        site: CallSite,
    ) -> Result<Arc<Self>> {
        device.driver().check_alive()?;
        // `allocate` would find the same block. Only this case is inlined, so that its values stay in registers.
        if !device.0.capabilities.checks_kernels
            && let Some(block) = device.0.memory.take_last_freed(bytes, requester, site)
        {
            return Ok(Self::of_block(device, SegmentKind::Device, block, bytes));
        }
        Self::allocate(device, &device.0.memory, bytes, requester, site)
    }

    pub fn pinned(device: &Device, bytes: usize, site: CallSite) -> Result<Arc<Self>> {
        device.driver().check_alive()?;
        Self::allocate(device, &device.0.pinned, bytes, Requester::Anyone, site)
    }

    /// Like [`on_device`](Self::on_device), but returns `None` rather than wait or make room.
    pub fn try_on_device(
        device: &Device,
        bytes: usize,
        requester: Requester,
        site: CallSite,
    ) -> Result<Option<Arc<Self>>> {
        let block = device.0.memory.try_allocate(bytes, requester, site)?;
        Ok(block.map(|block| Self::of_block(device, SegmentKind::Device, block, bytes)))
    }

    #[inline(never)]
    fn allocate(
        device: &Device,
        allocator: &Allocator,
        bytes: usize,
        requester: Requester,
        site: CallSite,
    ) -> Result<Arc<Self>> {
        if bytes == 0 {
            return Ok(Self::object(device, None));
        }
        // A pool puts the gaps between its buffers itself.
        if device.0.capabilities.checks_kernels
            && !matches!(requester, Requester::Pool)
            && let Some(block) = allocator.try_allocate_with_gap(bytes, requester, site)?
        {
            return Ok(Self::of_block(device, allocator.kind, block, bytes));
        }
        let block = allocator.allocate(bytes, requester, site)?;
        Ok(Self::of_block(device, allocator.kind, block, bytes))
    }

    #[inline(always)]
    fn of_block(device: &Device, kind: SegmentKind, block: AllocatedBlock, bytes: usize) -> Arc<Self> {
        Self::new_arc(
            #[inline(always)]
            || {
                let backing = match kind {
                    SegmentKind::Device => {
                        Backing::Device { id: block.id, bytes, captured: AtomicBool::new(false) }
                    }
                    SegmentKind::Pinned => Backing::Pinned(block.id),
                };
                let history =
                    device.tracker().history(block.address..block.address + bytes as u64, block.inherited);
                Self::new(device, block.address, history, backing)
            },
        )
    }

    /// Memory that can grow to `max_bytes`, of which nothing is mapped yet.
    pub fn growable_up_to(device: &Device, max_bytes: usize) -> Result<Arc<Self>> {
        let memory = &device.0.memory;
        Ok(Self::in_reservation(
            device,
            memory.retry_on_oom(|| memory.reserve_addresses(max_bytes))?,
            max_bytes,
        ))
    }

    pub(super) fn in_reservation(
        device: &Device,
        reservation: Arc<Reservation>,
        max_bytes: usize,
    ) -> Arc<Self> {
        let address = reservation.range.start;
        let backing = Backing::Growable(Box::new(Growable::new(reservation, max_bytes)));
        Arc::new(Self::new(device, address, empty_history(device), backing))
    }

    /// Memory that other processes can open with the key. Also returns its size, which is `bytes` rounded up.
    pub fn for_ipc(device: &Device, bytes: usize, site: CallSite) -> Result<(Arc<Self>, IpcKey, usize)> {
        let memory = &device.0.memory;
        let size = round_up(bytes.max(1), SEGMENT_UNIT);
        let allocated = memory.with_room_for(size, || {
            let allocate = || Segment::allocate_ipc(device.driver(), size);
            memory.add_segment(size, allocate, |state, (segment, key)| {
                (state.allocate_in_new_segment(segment, size, site), key)
            })
        });
        let (block, key) = allocated?.ok_or_else(|| memory.out_of_memory(size, site))?;
        Ok((
            Arc::new(Self::new(
                device,
                block.address,
                empty_history(device),
                Backing::Ipc { id: block.id, bytes },
            )),
            key,
            size,
        ))
    }

    pub fn object(device: &Device, destructor: Option<ObjectDestructor>) -> Arc<Self> {
        Arc::new(Self::new(
            device,
            0,
            empty_history(device).without_data(),
            Backing::Object(destructor.map(Box::new)),
        ))
    }

    pub(super) fn of_pool_buffer(device: &Device, pool_buffer: PoolBuffer) -> Arc<Self> {
        Arc::new(Self::new(device, 0, empty_history(device), Backing::Pool(Box::new(pool_buffer))))
    }

    pub fn imported(device: &Device, address: Address, import: Import) -> Arc<Self> {
        Arc::new(Self::new(device, address, empty_history(device), Backing::Imported(Box::new(import))))
    }

    #[inline(always)]
    fn new(device: &Device, address: Address, history: AccessHistory, backing: Backing) -> Self {
        Self {
            device: device.clone(),
            address,
            history,
            address_map_id: AtomicU32::new(0),
            handles: AtomicU32::new(0),
            backing: ManuallyDrop::new(backing),
        }
    }

    /// Whether the resource can have only one handle at a time, so that counting needs no atomic read-modify-write.
    /// A block is entered in the address map before it gets a second handle.
    #[inline]
    fn has_at_most_one_handle(&self) -> bool {
        self.is_device_block() && self.address_map_id().is_none()
    }

    #[inline]
    pub fn add_handle(&self) {
        if self.has_at_most_one_handle() {
            debug_assert!(!self.has_handle());
            self.handles.store(1, Relaxed);
        } else {
            self.handles.fetch_add(1, Relaxed);
        }
    }

    #[inline]
    pub fn remove_handle(&self) {
        debug_assert!(self.has_handle());
        if self.has_at_most_one_handle() {
            self.handles.store(0, Relaxed);
        } else {
            self.handles.fetch_sub(1, Relaxed);
        }
    }

    /// Whether the program can still reach the resource. If not, only graphs and exports keep the resource alive.
    pub fn has_handle(&self) -> bool {
        self.handles.load(Relaxed) > 0
    }

    #[inline]
    pub(super) fn address_map_id(&self) -> Option<AddressMapId> {
        AddressMapId::new(self.address_map_id.load(Relaxed))
    }

    pub(super) fn set_address_map_id(&self, id: AddressMapId) {
        self.address_map_id.store(id.get(), Relaxed);
    }

    /// Records that a graph may use the resource, which makes it [shared](Self::is_shared).
    pub fn note_captured(&self) {
        if let Some(captured) = self.captured() {
            captured.store(true, Relaxed);
        }
    }

    /// Whether any capture has used the resource. `None` for the kinds that always count as shared.
    fn captured(&self) -> Option<&AtomicBool> {
        match &*self.backing {
            Backing::Device { captured, .. } => Some(captured),
            Backing::Growable(growable) => Some(&growable.captured),
            _ => None,
        }
    }

    /// Whether another thread can access the resource while this thread has borrowed it: through a graph's replay, a
    /// module's kernels, or another handle to the same addresses.
    pub fn is_shared(&self) -> bool {
        self.captured().is_none_or(|captured| captured.load(Relaxed))
    }

    /// For the allocator's device memory, the bytes that dropping the resource frees.
    pub fn block_bytes(&self) -> Option<usize> {
        match *self.backing {
            Backing::Device { id, .. } | Backing::Ipc { id, .. } => {
                Some(self.device.0.memory.block_bytes(id))
            }
            Backing::Growable(ref growable) => Some(growable.mapped_bytes()),
            _ => None,
        }
    }

    /// The addresses of the resource's bytes. `None` for an object, and for a pool buffer that has no address yet.
    pub(super) fn address_range(&self) -> Option<Range<u64>> {
        let (start, bytes) = match &*self.backing {
            Backing::Device { bytes, .. } | Backing::Ipc { bytes, .. } => (self.address, *bytes),
            Backing::Growable(growable) => return Some(growable.range()),
            Backing::Pinned(id) => (self.address, self.device.0.pinned.requested_bytes(*id)),
            Backing::Pool(buffer) => (buffer.pool_range()?.range.start, buffer.bytes),
            Backing::Imported(import) => return Some(import.range()),
            Backing::Object(_) => return None,
        };
        Some(start..start + bytes as u64)
    }

    /// Tells a backend that checks kernels what has happened to the resource.
    #[inline]
    pub(super) fn observe(&self, event: BufferEvent) {
        if self.device.0.capabilities.checks_kernels
            && let Some(range) = self.address_range()
        {
            self.device.driver().observe_buffer(event, range);
        }
    }

    #[inline]
    pub fn is_imported(&self) -> bool {
        matches!(*self.backing, Backing::Imported(_))
    }

    #[inline]
    pub fn is_device_block(&self) -> bool {
        matches!(*self.backing, Backing::Device { .. })
    }

    #[inline]
    pub fn is_pinned(&self) -> bool {
        matches!(*self.backing, Backing::Pinned(_))
    }

    /// Whether the host, another process or another library can write the memory by itself.
    #[inline]
    pub fn is_open_to_others(&self) -> bool {
        matches!(*self.backing, Backing::Pinned(_) | Backing::Ipc { .. } | Backing::Imported(_))
    }

    pub fn is_object(&self) -> bool {
        matches!(*self.backing, Backing::Object(_))
    }

    #[inline]
    pub fn history(&self) -> &AccessHistory {
        if self.is_imported() { &self.device.0.imports.history } else { &self.history }
    }

    /// The history of a block or an object. A pool buffer's accesses are in its segment's history, and an import's in
    /// the history of all imports.
    #[inline(always)]
    pub fn own_history(&self) -> Option<&AccessHistory> {
        (!matches!(*self.backing, Backing::Pool(_) | Backing::Imported(_))).then_some(&self.history)
    }

    /// Equal for resources that share a history, for as long as either lives.
    #[inline]
    pub fn history_key(&self) -> usize {
        std::ptr::from_ref(self.history()).addr()
    }

    #[inline]
    pub fn pool_buffer(&self) -> Option<&PoolBuffer> {
        match &*self.backing {
            Backing::Pool(pool_buffer) => Some(pool_buffer),
            _ => None,
        }
    }

    #[inline]
    pub fn growable(&self) -> Option<&Growable> {
        match &*self.backing {
            Backing::Growable(growable) => Some(growable),
            _ => None,
        }
    }

    /// Where the resource starts. Zero for a pool buffer and for an object.
    #[inline]
    pub fn address(&self) -> Address {
        self.address
    }

    /// Not inlined into `drop`, so that freeing a plain device block does not pay for the other cases.
    #[inline(never)]
    fn release(&mut self) {
        let device = &self.device;
        if let Some(id) = self.address_map_id() {
            device.0.addresses.remove(id);
            self.observe(BufferEvent::Freed);
        }
        match std::mem::replace(&mut *self.backing, Backing::Object(None)) {
            Backing::Device { id, .. } => device.0.memory.free(id, self.history.last_accesses()),
            Backing::Pinned(id) => device.0.pinned.free_pinned(id, self.history.last_accesses()),
            Backing::Growable(growable) => growable.release(&device.0.memory, &self.history.last_accesses()),
            Backing::Ipc { id, .. } => device.0.memory.free_uncached(&[id], &self.history.last_accesses()),
            Backing::Imported(import) => device.0.imports.release(*import, &device.0.runtime),
            Backing::Object(Some(destructor)) => destructor(device, self.history.last_accesses()),
            other => drop(other),
        }
    }
}

fn empty_history(device: &Device) -> AccessHistory {
    device.tracker().history(ALL_ADDRESSES, VectorClock::default())
}

impl Drop for Resource {
    #[inline]
    fn drop(&mut self) {
        if self.device.driver().is_inherited() {
            return;
        }
        match *self.backing {
            Backing::Device { id, .. } if self.address_map_id().is_none() => {
                self.device.0.memory.free(id, self.history.last_accesses())
            }
            _ => self.release(),
        }
    }
}
