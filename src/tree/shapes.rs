//! What a function remembers of each *shape*: a key together with the types and lengths of the inputs.

use std::collections::HashMap;
use std::hash::Hash;

use twinlane_backend::Error;

use super::cache::RecordingId;
use super::signature::Input;
use super::stats::TreeStats;
use crate::buffer::Element;
use crate::driver::thread;

/// With this many recordings of one shape, the next recording replaces one.
pub(super) const MAX_RECORDINGS_PER_SHAPE: usize = 8;
/// The cost of a recording, as the number of replays that amortize it.
const RECORDING_COST: u32 = 16;
/// A shape with this much unamortized cost runs eagerly for a while.
const MAX_UNAMORTIZED_COST: u32 = RECORDING_COST * MAX_RECORDINGS_PER_SHAPE as u32;
/// How many calls a shape runs eagerly after it falls back. The number doubles at each fall-back, until the shape's
/// recordings are amortized.
const MIN_BACK_OFF_CALLS: u32 = 16;
const MAX_BACK_OFF_CALLS: u32 = 1024;
/// After this many new shapes, the shapes without a recording are forgotten.
const MAX_NEW_SHAPES: usize = 4096;

/// Why a call runs eagerly. [`TreeStats`] describes each reason.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fallback {
    OverBudget,
    Unstable,
    Uncapturable,
}

impl Fallback {
    pub fn count(self, stats: &mut TreeStats) {
        match self {
            Self::OverBudget => stats.eager_over_budget += 1,
            Self::Unstable => stats.eager_unstable += 1,
            Self::Uncapturable => stats.eager_uncapturable += 1,
        }
    }
}

struct InputShape {
    element: Element,
    bytes: usize,
    is_writable: bool,
    is_fixed: bool,
}

impl InputShape {
    fn of(input: &Input<'_>) -> Self {
        Self {
            element: input.view.element,
            bytes: input.view.region.bytes,
            is_writable: input.view.is_writable(),
            is_fixed: input.is_fixed,
        }
    }

    #[inline]
    fn matches(&self, input: &Input<'_>) -> bool {
        self.element.is_compatible(&input.view.element)
            && self.bytes == input.view.region.bytes
            && self.is_writable == input.view.is_writable()
            && self.is_fixed == input.is_fixed
    }
}

/// A period in which the calls that fit no recording run eagerly, and do not try to record.
struct BackOff {
    calls_left: u32,
    reason: Fallback,
}

/// A shape that has warmed up.
pub(super) struct CallShape {
    lengths_hash: usize,
    inputs: Vec<InputShape>,
    /// May include recordings that have been evicted.
    pub recordings: Vec<RecordingId>,
    /// Each recording adds [`RECORDING_COST`], and each replay subtracts one.
    unamortized_cost: u32,
    back_off: Option<BackOff>,
    next_back_off_calls: u32,
}

impl CallShape {
    fn of(inputs: &[Input<'_>]) -> Self {
        Self {
            lengths_hash: hash_lengths(inputs),
            inputs: inputs.iter().map(InputShape::of).collect(),
            recordings: Vec::new(),
            unamortized_cost: 0,
            back_off: None,
            next_back_off_calls: MIN_BACK_OFF_CALLS,
        }
    }

    #[inline]
    fn matches(&self, inputs: &[Input<'_>]) -> bool {
        self.inputs.len() == inputs.len()
            && self.inputs.iter().zip(inputs).all(|(shape, input)| shape.matches(input))
    }

    pub fn add_recording(&mut self, id: RecordingId) {
        self.recordings.push(id);
        debug_assert!(self.recordings.len() <= MAX_RECORDINGS_PER_SHAPE + 1);
        self.unamortized_cost += RECORDING_COST;
    }

    #[inline]
    pub fn count_replay(&mut self) {
        self.unamortized_cost = self.unamortized_cost.saturating_sub(1);
        if self.unamortized_cost == 0 {
            self.next_back_off_calls = MIN_BACK_OFF_CALLS;
        }
    }

    pub fn records_too_often(&self) -> bool {
        self.unamortized_cost >= MAX_UNAMORTIZED_COST
    }

    /// Starts a back-off, of which the present call is the first. Returns `reason`.
    pub fn back_off(&mut self, reason: Fallback, cause: Option<&Error>) -> Fallback {
        let calls = self.next_back_off_calls;
        tracing::info!(
            why = ?reason,
            calls,
            cause = cause.map(tracing::field::display),
            "a tree's function falls back to eager"
        );
        self.back_off = Some(BackOff { calls_left: calls - 1, reason });
        self.next_back_off_calls = (calls * 2).min(MAX_BACK_OFF_CALLS);
        self.unamortized_cost /= 2;
        reason
    }

    /// Counts a call against the back-off and returns its reason. `None` if the shape may record again.
    pub fn continue_back_off(&mut self) -> Option<Fallback> {
        let back_off = self.back_off.as_mut()?;
        back_off.calls_left = back_off.calls_left.checked_sub(1)?;
        Some(back_off.reason)
    }
}

#[inline]
fn hash_lengths(inputs: &[Input<'_>]) -> usize {
    inputs.iter().fold(0, |hash, input| hash.rotate_left(17) ^ input.view.region.bytes)
}

/// One function's shapes. The methods run the key's `Hash`, `Eq`, `Clone` and `Drop`, which are the program's code.
pub(super) struct ShapeTable<K> {
    /// Each list is sorted by `lengths_hash`, since one key may see every length of a sequence.
    by_key: HashMap<K, Vec<CallShape>>,
    inserted_since_pruning: usize,
}

impl<K: Hash + Eq + Clone> ShapeTable<K> {
    pub fn new() -> Self {
        Self { by_key: HashMap::new(), inserted_since_pruning: 0 }
    }

    #[inline]
    pub fn find(&mut self, key: &K, inputs: &[Input<'_>]) -> Option<&mut CallShape> {
        thread::assert_user_code_may_run();
        let shapes = self.by_key.get_mut(key)?;
        let hash = hash_lengths(inputs);
        let first = shapes.partition_point(|shape| shape.lengths_hash < hash);
        shapes[first..]
            .iter_mut()
            .take_while(|shape| shape.lengths_hash == hash)
            .find(|shape| shape.matches(inputs))
    }

    /// Adds a shape that is not in the table.
    pub fn insert(&mut self, key: &K, inputs: &[Input<'_>]) {
        thread::assert_user_code_may_run();
        let shapes = self.by_key.entry(key.clone()).or_default();
        let new = CallShape::of(inputs);
        let index = shapes.partition_point(|shape| shape.lengths_hash < new.lengths_hash);
        shapes.insert(index, new);
        self.inserted_since_pruning += 1;
    }

    pub fn is_due_for_pruning(&self) -> bool {
        self.inserted_since_pruning >= MAX_NEW_SHAPES
    }

    /// Forgets the shapes that have no recording in the cache.
    pub fn prune(&mut self, is_cached: impl Fn(RecordingId) -> bool) {
        thread::assert_user_code_may_run();
        self.inserted_since_pruning = 0;
        self.by_key.retain(|_, shapes| {
            shapes.retain(|shape| shape.recordings.iter().any(|&id| is_cached(id)));
            shapes.shrink_to_fit();
            !shapes.is_empty()
        });
    }
}
