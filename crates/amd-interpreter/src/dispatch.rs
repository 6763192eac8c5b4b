//! Starting a kernel's wavefronts, and giving them turns.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};

use crate::context::Context;
use crate::descriptor::{Descriptor, UserValue};
use crate::wave::{EXEC, State, Wave};
use crate::{Host, Kernel};

/// How many jumps a wavefront makes before the next wavefront has its turn.
const JUMPS_PER_TURN: usize = 1024;
/// At least as many blocks as HIP allows in a cooperative launch on the stand-in.
const MAX_RESIDENT_BLOCKS: usize = 256;
/// While a kernel polls with `s_sleep`, its thread pauses once in so many rounds.
const ROUNDS_PER_PAUSE: usize = 256;
const PAUSE: Duration = Duration::from_micros(100);

/// `hsa_kernel_dispatch_packet_t`. A kernel can read its packet.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub struct Dispatch {
    /// The packet's type and fences, and the number of axes.
    pub header: u32,
    /// The threads of a block.
    pub block: [u16; 3],
    /// Zero.
    pub reserved: u16,
    /// The grid, in threads.
    pub threads: [u32; 3],
    /// The private memory of each thread.
    pub private_bytes: u32,
    /// Static and dynamic shared memory together.
    pub shared_bytes: u32,
    /// The address of the kernel's descriptor.
    pub kernel: u64,
    /// The address of the arguments.
    pub arguments: u64,
    /// A reserved word, and the completion signal.
    pub rest: [u64; 2],
}

impl Dispatch {
    /// The grid, in blocks.
    pub fn grid(&self) -> Result<[u32; 3]> {
        let block = self.block.map(u32::from);
        let is_whole = (0..3).all(|axis| self.threads[axis].checked_rem(block[axis]) == Some(0));
        ensure!(is_whole, "its last block is not whole");
        Ok(std::array::from_fn(|axis| self.threads[axis] / block[axis]))
    }
}

pub(crate) struct Block<'a> {
    index: [u32; 3],
    pub waves: Vec<Wave>,
    context: Context<'a>,
}

/// What happened in one turn of each resident wavefront.
#[derive(Default)]
struct Round {
    has_slept: bool,
    has_used_a_whole_turn: bool,
}

impl Kernel {
    /// Runs the kernel to its end, on the calling thread.
    ///
    /// Blocks run one after another. A block that sleeps or runs for long may be waiting for a later block, so the
    /// next block then starts beside it.
    pub fn run(&self, dispatch: &Dispatch, host: &dyn Host) -> Result<()> {
        let [width, height, depth] = dispatch.grid()?;
        let mut waiting =
            (0..depth).flat_map(|z| (0..height).flat_map(move |y| (0..width).map(move |x| [x, y, z])));
        let mut resident: Vec<Block<'_>> = Vec::new();
        let mut sleepy_rounds = 0;
        loop {
            let mut round = Round::default();
            for block in &mut resident {
                block.take_turns(self, &mut round)?;
            }
            resident.retain(|block| block.waves.iter().any(|wave| wave.state != State::Ended));
            let may_be_waiting = round.has_slept || round.has_used_a_whole_turn;
            if resident.is_empty() || (may_be_waiting && resident.len() < MAX_RESIDENT_BLOCKS) {
                match waiting.next() {
                    Some(index) => {
                        resident.push(Block::start(&self.descriptor, self.entry, dispatch, index, host)?);
                    }
                    None if resident.is_empty() => return Ok(()),
                    None => {}
                }
            }
            if round.has_slept && !round.has_used_a_whole_turn {
                sleepy_rounds += 1;
                if sleepy_rounds % ROUNDS_PER_PAUSE == 0 {
                    std::thread::sleep(PAUSE);
                }
            }
        }
    }
}

impl<'a> Block<'a> {
    pub(crate) fn start(
        descriptor: &Descriptor,
        entry: u64,
        dispatch: &'a Dispatch,
        index: [u32; 3],
        host: &'a dyn Host,
    ) -> Result<Self> {
        let mut context = Context::new(host, dispatch.shared_bytes as usize);
        let packet = &raw const *dispatch as u64;
        // SAFETY: the packet outlives the context.
        unsafe { context.allow(packet..packet + size_of::<Dispatch>() as u64) };
        let private_bytes = descriptor.private_bytes.max(dispatch.private_bytes as usize);
        let user_words = user_words(descriptor, dispatch, private_bytes, &mut context)?;
        let block_words: Vec<_> =
            (0..3).filter(|&axis| descriptor.has_block_index[axis]).map(|axis| index[axis]).collect();

        let [width, height, depth] = dispatch.block.map(usize::from);
        let threads = width * height * depth;
        let mut waves = Vec::new();
        for first in (0..threads).step_by(descriptor.processor.lanes()) {
            let mut wave = Wave::new(descriptor, private_bytes)?;
            wave.pc = entry;
            wave.scalars[..user_words.len()].copy_from_slice(&user_words);
            wave.scalars[descriptor.user_registers..][..block_words.len()].copy_from_slice(&block_words);
            let lanes = wave.lanes.min(threads - first);
            wave.set_mask(EXEC, u64::MAX >> (64 - lanes));
            for lane in 0..lanes {
                let thread = first + lane;
                let packed =
                    (thread % width) | (thread / width % height) << 10 | (thread / width / height) << 20;
                wave.vectors[0][lane] = (packed & ((1 << (10 * descriptor.thread_axes)) - 1)) as u32;
            }
            waves.push(wave);
        }
        Ok(Self { index, waves, context })
    }

    fn take_turns(&mut self, kernel: &Kernel, round: &mut Round) -> Result<()> {
        for (number, wave) in self.waves.iter_mut().enumerate() {
            let mut jumps = 0;
            while wave.state == State::Running && jumps < JUMPS_PER_TURN {
                kernel
                    .advance(wave, &mut self.context)
                    .with_context(|| format!("block {:?}, wavefront {number}", self.index))?;
                jumps += 1;
            }
            round.has_used_a_whole_turn |= jumps == JUMPS_PER_TURN;
            if wave.state == State::Sleeping {
                round.has_slept = true;
                wave.state = State::Running;
            }
        }
        // A barrier does not wait for a wavefront that has ended.
        if self.waves.iter().all(|wave| wave.state != State::Running) {
            for wave in self.waves.iter_mut().filter(|wave| wave.state == State::AtBarrier) {
                wave.state = State::Running;
            }
        }
        Ok(())
    }
}

/// The first scalar registers of every wavefront.
fn user_words(
    descriptor: &Descriptor,
    dispatch: &Dispatch,
    private_bytes: usize,
    context: &mut Context<'_>,
) -> Result<Vec<u32>> {
    let pair = |value: u64| [value as u32, (value >> 32) as u32];
    let mut words = Vec::new();
    for value in &descriptor.user_values {
        match value {
            UserValue::Packet => words.extend(pair(&raw const *dispatch as u64)),
            UserValue::Arguments => words.extend(pair(dispatch.arguments)),
            UserValue::PrivateBytes => words.push(private_bytes as u32),
            // A kernel that calls a function asks for these two, in case the function needs them. None of ours does.
            UserValue::Queue | UserValue::DispatchId => words.extend([crate::POISON; 2]),
        }
    }
    for word in descriptor.preloaded_words.clone() {
        let source = context.global(dispatch.arguments + 4 * word, 4)?;
        // SAFETY: the context has checked the address.
        words.push(unsafe { source.cast::<u32>().read_unaligned() });
    }
    ensure!(words.len() <= descriptor.user_registers, "the descriptor has too few user registers");
    Ok(words)
}
