//! The inline form of an access history, which is all that most memory ever needs.
//!
//! The form holds one range, with one write and the reads of at most two queues, in five words. Its rules are those of
//! [`LastAccesses`]. A property test checks that whole submissions make the same driver calls in both forms.

use std::ops::Range;

use super::accesses::LastAccesses;
use super::range_map::RangeMap;
use crate::queue::{Submission, SubmissionId, VectorClock};

/// No submission has this id.
const NONE: SubmissionId = SubmissionId::new(0, 0);

pub(super) struct InlineHistory {
    /// The form holds only accesses to exactly this range, and those that were [widened](Self::can_widen) to it.
    pub range: Range<u64>,
    write: SubmissionId,
    /// The reads are of different queues. The second is set only if the first is.
    reads: [SubmissionId; 2],
}

impl InlineHistory {
    /// The value while a history is in its full form. No access has this range, not even an empty access.
    #[allow(clippy::reversed_empty_ranges)]
    pub const UNUSED: Self = Self { range: 1..0, write: NONE, reads: [NONE; 2] };

    /// `None` if the accesses do not fit.
    #[inline(always)]
    pub fn new(range: Range<u64>, write: &VectorClock, reads: &VectorClock) -> Option<Self> {
        let write = match *write.ids() {
            [] => NONE,
            [only] => only,
            _ => return None,
        };
        let reads = match *reads.ids() {
            [] => [NONE; 2],
            [first] => [first, NONE],
            [first, second] if first != NONE => [first, second],
            _ => return None,
        };
        Some(Self { range, write, reads })
    }

    #[inline(always)]
    pub fn is_used(&self) -> bool {
        self.range.end != 0
    }

    /// Whether an access to a part of the range may count as one to all of it, because it is deferred with the last write.
    ///
    /// Another queue that waits for the write flushes this queue, and so waits for `submission` too. The widening makes a
    /// wait longer only if the flusher has issued the write first, and then by launches that were deferred meanwhile.
    #[inline]
    pub fn can_widen(&self, part: &Range<u64>, submission: &Submission<'_>) -> bool {
        self.range.start <= part.start
            && part.start < part.end
            && part.end <= self.range.end
            && submission.is_deferred_with(self.write)
    }

    /// The same accesses, as the full form keeps them.
    pub fn to_map(&self) -> RangeMap<LastAccesses<VectorClock>> {
        let last = LastAccesses { write: to_clock([self.write, NONE]), reads: to_clock(self.reads) };
        RangeMap::single(self.range.clone(), last)
    }

    #[inline(always)]
    fn write_hazards(&self) -> [SubmissionId; 2] {
        if self.reads[0] == NONE { [self.write, NONE] } else { self.reads }
    }

    /// The submissions that an access to `range` must follow.
    pub fn hazards(&self, range: &Range<u64>, writes: bool) -> VectorClock {
        let overlaps = range.start < self.range.end && self.range.start < range.end;
        match (overlaps, writes) {
            (false, _) => VectorClock::default(),
            (true, false) => to_clock([self.write, NONE]),
            (true, true) => self.last_accesses(),
        }
    }

    /// The submissions that a write must follow.
    #[inline(always)]
    pub fn last_accesses(&self) -> VectorClock {
        to_clock(self.write_hazards())
    }

    /// Adds a write by submission `id`. Passes each hazard on another queue to `add_dependency`, and returns whether
    /// any of those calls returned true.
    #[inline(always)]
    pub fn add_write(
        &mut self,
        id: SubmissionId,
        mut add_dependency: impl FnMut(SubmissionId) -> bool,
    ) -> bool {
        let [first, second] = self.write_hazards();
        self.write = id;
        self.reads = [NONE; 2];
        if second == NONE && first.has_queue_of(id) {
            return false;
        }
        let waits_for_first = is_on_other_queue(first, id) && add_dependency(first);
        let waits_for_second = is_on_other_queue(second, id) && add_dependency(second);
        waits_for_first || waits_for_second
    }

    /// Like [`add_write`](Self::add_write), for a read. `None`, with nothing changed, if two other queues have read.
    #[inline(always)]
    pub fn add_read(
        &mut self,
        id: SubmissionId,
        add_dependency: impl FnOnce(SubmissionId) -> bool,
    ) -> Option<bool> {
        let [first, second] = self.reads;
        if first == NONE {
            self.reads[0] = id;
        } else if first.has_queue_of(id) {
            self.reads[0] = id;
            // The only read so far was on this queue, which has therefore waited for the write.
            if second == NONE {
                return Some(false);
            }
        } else if !is_on_other_queue(second, id) {
            self.reads[1] = id;
        } else {
            return None;
        }
        Some(is_on_other_queue(self.write, id) && add_dependency(self.write))
    }
}

/// Whether `earlier` is a submission, and of another queue than `id`.
#[inline(always)]
fn is_on_other_queue(earlier: SubmissionId, id: SubmissionId) -> bool {
    !earlier.has_queue_of(id) && earlier != NONE
}

#[inline(always)]
fn to_clock([first, second]: [SubmissionId; 2]) -> VectorClock {
    let mut clock = if first == NONE { VectorClock::default() } else { VectorClock::of(first) };
    if second != NONE {
        clock.insert(second);
    }
    clock
}

#[cfg(all(test, not(twinlane_loom)))]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_inline_form_keeps_and_waits_for_what_the_full_form_does(
            steps in prop::collection::vec((0..3u32, prop::bool::weighted(0.25)), 1..40)
        ) {
            let mut full = LastAccesses::<VectorClock>::default();
            let mut inline = InlineHistory::new(0..8, &full.write, &full.reads).unwrap();
            let mut followed_by_queue = <[VectorClock; 3]>::default();
            for ((queue, writes), seq) in steps.into_iter().zip(1..) {
                let id = SubmissionId::new(queue, seq);
                let hazards = full.hazards(writes).to_vec();
                let predicted = inline.hazards(&(2..4), writes);
                prop_assert_eq!(predicted.ids(), &hazards[..]);
                full.add(id, writes);
                let mut dependencies = Vec::new();
                let add_dependency = |hazard| {
                    dependencies.push(hazard);
                    true
                };
                let waits =
                    if writes { Some(inline.add_write(id, add_dependency)) } else { inline.add_read(id, add_dependency) };
                let Some(waits) = waits else {
                    prop_assert_eq!(full.reads.ids().len(), 3);
                    break;
                };
                prop_assert_eq!(waits, !dependencies.is_empty());
                let followed = &mut followed_by_queue[queue as usize];
                followed.insert(id);
                for dependency in dependencies {
                    prop_assert!(hazards.contains(&dependency) && dependency.queue() != queue);
                    followed.insert(dependency);
                }
                prop_assert!(hazards.into_iter().all(|hazard| followed.covers(hazard)));
                let map = inline.to_map();
                prop_assert_eq!(&map.spans().next().unwrap().value, &full);
                let last_accesses = inline.last_accesses();
                prop_assert_eq!(last_accesses.ids(), full.hazards(true));
            }
        }
    }
}
