//! Which ranges of a graph pool's segments are taken, and which range the next buffer gets.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use twinlane_backend::Address;

use super::blocks::MAX_SMALL;
use super::gaps::{Gap, Gaps};
use super::pool_buffer::{AddsNoEdge, PoolRange};
use super::resource::Resource;

/// How many freed ranges a capture leaves unused, rather than add edges between independent work.
const MAX_RECENTLY_FREED: usize = 32;

/// Each address of a segment is taken, recently freed, or in a gap.
///
/// A growing segment counts with all its reserved addresses. So the gap at its end is the largest, and is used last.
#[derive(Default)]
pub(super) struct PoolSpace {
    /// Each whole segment, by address. The pool holds no other reference to a vacant segment.
    segments: BTreeMap<Address, PoolRange>,
    gaps: Gaps,
    /// Ranges freed during a capture, oldest first. Reusing one may add an edge to the graph.
    recently_freed: VecDeque<PoolRange>,
    open_captures: usize,
    pub has_ended_a_capture: bool,
    /// The size of the segments that do not grow.
    fixed_bytes: u64,
    /// The addresses of the growing segments, oldest first.
    growing: Vec<Address>,
    pub taken_bytes: u64,
    /// The most that `taken_bytes` has been since the last capture began.
    pub peak_bytes: u64,
}

impl PoolSpace {
    pub fn begin_capture(&mut self) {
        self.open_captures += 1;
        self.peak_bytes = self.taken_bytes;
    }

    pub fn end_capture(&mut self) {
        self.open_captures -= 1;
        self.has_ended_a_capture = true;
        while let Some(freed) = self.recently_freed.pop_front() {
            self.add_gap(freed);
        }
    }

    pub fn add_segment(&mut self, whole: PoolRange) {
        match whole.segment.growable() {
            Some(_) => self.growing.push(whole.range.start),
            None => self.fixed_bytes += whole.size(),
        }
        self.gaps.add(Gap { range: whole.range.clone(), segment: whole.range.clone() });
        self.segments.insert(whole.range.start, whole);
    }

    pub fn reserved_bytes(&self) -> u64 {
        let mapped = self
            .growing_segments()
            .filter_map(|whole| whole.segment.growable())
            .map(|growable| growable.held_bytes() as u64);
        self.fixed_bytes + mapped.sum::<u64>()
    }

    pub fn growing_segments(&self) -> impl DoubleEndedIterator<Item = &PoolRange> {
        self.growing.iter().map(|start| &self.segments[start])
    }

    /// Where the free addresses at the end of a segment start.
    pub fn tail_of(&mut self, whole: &PoolRange) -> Address {
        self.gaps.tail_of(&whole.range)
    }

    pub fn has_segment(&self, resource: &Arc<Resource>) -> bool {
        self.segments.get(&resource.address()).is_some_and(|whole| Arc::ptr_eq(&whole.segment, resource))
    }

    /// Whether no buffer has any part of `range`.
    pub fn is_vacant(&self, range: &Range<u64>) -> bool {
        self.gaps.contains(range)
    }

    pub fn vacant_segments(&mut self) -> Vec<Range<u64>> {
        self.gaps.whole_segments()
    }

    /// Frees the vacant segments that the pool alone owns. A graph co-owns each segment that it accesses.
    pub fn trim(&mut self) {
        for range in self.vacant_segments() {
            let whole = self.segments.remove(&range.start).expect("every gap is in one of the segments");
            match Arc::try_unwrap(whole.segment) {
                Ok(segment) => {
                    match segment.growable() {
                        Some(_) => self.growing.retain(|&start| start != range.start),
                        None => self.fixed_bytes -= range.end - range.start,
                    }
                    self.gaps.remove_segment(&range);
                    drop(segment);
                }
                Err(segment) => {
                    self.segments.insert(range.start, PoolRange { segment, range });
                }
            }
        }
    }

    pub fn recently_freed_bytes(&self) -> u64 {
        self.recently_freed.iter().map(PoolRange::size).sum()
    }

    fn add_gap(&mut self, freed: PoolRange) {
        let segment = self.segments[&freed.segment.address()].range.clone();
        self.gaps.add(Gap { range: freed.range, segment });
    }

    fn count_taken(&mut self, pool_range: PoolRange) -> PoolRange {
        self.taken_bytes += pool_range.size();
        self.peak_bytes = self.peak_bytes.max(self.taken_bytes);
        debug_assert!(self.taken_bytes <= self.reserved_bytes());
        pool_range
    }

    fn hand_out(&mut self, taken: Gap) -> PoolRange {
        let segment = self.segments[&taken.segment.start].segment.clone();
        self.count_taken(PoolRange { segment, range: taken.range })
    }

    /// Takes exactly `range`, if that is vacant.
    pub fn take(&mut self, range: Range<u64>) -> Option<PoolRange> {
        let taken = self.gaps.take(range)?;
        Some(self.hand_out(taken))
    }

    pub fn take_from_gaps(&mut self, size: u64) -> Option<PoolRange> {
        let is_usable = |gap: &Gap| match self.segments[&gap.segment.start].segment.growable() {
            Some(growable) => {
                // A small buffer at the end could outlive the scratch below it, which the segment's growth would then not add to.
                let suits_size = size > MAX_SMALL as u64 || gap.range.end < gap.segment.end;
                suits_size && gap.range.start + size <= gap.segment.start + growable.mapped_bytes() as u64
            }
            None => true,
        };
        let taken = self.gaps.take_best_fit(size, is_usable)?;
        Some(self.hand_out(taken))
    }

    /// Takes a range whose reuse adds no edge to the graph.
    pub fn take_without_edge(&mut self, size: u64, adds_no_edge: AddsNoEdge<'_>) -> Option<PoolRange> {
        let is_reusable = |freed: &PoolRange| adds_no_edge(&freed.segment, &freed.range);
        let exact = self.recently_freed.iter().rposition(|freed| freed.size() == size && is_reusable(freed));
        if let Some(index) = exact {
            let freed = self.recently_freed.remove(index)?;
            return Some(self.count_taken(freed));
        }
        if let Some(pool_range) = self.take_from_gaps(size) {
            return Some(pool_range);
        }
        for freed in std::mem::take(&mut self.recently_freed) {
            if is_reusable(&freed) {
                self.add_gap(freed);
            } else {
                self.recently_freed.push_back(freed);
            }
        }
        self.take_from_gaps(size)
    }

    /// Takes a range from those that were freed longest ago, whatever edges that adds.
    pub fn take_oldest_freed(&mut self, size: u64) -> Option<PoolRange> {
        while let Some(oldest) = self.recently_freed.pop_front() {
            self.add_gap(oldest);
            if let Some(pool_range) = self.take_from_gaps(size) {
                return Some(pool_range);
            }
        }
        None
    }

    pub fn free(&mut self, pool_range: PoolRange) {
        self.taken_bytes -= pool_range.size();
        self.recently_freed.push_back(pool_range);
        let max_kept = if self.open_captures > 0 { MAX_RECENTLY_FREED } else { 0 };
        if self.recently_freed.len() > max_kept
            && let Some(oldest) = self.recently_freed.pop_front()
        {
            self.add_gap(oldest);
        }
    }
}
