//! Executables: one of the runtime's for each piece of a template.

use std::ptr::null_mut;
use std::sync::Arc;

use parking_lot::Mutex;
use twinlane_backend::{Backend, RawEvent, RawExec, RawGraph, RawStream, Result};
use twinlane_hip_sys::runtime::*;

use super::cut::{Topology, cut};
use super::plan::Piece;
use crate::call::{aside, queue, release};
use crate::device::{Device, ExecRelease};
use crate::exit::exiting;

/// What a [`RawExec`] names. That is the handle of its first piece.
pub(crate) struct Executable {
    pieces: Vec<Piece>,
    execs: Vec<RawExec>,
    /// Under [`ExecRelease::AtOnce`], an event after each launch that may be unfinished.
    launches: Mutex<Vec<RawEvent>>,
}

fn find(device: &Device, exec: RawExec) -> Arc<Executable> {
    device.executables.lock()[&exec].clone()
}

pub(crate) unsafe fn instantiate(device: &Device, graph: RawGraph, auto_free: bool) -> Result<RawExec> {
    let (pieces, chains) = cut(device, graph.0 as _, false)?;
    let mut execs = Vec::new();
    for chain in chains {
        let flags = if auto_free && execs.is_empty() { hipGraphInstantiateFlagAutoFreeOnLaunch } else { 0 };
        let mut exec = null_mut();
        aside!(device, hipGraphInstantiateWithFlags(&mut exec, chain.graph, flags.into()))
            .check()
            .inspect_err(|_| _ = destroy_all(device, &execs))?;
        execs.push(RawExec(exec as usize));
    }
    let name = execs[0];
    device
        .executables
        .lock()
        .insert(name, Arc::new(Executable { pieces, execs, launches: Mutex::default() }));
    Ok(name)
}

pub(crate) unsafe fn update(device: &Device, exec: RawExec, graph: RawGraph) -> Result<bool> {
    // The runtime compares nothing of child graphs, and reads out of bounds if the new one is larger. And a launch
    // that is already queued would call a host node's new function.
    for node in Topology::of(device, graph.0 as _)?.nodes {
        let mut kind = hipGraphNodeTypeEmpty;
        queue!(device, hipGraphNodeGetType(node.0 as _, &mut kind)).check()?;
        if kind == hipGraphNodeTypeGraph || kind == hipGraphNodeTypeHost {
            return Ok(false);
        }
    }
    let (known, (pieces, chains)) = (find(device, exec), cut(device, graph.0 as _, false)?);
    if known.pieces != pieces {
        return Ok(false);
    }
    for (exec, chain) in known.execs.iter().zip(chains) {
        let status = aside!(device, hipGraphExecUpdate(exec.0 as _, chain.graph, &mut null_mut(), &mut 0));
        if status.code == hipErrorGraphExecUpdateFailure {
            return Ok(false);
        }
        status.check()?;
    }
    Ok(true)
}

pub(crate) unsafe fn launch(device: &Device, exec: RawExec, stream: RawStream) -> Result<()> {
    let known = find(device, exec);
    device.crews.run(device, stream, &known.pieces, |piece, lane| {
        queue!(device, hipGraphLaunch(known.execs[piece].0 as _, lane.0 as _)).check()
    })?;
    if device.exec_release == ExecRelease::AtOnce {
        let (event, mut launches) = (marker(device, stream)?, known.launches.lock());
        let done = launches.iter().take_while(|&&launch| device.query_event(launch).unwrap_or(true)).count();
        launches.push(event);
        launches.drain(..done).try_for_each(|launch| device.destroy_event(launch))?;
    }
    Ok(())
}

pub(crate) unsafe fn destroy(device: &Device, exec: RawExec) -> Result<()> {
    let Some(known) = device.executables.lock().remove(&exec) else { return Ok(()) };
    for launch in known.launches.lock().drain(..) {
        release!(device, hipEventSynchronize(launch.0 as _))?;
        device.destroy_event(launch)?;
    }
    destroy_all(device, &known.execs)
}

unsafe fn destroy_all(device: &Device, execs: &[RawExec]) -> Result<()> {
    execs.iter().try_for_each(|exec| release!(device, hipGraphExecDestroy(exec.0 as _)))
}

/// Readies a stream for being destroyed. Under [`ExecRelease::AtSynchronize`] the next device synchronize would
/// follow the table's pointer into the freed stream. Waiting for an event empties the table, and spares captures.
pub(crate) unsafe fn forget_stream(device: &Device, stream: RawStream) {
    if device.exec_release == ExecRelease::AtSynchronize
        && !exiting()
        && let Ok(event) = marker(device, stream)
    {
        // A lost device fails these, and the stream must be destroyed all the same.
        let _ = device.synchronize_event(event);
        let _ = device.destroy_event(event);
    }
}

/// A new event, recorded after a stream's work.
unsafe fn marker(device: &Device, stream: RawStream) -> Result<RawEvent> {
    let event = device.create_event(false)?;
    device.record_event(event, stream).map(|()| event).inspect_err(|_| _ = device.destroy_event(event))
}
