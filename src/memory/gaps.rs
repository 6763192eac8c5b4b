//! The free address ranges of a graph pool, indexed by address and by size.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use twinlane_backend::Address;

/// A range of addresses, with the segment that contains the range.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Gap {
    pub range: Range<u64>,
    pub segment: Range<u64>,
}

impl Gap {
    fn size_key(&self) -> GapSizeKey {
        GapSizeKey { size: self.range.end - self.range.start, start: self.range.start }
    }

    fn is_whole_segment(&self) -> bool {
        self.range == self.segment
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct GapSizeKey {
    size: u64,
    start: Address,
}

/// Disjoint gaps. Adjacent gaps of one segment are merged. Gaps of different segments are never merged, because each
/// segment has its own access history.
#[derive(Clone, Default)]
pub(super) struct Gaps {
    by_start: BTreeMap<Address, Gap>,
    by_size: BTreeSet<GapSizeKey>,
    /// The starts of the gaps that are whole segments.
    whole_segments: BTreeSet<Address>,
    /// The start and end of each range that has been [taken](Self::take), and that the fields above still count as free.
    ///
    /// A tree takes and frees the same ranges at every call. So their gaps are split only for a search among the gaps.
    unsplit: BTreeMap<Address, Address>,
}

impl Gaps {
    fn insert(&mut self, gap: Gap) {
        debug_assert!(gap.segment.start <= gap.range.start && gap.range.end <= gap.segment.end);
        debug_assert!(
            self.last_before(gap.range.end).is_none_or(|other| other.range.end <= gap.range.start),
            "a range of a pool was freed twice"
        );
        self.by_size.insert(gap.size_key());
        if gap.is_whole_segment() {
            self.whole_segments.insert(gap.range.start);
        }
        self.by_start.insert(gap.range.start, gap);
    }

    fn remove(&mut self, start: Address) -> Option<Gap> {
        let gap = self.by_start.remove(&start)?;
        self.by_size.remove(&gap.size_key());
        if gap.is_whole_segment() {
            self.whole_segments.remove(&start);
        }
        Some(gap)
    }

    /// The last gap that starts below `address`.
    fn last_before(&self, address: Address) -> Option<&Gap> {
        self.by_start.range(..address).next_back().map(|(_, gap)| gap)
    }

    /// The gap that contains all of `range`.
    fn around(&self, range: &Range<u64>) -> Option<&Gap> {
        self.last_before(range.start + 1).filter(|gap| range.end <= gap.range.end)
    }

    /// The gap that contains `range`, if no part of `range` has been taken.
    fn around_free(&self, range: &Range<u64>) -> Option<&Gap> {
        let is_taken = self.unsplit.range(..range.end).next_back().is_some_and(|(_, &end)| end > range.start);
        if is_taken { None } else { self.around(range) }
    }

    pub fn contains(&self, range: &Range<u64>) -> bool {
        self.around_free(range).is_some()
    }

    /// Frees a new segment or all of a range that was taken, and merges the range with its neighbours.
    pub fn add(&mut self, mut gap: Gap) {
        if let Some(end) = self.unsplit.remove(&gap.range.start) {
            debug_assert_eq!(end, gap.range.end);
            return;
        }
        if gap.range.end < gap.segment.end
            && let Some(next) = self.remove(gap.range.end)
        {
            gap.range.end = next.range.end;
        }
        if gap.range.start > gap.segment.start
            && let Some(previous) = self.last_before(gap.range.start)
            && previous.range.end == gap.range.start
        {
            gap.range.start = previous.range.start;
            self.remove(gap.range.start);
        }
        self.insert(gap);
    }

    /// Takes exactly `range`, if all of that is free.
    pub fn take(&mut self, range: Range<u64>) -> Option<Gap> {
        let segment = self.around_free(&range)?.segment.clone();
        self.unsplit.insert(range.start, range.end);
        Some(Gap { range, segment })
    }

    /// Removes `range` from the gap that contains it.
    fn split(&mut self, range: Range<u64>) -> Option<Gap> {
        let start = self.around(&range)?.range.start;
        let gap = self.remove(start)?;
        for remainder in [gap.range.start..range.start, range.end..gap.range.end] {
            if !remainder.is_empty() {
                self.insert(Gap { range: remainder, segment: gap.segment.clone() });
            }
        }
        Some(Gap { range, segment: gap.segment })
    }

    /// Removes the ranges that have been taken from their gaps.
    fn split_gaps(&mut self) {
        while let Some((start, end)) = self.unsplit.pop_first() {
            self.split(start..end).expect("the range was taken from a gap");
        }
    }

    /// Takes `size` bytes from the start of the smallest usable gap that is large enough. The lowest address breaks a tie.
    pub fn take_best_fit(&mut self, size: u64, is_usable: impl Fn(&Gap) -> bool) -> Option<Gap> {
        self.split_gaps();
        let mut candidates = self.by_size.range(GapSizeKey { size, start: 0 }..);
        let start = candidates.find(|key| is_usable(&self.by_start[&key.start]))?.start;
        self.split(start..start + size)
    }

    /// Where the free addresses at the end of a segment start.
    pub fn tail_of(&mut self, segment: &Range<u64>) -> Address {
        self.split_gaps();
        self.last_before(segment.end)
            .filter(|gap| gap.range.end == segment.end)
            .map_or(segment.end, |gap| gap.range.start)
    }

    /// The segments that are wholly free, in order of address.
    pub fn whole_segments(&mut self) -> Vec<Range<u64>> {
        self.split_gaps();
        self.whole_segments.iter().map(|start| self.by_start[start].range.clone()).collect()
    }

    /// Forgets one of the [`whole_segments`](Self::whole_segments).
    pub fn remove_segment(&mut self, segment: &Range<u64>) {
        debug_assert!(self.contains(segment));
        self.remove(segment.start);
    }
}

#[cfg(all(test, not(twinlane_loom)))]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The segments are adjacent, and must still not be merged.
    const SEGMENTS: [Range<u64>; 3] = [0..16, 16..24, 24..48];

    /// The runs of free addresses in each segment.
    fn scan(is_free: &[bool]) -> Vec<Gap> {
        let mut gaps = Vec::<Gap>::new();
        for segment in SEGMENTS {
            for address in segment.clone().filter(|&address| is_free[address as usize]) {
                match gaps.last_mut() {
                    Some(last) if last.range.end == address && last.segment == segment => last.range.end += 1,
                    _ => gaps.push(Gap { range: address..address + 1, segment: segment.clone() }),
                }
            }
        }
        gaps
    }

    proptest! {
        #[test]
        fn the_indexes_find_what_a_scan_finds(
            steps in prop::collection::vec((0..4, 0u64..40, 1u64..9, any::<prop::sample::Index>()), 1..100)
        ) {
            let mut gaps = Gaps::default();
            for segment in SEGMENTS {
                gaps.add(Gap { range: segment.clone(), segment });
            }
            let mut live = Vec::<Gap>::new();
            let mut expected = scan(&[true; 48]);
            for (action, start, size, index) in steps {
                let part = |gap: &Gap, start| Gap { range: start..start + size, segment: gap.segment.clone() };
                if action == 0 {
                    let fitting = expected.iter().filter(|gap| gap.size_key().size >= size);
                    let best = fitting.min_by_key(|gap| gap.size_key().size);
                    let taken = gaps.take_best_fit(size, |_| true);
                    prop_assert_eq!(&taken, &best.map(|gap| part(gap, gap.range.start)));
                    live.extend(taken);
                } else if action == 1 {
                    let around = expected.iter().find(|gap| gap.range.start <= start && start + size <= gap.range.end);
                    let taken = gaps.take(start..start + size);
                    prop_assert_eq!(&taken, &around.map(|gap| part(gap, start)));
                    live.extend(taken);
                } else if !live.is_empty() {
                    gaps.add(live.swap_remove(index.index(live.len())));
                }
                let is_free: Vec<_> = (0..48).map(|at| !live.iter().any(|gap| gap.range.contains(&at))).collect();
                expected = scan(&is_free);
                for (address, &is_free) in (0..).zip(&is_free) {
                    prop_assert_eq!(gaps.contains(&(address..address + 1)), is_free);
                }
                // These queries split gaps, so they run on copies and the next step still meets unsplit ranges.
                for segment in SEGMENTS {
                    let tail = expected.iter().find(|gap| gap.range.end == segment.end);
                    prop_assert_eq!(gaps.clone().tail_of(&segment), tail.map_or(segment.end, |gap| gap.range.start));
                }
                let mut copy = gaps.clone();
                let whole = expected.iter().filter(|gap| gap.is_whole_segment()).map(|gap| gap.range.clone());
                prop_assert_eq!(copy.whole_segments(), whole.collect::<Vec<_>>());
                prop_assert!(copy.by_start.values().eq(&expected));
                prop_assert_eq!(copy.by_size.len(), expected.len());
            }
        }
    }
}
