//! Who touches which memory, in the words of messages.

use std::fmt;
use std::sync::Arc;

use twinlane_backend::Access;

/// What messages call an operation.
#[derive(Clone, Debug)]
pub(crate) struct Label {
    pub kind: &'static str,
    /// A kernel's name.
    pub name: Option<Arc<str>>,
    /// Its index in the graph that holds it.
    pub node: Option<usize>,
}

impl Label {
    pub fn new(kind: &'static str) -> Self {
        Self { kind, name: None, node: None }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind)?;
        self.name.iter().try_for_each(|name| write!(f, " `{name}`"))?;
        self.node.iter().try_for_each(|node| write!(f, " (graph node {node})"))
    }
}

/// Says what an access does, as in "writes 16 bytes at 0x1000".
pub(crate) fn describe(access: Access) -> String {
    let verb = if access.write { "writes" } else { "reads" };
    format!("{verb} {} bytes at {:#x}", access.bytes, access.address)
}

/// What a graph touches as a whole, and the races within it.
#[derive(Default)]
pub(crate) struct Footprint {
    /// Disjoint and ascending.
    pub accesses: Vec<Access>,
    /// For each access, a node that makes it.
    pub labels: Vec<Label>,
    /// Pairs of nodes that clash with no path between them, in words.
    pub races: Vec<String>,
    /// The later node of each such pair.
    pub overtakers: Vec<usize>,
}
