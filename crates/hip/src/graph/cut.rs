//! Reading a template's edges, and making chains of it.

use std::collections::HashMap;
use std::ptr::null_mut;

use twinlane_backend::{RawNode, Result};
use twinlane_hip_sys::runtime::*;
use twinlane_loader::ffi;

use super::plan::{Piece, plan};
use crate::call::{aside, queue, release};
use crate::device::Device;

/// A template's nodes, each after its predecessors.
pub(super) struct Topology {
    pub nodes: Vec<RawNode>,
    pub parents: Vec<Vec<usize>>,
}

impl Topology {
    pub unsafe fn of(device: &Device, graph: hipGraph_t) -> Result<Self> {
        let (mut node_count, mut edge_count) = (0, 0);
        queue!(device, hipGraphGetNodes(graph, null_mut(), &mut node_count)).check()?;
        queue!(device, hipGraphGetEdges(graph, null_mut(), null_mut(), &mut edge_count)).check()?;
        let [mut nodes, mut from, mut to] =
            [node_count, edge_count, edge_count].map(|count| vec![RawNode(0); count]);
        if node_count > 0 {
            queue!(device, hipGraphGetNodes(graph, nodes.as_mut_ptr().cast(), &mut node_count)).check()?;
        }
        if edge_count > 0 {
            let (from, to) = (from.as_mut_ptr().cast(), to.as_mut_ptr().cast());
            queue!(device, hipGraphGetEdges(graph, from, to, &mut edge_count)).check()?;
        }
        Ok(Self::sort(&nodes, from.into_iter().zip(to)))
    }

    /// Breadth first, with ties in the order given, so that like captures get like numbers.
    fn sort(given: &[RawNode], edges: impl Iterator<Item = (RawNode, RawNode)>) -> Self {
        let positions: HashMap<RawNode, usize> = given.iter().copied().zip(0..).collect();
        let mut edges: Vec<_> = edges.map(|(from, to)| (positions[&from], positions[&to])).collect();
        edges.sort_unstable();
        let (mut degrees, mut parents) = (vec![0; given.len()], vec![Vec::new(); given.len()]);
        edges.iter().for_each(|edge| degrees[edge.1] += 1);
        let mut order: Vec<usize> = (0..given.len()).filter(|&node| degrees[node] == 0).collect();
        let mut number = 0;
        while let Some(&node) = order.get(number) {
            let onward = &edges[edges.partition_point(|edge| edge.0 < node)..];
            for &(_, child) in onward.iter().take_while(|edge| edge.0 == node) {
                parents[child].push(number);
                if parents[child].len() == degrees[child] {
                    order.push(child);
                }
            }
            number += 1;
        }
        Self {
            nodes: order.iter().map(|&node| given[node]).collect(),
            parents: order.iter().map(|&node| std::mem::take(&mut parents[node])).collect(),
        }
    }

    fn is_chain(&self) -> bool {
        (1..self.nodes.len()).all(|node| self.parents[node] == [node - 1])
    }

    /// Replaces the edges of its template with those of one chain through `order`.
    unsafe fn straighten(&self, device: &Device, graph: hipGraph_t, order: &[usize]) -> Result<()> {
        let edges = self.parents.iter().zip(&self.nodes);
        let (from, to): (Vec<_>, Vec<_>) =
            edges.flat_map(|(parents, &to)| parents.iter().map(move |&from| (self.nodes[from], to))).unzip();
        aside!(device, hipGraphRemoveDependencies(graph, ffi::list(&from), ffi::list(&to), from.len()))
            .check()?;
        let chain: Vec<_> = order.iter().map(|&node| self.nodes[node]).collect();
        let (from, to) = (ffi::list(&chain), ffi::list(&chain[1..]));
        aside!(device, hipGraphAddDependencies(graph, from, to, chain.len() - 1)).check()
    }
}

/// A template, which is destroyed with this if it is a copy.
pub(super) struct Chain<'a> {
    pub graph: hipGraph_t,
    owner: Option<&'a Device>,
}

impl<'a> Chain<'a> {
    unsafe fn copy_of(device: &'a Device, graph: hipGraph_t) -> Result<Option<Self>> {
        let mut copy = null_mut();
        let status = aside!(device, hipGraphClone(&mut copy, graph));
        // A foreign library has captured an allocation.
        if status.code == hipErrorNotSupported {
            return Ok(None);
        }
        status.check().map(|()| Some(Self { graph: copy, owner: Some(device) }))
    }

    /// Cuts the chain into those of `pieces`. Halving copies each node only a few times.
    unsafe fn divide(self, device: &'a Device, pieces: &[Piece], chains: &mut Vec<Self>) -> Result<()> {
        let (front, back) = pieces.split_at(pieces.len() / 2);
        if front.is_empty() {
            chains.push(self);
            return Ok(());
        }
        let mut rest = null_mut();
        aside!(device, hipGraphClone(&mut rest, self.graph)).check()?;
        let rest = Self { graph: rest, owner: Some(device) };
        let middle = front.iter().map(|piece| piece.nodes.len()).sum();
        let [ours, theirs] = [&self, &rest].map(|chain| Topology::of(device, chain.graph));
        for node in ours?.nodes[middle..].iter().chain(&theirs?.nodes[..middle]) {
            aside!(device, hipGraphDestroyNode(node.0 as _)).check()?;
        }
        self.divide(device, front, chains)?;
        rest.divide(device, back, chains)
    }
}

impl Drop for Chain<'_> {
    fn drop(&mut self) {
        if let Some(device) = self.owner {
            // SAFETY: the copy is ours alone.
            let _: Result<()> = unsafe { release!(device, hipGraphDestroy(self.graph)) };
        }
    }
}

/// The pieces of a template, and a chain for each. With `whole` there is only one.
pub(super) unsafe fn cut(
    device: &Device,
    graph: hipGraph_t,
    whole: bool,
) -> Result<(Vec<Piece>, Vec<Chain<'_>>)> {
    let (mut topology, mut chain) = (Topology::of(device, graph)?, Chain { graph, owner: None });
    let mut pieces = vec![Piece { lane: 0, nodes: (0..topology.nodes.len()).collect(), waits: Vec::new() }];
    if topology.is_chain() {
        return Ok((pieces, vec![chain]));
    }
    // One that cannot be copied becomes a chain itself.
    if let Some(copy) = Chain::copy_of(device, graph)? {
        (topology, chain) = (Topology::of(device, copy.graph)?, copy);
        if !whole {
            pieces = plan(&topology.parents);
        }
    }
    let order: Vec<usize> = pieces.iter().flat_map(|piece| &piece.nodes).copied().collect();
    topology.straighten(device, chain.graph, &order)?;
    let mut chains = Vec::new();
    chain.divide(device, &pieces, &mut chains)?;
    Ok((pieces, chains))
}
