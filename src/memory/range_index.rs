//! Address ranges that are mostly looked up by their start, and soon removed.
//!
//! A new range is only in a hash map. It moves to an [`IntervalTree`] when a query needs the order of the ranges.

use std::collections::hash_map::Entry;
use std::mem::take;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::interval_tree::{IntervalKey, IntervalTree};

pub(crate) struct RangeIndex<V> {
    /// By their start.
    unsorted: FxHashMap<u64, (IntervalKey, V)>,
    /// The ranges that have been sorted so far.
    pub tree: IntervalTree<V>,
}

impl<V> Default for RangeIndex<V> {
    fn default() -> Self {
        Self { unsorted: FxHashMap::default(), tree: IntervalTree::default() }
    }
}

impl<V> RangeIndex<V> {
    /// Adds a range that is not empty.
    pub fn insert(&mut self, range: Range<u64>, value: V) -> IntervalKey {
        let key = self.tree.new_key(range);
        match self.unsorted.entry(key.start) {
            Entry::Vacant(entry) => _ = entry.insert((key, value)),
            Entry::Occupied(_) => self.tree.insert_at(key, value),
        }
        key
    }

    /// Does nothing if the range has already been removed.
    pub fn remove(&mut self, key: IntervalKey) {
        if self.unsorted_at(key.start).is_some_and(|(found, _)| found == key) {
            self.unsorted.remove(&key.start);
        } else {
            self.tree.remove(key);
        }
    }

    /// The range that starts at `start`, if it has not been sorted yet.
    pub fn unsorted_at(&self, start: u64) -> Option<(IntervalKey, &V)> {
        self.unsorted.get(&start).map(|(key, value)| (*key, value))
    }

    /// The tree, with every range in it.
    pub fn sorted(&mut self) -> &mut IntervalTree<V> {
        for (key, value) in take(&mut self.unsorted).into_values() {
            self.tree.insert_at(key, value);
        }
        &mut self.tree
    }
}
