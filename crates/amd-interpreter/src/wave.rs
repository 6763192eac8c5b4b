//! The state of one wavefront.

use anyhow::{Result, ensure};

use crate::POISON;
use crate::descriptor::Descriptor;

pub const MAX_LANES: usize = 64;

/// The special registers are numbered after the general scalar registers.
pub const VCC: usize = 106;
pub const TTMP: usize = 108;
pub const M0: usize = 124;
pub const EXEC: usize = 126;

/// One vector register.
pub type Register = [u32; MAX_LANES];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    Sleeping,
    AtBarrier,
    Ended,
}

/// What relative addressing adds to the numbers of an instruction's vector registers.
#[derive(Clone, Copy, Default)]
pub struct Indexing {
    pub sources: [usize; 4],
    pub destination: usize,
}

pub struct Wave {
    pub lanes: usize,
    /// The address of the next instruction.
    pub pc: u64,
    pub state: State,
    pub scc: bool,
    pub scalars: [u32; 128],
    pub vectors: Vec<Register>,
    pub indexing: Indexing,
    /// The private memory of each lane in turn.
    pub private: Vec<u8>,
    /// The rounding and denormal fields of the MODE register.
    mode: u32,
}

impl Wave {
    pub fn new(descriptor: &Descriptor, private_bytes: usize) -> Result<Self> {
        let lanes = descriptor.processor.lanes();
        let mut wave = Self {
            lanes,
            pc: 0,
            state: State::Running,
            scc: true,
            scalars: [POISON; 128],
            vectors: vec![[POISON; MAX_LANES]; descriptor.vector_registers],
            indexing: Indexing::default(),
            private: poisoned(private_bytes.next_multiple_of(4) * lanes),
            mode: 0,
        };
        wave.set_mode(descriptor.mode)?;
        wave.set_scalar(EXEC, true, wave.all_lanes());
        Ok(wave)
    }

    pub fn all_lanes(&self) -> u64 {
        u64::MAX >> (MAX_LANES - self.lanes)
    }

    pub fn scalar(&self, index: usize, is_pair: bool) -> u64 {
        let high = if is_pair { self.scalars[index + 1] } else { 0 };
        u64::from(high) << 32 | u64::from(self.scalars[index])
    }

    pub fn set_scalar(&mut self, index: usize, is_pair: bool, value: u64) {
        self.scalars[index] = value as u32;
        if is_pair {
            self.scalars[index + 1] = (value >> 32) as u32;
        }
    }

    /// A bit for each lane, from one scalar register or a pair.
    pub fn mask(&self, index: usize) -> u64 {
        self.scalar(index, self.lanes == 64)
    }

    pub fn set_mask(&mut self, index: usize, mask: u64) {
        self.set_scalar(index, self.lanes == 64, mask);
    }

    pub fn exec(&self) -> u64 {
        self.mask(EXEC)
    }

    pub fn mode(&self) -> u32 {
        self.mode
    }

    pub fn set_mode(&mut self, mode: u32) -> Result<()> {
        ensure!(mode & 0xf == 0, "only rounding to nearest is implemented");
        ensure!(mode >> 6 == 3, "flushing denormals of 16 and 64 bits is not implemented");
        self.mode = mode;
        Ok(())
    }

    pub fn flushes_f32_sources(&self) -> bool {
        self.mode & 0x10 == 0
    }

    pub fn flushes_f32_results(&self) -> bool {
        self.mode & 0x20 == 0
    }
}

/// The lanes of a mask, from the lowest.
pub fn lanes_of(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = mask.trailing_zeros() as usize;
        mask &= mask.wrapping_sub(1);
        (lane < MAX_LANES).then_some(lane)
    })
}

pub fn has_lane(mask: u64, lane: usize) -> bool {
    mask >> lane & 1 == 1
}

/// Memory that nothing has written yet.
pub fn poisoned(bytes: usize) -> Vec<u8> {
    let mut memory = POISON.to_le_bytes().repeat(bytes.div_ceil(4));
    memory.truncate(bytes);
    memory
}
