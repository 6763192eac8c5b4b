//! A device's graphs for segments, and when a new one is worth building.
//!
//! A thread takes a graph out of the cache while it patches and launches the graph.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::DeferralStats;
use super::graph::SegmentGraph;
use super::segment::CommandSegment;
use crate::queue::{QueueId, QueueTable};

/// The bound on the graphs, in [estimated](SegmentGraph::bytes) bytes of device memory.
const MAX_BYTES: usize = 128 << 20;
/// At least this many kinds of segment are remembered, and at most twice as many.
const REMEMBERED_KEYS: usize = 2048;

// Building is paid for with credit, which replays earn. These amounts are for one launch, which takes the host 4 us.
/// A node costs about two launches to build, and a replay saves most of one.
const BUILD_COST: i64 = 32;
const REPLAY_CREDIT: i64 = 12;
/// Without any replay, building can so take a sixteenth of the time of the launches. That finds a new steady state.
const SINGLE_CREDIT: i64 = 1;
const COST_PER_MICROSECOND: i64 = 4;
const MAX_CREDIT: i64 = 8192 * BUILD_COST;

struct CacheEntry {
    graph: Box<SegmentGraph>,
    last_use: u64,
}

/// The flusher writes the cache. The alignment keeps it out of the cache lines that each submission reads.
#[repr(align(128))]
pub(super) struct GraphCache {
    /// A key has several graphs only if several queues have run its segments at once.
    entries: FxHashMap<u64, SmallVec<[CacheEntry; 1]>>,
    bytes: usize,
    /// Counts the graphs that were put in.
    clock: u64,
    recent_keys: FxHashSet<u64>,
    older_keys: FxHashSet<u64>,
    /// Negative after a long wait.
    credit: i64,
    pub stats: DeferralStats,
}

impl Default for GraphCache {
    fn default() -> Self {
        Self {
            entries: FxHashMap::default(),
            bytes: 0,
            clock: 0,
            recent_keys: FxHashSet::default(),
            older_keys: FxHashSet::default(),
            credit: MAX_CREDIT,
            stats: DeferralStats::default(),
        }
    }
}

impl GraphCache {
    pub fn contains(&self, key: u64) -> bool {
        self.entries.contains_key(&key)
    }

    /// Takes out a graph with the segment's kernels.
    ///
    /// A driver runs the launches of one executable in turn. So a graph that another queue may still be running would
    /// make this queue wait for that one.
    pub fn take(
        &mut self,
        key: u64,
        segment: &CommandSegment,
        queue: QueueId,
        queues: &QueueTable,
    ) -> Option<Box<SegmentGraph>> {
        let entries = self.entries.get_mut(&key)?;
        let is_own = |entry: &CacheEntry| entry.graph.last_launch.queue() == queue;
        let is_idle = |entry: &CacheEntry| queues.is_known_complete(entry.graph.last_launch);
        let index = entries.iter().position(is_own).or_else(|| entries.iter().position(is_idle))?;
        if !entries[index].graph.has_nodes_of(segment) {
            return None;
        }
        let graph = entries.swap_remove(index).graph;
        if entries.is_empty() {
            self.entries.remove(&key);
        }
        self.count_removed(&graph);
        Some(graph)
    }

    /// Puts a graph in, and returns the graphs that had to go for it.
    pub fn put(&mut self, graph: Box<SegmentGraph>) -> Vec<SegmentGraph> {
        self.clock += 1;
        self.bytes += graph.bytes();
        self.stats.cached_graphs += 1;
        self.entries.entry(graph.key).or_default().push(CacheEntry { graph, last_use: self.clock });
        // Evicting a quarter at once keeps the cost of an eviction small.
        if self.bytes > MAX_BYTES { self.shrink_to(MAX_BYTES / 4 * 3) } else { Vec::new() }
    }

    /// Removes the graphs that were used longest ago, until the rest take at most `bytes`.
    pub fn shrink_to(&mut self, bytes: usize) -> Vec<SegmentGraph> {
        let mut entries: Vec<_> = self.entries.drain().flat_map(|(_, entries)| entries).collect();
        entries.sort_unstable_by_key(|entry| entry.last_use);
        let mut evicted = Vec::new();
        for entry in entries {
            if self.bytes > bytes {
                self.count_removed(&entry.graph);
                evicted.push(*entry.graph);
            } else {
                self.entries.entry(entry.graph.key).or_default().push(entry);
            }
        }
        evicted
    }

    fn count_removed(&mut self, graph: &SegmentGraph) {
        self.bytes -= graph.bytes();
        self.stats.cached_graphs -= 1;
    }

    /// Remembers a kind of segment, and returns whether it was already known.
    pub fn remember(&mut self, key: u64) -> bool {
        if self.recent_keys.len() == REMEMBERED_KEYS {
            std::mem::swap(&mut self.recent_keys, &mut self.older_keys);
            self.recent_keys.clear();
        }
        !self.recent_keys.insert(key) || self.older_keys.contains(&key)
    }

    /// Whether there is credit for a graph of so many launches.
    pub fn can_pay_for_build(&self, launches: usize) -> bool {
        self.credit >= launches as i64 * BUILD_COST
    }

    pub fn pay_for_build(&mut self, launches: usize) {
        self.credit -= launches as i64 * BUILD_COST;
    }

    /// Pays for waiting until a graph could be built, whether or not it then was.
    pub fn pay_for_wait(&mut self, wait: Duration) {
        self.credit = (-MAX_CREDIT).max(self.credit - wait.as_micros() as i64 * COST_PER_MICROSECOND);
    }

    /// Earns the credit for launches of a graph that was already in the cache.
    pub fn earn_by_replay(&mut self, launches: usize) {
        self.credit = MAX_CREDIT.min(self.credit + launches as i64 * REPLAY_CREDIT);
    }

    pub fn earn_by_single_launches(&mut self, launches: usize) {
        self.credit = MAX_CREDIT.min(self.credit + launches as i64 * SINGLE_CREDIT);
    }
}
