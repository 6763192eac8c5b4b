//! Splitting segments into blocks, and merging free blocks again. Nothing here calls a driver.
//!
//! A free block keeps the last accesses of its memory.

mod mapped;
#[cfg(all(test, not(twinlane_loom)))]
mod tests;

use std::collections::BTreeMap;
use std::iter::successors;
use std::panic::Location;

use twinlane_backend::Address;

use super::free_list::{BusyOn, FreeList};
use super::segment::Segment;
use crate::queue::{QueueId, SubmissionId, VectorClock};

/// A block's size, and its offset in its segment, are multiples of this size.
pub(super) const BLOCK_UNIT: usize = 512;
/// Blocks up to this size have segments of their own, so that they do not keep large segments allocated.
pub(super) const MAX_SMALL: usize = 1 << 20;
/// How many freed blocks wait, unmerged, for a request of their exact size.
const MAX_RECENTLY_FREED: usize = 32 + REUSE_DELAY;
/// For [`Blocks::take_older`], a block is the last choice until so many others have been freed after it.
const REUSE_DELAY: usize = 6;

pub(crate) type BlockId = u32;
/// The line of the program that asked for memory.
pub(crate) type CallSite = &'static Location<'static>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum BlockState {
    Allocated {
        requested: usize,
        site: CallSite,
    },
    /// In the free list.
    Free,
    /// Free, but recently freed or being changed, and so not in the free list.
    Unlisted,
    /// Merged into another block or removed with its segment. The id is unused.
    Removed,
}

#[derive(Clone, Debug)]
pub(super) struct Block {
    pub address: Address,
    pub size: usize,
    /// Whether the block's segment was allocated for a request of at most [`MAX_SMALL`].
    pub small: bool,
    pub state: BlockState,
    /// Empty while the block is allocated, because the owner's history then has the accesses.
    pub accesses: VectorClock,
    /// The block's neighbours in its segment.
    previous: Option<BlockId>,
    next: Option<BlockId>,
}

impl Block {
    pub fn is_whole_segment(&self) -> bool {
        self.previous.is_none() && self.next.is_none()
    }

    /// Zero unless the block is allocated.
    pub fn requested_bytes(&self) -> usize {
        match self.state {
            BlockState::Allocated { requested, .. } => requested,
            _ => 0,
        }
    }
}

struct RecentlyFreed {
    size: usize,
    busy_on: BusyOn,
    id: BlockId,
}

impl RecentlyFreed {
    #[inline]
    fn fits(&self, size: usize, busy_on: BusyOn) -> bool {
        self.size == size && (self.busy_on == BusyOn::Nothing || self.busy_on == busy_on)
    }
}

/// Which free neighbours a block is merged with.
#[derive(Clone, Copy, PartialEq)]
enum Merge {
    /// Those that leave the result busy on at most one queue.
    Compatible,
    All,
}

struct SplitSegment {
    segment: Segment,
    /// A split and a merge both keep the id of the lower block, so this id never changes.
    first_block: BlockId,
}

/// Segments that have left the cache, and the work that may still access them.
#[derive(Default)]
pub(super) struct RemovedSegments {
    pub segments: Vec<Segment>,
    pub accesses: VectorClock,
}

/// All segments and blocks of one allocator. A `take` method returns an unlisted block, whose state the caller sets.
#[derive(Default)]
pub(super) struct Blocks {
    /// Indexed by [`BlockId`].
    all: Vec<Block>,
    unused_ids: Vec<BlockId>,
    segments: BTreeMap<Address, SplitSegment>,
    free: FreeList,
    /// Oldest first.
    recently_freed: Vec<RecentlyFreed>,
    /// The block that ends where the cache was last [given mapped memory](Self::add_mapped), until that is removed.
    last_mapped: Option<BlockId>,
}

impl Blocks {
    #[inline]
    pub fn get(&self, id: BlockId) -> &Block {
        &self.all[id as usize]
    }

    #[inline]
    pub fn get_mut(&mut self, id: BlockId) -> &mut Block {
        &mut self.all[id as usize]
    }

    fn insert(&mut self, block: Block) -> BlockId {
        match self.unused_ids.pop() {
            Some(id) => {
                *self.get_mut(id) = block;
                id
            }
            None => {
                self.all.push(block);
                (self.all.len() - 1) as BlockId
            }
        }
    }

    fn remove(&mut self, id: BlockId) -> Block {
        debug_assert_eq!(self.get(id).state, BlockState::Unlisted);
        self.unused_ids.push(id);
        if self.last_mapped == Some(id) {
            self.last_mapped = self.get(id).previous;
        }
        self.get_mut(id).state = BlockState::Removed;
        self.get(id).clone()
    }

    fn is_free(&self, id: BlockId) -> bool {
        self.get(id).state == BlockState::Free
    }

    /// Adds a block to the free list.
    fn list(&mut self, id: BlockId) {
        self.get_mut(id).state = BlockState::Free;
        let block = &self.all[id as usize];
        let has_free_neighbour =
            [block.previous, block.next].into_iter().flatten().any(|id| self.is_free(id));
        self.free.insert(id, block, has_free_neighbour);
    }

    /// Removes a block from the free list.
    fn unlist(&mut self, id: BlockId) {
        self.free.remove(id, &self.all[id as usize]);
        self.get_mut(id).state = BlockState::Unlisted;
    }

    /// Adds a segment and takes its first `size` bytes.
    pub fn add_segment(&mut self, segment: Segment, size: usize) -> BlockId {
        let first_block = self.insert(Block {
            address: segment.address(),
            size: segment.size(),
            small: size <= MAX_SMALL,
            state: BlockState::Unlisted,
            accesses: VectorClock::default(),
            previous: None,
            next: None,
        });
        self.segments.insert(segment.address(), SplitSegment { segment, first_block });
        self.split(first_block, size);
        first_block
    }

    /// Takes the block that was freed last, if [`take`](Self::take) would choose that block.
    #[inline(always)]
    pub fn take_last_freed(&mut self, size: usize, busy_on: BusyOn) -> Option<BlockId> {
        self.recently_freed.pop_if(|last| last.fits(size, busy_on)).map(|last| last.id)
    }

    /// Takes the best block that is idle or matches `busy_on`.
    pub fn take(&mut self, size: usize, busy_on: BusyOn) -> Option<BlockId> {
        self.take_after_delay(size, busy_on, 0)
    }

    /// Like [`take`](Self::take), but passes over the blocks that were freed last, if another fits.
    pub fn take_older(&mut self, size: usize, busy_on: BusyOn) -> Option<BlockId> {
        self.take_after_delay(size, busy_on, REUSE_DELAY)
    }

    #[inline]
    fn take_after_delay(&mut self, size: usize, busy_on: BusyOn, delay: usize) -> Option<BlockId> {
        let reusable = self.recently_freed.len().saturating_sub(delay);
        let (older, newer) = self.recently_freed.split_at(reusable);
        let index = match older.iter().rposition(|block| block.fits(size, busy_on)) {
            Some(index) => index,
            None => match self.free.best_fit(size, busy_on) {
                Some(id) => return Some(self.take_listed(id, size)),
                None => reusable + newer.iter().position(|block| block.fits(size, busy_on))?,
            },
        };
        Some(self.recently_freed.remove(index).id)
    }

    /// The last resort: merges all free neighbours, and takes any block that fits, whatever queues still use it.
    pub fn take_any(&mut self, size: usize) -> Option<BlockId> {
        self.merge_all();
        let best = self.free.best_fit_on_any_queue(size)?;
        Some(self.take_listed(best.id, size))
    }

    /// Takes a block of at most twice `size`, for a long-lived owner that should not keep a larger segment allocated.
    pub fn take_close_fit(&mut self, size: usize) -> Option<BlockId> {
        self.merge_recently_freed();
        let best = self.free.best_fit_on_any_queue(size).filter(|best| best.size <= 2 * size)?;
        Some(self.take_listed(best.id, size))
    }

    fn take_listed(&mut self, id: BlockId, size: usize) -> BlockId {
        self.unlist(id);
        self.split(id, size);
        id
    }

    /// Cuts an unlisted block down to `size` and lists the remainder, if the remainder could serve a request.
    fn split(&mut self, id: BlockId, size: usize) {
        let block = self.get(id);
        let max_waste = if block.small { 0 } else { MAX_SMALL };
        if block.size - size > max_waste {
            let remainder = self.cut(id, size);
            self.list(remainder);
        }
    }

    /// Cuts an unlisted block down to `size`, and returns the unlisted remainder.
    fn cut(&mut self, id: BlockId, size: usize) -> BlockId {
        let block = self.get(id);
        let remainder_size = block.size - size;
        let address = block.address + size as u64;
        let remainder =
            self.insert(Block { address, size: remainder_size, previous: Some(id), ..block.clone() });
        if let Some(next) = self.get_mut(id).next.replace(remainder) {
            self.get_mut(next).previous = Some(remainder);
        }
        self.get_mut(id).size = size;
        if self.last_mapped == Some(id) {
            self.last_mapped = Some(remainder);
        }
        remainder
    }

    /// Puts a block back into the cache.
    #[inline(always)]
    pub fn free(&mut self, id: BlockId, accesses: VectorClock) {
        let busy_on = BusyOn::of(&accesses);
        let block = self.get_mut(id);
        block.state = BlockState::Unlisted;
        block.accesses = accesses;
        let size = block.size;
        self.recently_freed.push(RecentlyFreed { size, busy_on, id });
        if self.recently_freed.len() > MAX_RECENTLY_FREED {
            self.merge_oldest_freed();
        }
    }

    #[inline(never)]
    fn merge_oldest_freed(&mut self) {
        let oldest = self.recently_freed.remove(0);
        self.merge_and_list(oldest.id, Merge::Compatible);
    }

    pub fn merge_recently_freed(&mut self) {
        while !self.recently_freed.is_empty() {
            self.merge_oldest_freed();
        }
    }

    fn merge_all(&mut self) {
        self.merge_recently_freed();
        while let Some(id) = self.free.any_unmerged() {
            self.unlist(id);
            self.merge_and_list(id, Merge::All);
        }
    }

    /// Merges an unlisted block with its free neighbours, and lists the result.
    fn merge_and_list(&mut self, mut id: BlockId, merge: Merge) {
        loop {
            let block = self.get(id);
            let can_merge = |&neighbour: &BlockId| {
                self.is_free(neighbour) && (merge == Merge::All || are_compatible(block, self.get(neighbour)))
            };
            if let Some(previous) = block.previous.filter(can_merge) {
                self.unlist(previous);
                self.join(previous, id);
                id = previous;
            } else if let Some(next) = block.next.filter(can_merge) {
                self.unlist(next);
                self.join(id, next);
            } else {
                return self.list(id);
            }
        }
    }

    /// Extends `lower` over `upper`. Both are unlisted.
    fn join(&mut self, lower: BlockId, upper: BlockId) {
        let upper = self.remove(upper);
        let block = self.get_mut(lower);
        debug_assert_eq!(block.address + block.size as u64, upper.address);
        block.size += upper.size;
        block.accesses.merge(&upper.accesses);
        block.next = upper.next;
        if let Some(next) = upper.next {
            self.get_mut(next).previous = Some(lower);
        }
    }

    /// The last accesses and the total size of the listed blocks that only `queue` still uses.
    pub fn busy_on(&self, queue: QueueId) -> (VectorClock, usize) {
        let mut accesses = VectorClock::default();
        let mut bytes = 0;
        for key in self.free.busy_on(queue) {
            accesses.merge(&self.get(key.id).accesses);
            bytes += key.size;
        }
        (accesses, bytes)
    }

    /// The work after which every listed block is idle.
    pub fn latest_accesses(&self) -> VectorClock {
        self.free.latest_accesses()
    }

    /// Removes the complete accesses from the listed blocks, which may let the blocks merge.
    pub fn forget_complete_accesses(&mut self, is_complete: impl Fn(SubmissionId) -> bool) {
        let changed = self.free.with_complete_access(&is_complete);
        // All are unlisted first, so that no block merges with a neighbour whose accesses are out of date.
        for &id in &changed {
            self.unlist(id);
            self.get_mut(id).accesses.retain(|access| !is_complete(access));
        }
        for id in changed {
            self.merge_and_list(id, Merge::Compatible);
        }
    }

    /// Removes the segments and the mappings that have no allocated block.
    pub fn remove_free_segments(&mut self) -> RemovedSegments {
        self.merge_all();
        self.separate_free_mappings();
        let ids = self.free.whole_segments().map(|key| key.id).collect();
        self.remove_segments(ids)
    }

    /// Removes the segments that are free and idle, except for the smallest ones up to a total of `kept_bytes`.
    pub fn remove_idle_segments(&mut self, kept_bytes: usize) -> RemovedSegments {
        let mut idle: Vec<_> = self.free.idle_whole_segments().collect();
        idle.sort_unstable_by_key(|key| key.size);
        let mut bytes = 0;
        let mut ids = Vec::new();
        for key in idle {
            bytes += key.size;
            if bytes > kept_bytes {
                ids.push(key.id);
            }
        }
        self.remove_segments(ids)
    }

    /// Whether a large segment is wholly free, and needs no wait for `busy_on`.
    pub fn has_free_large_segment(&self, busy_on: BusyOn) -> bool {
        self.free.has_large_whole_segment(busy_on) || self.free.has_large_whole_segment(BusyOn::Nothing)
    }

    pub fn segment_count(&self) -> usize {
        self.segments.len()
    }

    /// Each of the blocks is listed, and is a whole segment.
    pub fn remove_segments(&mut self, ids: Vec<BlockId>) -> RemovedSegments {
        let mut removed = RemovedSegments::default();
        for id in ids {
            self.unlist(id);
            let block = self.remove(id);
            let split = self.segments.remove(&block.address).expect("a segment starts at its first block");
            debug_assert_eq!(block.size, split.segment.size());
            removed.segments.push(split.segment);
            removed.accesses.merge(&block.accesses);
        }
        removed
    }

    /// Each segment with its blocks, all in order of address.
    pub fn by_segment(&self) -> impl Iterator<Item = (&Segment, impl Iterator<Item = &Block>)> {
        self.segments.values().map(|split| {
            let next = |block: &&Block| Some(self.get(block.next?));
            (&split.segment, successors(Some(self.get(split.first_block)), next))
        })
    }

    /// Panics unless the blocks tile their segments, and the free list holds exactly the free blocks.
    pub fn assert_consistent(&self) {
        let mut count = 0;
        for (segment, blocks) in self.by_segment() {
            let mut end = segment.address();
            for block in blocks {
                assert_eq!(block.address, end, "the blocks of a segment have a gap or an overlap");
                assert_ne!(block.state, BlockState::Removed);
                end += block.size as u64;
                count += 1;
            }
            assert_eq!(end, segment.address() + segment.size() as u64, "blocks do not fill their segment");
        }
        assert_eq!(count + self.unused_ids.len(), self.all.len(), "a block is in no segment");
        let unlisted = self.all.iter().filter(|block| block.state == BlockState::Unlisted).count();
        assert_eq!(unlisted, self.recently_freed.len());
        self.free.assert_holds((0..).zip(&self.all).filter(|&(id, _)| self.is_free(id)));
    }
}

/// Whether the two blocks together would be busy on at most one queue.
fn are_compatible(first: &Block, second: &Block) -> bool {
    match (BusyOn::of(&first.accesses), BusyOn::of(&second.accesses)) {
        (BusyOn::SeveralQueues, _) | (_, BusyOn::SeveralQueues) => false,
        (BusyOn::Nothing, _) | (_, BusyOn::Nothing) => true,
        (BusyOn::Queue(first), BusyOn::Queue(second)) => first == second,
    }
}
