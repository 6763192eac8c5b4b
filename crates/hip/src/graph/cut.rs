//! Making chains of a template.

use std::ptr::null_mut;

use twinlane_backend::Result;
use twinlane_hip_sys::runtime::*;
use twinlane_loader::ffi;

use super::plan::{Piece, plan};
use super::topology::{Size, Topology, child};
use crate::call::{aside, release};
use crate::device::Device;

/// With one more, HIP 7.2 takes a chain for a complex graph, and crashes launching it.
const MOST_CHILDREN: usize = 7;

/// A template whose nodes run in the order of their capture. The runtime would spread any other over streams.
pub(super) struct Chain<'a> {
    device: &'a Device,
    pub graph: hipGraph_t,
    /// It is destroyed with this.
    is_copy: bool,
}

impl<'a> Chain<'a> {
    /// `None` if a foreign library has captured an allocation.
    unsafe fn copy(&self) -> Result<Option<Self>> {
        let mut graph = null_mut();
        let status = aside!(self.device, hipGraphClone(&mut graph, self.graph));
        if status.code == hipErrorNotSupported {
            return Ok(None);
        }
        status.check().map(|()| Some(Self { device: self.device, graph, is_copy: true }))
    }

    /// Cuts it into chains of these lengths, unless it cannot be copied. Halving copies each node only a few times.
    unsafe fn divide(self, lengths: &[usize]) -> Result<Vec<Self>> {
        let (front, back) = lengths.split_at(lengths.len() / 2);
        let Some(second) = (if front.is_empty() { None } else { self.copy()? }) else {
            return Ok(vec![self]);
        };
        let first = if self.is_copy { self } else { self.copy()?.unwrap_or(self) };
        let [ours, theirs] = [&first, &second].map(|chain| Topology::of(chain.device, chain.graph));
        let middle = front.iter().sum();
        for node in ours?.nodes[middle..].iter().chain(&theirs?.nodes[..middle]) {
            aside!(first.device, hipGraphDestroyNode(node.0 as _)).check()?;
        }
        let mut chains = first.divide(front)?;
        chains.append(&mut second.divide(back)?);
        Ok(chains)
    }

    /// Calls `take` with each of a row of templates that together are this, and have few graphs inside them.
    pub unsafe fn unfold(self, take: &mut dyn FnMut(hipGraph_t, Size) -> Result<()>) -> Result<()> {
        let (device, size) = (self.device, Size::of(self.device, self.graph)?);
        if size.children <= MOST_CHILDREN {
            return take(self.graph, size);
        }
        let nodes = Topology::of(device, self.graph)?.nodes;
        if let [only] = nodes[..]
            && let Some(graph) = child(device, only)?
        {
            return Self { device, graph, is_copy: false }.unfold(take);
        }
        let mut runs = Vec::<(usize, usize)>::new();
        for node in nodes {
            let children = Size::of_node(device, node)?.children;
            match runs.last_mut() {
                Some(run) if run.1 + children <= MOST_CHILDREN => *run = (run.0 + 1, run.1 + children),
                _ => runs.push((1, children)),
            }
        }
        match self.divide(&runs.into_iter().map(|run| run.0).collect::<Vec<_>>())? {
            whole if whole.len() == 1 => take(whole[0].graph, size),
            parts => parts.into_iter().try_for_each(|part| part.unfold(take)),
        }
    }
}

impl Drop for Chain<'_> {
    fn drop(&mut self) {
        if self.is_copy {
            // SAFETY: the copy is ours alone.
            let _: Result<()> = unsafe { release!(self.device, hipGraphDestroy(self.graph)) };
        }
    }
}

/// The pieces of a template, and a chain for each. With `whole` there is only one.
pub(super) unsafe fn cut(
    device: &Device,
    graph: hipGraph_t,
    whole: bool,
) -> Result<(Vec<Piece>, Vec<Chain<'_>>)> {
    let (topology, template) = (Topology::of(device, graph)?, Chain { device, graph, is_copy: false });
    let mut pieces = vec![Piece { lane: 0, nodes: (0..topology.nodes.len()).collect(), waits: Vec::new() }];
    if topology.is_chain() {
        return Ok((pieces, vec![template]));
    }
    // One that cannot be copied becomes a chain itself.
    let chain = template.copy()?.unwrap_or(template);
    let Topology { nodes, parents } = Topology::take(device, chain.graph)?;
    if chain.is_copy && !whole {
        pieces = plan(&parents);
    }
    let order: Vec<_> = pieces.iter().flat_map(|piece| &piece.nodes).map(|&node| nodes[node]).collect();
    let (from, to) = (ffi::list(&order), ffi::list(&order[1..]));
    aside!(device, hipGraphAddDependencies(chain.graph, from, to, order.len() - 1)).check()?;
    let chains = chain.divide(&pieces.iter().map(|piece| piece.nodes.len()).collect::<Vec<_>>())?;
    Ok((pieces, chains))
}
