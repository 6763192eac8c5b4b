//! Ranges of allocations, and how operations use them.

use std::ops::Range;
use std::sync::Arc;

use twinlane_backend::{Address, Result};

use super::allocation::Allocation;
use crate::order::{Mode, Touch};

/// A range of an allocation.
#[derive(Clone, Copy)]
pub(crate) struct Region<'a> {
    pub(crate) memory: &'a Arc<Allocation>,
    pub(crate) offset: u64,
    pub(crate) bytes: usize,
}

impl<'a> Region<'a> {
    #[inline]
    pub(crate) fn first(memory: &'a Arc<Allocation>, bytes: usize) -> Self {
        Self { memory, offset: 0, bytes }
    }

    /// All of a resource.
    #[inline]
    pub(crate) fn resource(memory: &'a Arc<Allocation>) -> Self {
        Self::first(memory, usize::MAX)
    }

    #[inline]
    pub(crate) fn part(self, start: usize, bytes: usize) -> Self {
        Self { offset: self.offset + start as u64, bytes, ..self }
    }

    #[inline]
    pub(crate) fn used(self, mode: Mode) -> Use<'a> {
        Use { region: self, mode }
    }

    /// Where it starts, among the regions that share its record. No tenant is placed for that.
    #[inline]
    pub(crate) fn start(self) -> u64 {
        self.memory.address() + self.offset
    }

    /// Whether the two have a byte in common. Imports can, though they are different allocations.
    #[inline]
    pub(crate) fn overlaps(self, other: Region<'_>) -> bool {
        let end = |region: Region<'_>| region.start() + region.bytes as u64;
        std::ptr::eq(self.memory.record(), other.memory.record())
            && self.start().max(other.start()) < end(self).min(end(other))
    }

    /// Its address, which from now on does not change.
    pub(crate) fn address(self) -> Result<Address> {
        Ok(self.used(Mode::Read).place()?.range.start)
    }
}

/// An operation's operand.
#[derive(Clone, Copy)]
pub(crate) struct Use<'a> {
    pub region: Region<'a>,
    pub mode: Mode,
}

impl<'a> Use<'a> {
    /// Its use of its allocation's own record. Not for a tenant or an import, whose uses are kept elsewhere.
    #[inline(always)]
    pub fn own_touch(&self) -> Touch<'a> {
        let (record, start) = (self.region.memory.own_record(), self.region.start());
        Touch { record, range: start..start + self.region.bytes as u64, mode: self.mode, tenant: 0 }
    }

    /// Finds the operand in memory. A tenant with no place yet is given one.
    #[inline(always)]
    pub fn place(self) -> Result<Place<&'a Arc<Allocation>>> {
        let memory = self.region.memory;
        Ok(match memory.tenant() {
            None => self.at(memory, memory.address(), 0),
            Some(tenant) => {
                let (segment, address) = tenant.settle(&|_, _| false)?;
                self.at(segment, address, tenant.id)
            }
        })
    }

    #[inline]
    pub fn at(self, root: &'a Arc<Allocation>, base: Address, tenant: u64) -> Place<&'a Arc<Allocation>> {
        let start = base + self.region.offset;
        Place { root, range: start..start + self.region.bytes as u64, mode: self.mode, tenant }
    }
}

/// An operand in memory: a range of addresses, and the allocation whose record covers them.
#[derive(Clone)]
pub(crate) struct Place<R> {
    pub root: R,
    pub range: Range<u64>,
    pub mode: Mode,
    pub tenant: u64,
}

impl<R: std::borrow::Borrow<Arc<Allocation>>> Place<R> {
    pub fn borrowed(&self) -> Place<&Arc<Allocation>> {
        Place { root: self.root.borrow(), range: self.range.clone(), mode: self.mode, tenant: self.tenant }
    }
}

impl<'a> Place<&'a Arc<Allocation>> {
    #[inline]
    pub fn touch(&self) -> Touch<'a> {
        Touch { record: self.root.record(), range: self.range.clone(), mode: self.mode, tenant: self.tenant }
    }
}
