//! Deferred launches that will be issued together.

use std::hash::Hasher;
use std::ops::Range;
use std::sync::{Arc, Weak};

use rustc_hash::FxHasher;
use twinlane_backend::Address;

use super::edges::LaunchSet;
use super::node_type::{NodeType, Reach};
use super::reused_list::ReusedList;
use crate::capture::is_overlappable;
use crate::command::{Function, LaunchList};
use crate::device::Device;
use crate::memory::{Operand, Resource};
use crate::track::{Access, RangeAccess};

/// Memory that a launch writes, which must read as an error if the launch is never issued.
pub(super) struct Output {
    /// The launch's index in its segment.
    pub launch: usize,
    /// Weak, so that a dropped buffer's memory can be reused at once.
    pub resource: Weak<Resource>,
    /// An import is kept, since another import may go on using its memory.
    import: Option<Arc<Resource>>,
    pub range: Range<Address>,
    pub access: Access,
}

impl Output {
    fn is_import(&self) -> bool {
        self.import.is_some()
    }

    /// Whether equal addresses of the two outputs hold the same data, and are not a block that has been reused.
    pub fn has_owner_of(&self, other: &Self) -> bool {
        self.resource.ptr_eq(&other.resource) || (self.is_import() && other.is_import())
    }
}

/// An allocation that the simulator overwrites before one of the launches.
pub(super) struct Poison {
    pub before_launch: usize,
    pub range: Range<Address>,
}

/// `launches`, `functions` and `types` have an entry for each launch.
#[derive(Default)]
pub(super) struct CommandSegment {
    pub launches: LaunchList,
    pub functions: ReusedList<Arc<Function>>,
    pub types: Vec<NodeType>,
    /// The launches that stand in for copies, fills and uploads.
    pub transfers: LaunchSet,
    pub outputs: ReusedList<Output>,
    /// Whether one of the outputs is an import.
    has_imports: bool,
    pub poisons: Vec<Poison>,
}

impl CommandSegment {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.types.len()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.types.is_empty() && self.poisons.is_empty()
    }

    /// Completes the launch that was last added to `launches`. `memory` and `accesses` describe the same operands.
    #[inline(always)]
    pub fn complete_launch(
        &mut self,
        device: &Device,
        function: &Arc<Function>,
        reach: Reach,
        memory: &[Operand<'_>],
        accesses: &[RangeAccess<'_>],
    ) -> NodeType {
        let launch = self.len();
        for (operand, RangeAccess { range, access, .. }) in memory.iter().zip(accesses) {
            if access.writes() && !range.is_empty() {
                let resource = operand.region.memory;
                self.has_imports |= resource.is_imported();
                self.outputs.push(Output {
                    launch,
                    resource: Arc::downgrade(resource),
                    import: resource.is_imported().then(|| resource.clone()),
                    range: range.clone(),
                    access: *access,
                });
            }
        }
        let is_overlappable = is_overlappable(device, function, self.launches.shape(launch));
        let node_type = NodeType::new(function, reach, is_overlappable, memory);
        self.functions.keep_or_push(|old| Arc::ptr_eq(old, function), || function.clone());
        self.types.push(node_type);
        node_type
    }

    /// Equal for segments that one graph can run.
    pub fn key(&self) -> u64 {
        let mut hasher = FxHasher::default();
        hasher.write_usize(self.len());
        for node_type in &self.types {
            hasher.write_u64(node_type.bits());
        }
        hasher.finish()
    }

    /// Call once the segment is issued. The queue may stay idle for long, and must not keep another library's memory meanwhile.
    pub fn release_imports(&mut self) {
        if std::mem::take(&mut self.has_imports) {
            self.outputs.drop_entries();
        }
    }

    pub fn clear(&mut self) {
        self.launches.clear();
        self.functions.clear();
        self.types.clear();
        self.transfers = 0;
        self.release_imports();
        self.outputs.clear();
        self.poisons.clear();
    }
}
