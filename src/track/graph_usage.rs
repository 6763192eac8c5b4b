//! Graphs whose replays are tracked without a look at their accesses.
//!
//! Entering a replay in every history that its graph uses can cost more than launching the graph. So a graph that is
//! replayed again is *registered*: it takes a [slot](super::slots), and each history lists that slot among the readers
//! or writers of the graph's ranges. From then on:
//!
//! - Other work that conflicts with the graph waits for the graph's last replay, and leaves its own id in
//!   [`GraphUsage::dependencies`].
//! - A replay waits for those dependencies, and for the last replay of each registered graph that it conflicts with.
//!
//! Registration is a cache. A replay of any other graph is tracked access by access, like a launch, and such a graph
//! costs other work nothing. A graph is *unregistered* by entering its last replay in the histories as an ordinary
//! submission. That happens when the graph is detached, when a graph that is replayed more often needs the slot, or
//! when the graph has cost other work more since its last replay than registering it again would.

use std::ops::Range;
use std::sync::Arc;

use super::accesses::LastAccesses;
use super::cost::count_steps;
use super::full::FullHistory;
use super::history::{LockToken, RangeAccess};
use super::predictor::EventPredictor;
use super::range_map::RangeMap;
use super::slots::{SLOTS, Slot, SlotSet};
use crate::queue::{QueueTable, SubmissionId, VectorClock};

/// How many accesses are unregistered in one hold of the tracker's lock.
const BATCH_ACCESSES: usize = if cfg!(test) { 2 } else { 256 };
/// Unregistering an access and registering it again costs about as much as meeting a graph this many times.
const IDLE_COST_PER_ACCESS: usize = if cfg!(test) { 1 } else { 16 };
/// Even the smallest graph stays registered while all other graphs take their turns.
const BASE_IDLE_COST: usize = SLOTS;

/// The accesses that a graph makes on every replay. No range is empty. The list keeps its histories alive.
pub(crate) trait GraphAccesses: Send + Sync {
    fn count(&self) -> usize;
    fn access(&self, index: usize) -> RangeAccess<'_>;
}

pub(super) fn each_access(accesses: &dyn GraphAccesses) -> impl Iterator<Item = RangeAccess<'_>> + Clone {
    (0..accesses.count()).map(|index| accesses.access(index))
}

/// An index into [`GraphUsages`].
pub(super) type GraphIndex = usize;

/// What the tracker knows of one attached graph.
pub(super) struct GraphUsage {
    accesses: Arc<dyn GraphAccesses>,
    /// Each replay follows the one before, so the last replay stands for all.
    pub last_replay: Option<SubmissionId>,
    /// Other submissions that the next replay must follow.
    pub dependencies: VectorClock,
    /// The tracker's validity version when the graph's accesses were last validated.
    pub validated_at: Option<u64>,
    pub predictor: EventPredictor,
    /// The runtime's count of replays at this graph's last replay.
    replayed_at: u64,
    /// Set while any of the graph's accesses is registered.
    slot: Option<Slot>,
    /// How many accesses, from the first, are registered.
    registered_accesses: usize,
    /// All accesses are registered, and unregistering them is not due.
    pub is_registered: bool,
    /// The other graphs with a slot that this graph conflicts with.
    pub conflicts: SlotSet,
    /// The steps that other work has spent on this graph since its last replay.
    cost_since_replay: usize,
    max_cost_since_replay: usize,
}

/// All attached graphs of a runtime.
pub(super) struct GraphUsages {
    usages: Vec<Option<GraphUsage>>,
    vacant: Vec<GraphIndex>,
    /// The graph in each slot of `occupied`.
    slots: [GraphIndex; SLOTS],
    occupied: SlotSet,
    /// The graphs that are to be unregistered.
    evicted: SlotSet,
    /// The longest search that has met an evicted graph since the last batch. The next batch is at least as long, or
    /// long searches would go on for many batches.
    steps_on_evicted: usize,
    /// The slot that is considered next when none is free.
    next_candidate: Slot,
    replays: u64,
}

impl GraphUsages {
    pub fn new() -> Self {
        Self {
            usages: Vec::new(),
            vacant: Vec::new(),
            slots: [0; SLOTS],
            occupied: SlotSet::default(),
            evicted: SlotSet::default(),
            steps_on_evicted: 0,
            next_candidate: 0,
            replays: 0,
        }
    }

    pub fn add(&mut self, accesses: Arc<dyn GraphAccesses>, dependencies: VectorClock) -> GraphIndex {
        let usage = GraphUsage {
            max_cost_since_replay: BASE_IDLE_COST + IDLE_COST_PER_ACCESS * accesses.count(),
            accesses,
            last_replay: None,
            dependencies,
            validated_at: None,
            predictor: EventPredictor::default(),
            replayed_at: 0,
            slot: None,
            registered_accesses: 0,
            is_registered: false,
            conflicts: SlotSet::default(),
            cost_since_replay: 0,
        };
        let index = self.vacant.pop().unwrap_or(self.usages.len());
        if index == self.usages.len() {
            self.usages.push(None);
        }
        self.usages[index] = Some(usage);
        index
    }

    /// Unregisters a batch of the graph's accesses. Once none is left, removes the graph and returns its usage.
    pub fn try_remove(
        &mut self,
        index: GraphIndex,
        token: &mut LockToken,
        queues: &QueueTable,
    ) -> Option<GraphUsage> {
        if let Some(slot) = self.get(index).slot {
            self.unregister_batch(slot, token, queues);
        }
        let usage = self.usages[index].take_if(|usage| usage.slot.is_none())?;
        self.vacant.push(index);
        Some(usage)
    }

    #[inline]
    pub fn get(&mut self, index: GraphIndex) -> &mut GraphUsage {
        self.usages[index].as_mut().expect("an index is used only while its graph is attached")
    }

    #[inline]
    pub fn in_slot(&mut self, slot: Slot) -> &mut GraphUsage {
        debug_assert!(self.occupied.contains(slot), "a slot is named only while a graph has it");
        count_steps(1);
        let usage = self.get(self.slots[slot]);
        debug_assert_eq!(usage.slot, Some(slot));
        usage
    }

    /// Makes `id` the graph's last replay. The replay has been given all its dependencies.
    #[inline]
    pub fn add_replay(&mut self, index: GraphIndex, id: SubmissionId) -> &mut GraphUsage {
        self.replays += 1;
        let replays = self.replays;
        let usage = self.get(index);
        usage.last_replay = Some(id);
        usage.dependencies.clear();
        usage.replayed_at = replays;
        usage.cost_since_replay = 0;
        usage
    }

    /// The graphs that an access to `range` conflicts with.
    #[inline]
    pub fn conflicting(&mut self, history: &FullHistory, range: &Range<u64>, writes: bool) -> SlotSet {
        let mut graphs = SlotSet::default();
        if !history.graph_writers.is_empty() {
            graphs = self.find(&history.graph_writers, range);
        }
        if writes && !history.graph_readers.is_empty() {
            graphs.merge(self.find(&history.graph_readers, range));
        }
        graphs
    }

    /// The graphs that `map` has in `range`.
    ///
    /// The graphs are charged for every span but the first. If they were charged for each access of other work, graphs
    /// of like size could evict each other for good, each while the other is being registered.
    fn find(&mut self, map: &RangeMap<SlotSet>, range: &Range<u64>) -> SlotSet {
        let mut graphs = SlotSet::default();
        let mut spans = 0;
        for span in map.overlapping(range) {
            graphs.merge(span.value);
            spans += 1;
        }
        if spans > 1 {
            for slot in graphs.iter() {
                self.add_tracking_cost(slot, spans - 1);
            }
        }
        graphs
    }

    /// Counts steps that other work has spent on a graph, and returns the graph's last replay.
    #[inline]
    pub fn add_tracking_cost(&mut self, slot: Slot, steps: usize) -> Option<SubmissionId> {
        let usage = self.in_slot(slot);
        let last_replay = usage.last_replay;
        usage.cost_since_replay += steps;
        if usage.cost_since_replay > usage.max_cost_since_replay {
            self.evict(slot);
            self.steps_on_evicted = self.steps_on_evicted.max(steps);
        }
        last_replay
    }

    /// Makes the graph's next replay follow submission `id`, which conflicts with the graph. Returns the last replay.
    pub fn add_conflict(&mut self, slot: Slot, id: SubmissionId) -> Option<SubmissionId> {
        let dependencies = &mut self.in_slot(slot).dependencies;
        let is_first_access = !dependencies.covers(id);
        dependencies.insert(id);
        self.add_tracking_cost(slot, usize::from(is_first_access))
    }

    fn evict(&mut self, slot: Slot) {
        self.in_slot(slot).is_registered = false;
        self.evicted.insert(slot);
    }

    /// Registers a graph during a replay that was tracked access by access, unless the replay is the graph's first or
    /// no slot is free.
    pub fn try_register(&mut self, index: GraphIndex, accesses: &dyn GraphAccesses, token: &mut LockToken) {
        if self.get(index).last_replay.is_none() {
            return;
        }
        let Some(slot) = self.get(index).slot.or(self.occupied.first_absent()) else {
            return self.evict_if_idler_than(index);
        };
        self.slots[slot] = index;
        self.occupied.insert(slot);
        self.get(index).slot = Some(slot);
        let mut conflicts = SlotSet::default();
        for access in each_access(accesses).filter(|access| !access.access.is_unordered()) {
            let history = access.history.expand(token);
            let writes = access.access.writes();
            let readers = self.find(&history.graph_readers, &access.range);
            conflicts.merge(self.find(&history.graph_writers, &access.range));
            if writes {
                conflicts.merge(readers);
            }
            history.graphs_mut(writes).update(&access.range, |graphs| graphs.insert(slot));
        }
        conflicts.remove(slot);
        for other in conflicts.iter() {
            self.in_slot(other).conflicts.insert(slot);
        }
        self.evicted.remove(slot);
        let usage = self.get(index);
        usage.conflicts.merge(conflicts);
        usage.registered_accesses = accesses.count();
        usage.is_registered = true;
    }

    /// Evicts the next candidate if it has not been replayed since the last replay of graph `index`. So graphs that
    /// take turns never evict each other, however many they are.
    fn evict_if_idler_than(&mut self, index: GraphIndex) {
        let candidate = self.next_candidate;
        self.next_candidate = (candidate + 1) % SLOTS;
        if self.evicted.is_empty() && self.in_slot(candidate).replayed_at < self.get(index).replayed_at {
            self.evict(candidate);
        }
    }

    /// Unregisters a batch of the accesses of an evicted graph, if there is such a graph.
    #[inline]
    pub fn continue_evictions(&mut self, token: &mut LockToken, queues: &QueueTable) {
        if let Some(slot) = self.evicted.iter().next() {
            self.unregister_batch(slot, token, queues);
        }
    }

    /// Between batches, other work finds the last replay either in a history or through the slot.
    #[cold]
    fn unregister_batch(&mut self, slot: Slot, token: &mut LockToken, queues: &QueueTable) {
        let batch_len = BATCH_ACCESSES.max(std::mem::take(&mut self.steps_on_evicted));
        let usage = self.in_slot(slot);
        usage.is_registered = false;
        let last_replay = usage.last_replay.filter(|&id| !queues.is_known_complete(id));
        let batch = usage.registered_accesses.saturating_sub(batch_len)..usage.registered_accesses;
        usage.registered_accesses = batch.start;
        for index in batch {
            unregister_access(&usage.accesses.access(index), slot, last_replay, token, queues);
        }
        if usage.registered_accesses > 0 {
            return;
        }
        usage.slot = None;
        for other in std::mem::take(&mut usage.conflicts).iter() {
            let other = self.in_slot(other);
            other.conflicts.remove(slot);
            if let Some(last_replay) = last_replay {
                other.dependencies.insert(last_replay);
            }
        }
        self.occupied.remove(slot);
        self.evicted.remove(slot);
    }
}

fn unregister_access(
    access: &RangeAccess<'_>,
    slot: Slot,
    last_replay: Option<SubmissionId>,
    token: &mut LockToken,
    queues: &QueueTable,
) {
    let history = access.history.expand(token);
    if access.access.is_unordered() {
        if let Some(last_replay) = last_replay {
            history.unordered_accesses().last.insert(last_replay);
        }
        return;
    }
    let writes = access.access.writes();
    let graphs = history.graphs_mut(writes);
    graphs.update(&access.range, |graphs| graphs.remove(slot));
    // The neighbours are included, so that spans that the access had split are joined again.
    let around = access.range.start.saturating_sub(1)..access.range.end.saturating_add(1);
    graphs.compact_range(&around, |_| (), |left, right| left == right);
    if let Some(last_replay) = last_replay {
        // The history may already have later submissions than the replay.
        let mut replay = LastAccesses::<VectorClock>::default();
        replay.add(last_replay, writes);
        history.update_last(&access.range, queues, |last| last.merge(&replay));
    }
}
