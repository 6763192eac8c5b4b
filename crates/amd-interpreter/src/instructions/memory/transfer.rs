//! Vector loads and stores.

use anyhow::{Result, ensure};

use super::address::{Address, Form};
use crate::Processor;
use crate::instructions::{Translation, operation};
use crate::number::sign_extend;
use crate::syntax::Syntax;
use crate::wave::lanes_of;

/// What the words of a mnemonic say.
#[derive(Clone, Copy, Default)]
struct Transfer {
    is_store: bool,
    bytes: usize,
    is_signed: bool,
    /// Whether the data takes only half of a register.
    is_half: bool,
    is_high_half: bool,
    /// The unit of the two offsets in elements, if there are two addresses.
    pair_stride: Option<usize>,
}

/// The registers of one address's data, and what is added to the address.
struct Part {
    first: usize,
    offset: u64,
}

impl Transfer {
    fn parse(name: &str) -> Option<Self> {
        let mut words = name.split('_');
        let verb = words.next()?;
        let (verb, pair_stride) = match verb.split_once('2') {
            Some((verb, "")) => (verb, Some(1)),
            Some((verb, "st64")) => (verb, Some(64)),
            _ => (verb, None),
        };
        let is_store = match verb {
            "load" | "read" => false,
            "store" | "write" => true,
            _ => return None,
        };
        let mut transfer = Self { is_store, pair_stride, ..Self::default() };
        for word in words {
            match word {
                "2addr" => transfer.pair_stride = Some(1),
                "stride64" => transfer.pair_stride = Some(64),
                "d16" => transfer.is_half = true,
                "hi" => transfer.is_high_half = true,
                "byte" | "ubyte" | "sbyte" | "b8" | "u8" | "i8" => transfer.bytes = 1,
                "short" | "ushort" | "sshort" | "b16" | "u16" | "i16" => transfer.bytes = 2,
                "dword" | "b32" => transfer.bytes = 4,
                "dwordx2" | "b64" => transfer.bytes = 8,
                "dwordx3" | "b96" => transfer.bytes = 12,
                "dwordx4" | "b128" => transfer.bytes = 16,
                _ => return None,
            }
            transfer.is_signed |= matches!(word, "sbyte" | "sshort" | "i8" | "i16");
        }
        Some(transfer)
    }

    fn words(self) -> usize {
        self.bytes.div_ceil(4)
    }

    fn shift(self) -> u32 {
        if self.is_high_half { 16 } else { 0 }
    }
}

pub fn translate(syntax: &mut Syntax<'_>, form: Form, name: &str) -> Translation {
    let Some(transfer) = Transfer::parse(name) else { return Ok(None) };
    let mut vector = syntax.operand()?;
    let mut data = syntax.operand()?;
    if !transfer.is_store || form == Form::Buffer {
        std::mem::swap(&mut vector, &mut data);
    }
    let data = data.vector()?;
    let mut parts = vec![Part { first: data.first, offset: 0 }];
    if let Some(stride) = transfer.pair_stride {
        let second =
            if transfer.is_store { syntax.operand()?.vector()?.first } else { data.first + transfer.words() };
        let mut offset = |name| -> Result<u64> {
            Ok(syntax.number(name)?.unwrap_or(0) as u64 * (stride * transfer.bytes) as u64)
        };
        parts[0].offset = offset("offset0")?;
        parts.push(Part { first: second, offset: offset("offset1")? });
    }
    let registers = transfer.words() * if transfer.is_store { 1 } else { parts.len() };
    ensure!(data.count == registers, "the data does not take {registers} registers");
    let address = Address::take(syntax, form, vector)?;
    if transfer.is_store {
        return store(transfer, address, parts);
    }
    // Registers with ECC, which gfx942 has, are written whole.
    let keeps_other_half = transfer.is_half && syntax.processor() == Processor::Gfx1100;
    load(transfer, address, parts, keeps_other_half)
}

fn load(transfer: Transfer, address: Address, parts: Vec<Part>, keeps_other_half: bool) -> Translation {
    let written: u32 = if transfer.is_half { 0xffff << transfer.shift() } else { u32::MAX };
    let kept = if keeps_other_half { !written } else { 0 };
    operation(move |wave, context| {
        let targets = address.evaluate(wave)?;
        for part in &parts {
            for lane in lanes_of(wave.exec()) {
                let mut words = [0u32; 4];
                let bytes = targets.bytes_in_range(lane, transfer.bytes);
                if bytes > 0 {
                    let at = targets.address(lane).wrapping_add(part.offset);
                    let source = context.locate(wave, lane, address.space, at, bytes)?;
                    // SAFETY: the context has checked the source, and `words` has room for the widest load.
                    unsafe { copy(source, words.as_mut_ptr().cast(), bytes) };
                }
                if transfer.bytes < 4 {
                    if transfer.is_signed {
                        words[0] = sign_extend(words[0].into(), 8 * transfer.bytes as u32) as u32;
                    }
                    words[0] = words[0] << transfer.shift() & written | wave.vectors[part.first][lane] & kept;
                }
                for (register, word) in wave.vectors[part.first..][..transfer.words()].iter_mut().zip(words) {
                    register[lane] = word;
                }
            }
        }
        Ok(())
    })
}

fn store(transfer: Transfer, address: Address, parts: Vec<Part>) -> Translation {
    operation(move |wave, context| {
        let targets = address.evaluate(wave)?;
        for part in &parts {
            for lane in lanes_of(wave.exec()) {
                let mut words = [0u32; 4];
                for (register, word) in wave.vectors[part.first..][..transfer.words()].iter().zip(&mut words)
                {
                    *word = register[lane] >> transfer.shift();
                }
                let bytes = targets.bytes_in_range(lane, transfer.bytes);
                if bytes > 0 {
                    let at = targets.address(lane).wrapping_add(part.offset);
                    let destination = context.locate(wave, lane, address.space, at, bytes)?;
                    // SAFETY: the context has checked the destination, and `words` holds the widest store.
                    unsafe { copy(words.as_ptr().cast(), destination, bytes) };
                }
            }
        }
        Ok(())
    })
}

/// Copies 4 or 8 bytes in one access, since an atomic load or store is the same instruction as a plain one.
///
/// # Safety
/// As for `std::ptr::copy_nonoverlapping`.
#[inline]
unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: the caller keeps this function's contract.
    unsafe {
        match bytes {
            4 => to.cast::<u32>().write_unaligned(from.cast::<u32>().read_unaligned()),
            8 => to.cast::<u64>().write_unaligned(from.cast::<u64>().read_unaligned()),
            _ => to.copy_from_nonoverlapping(from, bytes),
        }
    }
}
