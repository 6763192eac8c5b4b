//! A graph's programmatic edges, across which a kernel starts before its parent ends.

// These functions are the bodies of `Backend` methods, and share that trait's safety contract.
#![allow(unsafe_op_in_unsafe_fn)]

use std::ptr::null_mut;

use smallvec::SmallVec;
use twinlane_backend::{KernelStart, RawGraph, RawNode, RawStream, Result, bail};
use twinlane_cuda_sys::driver::*;
use twinlane_loader::ffi;

use crate::call::{in_context, relaxed_capture};
use crate::device::Device;
use crate::graph::capture_state;

/// The child starts once the parent has ended.
const PLAIN: CUgraphEdgeData = CUgraphEdgeData { from_port: 0, to_port: 0, type_: 0, reserved: [0; 5] };
/// The child starts once every block of the parent has run `griddepcontrol.launch_dependents`.
const TRIGGERED: CUgraphEdgeData = CUgraphEdgeData {
    from_port: CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8,
    type_: CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC as u8,
    ..PLAIN
};
/// The child starts once every block of the parent has started.
const LAUNCH_ORDER: CUgraphEdgeData =
    CUgraphEdgeData { from_port: CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER as u8, ..TRIGGERED };

struct Edge {
    from: CUgraphNode,
    data: CUgraphEdgeData,
    /// The index among all the edges into the same node.
    position: usize,
}

/// Adds the edges into an overlapped kernel of a graph that is built without a capture.
pub(crate) unsafe fn add_overlapped(
    device: &Device,
    graph: CUgraph,
    parents: &[RawNode],
    to: CUgraphNode,
) -> Result<()> {
    let Some(add) = device.driver.cuGraphAddDependencies_v2 else {
        bail!(Unsupported, "this CUDA driver has no programmatic edges");
    };
    for parent in parents {
        let from = parent.0 as CUgraphNode;
        relaxed_capture!(device, cuGraphAddDependencies_v2 = add(graph, &from, &to, &TRIGGERED, 1))
            .check()?;
    }
    Ok(())
}

/// Gives the capture's next kernel a triggered edge from each node of the tail.
pub(crate) unsafe fn overlap_tail(device: &Device, stream: RawStream) -> Result<()> {
    let Some(update) = device.driver.cuStreamUpdateCaptureDependencies_v2 else { return Ok(()) };
    let mut tail = SmallVec::<[RawNode; 8]>::new();
    capture_state(device, stream, &mut tail)?;
    let data = SmallVec::<[_; 8]>::from_elem(TRIGGERED, tail.len());
    let replace = CU_STREAM_SET_CAPTURE_DEPENDENCIES;
    in_context!(
        device,
        cuStreamUpdateCaptureDependencies_v2 =
            update(stream.0 as _, ffi::list(&tail), data.as_ptr(), tail.len(), replace)
    )
    .check()
}

pub(crate) unsafe fn set_kernel_start(
    device: &Device,
    stream: RawStream,
    nodes: &[RawNode],
    start: KernelStart,
) -> Result<()> {
    let data = match start {
        KernelStart::AfterStart => LAUNCH_ORDER,
        KernelStart::AfterEnd => PLAIN,
    };
    let graph = capture_state(device, stream, &mut Vec::new())?;
    for node in nodes {
        let node = node.0 as CUgraphNode;
        set_edges_into(device, graph, node, data)?;
        let Some(child) = child_graph(device, node)? else { continue };
        for (graph, node) in all_nodes(device, child)? {
            set_edges_into(device, graph, node, data)?;
        }
    }
    Ok(())
}

/// Where the programmatic edges are, in a template and in the graphs inside it: the index of each edge's node, and
/// the edge's index in that node.
pub(crate) unsafe fn programmatic_positions(device: &Device, template: RawGraph) -> Result<Vec<[usize; 2]>> {
    let mut positions = Vec::new();
    for (index, (_, node)) in all_nodes(device, template.0 as _)?.into_iter().enumerate() {
        positions.extend(programmatic_edges(device, node)?.iter().map(|edge| [index, edge.position]));
    }
    Ok(positions)
}

/// Gives other data to the programmatic edges into a node. The driver cannot change an edge in place.
unsafe fn set_edges_into(
    device: &Device,
    graph: CUgraph,
    to: CUgraphNode,
    data: CUgraphEdgeData,
) -> Result<()> {
    let Driver { cuGraphRemoveDependencies_v2: Some(remove), cuGraphAddDependencies_v2: Some(add), .. } =
        *device.driver
    else {
        return Ok(());
    };
    for edge in programmatic_edges(device, to)? {
        relaxed_capture!(
            device,
            cuGraphRemoveDependencies_v2 = remove(graph, &edge.from, &to, &edge.data, 1)
        )
        .check()?;
        relaxed_capture!(device, cuGraphAddDependencies_v2 = add(graph, &edge.from, &to, &data, 1))
            .check()?;
    }
    Ok(())
}

/// The programmatic edges into a node.
///
/// `cuGraphGetEdges` would list a whole graph's edges in one call, but takes time in the square of their number.
unsafe fn programmatic_edges(device: &Device, node: CUgraphNode) -> Result<Vec<Edge>> {
    let Some(get) = device.driver.cuGraphNodeGetDependencies_v2 else { return Ok(Vec::new()) };
    let mut count = 0;
    in_context!(device, cuGraphNodeGetDependencies_v2 = get(node, null_mut(), null_mut(), &mut count))
        .check()?;
    if count == 0 {
        return Ok(Vec::new());
    }
    let mut from = vec![null_mut(); count];
    let mut data = vec![PLAIN; count];
    in_context!(
        device,
        cuGraphNodeGetDependencies_v2 = get(node, from.as_mut_ptr(), data.as_mut_ptr(), &mut count)
    )
    .check()?;
    let edge = |position: usize| Edge { from: from[position], data: data[position], position };
    Ok((0..data.len()).map(edge).filter(|edge| edge.data.type_ != PLAIN.type_).collect())
}

/// The nodes of a graph and of the graphs inside it at any depth, each paired with the graph that holds it.
unsafe fn all_nodes(device: &Device, root: CUgraph) -> Result<Vec<(CUgraph, CUgraphNode)>> {
    let mut all = Vec::new();
    let mut unvisited = vec![root];
    while let Some(graph) = unvisited.pop() {
        for node in nodes(device, graph)? {
            all.push((graph, node));
            unvisited.extend(child_graph(device, node)?);
        }
    }
    Ok(all)
}

unsafe fn nodes(device: &Device, graph: CUgraph) -> Result<Vec<CUgraphNode>> {
    let mut count = 0;
    in_context!(device, cuGraphGetNodes(graph, null_mut(), &mut count)).check()?;
    let mut nodes = vec![null_mut(); count];
    if count > 0 {
        in_context!(device, cuGraphGetNodes(graph, nodes.as_mut_ptr(), &mut count)).check()?;
    }
    Ok(nodes)
}

/// The graph that a node owns, if the node is a child graph.
unsafe fn child_graph(device: &Device, node: CUgraphNode) -> Result<Option<CUgraph>> {
    let mut kind = CU_GRAPH_NODE_TYPE_EMPTY;
    in_context!(device, cuGraphNodeGetType(node, &mut kind)).check()?;
    if kind != CU_GRAPH_NODE_TYPE_GRAPH {
        return Ok(None);
    }
    let mut child = null_mut();
    in_context!(device, cuGraphChildGraphNodeGetGraph(node, &mut child)).check()?;
    Ok(Some(child))
}
