//! The caching allocator, for device and for pinned memory.
//!
//! A freed block is cached with its last uses, and whoever gets it next inherits them as hazards. So any
//! choice of block is safe, and the policy only decides how soon work can start: first a block that needs
//! no wait, then one whose uses turn out to be done, then new memory, and last a block that is still busy.
//!
//! The lock is never held across a driver call, and no other lock is taken under it.

mod blocks;
mod history;
mod kind;
mod leaving;
mod observer;
mod stats;

use std::sync::{Arc, Weak};

pub(crate) use blocks::{BlockId, GRAIN, Site};
pub(crate) use kind::Kind;
pub(crate) use observer::without_observers;
pub use stats::MemoryStats;
pub(crate) use stats::Size;
use twinlane_backend::{Address, Error, ErrorKind, Result, error};

use self::blocks::{Blocks, Home, SMALL, Status};
use self::history::{Action, History};
use self::leaving::Leaving;
use self::observer::Observer;
use crate::driver::Driver;
use crate::order::{Clock, LaneId};
use crate::runtime::Family;
use crate::sync::BriefMutex;
use crate::thread;

/// Segments are a multiple of this, which is what drivers round to.
pub(crate) const SEGMENT: usize = 2 << 20;
/// Requests under half of this share a segment of this size.
const SHARED_SEGMENT: usize = 20 << 20;
/// No device has this much, and rounding more could overflow.
const ABSURD: usize = isize::MAX as usize >> 3;

/// Who a block is for.
#[derive(Clone, Copy)]
pub(crate) enum User {
    /// Work on this stream.
    Lane(LaneId),
    /// The host, or streams not yet known.
    Anyone,
    /// A graph pool, which splits the block itself.
    Pool,
}

impl User {
    #[inline]
    fn take(self, blocks: &mut Blocks, size: usize) -> Option<BlockId> {
        match self {
            Self::Lane(lane) => blocks.take(size, Home::Lane(lane)),
            Self::Anyone => blocks.take(size, Home::Nowhere),
            Self::Pool => blocks.take_snug(size),
        }
    }
}

/// A block that was handed out.
pub(crate) struct Grant {
    pub id: BlockId,
    pub address: Address,
    pub inherited: Clock,
}

/// Something that holds blocks only to save time.
pub(crate) trait Cache: Send + Sync {
    /// The most bytes that it could free.
    fn spare_bytes(&self) -> usize;
    /// Frees some of them, if it can without waiting, and says whether it did.
    fn shrink(&self) -> bool;
}

#[derive(Default)]
struct Books {
    blocks: Blocks,
    stats: MemoryStats,
    history: History,
    limit: Option<usize>,
    /// Bytes being asked of the driver, which count against the limit.
    ordered: usize,
    leaving: Vec<Weak<Leaving>>,
    observer: Option<Observer>,
    caches: Vec<Weak<dyn Cache>>,
}

impl Books {
    #[inline(always)]
    fn grant(&mut self, id: BlockId, requested: usize, site: Site) -> Grant {
        let (block, stats) = (self.blocks.get(id), &mut self.stats);
        block.status = Status::Used { requested, site };
        stats.allocations += 1;
        stats.requested_bytes += requested;
        stats.allocated_bytes += block.size;
        stats.peak_allocated_bytes = stats.peak_allocated_bytes.max(stats.allocated_bytes);
        self.history.note(Action::Alloc, block.address, requested, Some(site));
        Grant { id, address: block.address, inherited: std::mem::take(&mut block.uses) }
    }
}

pub(crate) struct Allocator {
    kind: Kind,
    family: Arc<Family>,
    driver: Arc<Driver>,
    books: BriefMutex<Books>,
}

impl Allocator {
    pub fn new(kind: Kind, family: &Arc<Family>, driver: &Arc<Driver>) -> Self {
        Self {
            kind,
            family: family.clone(),
            driver: driver.clone(),
            books: BriefMutex::new(Books::default()),
        }
    }

    /// Hands out a block of at least `bytes`, which is not zero.
    #[inline(always)]
    pub fn allocate(&self, bytes: usize, user: User, site: Site) -> Result<Grant> {
        if bytes > ABSURD {
            return Err(self.out_of_memory(bytes, site));
        }
        let size = bytes.next_multiple_of(GRAIN);
        {
            let mut books = self.books.lock();
            if let Some(id) = user.take(&mut books.blocks, size) {
                return Ok(books.grant(id, bytes, site));
            }
        }
        self.allocate_slowly(bytes, user, site)
    }

    #[cold]
    fn allocate_slowly(&self, bytes: usize, user: User, site: Site) -> Result<Grant> {
        thread::check_not_called_back()?;
        let size = bytes.next_multiple_of(GRAIN);
        let take = |take: &dyn Fn(&mut Blocks) -> Option<BlockId>| {
            let mut books = self.books.lock();
            take(&mut books.blocks).map(|id| books.grant(id, bytes, site))
        };
        // A parked block of another size may do, and finding that out takes no driver call.
        let unparked = take(&|blocks| {
            blocks.unpark();
            user.take(blocks, size)
        });
        if let Some(grant) = unparked {
            return Ok(grant);
        }
        self.settle()?;
        if let Some(grant) = take(&|blocks| user.take(blocks, size)) {
            return Ok(grant);
        }
        let shares = (SMALL + 1..SHARED_SEGMENT / 2).contains(&size) && !matches!(user, User::Pool);
        let usual = if shares { SHARED_SEGMENT } else { size.next_multiple_of(SEGMENT) };
        if let Some(grant) = self.grow(usual, bytes, site)?.or_else(|| take(&|blocks| blocks.take_any(size)))
        {
            return Ok(grant);
        }
        loop {
            self.flush()?;
            for segment in [usual, size] {
                if let Some(grant) = self.grow(segment, bytes, site)? {
                    return Ok(grant);
                }
            }
            // Another thread may have taken the room, for a segment that it needs only a part of.
            if let Some(grant) = take(&|blocks| blocks.take_any(size)) {
                return Ok(grant);
            }
            let caches = self.books.lock().caches.clone();
            let caches: Vec<_> = caches.iter().filter_map(Weak::upgrade).collect();
            let spare: usize = caches.iter().map(|cache| cache.spare_bytes()).sum();
            // Nothing is given up for a request that would fail all the same.
            if spare == 0 || size > self.room() + spare || !caches.iter().any(|cache| cache.shrink()) {
                return Err(self.out_of_memory(bytes, site));
            }
        }
    }

    /// Has a cache shrink before any request fails.
    pub fn enrol(&self, cache: Weak<dyn Cache>) {
        let caches = &mut self.books.lock().caches;
        caches.retain(|cache| cache.strong_count() > 0);
        caches.push(cache);
    }

    /// How many more bytes of device memory could be handed out, if none were lost between blocks.
    pub fn room(&self) -> usize {
        let free = self.driver.memory_info().map_or(0, |info| info.free as usize);
        let books = self.books.lock();
        let most = (books.stats.reserved_bytes + free).min(books.limit.unwrap_or(usize::MAX));
        most.saturating_sub(books.stats.allocated_bytes)
    }

    /// Refuses at once a request that is only served later, if it could never be.
    pub fn check_possible(&self, bytes: usize, total: usize, site: Site) -> Result<()> {
        if bytes > total { Err(self.out_of_memory(bytes, site)) } else { Ok(()) }
    }

    /// Learns which cached blocks are no longer in use.
    fn settle(&self) -> Result<()> {
        let (lanes, pending) = (&self.family.order.lanes, {
            let mut books = self.books.lock();
            books.blocks.unpark();
            books.blocks.latest_uses()
        });
        lanes.poll_all(pending.stamps());
        self.driver.alive()?;
        self.books.lock().blocks.settle(|stamp| lanes.is_known_done(stamp));
        Ok(())
    }

    /// Waits for a lane's transfers if the cached blocks that they still use have grown past `bytes`.
    pub fn throttle(&self, lane: LaneId, bytes: usize) -> Result<()> {
        let stats = self.stats();
        if stats.reserved_bytes - stats.allocated_bytes > bytes {
            self.settle()?;
            let (pending, busy) = self.books.lock().blocks.pending(lane);
            if busy > bytes {
                self.family.order.lanes.wait(pending.stamps())?;
            }
        }
        Ok(())
    }

    /// Serves a request from a new segment. `None` if the driver or the limit has no room for it.
    fn grow(&self, segment: usize, bytes: usize, site: Site) -> Result<Option<Grant>> {
        {
            let mut books = self.books.lock();
            if books.limit.is_some_and(|limit| books.stats.reserved_bytes + books.ordered + segment > limit) {
                return Ok(None);
            }
            books.ordered += segment;
        }
        let result = self.kind.alloc(&self.driver, segment);
        let mut books = self.books.lock();
        books.ordered -= segment;
        let address = match result {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => return Ok(None),
            result => result?,
        };
        books.stats.segments += 1;
        books.stats.reserved_bytes += segment;
        books.stats.peak_reserved_bytes = books.stats.peak_reserved_bytes.max(books.stats.reserved_bytes);
        books.history.note(Action::SegmentAlloc, address, segment, Some(site));
        let id = books.blocks.add_segment(address, segment, bytes.next_multiple_of(GRAIN));
        Ok(Some(books.grant(id, bytes, site)))
    }

    #[inline(always)]
    pub fn free(&self, id: BlockId, uses: Clock) {
        let books = &mut *self.books.lock();
        let block = books.blocks.get(id);
        if let Status::Used { requested, site } = block.status {
            books.stats.allocations -= 1;
            books.stats.requested_bytes -= requested;
            books.stats.allocated_bytes -= block.size;
            books.history.note(Action::Free, block.address, requested, Some(site));
        }
        books.blocks.give(id, uses);
    }

    /// Takes the wholly free segments off the books.
    fn take_free_segments(&self) -> Option<Arc<Leaving>> {
        let books = &mut *self.books.lock();
        let segments = books.blocks.take_free_segments();
        for segment in &segments {
            books.stats.segments -= 1;
            books.stats.reserved_bytes -= segment.size;
            books.history.note(Action::SegmentFree, segment.address, segment.size, None);
        }
        let leaving = Leaving::new(&self.driver, self.kind, &segments);
        books.leaving.retain(|earlier| earlier.strong_count() > 0);
        books.leaving.extend(leaving.iter().map(Arc::downgrade));
        leaving
    }

    /// Gives the driver all that can go, with what another thread or the reaper was about to give it.
    fn flush(&self) -> Result<()> {
        let _own = self.take_free_segments();
        let leaving: Vec<_> = {
            let mut books = self.books.lock();
            books.stats.flushes += 1;
            books.leaving.iter().filter_map(Weak::upgrade).collect()
        };
        leaving.into_iter().map(|segments| segments.release(&self.family)).fold(Ok(()), Result::and)
    }

    pub fn empty_cache(&self) -> Result<()> {
        match self.take_free_segments() {
            Some(segments) if self.family.may_block() => return segments.release(&self.family),
            Some(segments) => segments.release_later(&self.family),
            None => {}
        }
        Ok(())
    }

    #[cold]
    fn out_of_memory(&self, bytes: usize, site: Site) -> Error {
        let info = if self.kind == Kind::Device { self.driver.memory_info().ok() } else { None };
        let mut books = self.books.lock();
        books.stats.out_of_memory_errors += 1;
        books.history.note(Action::OutOfMemory, info.map_or(0, |info| info.free), bytes, Some(site));
        let (size, stats) = (|bytes: usize| Size(bytes as u128), books.stats);
        let error = error!(
            OutOfMemory,
            "out of {}memory on {}: asked for {} at {site}. Buffers and graphs hold {} in {} blocks, and {} more is \
             cached between them{}{}. Drop some, or ask for less",
            if self.kind == Kind::Pinned { "pinned host " } else { "" },
            self.driver.name,
            size(bytes),
            size(stats.allocated_bytes),
            stats.allocations,
            size(stats.reserved_bytes - stats.allocated_bytes),
            books.limit.map_or(String::new(), |limit| format!("; the limit is {}", size(limit))),
            info.map_or(String::new(), |i| format!(
                "; the device has {} free of {}",
                Size(i.free.into()),
                Size(i.total.into())
            )),
        );
        let observer = books.observer.clone();
        drop(books);
        observer.into_iter().for_each(|observer| observer::notify(&observer, &error));
        error
    }

    pub fn stats(&self) -> MemoryStats {
        self.books.lock().stats
    }

    pub fn reset_peaks(&self) {
        let stats = &mut self.books.lock().stats;
        (stats.peak_allocated_bytes, stats.peak_reserved_bytes) =
            (stats.allocated_bytes, stats.reserved_bytes);
    }

    pub fn set_limit(&self, limit: Option<usize>) {
        self.books.lock().limit = limit;
    }

    pub fn set_observer(&self, observer: Observer) {
        // The old one may own buffers, so it is dropped outside the lock.
        let _old = self.books.lock().observer.replace(observer);
    }

    pub fn set_history(&self, entries: usize) {
        self.books.lock().history.set_limit(entries);
    }

    pub fn snapshot(&self, ordinal: usize) -> Vec<u8> {
        let books = self.books.lock();
        books.history.snapshot(ordinal, &books.blocks.segments())
    }
}

impl Drop for Allocator {
    fn drop(&mut self) {
        self.take_free_segments().into_iter().for_each(|segments| segments.release_later(&self.family));
    }
}
