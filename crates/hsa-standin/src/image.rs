//! A code object's segments, loaded as on a card.

use std::ffi::c_void;
use std::ops::Range;

use anyhow::{Context, Result};

use crate::code_object::Relocation;
use crate::memory;

pub struct Image {
    address: usize,
    bytes: usize,
}

impl Image {
    pub fn load(mut contents: Vec<u8>, relocations: &[Relocation]) -> Result<Self> {
        let bytes = contents.len();
        let address = memory::reserve(bytes).context("there is no room for its segments")?;
        let image = Self { address, bytes };
        for relocation in relocations {
            let place = contents.get_mut(relocation.offset..relocation.offset + 8);
            let place = place.context("a relocation is outside the segments")?;
            place.copy_from_slice(&relocation.target.wrapping_add(address as u64).to_le_bytes());
        }
        memory::protect(address, bytes, true);
        // SAFETY: the mapping is new, and as large as the contents.
        unsafe { (address as *mut u8).copy_from_nonoverlapping(contents.as_ptr(), bytes) };
        memory::expose(address, bytes);
        Ok(image)
    }

    pub fn range(&self) -> Range<u64> {
        self.address as u64..(self.address + self.bytes) as u64
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        memory::conceal(self.address);
        // SAFETY: the range is this image's own mapping, and each kernel of the image keeps the image alive.
        unsafe { libc::munmap(self.address as *mut c_void, self.bytes) };
    }
}
