//! Capture, instantiation and replay.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;

use twinlane_backend::{KernelNode, Launch, RawExec, RawGraph, RawNode, RawStream, Result, bail, error};

use super::Device;
use crate::capture::{Capture, node_index};
use crate::op::{Op, Work};
use crate::state::{Exec, State};

impl Device {
    pub(super) fn open_capture(&self, stream: RawStream) -> Result<()> {
        let state = &mut *self.lock()?;
        if stream.0 == 0 {
            bail!(Capture, "the null stream cannot be captured");
        }
        let handle = self.eager_stream(state, stream, "beginning another capture on its stream")?;
        let stream = state.streams.get(self.context, handle)?;
        // On HIP 6, a query of an event recorded on the stream, by any thread, would fail the capture.
        if stream.had_event {
            bail!(Capture, "stream {handle} has had an event recorded on it; capture on a stream of its own");
        }
        stream.capture = Some(Capture::new());
        Ok(())
    }

    pub(super) fn capture<'a>(&self, state: &'a mut State, stream: RawStream) -> Result<&'a mut Capture> {
        let handle = self.stream(state, stream)?;
        let capture = state.streams.get(self.context, handle)?.capture.as_mut();
        capture.ok_or_else(|| error!(Capture, "stream {handle} is not capturing"))
    }

    pub(super) fn close_capture(&self, handle: RawStream) -> Result<RawGraph> {
        let mut state = self.machine.lock();
        let not_lost = state.check_not_lost(self.context);
        let stream = state.streams.get(self.context, handle.0)?;
        if stream.capture.as_ref().is_some_and(|capture| capture.thread != thread::current().id()) {
            return Err(stream.invalidate("ending it from another thread"));
        }
        let capture = stream.capture.take();
        let invalid = stream.invalid.clone();
        drop(state);
        not_lost?;
        if let Some(error) = invalid {
            return Err(error);
        }
        let capture = capture.ok_or_else(|| error!(Capture, "stream {} is not capturing", handle.0))?;
        let template = capture.finish(self.finds_races());
        Ok(RawGraph(self.machine.lock().graphs.insert(self.context, template)))
    }

    /// # Safety
    ///
    /// Each launch's values are readable for their sizes.
    pub(super) unsafe fn build(
        &self,
        nodes: &[KernelNode<'_>],
        handles: &mut Vec<RawNode>,
    ) -> Result<RawGraph> {
        let mut state = self.lock()?;
        // A `Capture` that belongs to no stream only collects the nodes.
        let mut collected = Capture::new();
        let mut added = Vec::with_capacity(nodes.len());
        for node in nodes {
            let parents: Option<Vec<_>> =
                node.parents.iter().map(|&parent| added.get(parent as usize).copied()).collect();
            let Some(parents) = parents else {
                bail!(InvalidArgument, "node {} depends on a node that is not earlier", added.len());
            };
            collected.set_tail(&parents)?;
            // SAFETY: the caller's promise.
            let op = unsafe { self.kernel_op(&mut state, &node.launch) }?;
            self.check_peer_access(&mut state, &op)?;
            collected.push(op);
            added.extend(collected.tail());
        }
        handles.extend(added);
        Ok(RawGraph(state.graphs.insert(self.context, collected.finish(self.finds_races()))))
    }

    /// # Safety
    ///
    /// The launch's values are readable for their sizes.
    pub(super) unsafe fn patch(&self, handle: RawExec, node: RawNode, launch: &Launch<'_>) -> Result<()> {
        let state = &mut *self.lock()?;
        // SAFETY: the caller's promise.
        let mut op = unsafe { self.kernel_op(state, launch) }?;
        self.check_peer_access(state, &op)?;
        let exec = state.execs.get(self.context, handle.0)?;
        let index = node_index(&state.graphs.get(self.context, exec.template)?.serials, node)?;
        let old = &exec.graph.nodes[index].op;
        if !matches!(&old.work, Work::Kernel(call) if call.function == launch.function) {
            bail!(InvalidArgument, "{} cannot be patched with {}", old.label, op.label);
        }
        // A node stays as cooperative as it was captured.
        if let (Work::Kernel(old), Work::Kernel(new)) = (&old.work, &mut op.work) {
            new.is_cooperative = old.is_cooperative;
        }
        op.label.node = Some(index);
        exec.patches.insert(index, Arc::new(op));
        Ok(())
    }

    pub(super) fn add_exec(&self, template: RawGraph) -> Result<RawExec> {
        let mut state = self.lock()?;
        let exec = Exec {
            graph: state.graphs.get(self.context, template.0)?.graph.clone(),
            template: template.0,
            patches: BTreeMap::new(),
            update_failed: false,
            last_launch: None,
        };
        Ok(RawExec(state.execs.insert(self.context, exec)))
    }

    /// Whether to look for races within a graph: the checker reports them, and the delaying scheduler provokes them.
    pub(super) fn finds_races(&self) -> bool {
        self.machine.config.check_races || self.machine.config.delay_seed.is_some()
    }

    pub(super) fn update(&self, exec: RawExec, graph: RawGraph) -> Result<bool> {
        let mut state = self.lock()?;
        let new = state.graphs.get(self.context, graph.0)?.graph.clone();
        let exec = state.execs.get(self.context, exec.0)?;
        let updated = if exec.update_failed { None } else { exec.graph.updated(&new, self.finds_races()) };
        let Some(updated) = updated else {
            exec.update_failed = true;
            return Ok(false);
        };
        exec.patches.clear();
        let _old = std::mem::replace(&mut exec.graph, updated);
        // The old graph may hold the last reference to a retained object, whose destructor must run without the lock.
        drop(state);
        Ok(true)
    }

    pub(super) fn replay(&self, handle: RawExec, raw_stream: RawStream) -> Result<()> {
        let state = &mut *self.lock_to_queue()?;
        let stream = self.eager_stream(state, raw_stream, "launching a graph on its stream")?;
        let exec = state.execs.get(self.context, handle.0)?;
        if exec.update_failed {
            bail!(
                InvalidArgument,
                "an executable graph whose update failed cannot be launched; instantiate again"
            );
        }
        if !exec.patches.is_empty() {
            exec.graph = Arc::new(exec.graph.patched(&std::mem::take(&mut exec.patches), self.finds_races()));
        }
        let graph = exec.graph.clone();
        let previous = exec.last_launch.clone();
        if let Some(module) = graph.modules.iter().find(|&&module| !state.modules.contains(module)) {
            let cause =
                error!(DeviceLost, "a graph launches a kernel of module {module}, which was unloaded");
            return Err(self.fault(state, &cause));
        }
        // Launches of one executable run in order, even on different streams.
        if let Some(previous) = previous.filter(|previous| previous.position.stream != stream) {
            state.stream_waits(self.context, stream, &previous);
        }
        self.submit_locked(state, raw_stream, Op::graph(graph))?;
        state.execs.get(self.context, handle.0)?.last_launch = Some(state.sync_point(stream));
        Ok(())
    }

    pub(super) fn remove_exec(&self, exec: RawExec) -> Result<()> {
        let mut state = self.machine.lock();
        let exec = state.execs.remove(self.context, exec.0)?;
        if self.machine.config.rocm_6_2 && exec.last_launch.is_some() {
            state.contexts[self.context].unreleased.push(exec.graph.clone());
        }
        drop(state);
        Ok(())
    }
}
