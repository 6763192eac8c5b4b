//! What the allocator's lock guards: the blocks, and the statistics and history that follow them.

use std::sync::Weak;

use twinlane_backend::Address;

use super::blocks::{BLOCK_UNIT, BlockId, BlockState, Blocks, CallSite};
use super::history::{AllocatorAction, AllocatorHistory};
use super::out_of_memory::Observer;
use super::pending_free::PendingFree;
use super::segment::Segment;
use super::stats::MemoryStats;
use crate::queue::VectorClock;

/// A block that the allocator has handed out.
pub(crate) struct AllocatedBlock {
    pub id: BlockId,
    pub address: Address,
    /// The last accesses of the memory's earlier owners.
    pub inherited: VectorClock,
}

#[derive(Default)]
pub(super) struct AllocatorState {
    pub blocks: Blocks,
    pub stats: MemoryStats,
    pub history: AllocatorHistory,
    pub limit: Option<usize>,
    /// The size of the segments that the driver is allocating right now. They count against the limit.
    pub growing_bytes: usize,
    pub pending_frees: Vec<Weak<PendingFree>>,
    pub observer: Option<Observer>,
    /// Whether deferred launches have ever filled a segment on the device.
    pub has_filled_segment: bool,
}

impl AllocatorState {
    /// Hands out a block that has just been taken from `blocks`.
    #[inline(always)]
    pub fn allocate(&mut self, id: BlockId, requested: usize, site: CallSite) -> AllocatedBlock {
        let block = self.blocks.get_mut(id);
        debug_assert_eq!(block.state, BlockState::Unlisted, "a block was handed out twice");
        debug_assert!(requested <= block.size);
        block.state = BlockState::Allocated { requested, site };
        let stats = &mut self.stats;
        stats.allocations += 1;
        stats.requested_bytes += requested;
        stats.allocated_bytes += block.size;
        stats.peak_allocated_bytes = stats.peak_allocated_bytes.max(stats.allocated_bytes);
        self.history.record(AllocatorAction::Alloc, block.address, requested, Some(site));
        AllocatedBlock { id, address: block.address, inherited: std::mem::take(&mut block.accesses) }
    }

    /// Counts the last `bytes` that were requested of an allocated block as padding.
    pub fn reduce_request(&mut self, id: BlockId, bytes: usize) {
        if let BlockState::Allocated { requested, .. } = &mut self.blocks.get_mut(id).state {
            *requested -= bytes;
            self.stats.requested_bytes -= bytes;
        }
    }

    #[inline(always)]
    pub fn free(&mut self, id: BlockId, accesses: VectorClock) {
        let block = self.blocks.get(id);
        let BlockState::Allocated { requested, site } = block.state else {
            unreachable!("a block was freed twice")
        };
        self.stats.allocations -= 1;
        self.stats.requested_bytes -= requested;
        self.stats.allocated_bytes -= block.size;
        self.history.record(AllocatorAction::Free, block.address, requested, Some(site));
        self.blocks.free(id, accesses);
    }

    /// Adds a segment, and hands out a block at its start.
    pub fn allocate_in_new_segment(
        &mut self,
        segment: Segment,
        requested: usize,
        site: CallSite,
    ) -> AllocatedBlock {
        self.count_new_memory(&segment, site);
        let id = self.blocks.add_segment(segment, requested.next_multiple_of(BLOCK_UNIT));
        self.stats.segments = self.blocks.segment_count();
        self.allocate(id, requested, site)
    }

    /// Accounts for memory that is about to be added to `blocks`.
    pub fn count_new_memory(&mut self, segment: &Segment, site: CallSite) {
        let stats = &mut self.stats;
        stats.reserved_bytes += segment.size();
        stats.peak_reserved_bytes = stats.peak_reserved_bytes.max(stats.reserved_bytes);
        self.history.record(AllocatorAction::SegmentAlloc, segment.address(), segment.size(), Some(site));
    }

    /// Accounts for a segment that has just been removed from `blocks`.
    pub fn count_removed_segment(&mut self, segment: &Segment) {
        self.stats.segments = self.blocks.segment_count();
        self.stats.reserved_bytes -= segment.size();
        self.history.record(AllocatorAction::SegmentFree, segment.address(), segment.size(), None);
    }

    /// In a debug build, checks the blocks and that the statistics add up. The check visits every block.
    pub fn debug_assert_consistent(&self) {
        if !cfg!(debug_assertions) {
            return;
        }
        self.blocks.assert_consistent();
        let mut counted = MemoryStats {
            allocations: 0,
            requested_bytes: 0,
            allocated_bytes: 0,
            segments: 0,
            reserved_bytes: 0,
            ..self.stats
        };
        for (segment, blocks) in self.blocks.by_segment() {
            counted.segments += 1;
            counted.reserved_bytes += segment.size();
            for block in blocks {
                if let BlockState::Allocated { requested, .. } = block.state {
                    counted.allocations += 1;
                    counted.requested_bytes += requested;
                    counted.allocated_bytes += block.size;
                }
            }
        }
        assert_eq!(self.stats, counted);
    }
}
