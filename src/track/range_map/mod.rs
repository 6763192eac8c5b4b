//! A map from ranges of addresses to values.

mod store;
#[cfg(all(test, not(twinlane_loom)))]
mod tests;

use std::ops::Range;

use smallvec::SmallVec;

use self::store::SpanStore;
pub(crate) use self::store::Spans;

const ALL_ADDRESSES: Range<u64> = 0..u64::MAX;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Span<V> {
    pub start: u64,
    pub end: u64,
    pub value: V,
}

/// Sorted, disjoint spans. An address outside all spans has the default value.
///
/// A method that takes a range costs the logarithm of the map's size for each span in the range. No range is empty.
#[derive(Clone, Debug)]
pub(crate) struct RangeMap<V> {
    store: SpanStore<V>,
}

impl<V> Default for RangeMap<V> {
    #[inline]
    fn default() -> Self {
        Self { store: SpanStore::Array(SmallVec::new()) }
    }
}

impl<V: Clone + Default + PartialEq> RangeMap<V> {
    #[inline]
    pub fn single(range: Range<u64>, value: V) -> Self {
        let span = Span { start: range.start, end: range.end, value };
        Self { store: SpanStore::Array(SmallVec::from_buf([span])) }
    }

    /// The number of spans.
    #[inline]
    pub fn len(&self) -> usize {
        self.store.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn spans(&self) -> Spans<'_, V> {
        self.overlapping(&ALL_ADDRESSES)
    }

    /// The spans that share an address with `range`.
    #[inline(always)]
    pub fn overlapping(&self, range: &Range<u64>) -> Spans<'_, V> {
        self.store.overlapping(range)
    }

    /// Whether the map is one span, and that span is exactly `range`.
    #[inline(always)]
    pub fn is_exactly(&self, range: &Range<u64>) -> bool {
        self.only_value(range).is_some()
    }

    /// The value of the map's one span, if the map [is exactly](Self::is_exactly) `range`.
    #[inline(always)]
    pub fn only_value(&self, range: &Range<u64>) -> Option<&V> {
        let SpanStore::Array(array) = &self.store else { return None };
        match &array[..] {
            [only] if (only.start..only.end) == *range => Some(&only.value),
            _ => None,
        }
    }

    /// Visits all of `range` in order, with `None` for each gap.
    #[inline]
    pub fn visit(&self, range: &Range<u64>, mut visit: impl FnMut(Range<u64>, Option<&V>)) {
        let mut at = range.start;
        for span in self.overlapping(range) {
            if at < span.start {
                visit(at..span.start, None);
                at = span.start;
            }
            let end = span.end.min(range.end);
            visit(at..end, Some(&span.value));
            at = end;
        }
        if at < range.end {
            visit(at..range.end, None);
        }
    }

    /// Changes the value of every part of `range`, in no particular order. Parts that become equal are joined.
    #[inline]
    pub fn update(&mut self, range: &Range<u64>, mut change: impl FnMut(&mut V)) {
        self.update_with_ranges(range, |_, value| change(value));
    }

    /// Like [`update`](Self::update), and `change` also gets each part's range.
    #[inline]
    pub fn update_with_ranges(&mut self, range: &Range<u64>, mut change: impl FnMut(Range<u64>, &mut V)) {
        if let SpanStore::Array(array) = &mut self.store
            && let [only] = &mut array[..]
            && (only.start..only.end) == *range
        {
            change(range.clone(), &mut only.value);
        } else {
            self.update_parts(range, &mut change);
        }
    }

    /// Values are changed in place where possible, since a value can be a long list.
    fn update_parts(&mut self, range: &Range<u64>, change: &mut dyn FnMut(Range<u64>, &mut V)) {
        let mut new_spans = SmallVec::<[Span<V>; 2]>::new();
        // `range`, with the rest of each span that is split.
        let mut extent = range.clone();
        let mut at = range.start;
        for span in self.store.overlapping_mut(range) {
            if (span.start..span.end) == *range {
                return change(range.clone(), &mut span.value);
            }
            if at < span.start {
                new_spans.push(changed_span(at..span.start, V::default(), change));
            }
            if span.start < range.start {
                new_spans.push(Span { start: span.start, end: range.start, value: span.value.clone() });
                extent.start = span.start;
                span.start = range.start;
            }
            at = span.end;
            if range.end < span.end {
                new_spans.push(changed_span(span.start..range.end, span.value.clone(), change));
                extent.end = span.end;
                span.start = range.end;
            } else {
                change(span.start..span.end, &mut span.value);
            }
        }
        if at < range.end {
            new_spans.push(changed_span(at..range.end, V::default(), change));
        }
        for span in new_spans {
            self.store.insert(span);
        }
        if at > range.start {
            self.retain_and_join(&extent, |_| true, |left, right| left == right);
        }
    }

    /// Removes the spans in `range` for which `keep` is false. Joins each other span to the one that it follows
    /// directly, if `try_merge` merges the right value into the left.
    fn retain_and_join(
        &mut self,
        range: &Range<u64>,
        mut keep: impl FnMut(&mut V) -> bool,
        mut try_merge: impl FnMut(&mut V, &V) -> bool,
    ) {
        let mut emptied = SmallVec::<[u64; 8]>::new();
        let mut previous: Option<&mut Span<V>> = None;
        for span in self.store.overlapping_mut(range) {
            if !keep(&mut span.value) {
                span.start = span.end;
                emptied.push(span.end);
                continue;
            }
            if let Some(left) = previous
                && left.end == span.start
                && try_merge(&mut left.value, &span.value)
            {
                std::mem::swap(&mut left.value, &mut span.value);
                span.start = left.start;
                left.start = left.end;
                emptied.push(left.end);
            }
            previous = Some(span);
        }
        if !emptied.is_empty() {
            self.store.remove_emptied(&emptied);
        }
    }

    /// Joins equal spans in `range` and on either side of it.
    pub fn join_around(&mut self, range: &Range<u64>) {
        let around = range.start.saturating_sub(1)..range.end.saturating_add(1);
        self.retain_and_join(&around, |_| true, |left, right| left == right);
    }

    /// Gives every part of `range` the default value.
    pub fn clear(&mut self, range: &Range<u64>) {
        self.update(range, |value| *value = V::default());
        // One span is left, which may reach into neighbours that had the default value too.
        self.retain_and_join(range, |_| false, |_, _| false);
    }

    /// Changes every value, and removes the spans whose value became the default. Joins each other span to the one
    /// that it follows directly, if `try_merge` merges the right value into the left.
    pub fn compact(&mut self, change: impl FnMut(&mut V), try_merge: impl FnMut(&mut V, &V) -> bool) {
        self.compact_range(&ALL_ADDRESSES, change, try_merge);
    }

    /// Like [`compact`](Self::compact), for the whole of each span that overlaps `range`.
    pub fn compact_range(
        &mut self,
        range: &Range<u64>,
        mut change: impl FnMut(&mut V),
        try_merge: impl FnMut(&mut V, &V) -> bool,
    ) {
        let default = V::default();
        let keep = |value: &mut V| {
            change(value);
            *value != default
        };
        self.retain_and_join(range, keep, try_merge);
    }
}

fn changed_span<V>(range: Range<u64>, mut value: V, change: &mut dyn FnMut(Range<u64>, &mut V)) -> Span<V> {
    change(range.clone(), &mut value);
    Span { start: range.start, end: range.end, value }
}
