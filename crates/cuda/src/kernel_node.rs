//! Graphs that are built from a list of kernels, and patches of one kernel in an executable.

// These functions implement `Backend` methods, and share that trait's safety contract.
#![allow(unsafe_op_in_unsafe_fn)]

#[allow(dead_code)]
#[path = "generated/kernel_nodes.rs"]
mod table;

use std::ptr::null_mut;

use smallvec::SmallVec;
use twinlane_backend::{KernelNode, Launch, RawExec, RawGraph, RawNode, Result};
use twinlane_cuda_sys::driver::CUgraph;
use twinlane_loader::{ffi, further_table};

use self::table::{CUDA_KERNEL_NODE_PARAMS, KernelNodes};
use crate::call::{in_context, relaxed_capture};
use crate::device::Device;
use crate::edges;

pub(crate) unsafe fn build_graph(
    device: &Device,
    nodes: &[KernelNode<'_>],
    handles: &mut Vec<RawNode>,
) -> Result<Option<RawGraph>> {
    let Some(table) = table(device) else { return Ok(None) };
    let mut graph = null_mut();
    relaxed_capture!(device, cuGraphCreate = (table.cuGraphCreate)(&mut graph, 0)).check()?;
    match add_nodes(device, table, graph.cast(), nodes) {
        Ok(added) => {
            handles.extend(added);
            Ok(Some(RawGraph(graph as usize)))
        }
        Err(error) => {
            _ = relaxed_capture!(device, cuGraphDestroy(graph.cast()));
            Err(error)
        }
    }
}

unsafe fn add_nodes(
    device: &Device,
    table: &KernelNodes,
    graph: CUgraph,
    nodes: &[KernelNode<'_>],
) -> Result<Vec<RawNode>> {
    let add = table.cuGraphAddKernelNode_v2;
    let mut added = Vec::with_capacity(nodes.len());
    for node in nodes {
        let parents: SmallVec<[RawNode; 8]> =
            node.parents.iter().map(|&parent| added[parent as usize]).collect();
        // `cuGraphAddKernelNode` takes no edge data, so an overlapped kernel gets its edges afterwards.
        let plain_parents = if node.launch.overlap { &[] } else { &parents[..] };
        let mut handle = null_mut();
        relaxed_capture!(
            device,
            cuGraphAddKernelNode_v2 = add(
                &mut handle,
                graph.cast(),
                ffi::list(plain_parents),
                plain_parents.len(),
                &parameters(&node.launch)
            )
        )
        .check()?;
        if node.launch.overlap {
            edges::add_overlapped(device, graph, &parents, handle.cast())?;
        }
        added.push(RawNode(handle as usize));
    }
    Ok(added)
}

pub(crate) unsafe fn patch(
    device: &Device,
    exec: RawExec,
    node: RawNode,
    launch: &Launch<'_>,
) -> Result<bool> {
    let Some(table) = table(device) else { return Ok(false) };
    let set = table.cuGraphExecKernelNodeSetParams_v2;
    // Unlike a launch, a patch is never tried outside the device's context, where the driver can crash. A capture
    // allows the call in every mode.
    in_context!(
        device,
        cuGraphExecKernelNodeSetParams_v2 = set(exec.0 as _, node.0 as _, &parameters(launch))
    )
    .check()?;
    Ok(true)
}

#[inline]
fn parameters(launch: &Launch<'_>) -> CUDA_KERNEL_NODE_PARAMS {
    CUDA_KERNEL_NODE_PARAMS {
        func: launch.function.0 as _,
        gridDimX: launch.grid[0],
        gridDimY: launch.grid[1],
        gridDimZ: launch.grid[2],
        blockDimX: launch.block[0],
        blockDimY: launch.block[1],
        blockDimZ: launch.block[2],
        sharedMemBytes: launch.shared_memory,
        kernelParams: ffi::list(launch.values),
        ..Default::default()
    }
}

/// `None` if the driver lacks one of the functions.
#[inline]
fn table(device: &Device) -> Option<&'static KernelNodes> {
    further_table!(KernelNodes, device.driver.library).ok()
}
