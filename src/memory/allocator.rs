//! The caching allocator: when it uses a cached block, and when it allocates and frees segments.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};

use twinlane_backend::{ErrorKind, Result};

use super::blocks::{BLOCK_UNIT, BlockId, Blocks, CallSite, MAX_SMALL, RemovedSegments};
use super::free_list::BusyOn;
use super::growth::GrowingEnd;
use super::pending_free::PendingFree;
use super::pressure::Cache;
use super::segment::{SEGMENT_UNIT, Segment, SegmentKind};
use super::snapshot::Snapshot;
use super::state::{AllocatedBlock, AllocatorState};
use super::state_lock::StateLock;
use super::stats::MemoryStats;
use crate::driver::{Driver, thread};
use crate::lock::{Mutex, rank};
use crate::queue::{QueueId, VectorClock};
use crate::runtime::Runtime;

/// Large requests under half of this size share a segment of this size.
const SHARED_SEGMENT_SIZE: usize = 20 << 20;
/// Before the pinned cache grows, its idle segments are trimmed to this many bytes.
const MAX_IDLE_PINNED_AT_GROWTH: usize = 128 << 20;
/// When a pinned block is freed, the idle segments are trimmed to this many bytes.
const MAX_IDLE_PINNED: usize = 1 << 30;

/// What a block is requested for.
#[derive(Clone, Copy)]
pub(crate) enum Requester {
    /// Work on this queue.
    Queue(QueueId),
    /// One transfer on this queue. A new segment is no larger than the transfer needs.
    Transfer(QueueId),
    /// The host, or queues that are not yet known.
    Anyone,
    /// A graph pool, which splits the block itself.
    Pool,
}

impl Requester {
    #[inline]
    fn take_block(self, blocks: &mut Blocks, size: usize) -> Option<BlockId> {
        match self {
            Self::Queue(queue) | Self::Transfer(queue) => blocks.take(size, BusyOn::Queue(queue)),
            Self::Anyone => blocks.take(size, BusyOn::Nothing),
            Self::Pool => blocks.take_close_fit(size),
        }
    }

    /// The size of a new segment for a block of `size`.
    pub(super) fn segment_size(self, size: usize) -> usize {
        let is_medium = MAX_SMALL < size && size < SHARED_SEGMENT_SIZE / 2;
        match self {
            Self::Queue(_) | Self::Anyone if is_medium => SHARED_SEGMENT_SIZE,
            _ => size.next_multiple_of(SEGMENT_UNIT),
        }
    }
}

/// A device's cache of one kind of memory.
pub(crate) struct Allocator {
    pub(super) kind: SegmentKind,
    pub(super) runtime: Arc<Runtime>,
    pub(super) driver: Arc<Driver>,
    pub(super) state: StateLock,
    pub(super) caches: Mutex<Vec<Weak<dyn Cache>>>,
    /// The size of the blocks that the reclaimer holds until a device synchronize.
    pub(super) returning_bytes: Arc<AtomicUsize>,
    /// If false, each block is an allocation of the driver's with exactly the requested size, for the vendors' sanitizers.
    pub(super) caches_blocks: bool,
    /// `None` if segments do not grow in place.
    pub(super) growing_end: Option<Mutex<GrowingEnd, rank::Growth>>,
}

impl Allocator {
    pub fn new(kind: SegmentKind, runtime: &Arc<Runtime>, driver: &Arc<Driver>) -> Self {
        Self {
            kind,
            runtime: runtime.clone(),
            driver: driver.clone(),
            state: StateLock::default(),
            caches: Mutex::default(),
            returning_bytes: Arc::default(),
            caches_blocks: true,
            growing_end: None,
        }
    }

    /// Hands out the block that was freed last, if that has the right size and needs no wait on `requester`'s queue.
    #[inline(always)]
    pub(super) fn take_last_freed(
        &self,
        bytes: usize,
        requester: Requester,
        site: CallSite,
    ) -> Option<AllocatedBlock> {
        let Requester::Queue(queue) = requester else { return None };
        let size = bytes.checked_next_multiple_of(BLOCK_UNIT)?;
        let mut state = self.state.lock();
        if self.delays_reuse(&state, queue, size) {
            return None;
        }
        let id = state.blocks.take_last_freed(size, BusyOn::Queue(queue))?;
        let block = state.allocate(id, bytes, site);
        // Rebuilding the clock tells the compiler how short it is.
        let inherited = match *block.inherited.ids() {
            [] => VectorClock::default(),
            [only] => VectorClock::of(only),
            _ => unreachable!("the block is busy on at most one queue"),
        };
        Some(AllocatedBlock { inherited, ..block })
    }

    /// Call when deferred launches have filled a segment.
    #[cold]
    pub fn note_filled_segment(&self) {
        self.state.lock().has_filled_segment = true;
    }

    /// Whether a request passes over the blocks that were freed last. In the graph of a deferred segment, a block's new
    /// owner must follow the old one, which would put independent launches in one chain.
    #[inline(always)]
    fn delays_reuse(&self, state: &AllocatorState, queue: QueueId, size: usize) -> bool {
        state.has_filled_segment && size <= MAX_SMALL && self.runtime.tracker.queues.get(queue).defers()
    }

    /// Hands out a cached block that needs no wait, if there is one.
    #[inline]
    pub(super) fn take_cached(
        &self,
        bytes: usize,
        requester: Requester,
        site: CallSite,
    ) -> Option<AllocatedBlock> {
        let size = bytes.next_multiple_of(BLOCK_UNIT);
        if let Requester::Pool = requester {
            // A pool may take any queue's block, so the search grows with the number of queues.
            return self.take_with(bytes, site, |blocks| requester.take_block(blocks, size));
        }
        let mut state = self.state.lock();
        let id = match requester {
            Requester::Queue(queue) if self.delays_reuse(&state, queue, size) => {
                state.blocks.take_older(size, BusyOn::Queue(queue))
            }
            _ => requester.take_block(&mut state.blocks, size),
        }?;
        Some(state.allocate(id, bytes, site))
    }

    /// Hands out the block that `take` returns.
    #[inline(never)]
    pub(super) fn take_with(
        &self,
        bytes: usize,
        site: CallSite,
        take: impl FnOnce(&mut Blocks) -> Option<BlockId>,
    ) -> Option<AllocatedBlock> {
        let mut state = self.state.lock_for_long_work();
        let id = take(&mut state.blocks)?;
        Some(state.allocate(id, bytes, site))
    }

    /// Like [`allocate`](Self::allocate), but returns `None` rather than wait or make room.
    pub fn try_allocate(
        &self,
        bytes: usize,
        requester: Requester,
        site: CallSite,
    ) -> Result<Option<AllocatedBlock>> {
        thread::check_not_in_callback()?;
        let size = bytes.next_multiple_of(BLOCK_UNIT);
        // Recently freed blocks of other sizes may serve, and trying them takes no driver call.
        let merged = self.take_with(bytes, site, |blocks| {
            blocks.merge_recently_freed();
            requester.take_block(blocks, size)
        });
        if merged.is_some() {
            return Ok(merged);
        }
        self.poll_cached_blocks()?;
        if let Some(allocated) = self.take_with(bytes, site, |blocks| requester.take_block(blocks, size)) {
            return Ok(Some(allocated));
        }
        if self.kind == SegmentKind::Pinned {
            self.trim_idle(MAX_IDLE_PINNED_AT_GROWTH);
        }
        if let Some(allocated) = self.grow_in_place(bytes, requester, site)? {
            return Ok(Some(allocated));
        }
        let segment_size = requester.segment_size(size);
        if self.driver_has_free(segment_size)
            && let Some(allocated) = self.grow(segment_size, bytes, site)?
        {
            return Ok(Some(allocated));
        }
        Ok(self.take_with(bytes, site, |blocks| blocks.take_any(size)))
    }

    /// Asks the driver which cached blocks have become idle.
    fn poll_cached_blocks(&self) -> Result<()> {
        let accesses = {
            let mut state = self.state.lock_for_long_work();
            state.blocks.merge_recently_freed();
            state.blocks.latest_accesses()
        };
        let queues = &self.runtime.tracker.queues;
        queues.poll_all(accesses.ids());
        self.driver.check_alive()?;
        let mut state = self.state.lock_for_long_work();
        state.blocks.forget_complete_accesses(|access| queues.is_known_complete(access));
        Ok(())
    }

    /// Serves a request from a new segment. Returns `None` if the driver or the limit has no room for the segment.
    pub(super) fn grow(
        &self,
        segment_size: usize,
        bytes: usize,
        site: CallSite,
    ) -> Result<Option<AllocatedBlock>> {
        let segment_size = if self.caches_blocks { segment_size } else { bytes };
        let allocate = || Segment::allocate(&self.driver, self.kind, segment_size);
        self.add_segment(segment_size, allocate, |state, segment| {
            state.allocate_in_new_segment(segment, bytes, site)
        })
    }

    /// Gets `size` bytes from the driver by `obtain`, and calls `add` with them. Returns `None` if the driver or the
    /// limit has no room.
    pub(super) fn add_segment<S, T>(
        &self,
        size: usize,
        obtain: impl FnOnce() -> Result<S>,
        add: impl FnOnce(&mut AllocatorState, S) -> T,
    ) -> Result<Option<T>> {
        {
            let mut state = self.state.lock();
            let total = state.stats.reserved_bytes + state.growing_bytes + size;
            if state.limit.is_some_and(|limit| total > limit) {
                return Ok(None);
            }
            state.growing_bytes += size;
        }
        let result = obtain();
        let mut state = self.state.lock_for_long_work();
        state.growing_bytes -= size;
        match result {
            Ok(segment) => Ok(Some(add(&mut state, segment))),
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Puts a block back into the cache. `accesses` is the work that the block's next owner must follow.
    #[inline(always)]
    pub fn free(&self, id: BlockId, accesses: VectorClock) {
        if self.caches_blocks {
            self.state.lock().free(id, accesses);
        } else {
            self.free_uncached(&[id], &accesses);
        }
    }

    /// Like [`free`](Self::free), and keeps the idle segments within [`MAX_IDLE_PINNED`].
    pub(super) fn free_pinned(&self, id: BlockId, accesses: VectorClock) {
        let mut state = self.state.lock();
        state.free(id, accesses);
        if state.stats.cached_bytes() <= MAX_IDLE_PINNED {
            return;
        }
        drop(state);
        let queues = &self.runtime.tracker.queues;
        let mut state = self.state.lock_for_long_work();
        state.blocks.merge_recently_freed();
        state.blocks.forget_complete_accesses(|access| queues.is_known_complete(access));
        drop(state);
        self.trim_idle(MAX_IDLE_PINNED);
    }

    /// Has the reclaimer free the idle segments beyond `kept_bytes`.
    ///
    /// The driver never refuses to pin more host memory. Without trimming, a series of growing pinned buffers would
    /// keep the sum of their sizes pinned.
    fn trim_idle(&self, kept_bytes: usize) {
        if let Some(pending) = self.remove_segments(|blocks| blocks.remove_idle_segments(kept_bytes)) {
            pending.release_later(&self.runtime);
        }
    }

    /// Waits for a queue's transfers if the cached blocks that they still use add up to more than `max_bytes`.
    pub fn throttle(&self, queue: QueueId, max_bytes: usize) -> Result<()> {
        if self.stats().cached_bytes() > max_bytes {
            self.poll_cached_blocks()?;
            let (accesses, busy_bytes) = self.state.lock_for_long_work().blocks.busy_on(queue);
            if busy_bytes > max_bytes {
                self.runtime.tracker.queues.wait(accesses.ids())?;
            }
        }
        Ok(())
    }

    /// Moves the segments that `remove` returns to a [`PendingFree`], where any thread's flush can find them.
    fn remove_segments(
        &self,
        remove: impl FnOnce(&mut Blocks) -> RemovedSegments,
    ) -> Option<Arc<PendingFree>> {
        let mut state = self.state.lock_for_long_work();
        let removed = remove(&mut state.blocks);
        self.pending_free(&mut state, removed)
    }

    fn pending_free(&self, state: &mut AllocatorState, removed: RemovedSegments) -> Option<Arc<PendingFree>> {
        if removed.segments.is_empty() {
            return None;
        }
        for segment in &removed.segments {
            state.count_removed_segment(segment);
        }
        let pending = PendingFree::new(&self.driver, removed);
        push_and_prune(&mut state.pending_frees, Arc::downgrade(&pending));
        Some(pending)
    }

    /// Has the reclaimer free allocated blocks that are whole segments. No other owner ever gets such a block.
    #[cold]
    pub(super) fn free_uncached(&self, ids: &[BlockId], accesses: &VectorClock) {
        let mut state = self.state.lock_for_long_work();
        for &id in ids {
            state.free(id, accesses.clone());
        }
        state.blocks.merge_recently_freed();
        let removed = state.blocks.remove_segments(ids.to_vec());
        let pending = self.pending_free(&mut state, removed);
        drop(state);
        if let Some(pending) = pending {
            pending.release_later(&self.runtime);
        }
    }

    fn remove_free_segments(&self) -> Option<Arc<PendingFree>> {
        if cfg!(all(debug_assertions, not(twinlane_loom))) {
            self.state.lock_for_long_work().debug_assert_consistent();
        }
        self.remove_segments(Blocks::remove_free_segments)
    }

    /// Frees every segment that has no allocated block, including those that another thread or the reclaimer was
    /// about to free. Returns whether there were any.
    pub(super) fn flush(&self) -> Result<bool> {
        let pending_frees = self.all_pending_frees();
        self.state.lock().stats.flushes += 1;
        let mut result = Ok(!pending_frees.is_empty());
        for pending in pending_frees {
            // The first error is returned, and the other segments are still freed.
            if let Err(error) = pending.release(&self.runtime) {
                result = result.and(Err(error));
            }
        }
        result
    }

    /// Makes the free segments pending too.
    fn all_pending_frees(&self) -> Vec<Arc<PendingFree>> {
        let _removed = self.remove_free_segments();
        let state = self.state.lock_for_long_work();
        state.pending_frees.iter().filter_map(Weak::upgrade).collect()
    }

    pub fn empty_cache(&self) -> Result<()> {
        // The first error is returned, and the other segments are still freed.
        let results =
            self.all_pending_frees().into_iter().map(|pending| pending.release_if_quiet(&self.runtime));
        results.collect::<Vec<_>>().into_iter().collect()
    }

    /// Frees the cached segments whose work can be issued, for a thread that is flushing a queue. Waits for no queue's
    /// lock, and frees nothing while a capture is open or a collective unfinished.
    pub fn free_segments_of_issued_work(&self) -> Result<()> {
        for queue in self.runtime.tracker.queues.of(&self.driver) {
            queue.try_flush();
        }
        if !self.runtime.wait_if_quiet(&self.runtime.issued_on(&self.driver))? {
            return Ok(());
        }
        self.poll_cached_blocks()?;
        match self.remove_segments(|blocks| blocks.remove_idle_segments(0)) {
            Some(pending) => pending.release_if_quiet(&self.runtime),
            None => Ok(()),
        }
    }

    /// Whether the driver has this much device memory free.
    ///
    /// Under Windows and WSL2 the driver never refuses a request. It takes what is missing from system memory, which
    /// is many times slower.
    pub(super) fn driver_has_free(&self, bytes: usize) -> bool {
        self.kind == SegmentKind::Pinned
            || !self.driver.memory_info().is_ok_and(|info| info.free < bytes as u64)
    }

    /// The largest request that could ever be served.
    pub(super) fn capacity(&self) -> usize {
        match self.kind {
            SegmentKind::Device => {
                let limit = self.state.lock().limit;
                limit.unwrap_or(self.driver.properties().total_memory)
            }
            SegmentKind::Pinned => usize::MAX,
        }
    }

    /// How many more bytes of device memory could be handed out, if there were no fragmentation.
    pub fn available_bytes(&self) -> usize {
        let free = self.driver.memory_info().map_or(0, |info| info.free as usize);
        let state = self.state.lock();
        let max_reserved = (state.stats.reserved_bytes + free).min(state.limit.unwrap_or(usize::MAX));
        max_reserved.saturating_sub(state.stats.allocated_bytes)
    }

    /// Fails if `bytes` is more than `total`. For a request that gets its memory later, but should fail at once.
    pub fn check_possible(&self, bytes: usize, total: usize, site: CallSite) -> Result<()> {
        if bytes > total { Err(self.out_of_memory(bytes, site)) } else { Ok(()) }
    }

    /// An allocated block's size after rounding.
    pub(super) fn block_bytes(&self, id: BlockId) -> usize {
        self.state.lock().blocks.get(id).size
    }

    /// The size that an allocated block was requested with.
    pub(super) fn requested_bytes(&self, id: BlockId) -> usize {
        self.state.lock().blocks.get(id).requested_bytes()
    }

    pub fn stats(&self) -> MemoryStats {
        self.state.lock().stats
    }

    pub fn reset_peaks(&self) {
        let stats = &mut self.state.lock().stats;
        stats.peak_allocated_bytes = stats.allocated_bytes;
        stats.peak_reserved_bytes = stats.reserved_bytes;
    }

    pub fn set_limit(&self, limit: Option<usize>) {
        self.state.lock().limit = limit;
    }

    pub fn set_history(&self, max_entries: usize) {
        self.state.lock_for_long_work().history.set_limit(max_entries);
    }

    pub fn snapshot(&self, ordinal: usize) -> Vec<u8> {
        // Only the copy needs the lock.
        let snapshot = Snapshot::of(&self.state.lock_for_long_work());
        snapshot.to_pickle(ordinal)
    }
}

impl Drop for Allocator {
    fn drop(&mut self) {
        if !self.driver.is_inherited()
            && let Some(pending) = self.remove_free_segments()
        {
            pending.release_later(&self.runtime);
        }
    }
}

/// Pushes `entry`, in amortized constant time. Dead entries are removed before the list would grow.
pub(super) fn push_and_prune<T: ?Sized>(list: &mut Vec<Weak<T>>, entry: Weak<T>) {
    if list.len() == list.capacity() {
        list.retain(|entry| entry.strong_count() > 0);
        list.reserve(list.len());
    }
    list.push(entry);
}
