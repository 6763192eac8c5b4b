//! The full form of an access history: any number of ranges and queues, and what graphs and the host add.

use std::ops::Range;

use super::accesses::LastAccesses;
use super::compaction::{Compaction, MAX_EXACT_SPANS};
use super::host::GuardCounts;
use super::inline::InlineHistory;
use super::range_map::RangeMap;
use super::slots::SlotSet;
use super::unordered::UnorderedAccesses;
use crate::queue::{QueueTable, VectorClock};

type LastSubmissions = LastAccesses<VectorClock>;

#[derive(Default)]
pub(super) struct FullHistory {
    /// Leaves out the later replays of registered graphs.
    pub last: RangeMap<LastSubmissions>,
    last_compaction: Compaction,
    /// The registered graphs that read each range.
    pub graph_readers: RangeMap<SlotSet>,
    /// The registered graphs that write each range.
    pub graph_writers: RangeMap<SlotSet>,
    pub host_guards: RangeMap<GuardCounts>,
    pub unordered: Option<Box<UnorderedAccesses>>,
}

impl FullHistory {
    #[cold]
    pub fn inheriting(range: Range<u64>, write: VectorClock) -> Box<Self> {
        let last = RangeMap::single(range, LastAccesses { write, reads: VectorClock::default() });
        Box::new(Self { last, ..Self::default() })
    }

    /// The submissions in `last` that an access to `range` must follow.
    pub fn hazards(&self, range: &Range<u64>, writes: bool) -> VectorClock {
        let mut hazards = VectorClock::default();
        for span in self.last.overlapping(range) {
            for &hazard in span.value.hazards(writes) {
                hazards.insert(hazard);
            }
        }
        hazards
    }

    /// The submissions that the memory's next owner must follow.
    pub fn last_accesses(&self) -> VectorClock {
        let mut last = self.hazards(&(0..u64::MAX), true);
        if let Some(unordered) = &self.unordered {
            last.merge(&unordered.last);
        }
        last
    }

    /// Changes the last accesses of every part of `range`, and keeps the number of parts from growing without need.
    ///
    /// Both kinds of merge below can make a later wait longer, and never drop a wait.
    ///
    /// Returns true to have the queue ask the driver which submissions are complete. That happens now and then while the
    /// history has many spans, since spans whose submissions are complete can be merged.
    #[inline]
    pub fn update_last(
        &mut self,
        range: &Range<u64>,
        queues: &QueueTable,
        mut change: impl FnMut(&mut LastSubmissions),
    ) -> bool {
        let mut parts = 0;
        self.last.update(range, |last| {
            parts += 1;
            change(last);
        });
        // Otherwise every read of a buffer that was written in n pieces would cost n steps.
        if parts > MAX_EXACT_SPANS {
            self.merge_spans(range);
        }
        let forget_complete = |last: &mut LastSubmissions| {
            last.write.retain(|id| !queues.is_known_complete(id));
            last.reads.retain(|id| !queues.is_known_complete(id));
        };
        let merge_same_queues = |left: &mut LastSubmissions, right: &LastSubmissions| {
            let is_same = left.has_same_queues(right);
            if is_same {
                left.merge(right);
            }
            is_same
        };
        self.last_compaction.advance(&mut self.last, forget_complete, merge_same_queues)
    }

    /// Makes one span of all of `range`.
    #[cold]
    fn merge_spans(&mut self, range: &Range<u64>) {
        let mut merged = LastSubmissions::default();
        for span in self.last.overlapping(range) {
            merged.merge(&span.value);
        }
        self.last.clear(range);
        self.last.update(range, |last| last.clone_from(&merged));
    }

    /// The graphs that write each range if `writes`, and otherwise the graphs that read it.
    pub fn graphs_mut(&mut self, writes: bool) -> &mut RangeMap<SlotSet> {
        if writes { &mut self.graph_writers } else { &mut self.graph_readers }
    }

    /// The same history in the inline form, if it fits.
    pub fn to_inline(&self) -> Option<InlineHistory> {
        let has_extras =
            !self.graph_writers.is_empty() || !self.host_guards.is_empty() || self.unordered.is_some();
        if self.last.len() != 1 || has_extras {
            return None;
        }
        let span = self.last.spans().next()?;
        InlineHistory::new(span.start..span.end, &span.value.write, &span.value.reads)
    }
}
