//! Runs instructions from their text, so these tests need no comgr. The conformance suite runs whole kernels.

mod faults;
mod semantics;

use std::ops::Range;

use anyhow::Result;

use crate::context::Context;
use crate::descriptor::Descriptor;
use crate::dispatch::Block;
use crate::wave::Wave;
use crate::{Dispatch, Host, Processor, instructions};

const SHARED_BYTES: usize = 256;
const PRIVATE_BYTES: usize = 16;
const MEMORY_WORDS: usize = 64;

struct OneAllocation(Range<u64>);

// SAFETY: each user of this type keeps the range alive while instructions run.
unsafe impl Host for OneAllocation {
    fn allocation(&self, address: u64) -> Option<Range<u64>> {
        self.0.contains(&address).then(|| self.0.clone())
    }

    fn interrupt(&self) {}
}

/// The descriptor of a kernel with 32 vector registers, which keeps denormals and has three axes of thread indices.
fn descriptor_words(processor: Processor) -> [u32; 16] {
    let mut words = [0; 16];
    words[11] = 7;
    words[12] = 3 | 0xf0 << 12 | 1 << 21 | 1 << 23;
    words[13] = 2 << 11;
    words[14] = u32::from(processor.lanes() == 32) << 10;
    words
}

fn parse(words: [u32; 16], processor: Processor) -> Result<Descriptor> {
    Descriptor::parse(&std::array::from_fn(|index| words[index / 4].to_le_bytes()[index % 4]), processor)
}

#[derive(Debug)]
struct Outcome {
    vectors: Vec<[u32; 64]>,
    memory: Vec<u32>,
}

/// Executes the lines on a wavefront whose `v0` is the lane's number. `s[0:1]` points at words that count from 100.
fn execute(processor: Processor, lines: &str) -> Result<Outcome> {
    let descriptor = parse(descriptor_words(processor), processor)?;
    let mut memory = Vec::from_iter(100..100 + MEMORY_WORDS as u32);
    let address = memory.as_mut_ptr() as u64;
    let host = OneAllocation(address..address + 4 * MEMORY_WORDS as u64);
    let mut context = Context::new(&host, SHARED_BYTES);
    let mut wave = Wave::new(&descriptor, PRIVATE_BYTES)?;
    wave.vectors[0] = std::array::from_fn(|lane| lane as u32);
    wave.set_scalar(0, true, address);
    for line in lines.lines() {
        instructions::translate(line.trim(), &descriptor)?(&mut wave, &mut context)?;
    }
    Ok(Outcome { vectors: wave.vectors, memory })
}

#[test]
fn thread_indices_are_packed_into_one_register_and_the_last_wavefront_is_partly_active() {
    for processor in Processor::ALL {
        let descriptor = parse(descriptor_words(processor), processor).unwrap();
        let dispatch = Dispatch { block: [5, 7, 2], ..Dispatch::default() };
        let host = OneAllocation(0..0);
        let block = Block::start(&descriptor, 0, &dispatch, [0; 3], &host).unwrap();
        let last = block.waves.last().unwrap();
        assert_eq!(last.exec(), 0b11_1111);
        assert_eq!(last.vectors[0][5], 4 | 6 << 10 | 1 << 20);
    }
}

#[test]
fn preloaded_arguments_fill_registers_and_move_the_entry() {
    let mut words = descriptor_words(Processor::Gfx942);
    words[4] = 0x1000;
    words[13] |= 4 << 1;
    // The arguments' address, and then two words from the second on.
    words[14] |= 1 << 3 | 2 << 16 | 1 << 23;
    let descriptor = parse(words, Processor::Gfx942).unwrap();
    assert_eq!(descriptor.entry_offset, 0x1100);

    let arguments = [7u32, 8, 9];
    let address = arguments.as_ptr() as u64;
    let dispatch = Dispatch { block: [1; 3], arguments: address, ..Dispatch::default() };
    let host = OneAllocation(address..address + 12);
    let block = Block::start(&descriptor, 0, &dispatch, [0; 3], &host).unwrap();
    assert_eq!(block.waves[0].scalar(0, true), address);
    assert_eq!(block.waves[0].scalars[2..5], [8, 9, crate::POISON]);
}
