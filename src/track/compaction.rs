//! Compacting a range map a batch at a time, so that no one submission pays for the whole map.

use std::ops::Range;

use super::range_map::RangeMap;

/// A map of at most this many spans is kept exact.
pub(super) const MAX_EXACT_SPANS: usize = 128;
const UPDATES_PER_BATCH: usize = 128;
/// An update can split a span in three, and compaction has to keep ahead of that.
const BATCH_SPANS: usize = 3 * UPDATES_PER_BATCH;

/// A cursor that goes round and round one map.
#[derive(Default)]
pub(super) struct Compaction {
    next_address: u64,
    updates_until_batch: usize,
}

impl Compaction {
    /// Counts an update of `map`. If a batch is due, calls [`RangeMap::compact_range`] on the batch. Returns true after a
    /// batch that has left more than another batch of spans.
    #[inline]
    pub fn advance<V: Clone + Default + PartialEq>(
        &mut self,
        map: &mut RangeMap<V>,
        change: impl FnMut(&mut V),
        try_merge: impl FnMut(&mut V, &V) -> bool,
    ) -> bool {
        if map.len() <= MAX_EXACT_SPANS {
            *self = Self::default();
        } else if self.updates_until_batch > 0 {
            self.updates_until_batch -= 1;
        } else {
            self.updates_until_batch = UPDATES_PER_BATCH;
            let batch = self.take_batch(map);
            map.compact_range(&batch, change, try_merge);
            return map.len() > BATCH_SPANS;
        }
        false
    }

    #[cold]
    fn take_batch<V: Clone + Default + PartialEq>(&mut self, map: &RangeMap<V>) -> Range<u64> {
        let rest = std::mem::take(&mut self.next_address)..u64::MAX;
        let Some(first_of_next_batch) = map.overlapping(&rest).nth(BATCH_SPANS) else { return rest };
        self.next_address = first_of_next_batch.start;
        rest.start..self.next_address
    }
}
