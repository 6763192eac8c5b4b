//! Address ranges that may overlap, with insertion, removal and queries in logarithmic time.
//!
//! The tree is a treap: a search tree by key, and a heap by a hash of the key, which keeps the tree balanced whatever
//! the order of insertion. Each node also has the greatest end in each of its subtrees, so that an operation reads only the
//! nodes on its own path.

use std::cmp::Ordering;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::take;
use std::ops::Range;

/// Names one range in an [`IntervalTree`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct IntervalKey {
    pub start: u64,
    pub end: u64,
    /// Tells equal ranges apart.
    serial: u64,
}

struct IntervalNode<V> {
    key: IntervalKey,
    value: V,
    priority: u64,
    lower: Subtree<V>,
    higher: Subtree<V>,
}

struct Subtree<V> {
    root: Option<Box<IntervalNode<V>>>,
    /// The greatest `end` of the subtree's ranges, or zero.
    max_end: u64,
}

impl<V> Default for Subtree<V> {
    fn default() -> Self {
        Self { root: None, max_end: 0 }
    }
}

impl<V> Subtree<V> {
    fn of(root: Box<IntervalNode<V>>) -> Self {
        Self { max_end: root.max_end(), root: Some(root) }
    }
}

impl<V> IntervalNode<V> {
    fn max_end(&self) -> u64 {
        self.key.end.max(self.lower.max_end).max(self.higher.max_end)
    }
}

pub(crate) struct IntervalTree<V> {
    tree: Subtree<V>,
    next_serial: u64,
}

impl<V> Default for IntervalTree<V> {
    fn default() -> Self {
        Self { tree: Subtree::default(), next_serial: 0 }
    }
}

impl<V> IntervalTree<V> {
    /// Adds a range that is not empty.
    pub fn insert(&mut self, range: Range<u64>, value: V) -> IntervalKey {
        let key = self.new_key(range);
        self.insert_at(key, value);
        key
    }

    /// A key that no other range has had.
    pub fn new_key(&mut self, range: Range<u64>) -> IntervalKey {
        debug_assert!(!range.is_empty());
        self.next_serial += 1;
        IntervalKey { start: range.start, end: range.end, serial: self.next_serial }
    }

    /// Adds the range of a [new key](Self::new_key).
    pub fn insert_at(&mut self, key: IntervalKey, value: V) {
        let mut hasher = DefaultHasher::new();
        key.hash(&mut hasher);
        let priority = hasher.finish();
        let node =
            IntervalNode { key, value, priority, lower: Subtree::default(), higher: Subtree::default() };
        insert(&mut self.tree, Box::new(node));
    }

    /// Does nothing if the range has already been removed.
    pub fn remove(&mut self, key: IntervalKey) {
        remove(&mut self.tree, key);
    }

    /// Of the ranges that contain `address`, one that ends last.
    pub fn longest_from(&self, address: u64) -> Option<(IntervalKey, &V)> {
        // The ranges that start at or before `address` are some nodes on one path, with their lower subtrees.
        let mut best = None;
        let mut best_end = address;
        let mut next = &self.tree;
        while let Some(node) = &next.root
            && next.max_end > best_end
        {
            if node.key.start > address {
                next = &node.lower;
                continue;
            }
            let end = node.key.end.max(node.lower.max_end);
            if end > best_end {
                best = Some(node);
                best_end = end;
            }
            next = &node.higher;
        }
        let mut node = best?;
        while node.key.end != best_end {
            node = if node.lower.max_end == best_end { &node.lower } else { &node.higher }.root.as_ref()?;
        }
        Some((node.key, &node.value))
    }

    /// The lowest start of a range that is above `address`.
    pub fn next_start_after(&self, address: u64) -> Option<u64> {
        let mut lowest = None;
        let mut next = &self.tree;
        while let Some(node) = &next.root {
            if node.key.start > address {
                lowest = Some(node.key.start);
                next = &node.lower;
            } else {
                next = &node.higher;
            }
        }
        lowest
    }
}

fn insert<V>(tree: &mut Subtree<V>, mut new: Box<IntervalNode<V>>) {
    match &mut tree.root {
        Some(node) if node.priority >= new.priority => {
            tree.max_end = tree.max_end.max(new.key.end);
            let child = if new.key < node.key { &mut node.lower } else { &mut node.higher };
            insert(child, new);
        }
        _ => {
            (new.lower, new.higher) = split(take(tree), new.key);
            *tree = Subtree::of(new);
        }
    }
}

fn remove<V>(tree: &mut Subtree<V>, key: IntervalKey) {
    let Some(node) = &mut tree.root else { return };
    match key.cmp(&node.key) {
        Ordering::Less => remove(&mut node.lower, key),
        Ordering::Greater => remove(&mut node.higher, key),
        Ordering::Equal => {
            *tree = join(take(&mut node.lower), take(&mut node.higher));
            return;
        }
    }
    tree.max_end = node.max_end();
}

/// Returns the nodes below `key`, and the rest.
fn split<V>(tree: Subtree<V>, key: IntervalKey) -> (Subtree<V>, Subtree<V>) {
    let Some(mut node) = tree.root else { return Default::default() };
    if node.key < key {
        let (lower, higher) = split(take(&mut node.higher), key);
        node.higher = lower;
        (Subtree::of(node), higher)
    } else {
        let (lower, higher) = split(take(&mut node.lower), key);
        node.lower = higher;
        (lower, Subtree::of(node))
    }
}

/// Every key in `lower` is below every key in `higher`.
fn join<V>(mut lower: Subtree<V>, mut higher: Subtree<V>) -> Subtree<V> {
    let max_end = lower.max_end.max(higher.max_end);
    let Some(lower_root) = &mut lower.root else { return higher };
    let Some(higher_root) = &mut higher.root else { return lower };
    if lower_root.priority >= higher_root.priority {
        lower_root.higher = join(take(&mut lower_root.higher), higher);
        Subtree { max_end, ..lower }
    } else {
        higher_root.lower = join(lower, take(&mut higher_root.lower));
        Subtree { max_end, ..higher }
    }
}

#[cfg(all(test, not(twinlane_loom)))]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each operation follows at most two paths from the root, so the height bounds its steps.
    fn height<V>(tree: &Subtree<V>) -> usize {
        tree.root.as_ref().map_or(0, |node| 1 + height(&node.lower).max(height(&node.higher)))
    }

    #[test]
    fn the_height_stays_logarithmic_in_any_order() {
        const COUNT: u64 = 1 << 14;
        let orders: [fn(u64) -> Range<u64>; 4] =
            [|n| n..n + 1, |n| COUNT - n..COUNT - n + 1, |n| n..2 * COUNT - n, |_| 0..1];
        for range_of in orders {
            let mut tree = IntervalTree::default();
            let keys: Vec<_> = (0..COUNT).map(|n| tree.insert(range_of(n), ())).collect();
            assert!(height(&tree.tree) <= 4 * 14);
            for &key in keys.iter().step_by(2) {
                tree.remove(key);
            }
            assert!(height(&tree.tree) <= 4 * 13);
        }
    }

    proptest! {
        #[test]
        fn queries_agree_with_a_scan(
            steps in prop::collection::vec((0u64..40, 1u64..12, any::<Option<prop::sample::Index>>()), 1..80)
        ) {
            let mut tree = IntervalTree::default();
            let mut model = Vec::new();
            for (start, len, removed) in steps {
                model.push(tree.insert(start..start + len, start));
                if let Some(index) = removed.filter(|_| len % 2 == 0) {
                    tree.remove(model.swap_remove(index.index(model.len())));
                }
                for address in 0..52 {
                    let contains = |key: &IntervalKey| (key.start..key.end).contains(&address);
                    let found = tree.longest_from(address);
                    let last_end = model.iter().copied().filter(contains).map(|key| key.end).max();
                    prop_assert_eq!(found.map(|(key, _)| key.end), last_end);
                    if let Some((key, &value)) = found {
                        prop_assert!(contains(&key) && model.contains(&key) && value == key.start);
                    }
                    let next_start = model.iter().map(|key| key.start).filter(|&start| start > address).min();
                    prop_assert_eq!(tree.next_start_after(address), next_start);
                }
            }
        }
    }
}
