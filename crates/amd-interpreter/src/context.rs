//! What the wavefronts of one block share, and the check of every access to memory.

use std::ops::Range;

use anyhow::{Context as _, Result, ensure};

use crate::Host;
use crate::instructions::Workspace;
use crate::wave::{Wave, poisoned};

/// Where shared and private memory appear among flat addresses. No process has addresses this high.
pub const SHARED_APERTURE: u64 = 0x1000_0000 << 32;
pub const PRIVATE_APERTURE: u64 = 0x2000_0000 << 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Global,
    Shared,
    Private,
    /// Any of the other three, chosen by the address.
    Flat,
}

pub struct Context<'a> {
    pub host: &'a dyn Host,
    pub workspace: Workspace,
    shared: Vec<u8>,
    /// The allocations that the host has confirmed, with the latest to be used first.
    allocations: Vec<Range<u64>>,
}

impl<'a> Context<'a> {
    pub fn new(host: &'a dyn Host, shared_bytes: usize) -> Self {
        Self { host, workspace: Workspace::new(), shared: poisoned(shared_bytes), allocations: Vec::new() }
    }

    /// Lets the block access memory that is no allocation of the host's.
    ///
    /// # Safety
    /// The range can be accessed for as long as this context lives.
    pub unsafe fn allow(&mut self, range: Range<u64>) {
        self.allocations.push(range);
    }

    /// A pointer to `bytes` bytes that a lane may access.
    #[inline]
    pub fn locate(
        &mut self,
        wave: &mut Wave,
        lane: usize,
        space: Space,
        address: u64,
        bytes: usize,
    ) -> Result<*mut u8> {
        let offset = address as u32 as usize;
        let aperture = address >> 32 << 32;
        if space == Space::Shared || (space == Space::Flat && aperture == SHARED_APERTURE) {
            within(&mut self.shared, offset, bytes, "shared")
        } else if space == Space::Private || (space == Space::Flat && aperture == PRIVATE_APERTURE) {
            let size = wave.private.len() / wave.lanes;
            within(&mut wave.private[lane * size..][..size], offset, bytes, "private")
        } else {
            self.global(address, bytes)
        }
    }

    /// A pointer to `bytes` bytes of one allocation.
    #[inline]
    pub fn global(&mut self, address: u64, bytes: usize) -> Result<*mut u8> {
        if !self.allocations.first().is_some_and(|latest| holds(latest, address, bytes)) {
            self.find_allocation(address, bytes)?;
        }
        Ok(address as *mut u8)
    }

    /// Moves the allocation that holds the bytes to the front of the list.
    fn find_allocation(&mut self, address: u64, bytes: usize) -> Result<()> {
        if let Some(index) = self.allocations.iter().position(|known| holds(known, address, bytes)) {
            self.allocations.swap(0, index);
            return Ok(());
        }
        let found = self.host.allocation(address).filter(|found| holds(found, address, bytes));
        let found =
            found.with_context(|| format!("{bytes} bytes at {address:#x} are outside allocated memory"))?;
        self.allocations.insert(0, found);
        Ok(())
    }
}

fn holds(allocation: &Range<u64>, address: u64, bytes: usize) -> bool {
    allocation.contains(&address) && bytes as u64 <= allocation.end - address
}

#[inline]
fn within(memory: &mut [u8], offset: usize, bytes: usize, name: &str) -> Result<*mut u8> {
    let size = memory.len();
    ensure!(offset + bytes <= size, "{bytes} bytes at {offset:#x} are outside {size} bytes of {name} memory");
    Ok(memory[offset..].as_mut_ptr())
}
