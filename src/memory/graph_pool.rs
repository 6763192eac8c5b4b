//! The private memory of graphs.
//!
//! A pool's segments are blocks of the device's allocator, and one buffer after another reuses their addresses.
//! Accesses are recorded by address in the segment's history, so any choice of address is safe.
//!
//! The choice does shape the graph: a buffer at an earlier buffer's address must wait for that buffer's accesses. So a
//! pool buffer gets its address only at its first use, when it is known what that operation waits for anyway.
//!
//! A later graph may need a larger buffer than any segment has room for, while earlier graphs keep the old segments. So
//! a pool that is shared takes its large buffers from a segment that grows in place.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use twinlane_backend::{Capabilities, ErrorKind, Result};

use super::allocator::Requester;
use super::blocks::{BLOCK_UNIT, CallSite, MAX_SMALL};
use super::growable::Growable;
use super::pool_buffer::{AddsNoEdge, PoolBuffer, PoolRange};
use super::pool_space::PoolSpace;
use super::pressure::Cache;
use super::resource::Resource;
use super::segment::{SEGMENT_UNIT, round_up};
use crate::device::Device;
use crate::lock::{Mutex, rank};
use crate::track::stale;

/// A pool grows to avoid an edge only while its recently freed ranges and the new segment are within this size.
const MAX_BYTES_TO_AVOID_EDGES: u64 = 256 << 20;
/// The size of a pool's first segment, if that is for a small buffer. Each further one is four times the pool's size.
const FIRST_SMALL_SEGMENT: usize = 16 << 10;

/// What a pool was made for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PoolUse {
    /// One graph, though the program may share the pool later.
    OneGraph,
    Shared,
    /// A tree never replays over a live pool buffer, so no buffer can go stale. A tree also prefers an extra edge to an
    /// extra segment, and sizes its segments itself.
    Tree,
}

pub(crate) struct GraphPoolState {
    pub device: Device,
    /// Every graph of the pool writes this object, so that no two run at once.
    pub replay_order: Arc<Resource>,
    made_for: PoolUse,
    space: Mutex<PoolSpace, rank::GraphPool>,
}

impl GraphPoolState {
    pub fn new(device: &Device, made_for: PoolUse) -> Arc<Self> {
        let pool = Arc::new(Self {
            device: device.clone(),
            replay_order: Resource::object(device, None),
            made_for,
            space: Mutex::default(),
        });
        device.0.memory.add_cache(Arc::downgrade(&pool) as _);
        pool
    }

    pub fn is_of_tree(&self) -> bool {
        self.made_for == PoolUse::Tree
    }

    pub fn begin_capture(&self) {
        self.space.lock().begin_capture();
    }

    pub fn end_capture(&self) {
        self.space.lock().end_capture();
    }

    /// A buffer that has no address yet. `bytes` is not zero.
    pub fn pool_buffer(self: &Arc<Self>, bytes: usize, site: CallSite) -> Arc<Resource> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        Resource::of_pool_buffer(&self.device, PoolBuffer::new(self, id, bytes, site))
    }

    /// Like [`pool_buffer`](Self::pool_buffer), for an input that a tree copies in before each replay.
    pub fn input_buffer(self: &Arc<Self>, bytes: usize, site: CallSite) -> Arc<Resource> {
        Resource::of_pool_buffer(&self.device, PoolBuffer::new(self, 0, bytes, site))
    }

    /// A buffer in a vacant range that an earlier pool buffer had.
    pub fn pool_buffer_at(self: &Arc<Self>, range: &Range<u64>, site: CallSite) -> Result<Arc<Resource>> {
        let Some(pool_range) = self.space.lock().take(range.clone()) else { return stale() };
        Ok(Resource::of_pool_buffer(&self.device, PoolBuffer::at(self, pool_range, site)))
    }

    /// Chooses the range of a pool buffer.
    pub(super) fn allocate(
        &self,
        bytes: usize,
        site: CallSite,
        adds_no_edge: AddsNoEdge<'_>,
    ) -> Result<PoolRange> {
        let gap = if self.device.0.capabilities.checks_kernels { Capabilities::CHECKED_GAP_BYTES } else { 0 };
        let size = round_up(bytes.saturating_add(gap), BLOCK_UNIT) as u64;
        let freed_bytes = {
            let mut space = self.space.lock();
            if let Some(pool_range) = space.take_without_edge(size, adds_no_edge) {
                return Ok(pool_range);
            }
            space.recently_freed_bytes()
        };
        if freed_bytes > 0
            && !self.may_grow_to_avoid_edge(freed_bytes, bytes)
            && let Some(pool_range) = self.space.lock().take_oldest_freed(size)
        {
            return Ok(pool_range);
        }
        match self.take_from_new_memory(size, site) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                self.space.lock().take_oldest_freed(size).ok_or(error)
            }
            result => result,
        }
    }

    fn take_from_new_memory(&self, size: u64, site: CallSite) -> Result<PoolRange> {
        let memory = &self.device.0.memory;
        let space = self.space.lock();
        let reserved_bytes = space.reserved_bytes() as usize;
        let is_shared = self.made_for == PoolUse::Shared
            || (self.made_for == PoolUse::OneGraph && space.has_ended_a_capture);
        drop(space);
        let bytes = size as usize;
        let may_grow = is_shared && bytes > MAX_SMALL && memory.can_grow_in_place_by(bytes);
        if may_grow && let Some(pool_range) = self.take_from_growing_segment(size, site)? {
            return Ok(pool_range);
        }
        let segment_size = match self.made_for {
            PoolUse::OneGraph | PoolUse::Shared if bytes <= MAX_SMALL => {
                (4 * reserved_bytes).max(bytes).clamp(FIRST_SMALL_SEGMENT, SEGMENT_UNIT)
            }
            // Where segments cannot grow, powers of two keep the sum of a growing series within twice its last size.
            PoolUse::Shared if !memory.grows_in_place() && bytes <= memory.available_bytes() / 8 => {
                bytes.next_power_of_two()
            }
            _ => round_up(bytes, SEGMENT_UNIT),
        };
        let whole = self.new_segment(segment_size, site)?;
        let mut space = self.space.lock();
        space.add_segment(whole);
        Ok(space.take_from_gaps(size).expect("the new segment is large enough"))
    }

    /// `None` if the driver lacks the addresses or the memory. The cache may still have a block that is large enough.
    fn take_from_growing_segment(&self, size: u64, site: CallSite) -> Result<Option<PoolRange>> {
        let memory = &self.device.0.memory;
        // Another capture of the pool may take the new memory first.
        loop {
            let mut space = self.space.lock();
            if let Some(pool_range) = space.take_from_gaps(size) {
                return Ok(Some(pool_range));
            }
            let can_grow = |whole: &&PoolRange| whole.segment.growable().is_some_and(Growable::can_grow);
            let last = space.growing_segments().next_back().filter(can_grow).cloned();
            let last = last.map(|whole| (space.tail_of(&whole), whole));
            drop(space);
            match last {
                Some((tail, whole)) if size > whole.range.end - tail => return Ok(None),
                Some((tail, whole)) => {
                    let growable = whole.segment.growable().expect("the segment grows");
                    let bytes = (tail - whole.range.start + size) as usize;
                    if growable.try_grow_to(memory, bytes, site)?.is_none() {
                        return Ok(None);
                    }
                }
                None => {
                    let Some(reservation) = memory.try_reserve_for_device()? else { return Ok(None) };
                    let range = reservation.range.clone();
                    let segment = Resource::in_reservation(
                        &self.device,
                        reservation,
                        (range.end - range.start) as usize,
                    );
                    self.space.lock().add_segment(PoolRange { segment, range });
                }
            }
        }
    }

    /// Frees the chunks that hold no buffer and no graph's scratch, in the growing segments that `should_shrink`.
    fn shrink_growing_segments(&self, should_shrink: impl Fn(&Growable) -> bool) {
        let space = self.space.lock();
        for whole in space.growing_segments() {
            let Some(growable) = whole.segment.growable().filter(|growable| should_shrink(growable)) else {
                continue;
            };
            let accesses_from = |start| {
                self.device.tracker().last_accesses(whole.segment.history(), &(start..whole.range.end))
            };
            growable.shrink(&self.device.0.memory, |chunk| space.is_vacant(chunk), accesses_from);
        }
    }

    fn may_grow_to_avoid_edge(&self, freed_bytes: u64, bytes: usize) -> bool {
        let cost = freed_bytes.saturating_add(round_up(bytes, SEGMENT_UNIT) as u64);
        // Later buffers may need the device's room.
        !self.is_of_tree()
            && cost <= MAX_BYTES_TO_AVOID_EDGES
            && cost <= self.device.0.memory.available_bytes() as u64 / 4
    }

    pub(super) fn free(&self, pool_range: PoolRange) {
        self.space.lock().free(pool_range);
    }

    fn new_segment(&self, size: usize, site: CallSite) -> Result<PoolRange> {
        // The allocator splits its own small segments among many pools.
        let requester = if size <= MAX_SMALL { Requester::Anyone } else { Requester::Pool };
        let segment = Resource::on_device(&self.device, size, requester, site)?;
        let start = segment.address();
        Ok(PoolRange { segment, range: start..start + size as u64 })
    }

    /// Adds one segment, with room for `bytes` less what pool buffers hold.
    pub fn reserve(&self, bytes: usize, site: CallSite) -> Result<()> {
        let taken_bytes = self.space.lock().taken_bytes as usize;
        let whole =
            self.new_segment(round_up(bytes.saturating_sub(taken_bytes).max(1), SEGMENT_UNIT), site)?;
        self.space.lock().add_segment(whole);
        Ok(())
    }

    /// Gives back the segments that no graph or pool buffer uses, and the rest of a growing segment that only outputs use.
    ///
    /// A growing segment that a graph still uses keeps its size, since it could not grow again.
    pub fn trim(&self) {
        if !self.device.driver().is_inherited() {
            self.space.lock().trim();
            self.shrink_growing_segments(|growable| !growable.is_claimed());
        }
    }

    /// Whether no pool buffer has a part of any of these ranges.
    pub fn is_vacant<'a>(&self, mut ranges: impl Iterator<Item = &'a Range<u64>>) -> bool {
        let space = self.space.lock();
        ranges.all(|range| space.is_vacant(range))
    }

    pub fn has_segment(&self, resource: &Arc<Resource>) -> bool {
        self.space.lock().has_segment(resource)
    }

    /// The segments that hold no pool buffer.
    pub fn vacant_segments(&self) -> Vec<Range<u64>> {
        self.space.lock().vacant_segments()
    }

    pub fn reserved_bytes(&self) -> usize {
        self.space.lock().reserved_bytes() as usize
    }

    /// The most that pool buffers have held at once since the last capture began.
    pub fn peak_bytes(&self) -> usize {
        self.space.lock().peak_bytes as usize
    }
}

/// An output that is dropped after its graph leaves a segment that nothing uses.
impl Cache for GraphPoolState {
    fn release_dropped(&self) {
        self.trim();
        self.shrink_growing_segments(|_| true);
    }
}

/// A graph of another pool can keep a growing segment, through a child graph of this pool.
impl Drop for GraphPoolState {
    fn drop(&mut self) {
        if !self.device.driver().is_inherited() {
            self.shrink_growing_segments(|_| true);
        }
    }
}
