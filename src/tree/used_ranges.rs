//! The memory that a recording reads and writes, for comparing with a call's inputs.

use std::ops::Range;

use super::signature::Input;
use crate::capture::GraphContents;
use crate::memory::Region;
use crate::track::Access;

struct UsedRange {
    /// Identifies the access history that the range belongs to. The recording keeps the history alive.
    history_key: usize,
    range: Range<u64>,
    access: Access,
}

/// How one of the recording's ranges overlaps a region.
#[derive(PartialEq)]
struct RangeOverlap {
    covers_region: bool,
    access: Access,
}

/// Sorted by `history_key`. A range that is read and then written has two entries.
pub(super) struct UsedRanges(Vec<UsedRange>);

impl UsedRanges {
    pub fn of(contents: &GraphContents) -> Self {
        let mut ranges = Vec::new();
        for operand in &contents.operands {
            ranges.push(UsedRange {
                history_key: operand.root.history_key(),
                range: operand.range.clone(),
                access: operand.access,
            });
        }
        ranges.sort_by_key(|used| used.history_key);
        Self(ranges)
    }

    #[inline]
    fn overlaps(&self, region: Region<'_>) -> impl Iterator<Item = RangeOverlap> {
        // A region that has no address overlaps nothing.
        let (history_key, wanted) = match region.operand(Access::Read).resolve() {
            Ok(operand) => (operand.root.history_key(), operand.range),
            Err(_) => (0, 0..0),
        };
        let Range { start, end } = wanted;
        let first = self.0.partition_point(|used| used.history_key < history_key);
        self.0[first..]
            .iter()
            .take_while(move |used| used.history_key == history_key)
            .filter(move |used| used.range.start < end && start < used.range.end)
            .map(move |used| RangeOverlap {
                covers_region: used.range.start <= start && end <= used.range.end,
                access: used.access,
            })
    }

    /// Whether the recording uses the input's own memory, and either the recording or the call writes that memory.
    #[inline]
    pub fn conflicts_with(&self, input: &Input<'_>) -> bool {
        self.overlaps(input.view.region).any(|overlap| overlap.access.writes() || input.view.is_writable())
    }

    /// Whether the recording writes all of the region, and reads none of it before.
    pub fn overwrites(&self, region: Region<'_>) -> bool {
        self.overlaps(region).eq([RangeOverlap { covers_region: true, access: Access::Write }])
    }
}
