//! Which launches of a graph use programmatic dependent launch, and so may start before their parents end.
//!
//! A launch is issued as overlapped if it is small, and all its parents are such launches too. Once the graph is
//! complete, [`sections`] takes that back where a waiting kernel could starve another branch.

mod demand;
mod sections;

use twinlane_backend::KernelStart;

pub(super) use self::demand::Demand;
use self::demand::LaunchBlocks;
use super::dag::{Dag, NodeId};
use crate::command::{Function, LaunchShape};
use crate::device::Device;

/// A kernel that starts early holds its multiprocessors while it waits. Up to this many threads for each, two
/// kernels fit side by side. Far past that, waiting takes more from the parent than the early start gains.
/// A kernel that places its own wait loads its data meanwhile, and so gains at any size.
const MAX_THREADS_PER_MULTIPROCESSOR: u64 = 1024;

/// Whether a launch should run its kernel's overlappable function, if the kernel has one.
#[inline]
pub(crate) fn is_overlappable(device: &Device, function: &Function, shape: &LaunchShape) -> bool {
    let capabilities = &device.0.capabilities;
    let max_threads = MAX_THREADS_PER_MULTIPROCESSOR * device.properties().multiprocessors as u64;
    capabilities.overlapped_launch
        && function.shared_memory(shape) <= capabilities.shared_memory_without_opt_in
        && (function.has_own_wait || LaunchBlocks::of(function, shape).total_threads() <= max_threads)
}

#[derive(Default)]
pub(super) struct OverlapPolicy {
    /// For each node, whether it runs an overlappable function.
    is_overlappable: Vec<bool>,
    demands: Vec<Demand>,
}

impl OverlapPolicy {
    /// Whether an overlappable launch can be issued to start before these parents end.
    pub fn allows(&self, parents: &[NodeId]) -> bool {
        !parents.is_empty() && parents.iter().all(|&parent| self.is_overlappable[parent as usize - 1])
    }

    pub fn reserve(&mut self, nodes: usize) {
        self.is_overlappable.reserve(nodes);
        self.demands.reserve(nodes);
    }

    /// Adds the next node.
    pub fn add(&mut self, is_overlappable: bool, demand: Demand) {
        self.is_overlappable.push(is_overlappable);
        self.demands.push(demand);
    }

    /// For each node of the complete graph, the change to its start, if any.
    pub fn choose_starts(&self, dag: &Dag, multiprocessors: usize) -> Vec<Option<KernelStart>> {
        if !dag.nodes().iter().any(|node| node.overlaps) {
            return vec![None; dag.len()];
        }
        let mut nodes = Vec::with_capacity(dag.len());
        for (id, (node, &demand)) in (1..).zip(dag.nodes().iter().zip(&self.demands)) {
            let chain = dag.chain_of(id);
            nodes.push(sections::Node { parents: &node.parents, chain, demand, overlaps: node.overlaps });
        }
        sections::choose_starts(&nodes, multiprocessors as u64)
    }
}

#[cfg(all(test, not(twinlane_loom)))]
mod tests {
    use super::super::builder::{GraphBuilder, NodeKind};
    use super::super::hazards::NodeAccess;
    use super::*;

    #[test]
    fn a_launch_overlaps_only_if_all_that_it_directly_follows_can() {
        // Whether the node is overlappable, the range that it writes, and whether it should overlap.
        let steps = [
            (true, 0..1, false),
            (true, 0..1, true),
            (false, 1..2, false),
            (true, 0..2, false),
            (true, 0..1, true),
            (true, 1..2, true),
            (true, 0..2, true),
            (false, 0..2, false),
            (true, 0..2, false),
        ];
        let mut builder = GraphBuilder::new(true, OverlapPolicy::default());
        for (step, (is_overlappable, range, expected)) in steps.into_iter().enumerate() {
            let accesses = [NodeAccess { space: 0, range, writes: true }];
            let kind = NodeKind { is_overlappable, ..NodeKind::default() };
            let plan = builder.plan(0, kind, &accesses, &mut |_| Ok(())).unwrap();
            assert_eq!(plan.overlaps, expected, "step {step}");
            builder.add(0, "step", &plan, &accesses);
        }
    }
}
