//! Schedules the blocks of a launch that are resident at once.
//!
//! Each such block has a host thread, since its shared memory is thread-local. Only one block runs at a time, and the blocks
//! take turns in the order of their index, so results never vary.

use parking_lot::{Condvar, Mutex, MutexGuard};

/// Why a block's turn ends.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Status {
    /// The block can go on, but may be waiting for another block's write.
    Ready,
    AtBarrier,
    Exited,
}

/// The launch has failed, in this block or another.
pub(super) struct Stopped;

/// A block's place among the resident blocks.
pub(super) struct Turn<'a> {
    pub grid: &'a ResidentGrid,
    pub rank: usize,
    /// Makes a further block resident, if there is one and it has room. `None` in a cooperative launch, which has all at once.
    pub start_next_block: Option<&'a dyn Fn()>,
}

impl Turn<'_> {
    pub fn is_cooperative(&self) -> bool {
        self.start_next_block.is_none()
    }

    /// Lets the other blocks run, and returns when this block's next turn begins.
    pub fn pass(&self, status: Status) -> Result<(), Stopped> {
        if let Some(start_next_block) = self.start_next_block {
            start_next_block();
        }
        self.grid.end_turn(status);
        self.grid.wait_for_turn(self.rank)
    }
}

pub(super) struct ResidentGrid {
    state: Mutex<State>,
    /// For each block, notified when its turn begins or the launch fails.
    turns: Vec<Condvar>,
}

struct State {
    running: usize,
    blocks: Vec<Status>,
    failure: Option<String>,
}

impl ResidentGrid {
    /// A grid with so many resident `blocks`, and room for `max_blocks`.
    pub fn new(blocks: usize, max_blocks: usize) -> Self {
        let state = State { running: 0, blocks: vec![Status::Ready; blocks], failure: None };
        Self {
            state: Mutex::new(state),
            turns: std::iter::repeat_with(Condvar::new).take(max_blocks).collect(),
        }
    }

    /// The rank of a further resident block, if there is room.
    pub fn add_block(&self) -> Option<usize> {
        let blocks = &mut self.state.lock().blocks;
        (blocks.len() < self.turns.len()).then(|| {
            blocks.push(Status::Ready);
            blocks.len() - 1
        })
    }

    pub fn wait_for_turn(&self, block: usize) -> Result<(), Stopped> {
        let mut state = self.state.lock();
        self.turns[block].wait_while(&mut state, |state| state.running != block && state.failure.is_none());
        if state.failure.is_none() { Ok(()) } else { Err(Stopped) }
    }

    /// Ends the turn of the running block, and begins the next block's.
    pub fn end_turn(&self, status: Status) {
        let mut state = self.state.lock();
        let block = state.running;
        state.blocks[block] = status;
        let mut in_turn = (block + 1..state.blocks.len()).chain(0..=block);
        if let Some(next) = in_turn.find(|&next| state.blocks[next] == Status::Ready) {
            state.running = next;
        } else if !state.blocks.contains(&Status::AtBarrier) {
            return;
        } else if let Some(exited) = state.blocks.iter().position(|&status| status == Status::Exited) {
            let why = format!(
                "waits forever in `grid_group::sync`, because the block of rank {exited} has exited; every block must \
                 make the same calls"
            );
            return self.fail_locked(state, why);
        } else {
            state.blocks.fill(Status::Ready);
            state.running = 0;
        }
        self.turns[state.running].notify_one();
    }

    /// Stops every block. The first failure is the launch's.
    pub fn fail(&self, why: String) {
        self.fail_locked(self.state.lock(), why);
    }

    fn fail_locked(&self, mut state: MutexGuard<'_, State>, why: String) {
        state.failure.get_or_insert(why);
        for turn in &self.turns {
            turn.notify_one();
        }
    }

    pub fn into_result(self) -> Result<(), String> {
        match self.state.into_inner().failure {
            Some(why) => Err(why),
            None => Ok(()),
        }
    }
}
