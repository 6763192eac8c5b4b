//! The edges of a segment's graph, from the addresses that its launches read and write.
//!
//! Addresses change from one segment to the next. So before each replay, the pairs of launches that the graph leaves
//! unordered are checked by the rule that gave the graph its edges.

use twinlane_backend::Access as Extent;

use super::segment::CommandSegment;

/// A set of a segment's launches, as one bit for each.
pub(super) type LaunchSet = u128;

/// Each further branch of a graph takes a stream of the driver's, and so about half a MiB.
pub(super) const MAX_BRANCHES: usize = 4;

/// The members of a set, from the last to the first.
pub(super) fn members(mut set: LaunchSet) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let last = set.checked_ilog2()?;
        set ^= 1 << last;
        Some(last as usize)
    })
}

fn contains(set: LaunchSet, launch: usize) -> bool {
    set & (1 << launch) != 0
}

fn all_before(launch: usize) -> LaunchSet {
    (1 << launch) - 1
}

#[inline]
pub(super) fn extents_conflict(first: &Extent, second: &Extent) -> bool {
    let end = |extent: &Extent| extent.address + extent.bytes as u64;
    (first.write || second.write) && first.address < end(second) && second.address < end(first)
}

/// Whether two launches must not run at once.
fn launches_conflict(segment: &CommandSegment, first: usize, second: usize) -> bool {
    if segment.types[first].is_barrier() || segment.types[second].is_barrier() {
        return true;
    }
    let others = segment.launches.extents(second);
    segment
        .launches
        .extents(first)
        .iter()
        .any(|extent| others.iter().any(|other| extents_conflict(extent, other)))
}

pub(super) struct Edges {
    /// For each launch, the launches that it directly follows.
    pub parents: Vec<LaunchSet>,
    /// For each launch, all launches that it follows.
    ancestors: Vec<LaunchSet>,
    pub branches: usize,
}

impl Edges {
    /// Orders the launches that conflict in `segment` or are ordered in `earlier`, on at most `max_branches` branches.
    pub fn new(segment: &CommandSegment, earlier: Option<&Self>, max_branches: usize) -> Self {
        let mut edges = Self { parents: Vec::new(), ancestors: Vec::new(), branches: 0 };
        // The last launch of each branch, from the oldest to the newest.
        let mut tails = Vec::<usize>::new();
        for launch in 0..segment.len() {
            let mut ancestors = earlier.map_or(0, |earlier| edges.with_ancestors(earlier.ancestors[launch]));
            for other in (0..launch).rev() {
                if !contains(ancestors, other) && launches_conflict(segment, other, launch) {
                    ancestors |= edges.with_ancestors(1 << other);
                }
            }
            // On CUDA, a launch that joins branches with different roots starts about 3 us late. So a graph has one root.
            if launch > 0 {
                ancestors |= 1;
            }
            match tails.iter().rposition(|&tail| contains(ancestors, tail)) {
                Some(branch) => _ = tails.remove(branch),
                None if tails.len() == max_branches => {
                    ancestors |= edges.with_ancestors(1 << tails.remove(0))
                }
                None => {}
            }
            tails.push(launch);
            let mut parents = ancestors;
            for ancestor in members(ancestors) {
                parents &= !edges.ancestors[ancestor];
            }
            edges.parents.push(parents);
            edges.ancestors.push(ancestors);
        }
        edges.branches = tails.len();
        edges
    }

    fn with_ancestors(&self, launches: LaunchSet) -> LaunchSet {
        let mut all = launches;
        for launch in members(launches) {
            all |= self.ancestors[launch];
        }
        all
    }

    /// Whether these edges order every conflict in `segment`. They do for a segment that differs only in the extents of
    /// the launches in `moved`.
    pub fn are_enough_for(&self, segment: &CommandSegment, moved: LaunchSet) -> bool {
        for (launch, ancestors) in self.ancestors.iter().enumerate() {
            let mut unordered = all_before(launch) & !ancestors;
            if !contains(moved, launch) {
                unordered &= moved;
            }
            if members(unordered).any(|other| launches_conflict(segment, other, launch)) {
                return false;
            }
        }
        true
    }
}
