//! Files that hold code for several architectures, among which the driver picks.

use super::contents::Contents;
use super::parse::{Parsed, TRUNCATED, le, slice};
use super::{amdgpu, cubin, elf, ptx};

pub const FATBIN: &[u8] = &0xba55_ed50u32.to_le_bytes();
pub const OFFLOAD: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
pub const COMPRESSED_OFFLOAD: &[u8] = b"CCOB";

pub fn fatbin(file: &[u8]) -> Parsed<Contents> {
    let mut entries = slice(file, le::<2>(file, 6)?, le::<8>(file, 8)?)?;
    let mut members = Vec::new();
    while !entries.is_empty() {
        let header = slice(entries, 0, le::<4>(entries, 4)?)?;
        let payload = slice(entries, header.len() as u64, le::<8>(header, 8)?)?;
        // A compressed entry starts as neither, and so hides its contents.
        members.push(if payload.starts_with(elf::MAGIC) {
            cubin::read(payload)?
        } else {
            ptx::read(payload).unwrap_or_default()
        });
        entries = &entries[header.len() + payload.len()..];
    }
    common(members)
}

pub fn offload(file: &[u8]) -> Parsed<Contents> {
    let mut at = OFFLOAD.len() as u64 + 8;
    let mut members = Vec::new();
    for _ in 0..le::<8>(file, at - 8)? {
        let payload = slice(file, le::<8>(file, at)?, le::<8>(file, at + 8)?)?;
        let id = slice(file, at + 24, le::<8>(file, at + 16)?)?;
        at += 24 + id.len() as u64;
        if !id.starts_with(b"host-") {
            members.push(if payload.starts_with(elf::MAGIC) {
                amdgpu::read(payload)?
            } else {
                Contents::default()
            });
        }
    }
    common(members)
}

pub fn compressed_offload(file: &[u8]) -> Parsed<Contents> {
    let (length, header) = match le::<2>(file, 4)? {
        2 => (le::<4>(file, 8)?, 24),
        3 => (le::<8>(file, 8)?, 32),
        _ => return Err("this version does not give its own length, so leave out `--offload-compress`"),
    };
    if slice(file, 0, length)?.len() <= header {
        return Err(TRUNCATED);
    }
    Ok(Contents::default())
}

/// What holds whichever member the driver picks.
fn common(members: Vec<Contents>) -> Parsed<Contents> {
    let merge = |all: Contents, next: Contents| Contents {
        target: all.target.filter(|target| Some(target) == next.target.as_ref()),
        kernels: all.kernels.filter(|kernels| Some(kernels) == next.kernels.as_ref()),
        variables: all.variables.zip(next.variables).map(|(all, next)| [all, next].concat()),
    };
    members.into_iter().reduce(merge).ok_or("it holds no device code")
}
