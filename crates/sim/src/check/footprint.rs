//! Races within a graph, and what the graph as a whole touches.
//!
//! A replay starts after all that its stream did before, and ends before all that follows. So to the outside
//! it is one operation, and its inside is the same on every replay and is checked once.

use super::shadow::Shadow;
use crate::access::{Footprint, describe};
use crate::op::{Op, Work};

pub(super) const MAX_RACES: usize = 100;

/// `nodes` holds each operation with the earlier ones that it waits for.
pub(crate) fn footprint(nodes: &[(&Op, &[usize])], find_races: bool) -> Footprint {
    let mut footprint = Footprint::default();
    // A use is a node and the index of one of its accesses.
    let mut shadow = Shadow::<(usize, usize)>::new();
    let mut ancestry = find_races.then(|| Ancestry::new(nodes));
    let name = |(node, index): (usize, usize)| {
        let op = nodes[node].0;
        format!("{} {}", op.label_of(index), describe(op.accesses()[index]))
    };
    for (node, &(op, after)) in nodes.iter().enumerate() {
        let ancestors = ancestry.as_mut().map(|ancestry| ancestry.visit(node, after));
        let ordered = |&(earlier, _): &(usize, usize)| {
            ancestors.is_none_or(|bits| bits[earlier / 64] >> (earlier % 64) & 1 == 1)
        };
        if let Work::Graph(child) = &op.work {
            let room = MAX_RACES - footprint.races.len();
            footprint.races.extend(child.footprint.races.iter().take(room).cloned());
        }
        for (index, &access) in op.accesses().iter().enumerate() {
            if find_races
                && footprint.races.len() < MAX_RACES
                && let Some(&earlier) = shadow.conflict(access, ordered)
            {
                footprint.races.push(format!("{}, and {}", name(earlier), name((node, index))));
                footprint.overtakers.push(node);
            }
            shadow.record(access, (node, index), ordered);
        }
    }
    for (access, (node, index)) in shadow.into_spans() {
        footprint.accesses.push(access);
        footprint.labels.push(nodes[node].0.label_of(index).clone());
    }
    footprint
}

/// For each node, a bit for itself and for each ancestor, kept only until its last successor has been seen.
struct Ancestry {
    bits: Vec<Vec<u64>>,
    last_successor: Vec<usize>,
}

impl Ancestry {
    fn new(nodes: &[(&Op, &[usize])]) -> Self {
        let mut last_successor: Vec<usize> = (0..nodes.len()).collect();
        for (node, (_, after)) in nodes.iter().enumerate() {
            after.iter().for_each(|&earlier| last_successor[earlier] = node);
        }
        Self { bits: Vec::with_capacity(nodes.len()), last_successor }
    }

    fn visit(&mut self, node: usize, after: &[usize]) -> &[u64] {
        let mut bits = vec![0; node / 64 + 1];
        bits[node / 64] = 1 << (node % 64);
        for &earlier in after {
            bits.iter_mut().zip(&self.bits[earlier]).for_each(|(ours, theirs)| *ours |= theirs);
        }
        for &earlier in after.iter().chain(&node.checked_sub(1)) {
            if self.last_successor[earlier] <= node {
                self.bits[earlier] = Vec::new();
            }
        }
        self.bits.push(bits);
        &self.bits[node]
    }
}
