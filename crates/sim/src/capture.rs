//! Captures, which end in immutable graphs.

use std::collections::BTreeSet;
use std::thread::{self, ThreadId};

use twinlane_backend::{RawNode, Result, error};

use crate::check::footprint;
use crate::op::{Graph, Node, Op, Retained, Work};
use crate::table::new_handle;

pub(crate) struct Capture {
    pub thread: ThreadId,
    pub retained: Vec<Retained>,
    nodes: Vec<Node>,
    /// Each node's serial number. They ascend.
    serials: Vec<usize>,
    tail: Vec<usize>,
}

impl Capture {
    pub fn new() -> Self {
        let thread = thread::current().id();
        Self { thread, retained: Vec::new(), nodes: Vec::new(), serials: Vec::new(), tail: Vec::new() }
    }

    pub fn push(&mut self, mut op: Op) {
        op.label.node = Some(self.nodes.len());
        let after = std::mem::replace(&mut self.tail, vec![self.nodes.len()]);
        self.nodes.push(Node { op, after });
        self.serials.push(new_handle());
    }

    pub fn tail(&self) -> impl Iterator<Item = RawNode> {
        // A driver's handles are addresses, which come in no order.
        self.tail.iter().map(|&node| RawNode(self.serials[node].reverse_bits()))
    }

    pub fn set_tail(&mut self, nodes: &[RawNode]) -> Result<()> {
        let index = |node: &RawNode| {
            let found = self.serials.binary_search(&node.0.reverse_bits());
            found.map_err(|_| error!(InvalidArgument, "node {} is not of this capture", node.0))
        };
        let tail = nodes.iter().map(index).collect::<Result<Vec<_>>>()?;
        // Both vendors refuse a node that has the same dependency twice.
        if BTreeSet::from_iter(&tail).len() < tail.len() {
            return Err(error!(InvalidArgument, "a capture's tail names the same node twice"));
        }
        self.tail = tail;
        Ok(())
    }

    pub fn finish(self, find_races: bool) -> Graph {
        let mut modules = BTreeSet::new();
        for node in &self.nodes {
            match &node.op.work {
                Work::Kernel(call) => modules.extend([call.module]),
                Work::Graph(child) => modules.extend(&child.modules),
                _ => {}
            }
        }
        let steps: Vec<_> = self.nodes.iter().map(|node| (&node.op, &node.after[..])).collect();
        Graph {
            footprint: footprint(&steps, find_races),
            meets_peers: self.nodes.iter().any(|node| node.op.meets_peers()),
            modules,
            nodes: self.nodes,
            _retained: self.retained,
        }
    }
}
