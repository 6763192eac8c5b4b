//! The driver's graph for one kind of segment: building it, patching it and launching it.

use twinlane_backend::{KernelNode, Launch, RawExec, RawGraph, RawNode, Result};

use super::edges::{Edges, LaunchSet, members};
use super::form::NodeFunction;
use super::node_type::NodeType;
use super::segment::CommandSegment;
use crate::command::LaunchList;
use crate::driver::Driver;
use crate::queue::SubmissionId;

/// About what a driver allocates on the device for a node, and for each branch after the first.
const NODE_BYTES: usize = 4 << 10;
const BRANCH_BYTES: usize = 512 << 10;

pub(super) struct SegmentGraph {
    pub key: u64,
    types: Vec<NodeType>,
    pub edges: Edges,
    /// How often a graph for this kind of segment has been replaced because it lacked an edge.
    pub edge_misses: usize,
    /// The launches that have not suited their low-latency form, in this graph's segment or in that of a graph it replaced.
    pub unsuited: LaunchSet,
    /// The launches that could overlap, and whose kernels' forms for that had not all been loaded.
    pub lacks_forms: LaunchSet,
    template: RawGraph,
    pub executable: RawExec,
    nodes: Vec<RawNode>,
    functions: Vec<NodeFunction>,
    /// What the executable would launch now.
    parameters: LaunchList,
    /// A submission that is complete only once the graph's launches are.
    pub last_launch: SubmissionId,
}

/// Why a graph cannot run a segment.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Miss {
    /// The segment's addresses need an edge that the graph lacks. The graph is unchanged.
    Edge,
    /// A launch does not suit its node's low-latency form. The graph is unchanged.
    Form,
    /// The driver has refused a patch. The graph must not be launched again.
    Patch,
}

impl SegmentGraph {
    /// `None` where the driver cannot build graphs of kernels.
    pub fn build(
        driver: &Driver,
        segment: &CommandSegment,
        edges: Edges,
        mut unsuited: LaunchSet,
        launch: SubmissionId,
    ) -> Result<Option<Self>> {
        let mut lacks_forms = 0;
        let mut functions = Vec::new();
        let mut parents = Vec::new();
        let mut values = vec![Vec::new(); segment.len()];
        // As without deferral, a kernel may read a transfer's result before its own wait.
        let has_own_waits = segment.functions.iter().any(|function| function.has_own_wait);
        let never_overlapped = if has_own_waits { segment.transfers } else { 0 };
        for (index, function) in segment.functions.iter().enumerate() {
            let mut form = NodeFunction::Plain(function.raw);
            if segment.types[index].is_overlappable() && never_overlapped & 1 << index == 0 {
                form = NodeFunction::fastest(function);
                if unsuited & 1 << index != 0 || !form.suits(segment, index) {
                    unsuited |= 1 << index;
                    form = NodeFunction::for_any_launch(function);
                }
                if function.low_latency.get().is_none() {
                    lacks_forms |= 1 << index;
                }
            }
            functions.push(form);
            parents.push(members(edges.parents[index]).map(|parent| parent as u32).collect::<Vec<_>>());
            segment.launches.push_values(index, &mut values[index]);
        }
        let mut kernels = Vec::new();
        for (index, &parent_set) in edges.parents.iter().enumerate() {
            // Unlike in a capture, a waiting kernel may keep another branch off the card. At worst the launches then run one
            // after another, as they would without deferral.
            let overlap =
                parent_set != 0 && members(parent_set | 1 << index).all(|node| functions[node].can_overlap());
            let launch = segment.launches.raw(index, functions[index].raw(), &values[index]);
            let launch = Launch { overlap, ..functions[index].reshape(launch, driver) };
            kernels.push(KernelNode { launch, parents: &parents[index] });
        }

        let mut nodes = Vec::new();
        // SAFETY: the launches are tracked and not complete, so their functions are loaded.
        let Some(template) = driver.check(unsafe { driver.build_kernel_graph(&kernels, &mut nodes) })? else {
            return Ok(None);
        };
        // The graph has no allocation nodes, and on HIP auto-free would free those of other graphs.
        // SAFETY: the template is live.
        let executable = match driver.check(unsafe { driver.instantiate(template, false) }) {
            Ok(executable) => executable,
            Err(error) => {
                // SAFETY: the template is live, and has no executable.
                driver.log_release("a graph", unsafe { driver.destroy_graph(template) });
                return Err(error);
            }
        };
        Ok(Some(Self {
            key: segment.key(),
            types: segment.types.clone(),
            edges,
            edge_misses: 0,
            unsuited,
            lacks_forms,
            template,
            executable,
            nodes,
            functions,
            parameters: segment.launches.clone(),
            last_launch: launch,
        }))
    }

    /// Whether the graph has the segment's kernels, in the same order.
    pub fn has_nodes_of(&self, segment: &CommandSegment) -> bool {
        self.types == segment.types
    }

    /// Whether the forms that the graph lacked have been loaded since it was built.
    pub fn could_overlap_more(&self, segment: &CommandSegment) -> bool {
        self.lacks_forms != 0
            && members(self.lacks_forms).all(|index| segment.functions[index].low_latency.get().is_some())
    }

    /// Gives the executable the segment's parameters, and returns how many nodes had others.
    pub fn patch(&mut self, driver: &Driver, segment: &CommandSegment) -> Result<usize, Miss> {
        let mut changed: LaunchSet = 0;
        let mut moved: LaunchSet = 0;
        for index in 0..segment.len() {
            if !segment.launches.has_parameters_of(&self.parameters, index) {
                changed |= 1 << index;
            }
            if segment.launches.extents(index) != self.parameters.extents(index) {
                moved |= 1 << index;
            }
        }
        if !self.edges.are_enough_for(segment, moved) {
            return Err(Miss::Edge);
        }
        let suits = |index: usize| self.functions[index].suits(segment, index);
        if changed | moved != 0 && !(0..segment.len()).all(suits) {
            return Err(Miss::Form);
        }
        if driver.capabilities().observes_accesses {
            changed |= moved;
        }
        for index in members(changed) {
            let patched = segment.launches.with_raw(index, self.functions[index].raw(), |launch| {
                let launch = self.functions[index].reshape(launch, driver);
                // SAFETY: this thread has taken the graph out of the cache, and the node has this function.
                driver.check(unsafe { driver.patch_kernel(self.executable, self.nodes[index], &launch) })
            });
            if !matches!(patched, Ok(true)) {
                return Err(Miss::Patch);
            }
        }
        self.parameters.copy_from(&segment.launches);
        Ok(changed.count_ones() as usize)
    }

    /// An estimate of the device memory that the driver holds for the graph.
    pub fn bytes(&self) -> usize {
        self.nodes.len() * NODE_BYTES + (self.edges.branches - 1) * BRANCH_BYTES
    }

    /// Call once the graph's launches are complete.
    pub fn destroy(self, driver: &Driver) {
        // SAFETY: both handles are live, and this value is their only owner.
        unsafe {
            driver.log_release("a graph", driver.destroy_exec(self.executable));
            driver.log_release("a graph", driver.destroy_graph(self.template));
        }
    }
}
