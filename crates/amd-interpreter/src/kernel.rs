//! A loaded kernel, whose instructions are translated when a wavefront first reaches them.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::context::Context;
use crate::descriptor::Descriptor;
use crate::disassembler::Disassembler;
use crate::instructions::{self, Operation};
use crate::wave::Wave;

const MAX_INSTRUCTION_BYTES: u64 = 12;

/// A kernel of a loaded code object.
pub struct Kernel {
    pub(crate) descriptor: Descriptor,
    pub(crate) entry: u64,
    disassembler: &'static Disassembler,
    image: Range<u64>,
    /// The instructions from each address up to the next instruction that can jump or stop.
    sequences: Mutex<FxHashMap<u64, Arc<[Instruction]>>>,
}

struct Instruction {
    address: u64,
    next: u64,
    text: String,
    operation: Operation,
}

impl Kernel {
    /// Reads the kernel's descriptor, which is at the address `descriptor` in the code object's `image`.
    ///
    /// # Safety
    /// The image can be read for as long as the kernel lives.
    pub unsafe fn new(
        disassembler: &'static Disassembler,
        image: Range<u64>,
        descriptor: u64,
    ) -> Result<Self> {
        let is_inside = image.start <= descriptor && descriptor + Descriptor::BYTES as u64 <= image.end;
        ensure!(is_inside, "the descriptor is outside the code object");
        // SAFETY: the descriptor is inside the image.
        let bytes = unsafe { (descriptor as *const [u8; Descriptor::BYTES]).read() };
        let parsed = Descriptor::parse(&bytes, disassembler.processor)?;
        let entry = descriptor.wrapping_add_signed(parsed.entry_offset);
        Ok(Self { descriptor: parsed, entry, disassembler, image, sequences: Mutex::default() })
    }

    /// Executes a wavefront's instructions, up to the next instruction that can jump or stop.
    pub(crate) fn advance(&self, wave: &mut Wave, context: &mut Context<'_>) -> Result<()> {
        for instruction in &*self.sequence(wave.pc)? {
            wave.pc = instruction.next;
            (instruction.operation)(wave, context).with_context(|| {
                format!("`{}` at {:#x}", instruction.text, instruction.address - self.image.start)
            })?;
        }
        Ok(())
    }

    fn sequence(&self, start: u64) -> Result<Arc<[Instruction]>> {
        let mut sequences = self.sequences.lock();
        if let Some(sequence) = sequences.get(&start) {
            return Ok(sequence.clone());
        }
        let mut sequence = Vec::new();
        let mut address = start;
        loop {
            let instruction = self.translate(address)?;
            let is_last = instructions::can_jump_or_stop(&instruction.text);
            address = instruction.next;
            sequence.push(instruction);
            if is_last {
                return Ok(sequences.entry(start).or_insert(sequence.into()).clone());
            }
        }
    }

    fn translate(&self, address: u64) -> Result<Instruction> {
        ensure!(self.image.contains(&address), "a jump to {address:#x} leaves the code object");
        let offset = address - self.image.start;
        let bytes = MAX_INSTRUCTION_BYTES.min(self.image.end - address) as usize;
        // SAFETY: the bytes are inside the image.
        let code = unsafe { std::slice::from_raw_parts(address as *const u8, bytes) };
        let disassembly = self.disassembler.first(code).with_context(|| format!("at {offset:#x}"))?;
        let text = disassembly.text;
        let operation = instructions::translate(&text, &self.descriptor)
            .with_context(|| format!("`{text}` at {offset:#x}"))?;
        Ok(Instruction { address, next: address + disassembly.bytes, text, operation })
    }
}
