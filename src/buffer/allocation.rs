//! What a buffer's handle and a graph both keep alive.

use std::ops::Range;
use std::sync::Arc;

use twinlane_backend::{Address, Result};

use super::pool::Tenant;
use crate::device::{Device, Import};
use crate::memory::{BlockId, Site, User};
use crate::order::{Clock, Mode, Record, Touch};

/// Gets the last uses of something that nobody can use any more.
type Release = Box<dyn FnOnce(&Device, Clock) + Send + Sync>;

enum Backing {
    Device(BlockId),
    Pinned(BlockId),
    Pool(Box<Tenant>),
    /// Another library's memory.
    Imported(Box<Import>),
    /// No memory of the allocator's: a module, a host function, an empty buffer.
    Resource(Option<Release>),
}

/// Memory or another resource, with the record of its uses.
pub(crate) struct Allocation {
    pub device: Device,
    address: Address,
    record: Record,
    backing: Backing,
}

/// All of a resource, whatever addresses it has.
pub(crate) const EVERYTHING: Range<u64> = 0..u64::MAX;

impl Allocation {
    #[inline]
    pub fn on_device(device: &Device, bytes: usize, user: User, site: Site) -> Result<Arc<Self>> {
        Self::of_block(device, bytes, user, site, false)
    }

    pub fn pinned(device: &Device, bytes: usize, site: Site) -> Result<Arc<Self>> {
        Self::of_block(device, bytes, User::Anyone, site, true)
    }

    #[inline(always)]
    fn of_block(device: &Device, bytes: usize, user: User, site: Site, pinned: bool) -> Result<Arc<Self>> {
        device.driver().alive()?;
        if bytes == 0 {
            return Ok(Self::resource(device, None));
        }
        // Built in place: `Arc::new` would copy it, which is a fifth of the time of an allocation.
        let place = super::handle::shell();
        let grant = if pinned { &device.0.pinned } else { &device.0.memory }.allocate(bytes, user, site)?;
        let this = Self {
            device: device.clone(),
            address: grant.address,
            record: device.order().record(grant.address..grant.address + bytes as u64, grant.inherited),
            backing: if pinned { Backing::Pinned(grant.id) } else { Backing::Device(grant.id) },
        };
        // SAFETY: nothing else names the place, and this fills it.
        unsafe {
            Arc::as_ptr(&place).cast::<Self>().cast_mut().write(this);
            Ok(place.assume_init())
        }
    }

    pub fn resource(device: &Device, release: Option<Release>) -> Arc<Self> {
        let record = device.order().record(EVERYTHING, Clock::default()).without_contents();
        Arc::new(Self { device: device.clone(), address: 0, record, backing: Backing::Resource(release) })
    }

    pub(super) fn of_tenant(device: &Device, tenant: Tenant) -> Arc<Self> {
        // A tenant's uses are kept in its segment's record.
        let record = device.order().record(EVERYTHING, Clock::default());
        Arc::new(Self {
            device: device.clone(),
            address: 0,
            record,
            backing: Backing::Pool(Box::new(tenant)),
        })
    }

    pub fn imported(device: &Device, address: Address, import: Import) -> Arc<Self> {
        // Its uses are kept in the record of all foreign memory.
        let record = device.order().record(EVERYTHING, Clock::default());
        Arc::new(Self {
            device: device.clone(),
            address,
            record,
            backing: Backing::Imported(Box::new(import)),
        })
    }

    #[inline]
    pub fn is_imported(&self) -> bool {
        matches!(self.backing, Backing::Imported(_))
    }

    /// Whether it is a block of this device's allocators, and so has its own address and record.
    #[inline]
    pub fn is_block_of(&self, device: &Device) -> bool {
        matches!(self.backing, Backing::Device(_) | Backing::Pinned(_)) && self.device == *device
    }

    #[inline]
    pub fn is_device_block(&self) -> bool {
        matches!(self.backing, Backing::Device(_))
    }

    #[inline]
    pub fn is_pinned(&self) -> bool {
        matches!(self.backing, Backing::Pinned(_))
    }

    pub fn is_resource(&self) -> bool {
        matches!(self.backing, Backing::Resource(_))
    }

    #[inline]
    pub fn record(&self) -> &Record {
        if self.is_imported() { &self.device.0.imports.record } else { &self.record }
    }

    /// Equal for allocations that share a record, for as long as either lives.
    #[inline]
    pub fn record_key(&self) -> usize {
        std::ptr::from_ref(self.record()).addr()
    }

    #[inline]
    pub fn tenant(&self) -> Option<&Tenant> {
        match &self.backing {
            Backing::Pool(tenant) => Some(tenant),
            _ => None,
        }
    }

    /// Where it starts, unless it is a tenant.
    #[inline]
    pub fn address(&self) -> Address {
        self.address
    }
}

impl Drop for Allocation {
    #[inline]
    fn drop(&mut self) {
        match &mut self.backing {
            Backing::Device(id) => self.device.0.memory.free(*id, self.record.last_uses()),
            Backing::Pinned(id) => self.device.0.pinned.free(*id, self.record.last_uses()),
            Backing::Pool(_) => {}
            Backing::Imported(import) => import.release(&self.device),
            Backing::Resource(release) => {
                release.take().into_iter().for_each(|release| release(&self.device, self.record.last_uses()))
            }
        }
    }
}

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
        self.memory.address + self.offset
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
        let (record, start) = (&self.region.memory.record, self.region.start());
        Touch { record, range: start..start + self.region.bytes as u64, mode: self.mode, tenant: 0 }
    }

    /// Finds the operand in memory. A tenant with no place yet is given one.
    #[inline(always)]
    pub fn place(self) -> Result<Place<&'a Arc<Allocation>>> {
        let memory = self.region.memory;
        Ok(match memory.tenant() {
            None => self.at(memory, memory.address, 0),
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
