//! One recording of a function: which calls it fits, and its replay.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use smallvec::SmallVec;
use twinlane_backend::{Address, Result};

use super::signature::{Input, Outputs, UntypedBuffer};
use super::used_ranges::UsedRanges;
use crate::graph::{Copies, Executable};
use crate::lock::rank;
use crate::memory::{CallSite, GraphPoolState, PoolRange, Region, Resource};
use crate::stream::Stream;

/// Where a recording takes an input from.
pub(super) enum InputBinding {
    Empty,
    /// The input is used in place. The recording keeps this memory alive.
    Fixed(UntypedBuffer),
    /// The input is used in place, and is whichever output of the tree is at this address.
    InPool(Address),
    /// Each call copies the input to a *slot* in the pool, and copies a writable input back.
    Copied {
        slot: UntypedBuffer,
        /// False if the recording overwrites the slot without reading it, so that the copy in can be skipped.
        is_read: bool,
    },
}

/// How a replay's output reaches the caller.
pub(super) enum OutputBinding {
    /// The caller gets a new pool buffer at the range that the graph writes. The output is `bytes` at `offset` in it.
    InPlace { pool_range: PoolRange, offset: u64, bytes: usize },
    /// The caller gets a copy of this memory.
    Copied(UntypedBuffer),
}

pub(super) struct TreeRecording {
    pub executable: Arc<Executable>,
    pub inputs: Vec<InputBinding>,
    pub outputs: Vec<OutputBinding>,
    /// The length of each `Vec` in the function's result.
    pub list_lengths: Vec<usize>,
    /// All of the pool that a replay may overwrite.
    pub pool_ranges: Vec<PoolRange>,
    /// The blocks outside the pool that the recording keeps alive.
    pub outside_blocks: Vec<Arc<Resource>>,
    pub used_ranges: UsedRanges,
    pub function_is_dropped: Arc<AtomicBool>,
    /// By the cache's clock.
    pub last_used: u64,
}

/// The range that `memory` has in `pool`, if `memory` is a buffer of that pool.
pub(super) fn range_in_pool<'a>(pool: &Arc<GraphPoolState>, memory: &'a Resource) -> Option<&'a PoolRange> {
    memory.pool_buffer().filter(|pool_buffer| pool_buffer.is_of(pool))?.pool_range()
}

pub(super) fn address_in_pool(pool: &Arc<GraphPoolState>, region: Region<'_>) -> Option<Address> {
    Some(range_in_pool(pool, region.memory)?.range.start + region.offset)
}

/// The caller's stream, unless the memory is on another device.
fn stream_for<'a>(memory: &Resource, stream: &'a Stream) -> Cow<'a, Stream> {
    if memory.device == *stream.device() {
        Cow::Borrowed(stream)
    } else {
        Cow::Owned(memory.device.current_stream())
    }
}

impl TreeRecording {
    /// Whether the call's inputs are where the recording expects them, and a replay would overwrite no output that
    /// the program still holds.
    #[inline]
    pub fn fits(&self, pool: &Arc<GraphPoolState>, inputs: &[Input<'_>]) -> bool {
        let input_fits = |(binding, input): (&InputBinding, &Input<'_>)| {
            let region = input.view.region;
            match binding {
                InputBinding::Empty => true,
                InputBinding::Fixed(fixed) => {
                    Arc::ptr_eq(&fixed.memory, region.memory) && fixed.offset == region.offset
                }
                InputBinding::InPool(address) => address_in_pool(pool, region) == Some(*address),
                InputBinding::Copied { .. } => !self.used_ranges.conflicts_with(input),
            }
        };
        self.inputs.iter().zip(inputs).all(input_fits)
            && pool.is_vacant(self.pool_ranges.iter().map(|pool_range| &pool_range.range))
    }

    /// Whether no call can fit the recording any more, because its function or a fixed input has been dropped.
    pub fn is_unusable(&self) -> bool {
        let is_dropped = |binding: &InputBinding| match binding {
            InputBinding::Fixed(fixed) => !fixed.memory.has_handle(),
            _ => false,
        };
        self.function_is_dropped.load(SeqCst) || self.inputs.iter().any(is_dropped)
    }

    /// The blocks outside the pool that the recording keeps alive, although the program has no handle to them.
    pub fn dropped_blocks(&self) -> impl Iterator<Item = &Arc<Resource>> {
        self.outside_blocks.iter().filter(|memory| !memory.has_handle())
    }

    /// Leaves the graph's destruction to the reclaimer, so that the call goes on without a synchronize.
    pub fn discard(self) {
        let _rank = rank::assume_held::<rank::TreeEviction>();
        self.executable.release_in_background();
    }

    /// Destroys the graph and synchronizes, as dropping a `Graph` does.
    pub fn release(&self) {
        let _rank = rank::assume_held::<rank::TreeEviction>();
        self.executable.device.driver().log_release("a graph", self.executable.release());
    }

    pub fn uses_segment(&self, segment: &Range<u64>) -> bool {
        self.pool_ranges.iter().any(|pool_range| segment.contains(&pool_range.range.start))
    }

    pub fn uses_segment_unused_by(&self, other: &Self) -> bool {
        let is_shared = |ours: &PoolRange| {
            other.pool_ranges.iter().any(|theirs| Arc::ptr_eq(&theirs.segment, &ours.segment))
        };
        !self.pool_ranges.iter().all(is_shared)
    }

    /// Makes the outputs of a call that the recording [fits](Self::fits). This step can run out of memory, so it comes
    /// before anything is queued.
    #[inline]
    pub fn make_outputs(
        &self,
        pool: &Arc<GraphPoolState>,
        stream: &Stream,
        site: CallSite,
    ) -> Result<SmallVec<[UntypedBuffer; 4]>> {
        let mut outputs = SmallVec::new();
        for binding in &self.outputs {
            let output = match binding {
                OutputBinding::InPlace { pool_range, offset, bytes } => {
                    let memory = pool.pool_buffer_at(&pool_range.range, site)?;
                    UntypedBuffer { memory, offset: *offset, bytes: *bytes }
                }
                OutputBinding::Copied(source) => {
                    let memory = stream_for(&source.memory, stream).alloc_bytes(source.bytes, site)?;
                    UntypedBuffer { memory, offset: 0, bytes: source.bytes }
                }
            };
            outputs.push(output);
        }
        Ok(outputs)
    }

    /// Queues the graph with the copies of its inputs and outputs, and returns `outputs` as the function's result type.
    #[inline]
    pub fn replay<O: Outputs>(
        &self,
        stream: &Stream,
        inputs: &[Input<'_>],
        outputs: SmallVec<[UntypedBuffer; 4]>,
    ) -> Result<O> {
        let mut before = Copies::default();
        let mut after = Copies::default();
        for (binding, input) in self.inputs.iter().zip(inputs) {
            let InputBinding::Copied { slot, is_read } = binding else { continue };
            if *is_read {
                before.push(slot.region(), input.view.region);
            }
            if input.view.is_writable() {
                after.push(input.view.region, slot.region());
            }
        }
        for (binding, output) in self.outputs.iter().zip(&outputs) {
            if let OutputBinding::Copied(source) = binding
                && source.memory.device == *stream.device()
            {
                after.push(output.region(), source.region());
            }
        }
        stream.replay_with_copies(&self.executable, &before, &after)?;
        drop(after);
        // A copy on another device is an operation of its own. No replay can come between the two: only this recording
        // writes the source, and the caller has the recordings checked out.
        for (binding, output) in self.outputs.iter().zip(&outputs) {
            if let OutputBinding::Copied(source) = binding
                && source.memory.device != *stream.device()
            {
                source.memory.device.current_stream().copy_region(output.region(), source.region(), None)?;
            }
        }
        let result = O::rebuild(&mut outputs.into_iter(), &mut self.list_lengths.iter().copied());
        Ok(result.expect("the outputs came from flattening this type"))
    }
}
