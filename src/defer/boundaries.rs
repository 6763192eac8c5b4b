//! Where a long run of launches is divided into segments.
//!
//! The boundaries follow from the kernels, and not from their count. So the same code is divided at the same places, whatever ran
//! before it, and its segments find their graphs again. Each launch has a hash of the last few kernels. A segment ends at
//! the first launch past [`MIN_LEN`] whose hash is at most the least hash of the segment's first `MIN_LEN` launches.
//!
//! After a wait the device is idle until the first segment is issued. So the first segment after a flush is shorter.

/// A graph's launch costs the host and the device about as much as two kernels.
/// A longer segment costs less of that, but the device is further behind the host when a wait comes.
const MIN_LEN: usize = 24;
/// The least length while the program queues launches faster than the flusher issues them. Only the flusher's time counts then.
const MIN_LEN_BEHIND_FLUSHER: usize = 64;
/// The least length changes once so many more handovers have spoken for the other one. Each length has graphs of its own.
const MAX_VOTES: u8 = 16;
/// The length of the first segment after a flush.
const FIRST_LEN: usize = 12;
/// The device does not start a segment before the host has queued all of it.
pub(super) const MAX_LEN: usize = u128::BITS as usize;
/// How many launches a hash covers.
const WINDOW: u32 = 4;
/// Any large odd number spreads a kernel's id over the hash.
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// Whether a queue's segments usually find the flusher still busy with the one before.
#[derive(Default)]
pub(super) struct Pace {
    waits_for_flusher: bool,
    votes_against: u8,
}

impl Pace {
    pub fn count_handover(&mut self, was_flusher_busy: bool) {
        if was_flusher_busy == self.waits_for_flusher {
            self.votes_against = self.votes_against.saturating_sub(1);
        } else if self.votes_against == MAX_VOTES {
            *self = Self { waits_for_flusher: was_flusher_busy, votes_against: 0 };
        } else {
            self.votes_against += 1;
        }
    }
}

pub(super) struct BoundaryFinder {
    hash: u64,
    least_hash: u64,
    len: usize,
    min_len: usize,
}

/// For the first segment after a flush.
impl Default for BoundaryFinder {
    fn default() -> Self {
        Self::new(FIRST_LEN)
    }
}

impl BoundaryFinder {
    fn new(min_len: usize) -> Self {
        Self { hash: 0, least_hash: u64::MAX, len: 0, min_len }
    }

    /// For the segment after a complete one.
    pub fn after_complete(pace: &Pace) -> Self {
        Self::new(if pace.waits_for_flusher { MIN_LEN_BEHIND_FLUSHER } else { MIN_LEN })
    }

    /// Counts the next launch of the segment, and returns whether the segment ends with it.
    #[inline(always)]
    pub fn add(&mut self, kernel: u64) -> bool {
        self.hash = (self.hash << (u64::BITS / WINDOW)).wrapping_add(kernel.wrapping_mul(MULTIPLIER));
        self.len += 1;
        // The hashes of the first launches cover fewer kernels, and would never come again.
        if (WINDOW as usize..self.min_len).contains(&self.len) {
            self.least_hash = self.least_hash.min(self.hash);
        }
        let max_len = if self.min_len < MIN_LEN { self.min_len } else { MAX_LEN };
        self.len >= self.min_len && (self.hash <= self.least_hash || self.len == max_len)
    }
}

#[cfg(all(test, not(twinlane_loom)))]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn segments(kernels: &[u64]) -> Vec<&[u64]> {
        let mut finder = BoundaryFinder::after_complete(&Pace::default());
        let mut segments = Vec::new();
        let mut start = 0;
        for (index, &kernel) in kernels.iter().enumerate() {
            if finder.add(kernel) {
                segments.push(&kernels[start..=index]);
                start = index + 1;
                finder = BoundaryFinder::after_complete(&Pace::default());
            }
        }
        segments
    }

    proptest! {
        #[test]
        fn a_repeated_layer_soon_gives_one_kind_of_segment_whatever_came_before(
            before in prop::collection::vec(0..50u64, 0..200),
            layer in prop::collection::vec(0..50u64, 1..MIN_LEN - WINDOW as usize),
        ) {
            let layers: Vec<u64> = layer.iter().copied().cycle().take(30 * MAX_LEN).collect();
            let kernels = [before, layers].concat();
            let segments = segments(&kernels);
            prop_assert!(segments.iter().all(|segment| (MIN_LEN..=MAX_LEN).contains(&segment.len())));
            // A layer can have its least hash at several places.
            let kinds: BTreeSet<_> = segments[10..].iter().collect();
            prop_assert!(kinds.len() <= 2, "{} kinds", kinds.len());
        }
    }

    #[test]
    fn segments_are_longer_only_while_the_flusher_is_mostly_busy() {
        let mut pace = Pace::default();
        let mut len_after = |busy_of_four: usize| {
            for handover in 0..100 {
                pace.count_handover(handover % 4 < busy_of_four);
            }
            let mut finder = BoundaryFinder::after_complete(&pace);
            (1..).find(|_| finder.add(7)).unwrap()
        };
        let [short, long] = [MIN_LEN, MIN_LEN_BEHIND_FLUSHER];
        assert_eq!([1, 2, 3, 2, 1].map(&mut len_after), [short, short, long, long, short]);
    }

    #[test]
    fn most_segments_of_a_long_sequence_survive_an_insertion_before_it() {
        let sequence: Vec<u64> = (1..=5000u64)
            .map(|index| index.wrapping_mul(MULTIPLIER) >> 20)
            .map(|bits| (bits % 1009) * (bits % 997) % 50)
            .collect();
        let known: BTreeSet<_> = segments(&sequence).into_iter().collect();
        for inserted in 1..MAX_LEN {
            let shifted = [&vec![7; inserted][..], &sequence].concat();
            let segments = segments(&shifted);
            let found = segments.iter().filter(|segment| known.contains(*segment)).count();
            assert!(3 * found >= 2 * segments.len(), "{found} of {} after {inserted}", segments.len());
        }
    }
}
