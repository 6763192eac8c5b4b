//! What a deferred launch must have in common with a graph's node to run as that node.

use std::sync::Arc;

use crate::command::Function;
use crate::memory::Operand;

/// How a launch can reach memory, apart from through the buffers that it is passed.
#[derive(Clone, Copy, Default)]
pub(super) struct Reach {
    pub is_barrier: bool,
    pub has_raw_addresses: bool,
}

/// What a graph's node fixes of a launch. A patch can change all else.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct NodeType(u64);

impl NodeType {
    const BARRIER: u64 = 1;
    const OVERLAPPABLE: u64 = 2;
    const OUTSIDE_WRITERS: u64 = 4;
    const ALIASES: u64 = 8;
    const RAW_ADDRESSES: u64 = 16;

    #[inline(always)]
    pub fn new(function: &Function, reach: Reach, is_overlappable: bool, memory: &[Operand<'_>]) -> Self {
        let flag = |flag: u64, is_set: bool| if is_set { flag } else { 0 };
        let has_outside_writers = memory
            .iter()
            .any(|operand| operand.access.is_unordered() || operand.region.memory.is_open_to_others());
        Self(
            function.id << 5
                | flag(Self::BARRIER, reach.is_barrier)
                | flag(Self::OVERLAPPABLE, is_overlappable)
                | flag(Self::OUTSIDE_WRITERS, has_outside_writers)
                | flag(Self::ALIASES, may_alias(memory))
                | flag(Self::RAW_ADDRESSES, reach.has_raw_addresses),
        )
    }

    /// The launch may reach memory that is not among its extents, so nothing runs beside it.
    pub fn is_barrier(self) -> bool {
        self.0 & Self::BARRIER != 0
    }

    /// The launch is small enough for programmatic dependent launch.
    pub fn is_overlappable(self) -> bool {
        self.0 & Self::OVERLAPPABLE != 0
    }

    /// Another process, library or stream may write the launch's memory, in an order that the tracker does not know.
    pub fn has_outside_writers(self) -> bool {
        self.0 & Self::OUTSIDE_WRITERS != 0
    }

    /// Two operands may be parts of one buffer, so that the kernel can reach one through its pointer to the other.
    pub fn has_aliases(self) -> bool {
        self.0 & Self::ALIASES != 0
    }

    pub fn has_raw_addresses(self) -> bool {
        self.0 & Self::RAW_ADDRESSES != 0
    }

    #[inline(always)]
    pub fn bits(self) -> u64 {
        self.0
    }
}

#[inline(always)]
fn may_alias(mut operands: &[Operand<'_>]) -> bool {
    /// Comparing every pair of more operands would take too long.
    const MAX_COMPARED: usize = 16;
    if operands.len() > MAX_COMPARED {
        return true;
    }
    while let [first, rest @ ..] = operands {
        if rest.iter().any(|other| Arc::ptr_eq(first.region.memory, other.region.memory)) {
            return true;
        }
        operands = rest;
    }
    false
}
