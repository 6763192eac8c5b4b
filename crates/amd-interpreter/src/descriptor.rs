//! A kernel descriptor: the 64 bytes that say how a kernel's wavefronts start.
//!
//! LLVM's "User Guide for AMDGPU Backend" gives the layout.

use std::ops::Range;

use anyhow::{Result, ensure};

use crate::Processor;

/// A value that a wavefront finds in its first scalar registers.
#[derive(Clone, Copy, Debug)]
pub enum UserValue {
    Packet,
    Queue,
    Arguments,
    DispatchId,
    PrivateBytes,
}

#[derive(Clone, Debug)]
pub struct Descriptor {
    pub processor: Processor,
    /// From the descriptor to the first instruction.
    pub entry_offset: i64,
    pub private_bytes: usize,
    /// Vector and accumulation registers together.
    pub vector_registers: usize,
    /// The vector register that is also `a0`.
    pub first_accumulator: usize,
    /// The first value of the MODE register.
    pub mode: u32,
    pub user_values: Vec<UserValue>,
    /// The words of the arguments that follow the user values.
    pub preloaded_words: Range<u64>,
    /// The register of the first block index.
    pub user_registers: usize,
    pub has_block_index: [bool; 3],
    /// How many axes of the thread's index are packed into `v0`.
    pub thread_axes: usize,
}

impl Descriptor {
    pub const BYTES: usize = 64;

    /// A kernel that has every register, for translating a function whose kernel is not known.
    pub fn with_all_registers(processor: Processor) -> Self {
        Self {
            processor,
            entry_offset: 0,
            private_bytes: 0,
            vector_registers: if processor == Processor::Gfx942 { 512 } else { 256 },
            first_accumulator: 256,
            mode: 0,
            user_values: Vec::new(),
            preloaded_words: 0..0,
            user_registers: 0,
            has_block_index: [false; 3],
            thread_axes: 1,
        }
    }

    pub fn parse(bytes: &[u8; Self::BYTES], processor: Processor) -> Result<Self> {
        const PRIVATE_BYTES: usize = 4;
        const ENTRY: usize = 16;
        const RSRC3: usize = 44;
        const RSRC1: usize = 48;
        const RSRC2: usize = 52;
        const PROPERTIES: usize = 56;
        /// Code with preloaded arguments starts with a loader of this size, for firmware that cannot preload.
        const PRELOAD_HEADER_BYTES: i64 = 256;

        let word = |offset: usize| u32::from_le_bytes(std::array::from_fn(|index| bytes[offset + index]));
        let field = |offset: usize, first: u32, bits: u32| word(offset) >> first & ((1 << bits) - 1);
        let flag = |offset: usize, bit: u32| field(offset, bit, 1) == 1;

        ensure!(
            flag(RSRC1, 21) && flag(RSRC1, 23),
            "DX10_CLAMP or IEEE_MODE is off, which is not implemented"
        );
        ensure!(!flag(RSRC1, 26), "FP16_OVFL is not implemented");
        ensure!(!flag(RSRC2, 10), "the register of work-group information is not implemented");
        ensure!(!flag(PROPERTIES, 0) && !flag(PROPERTIES, 5), "these processors take no scratch registers");
        let lanes = if flag(PROPERTIES, 10) { 32 } else { 64 };
        ensure!(lanes == processor.lanes(), "{lanes} lanes are not implemented on {}", processor.name());

        let user_values = [
            (1, UserValue::Packet),
            (2, UserValue::Queue),
            (3, UserValue::Arguments),
            (4, UserValue::DispatchId),
            (6, UserValue::PrivateBytes),
        ];
        let first_preloaded = u64::from(field(PROPERTIES, 23, 9));
        let preloaded_words = first_preloaded..first_preloaded + u64::from(field(PROPERTIES, 16, 7));
        let entry_offset = i64::from(word(ENTRY + 4)) << 32 | i64::from(word(ENTRY));
        let vector_registers = 8 * (field(RSRC1, 0, 6) as usize + 1);
        Ok(Self {
            processor,
            entry_offset: entry_offset + if preloaded_words.is_empty() { 0 } else { PRELOAD_HEADER_BYTES },
            private_bytes: word(PRIVATE_BYTES) as usize,
            vector_registers,
            first_accumulator: match processor {
                Processor::Gfx942 => 4 * (field(RSRC3, 0, 6) as usize + 1),
                Processor::Gfx1100 => vector_registers,
            },
            mode: field(RSRC1, 12, 8),
            user_values: user_values
                .into_iter()
                .filter_map(|(bit, value)| flag(PROPERTIES, bit).then_some(value))
                .collect(),
            preloaded_words,
            user_registers: field(RSRC2, 1, 5) as usize,
            has_block_index: [7, 8, 9].map(|bit| flag(RSRC2, bit)),
            thread_axes: field(RSRC2, 11, 2) as usize + 1,
        })
    }
}
