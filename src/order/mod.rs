//! Automatic ordering between streams.
//!
//! Every operation gets a stamp: its stream (a *lane*) and a sequence number there. Every piece of memory
//! has a record of the last write and the reads since, by range. An operation that finds a stamp of another
//! lane there waits for an event that covers it; on one stream nothing is found, and no event is touched.
//!
//! An operation is *registered* under the family's one short lock, which gives all operations a total
//! order, and then *queued* with only its lane's lock held, since a driver call can block. It only ever
//! waits for operations registered before it, so there is no cycle.
//!
//! Lock order: a lane's queue, then one of the family's state, any lane's marks, and the exported marks.

mod contents;
mod host;
mod lane;
mod origin;
mod plain;
mod ranges;
mod record;
mod standing;
mod uses;

use std::ops::Range;
use std::sync::Arc;

pub(crate) use contents::stale;
pub(crate) use host::HostUse;
pub(crate) use lane::{Lane, Lanes, Mark};
pub(crate) use origin::{Origin, Source};
pub(crate) use ranges::{RangeMap, Span};
pub(crate) use record::{Mode, Record, Touch};
pub(crate) use standing::StandingId;
use twinlane_backend::{Error, RawStream, Result};
pub(crate) use uses::{Clock, LaneId, Stamp, Steps, Uses};

use self::contents::Undo;
use self::lane::Queue;
use self::record::Key;
use self::standing::Standings;
use crate::sync::{BriefMutex, MutexGuard};

/// The ordering of one family of devices.
pub(crate) struct Order {
    pub lanes: Lanes,
    key: u32,
    state: BriefMutex<State>,
}

struct State {
    key: Key,
    standings: Standings,
    /// Counts changes to any record's contents.
    version: u64,
    /// How many guards the host holds.
    host_uses: usize,
}

/// What an operation needs beside its memory.
#[derive(Clone, Copy, Default)]
pub(crate) struct Extras<'a> {
    /// Record an event straight after it.
    pub mark: bool,
    /// The fallible operations that it is, or contains.
    pub origins: &'a [Origin],
}

/// An operation that is registered and not yet queued. It holds its lane.
struct Registered<'a> {
    lane: &'a Lane,
    queue: MutexGuard<'a, Queue>,
    stamp: Stamp,
    waits: Clock,
    mark: bool,
}

impl<'a> Registered<'a> {
    /// Notes a hazard, and says whether it costs a wait.
    #[inline(never)]
    fn follow(&mut self, hazard: Stamp) -> bool {
        let waits = hazard.lane() != self.lane.id && !self.queue.seen.covers(hazard);
        if waits {
            self.waits.note(hazard);
        }
        waits
    }

    #[inline(always)]
    fn note_plainly(&mut self, key: &mut Key, touch: &Touch<'_>) -> bool {
        let mark = touch.note_plainly(key, self.stamp, |hazard| self.follow(hazard));
        self.mark |= mark == Some(true);
        mark.is_some()
    }

    #[inline(always)]
    fn begin(lane: &'a Lane, mark: bool) -> Self {
        let queue = lane.queue.lock();
        let stamp = Stamp::new(lane.id, lane.last().seq() + 1);
        Self { lane, queue, stamp, waits: Clock::default(), mark: mark || lane.foreign }
    }

    #[inline(never)]
    fn mark_now(&self) {
        // A foreign stream cannot be marked later.
        if self.lane.mark(self.stamp, false, |_| ()).is_err()
            && self.lane.foreign
            && let Err(error) = self.lane.synchronize_through(self.stamp)
        {
            self.lane.driver.lose(&error);
        }
    }

    fn wait_for(&mut self, lanes: &Lanes, mark: &Arc<Mark>) -> Result<()> {
        let driver = &self.lane.driver;
        if !Arc::ptr_eq(driver, &mark.driver) {
            lanes.export(mark);
        }
        // SAFETY: the mark keeps its event, and lanes never capture.
        driver.check(unsafe { driver.wait_event(self.lane.raw(), mark.event) })?;
        self.queue.seen.note(mark.stamp);
        Ok(())
    }

    /// Queues the waits. The records already name this operation in place of its hazards, so a wait that
    /// cannot be queued is made on the host, and if that fails too the device is given up.
    fn queue_waits(&mut self, lanes: &Lanes) -> Result<()> {
        let mut result = Ok(());
        for &hazard in std::mem::take(&mut self.waits).stamps() {
            let other = lanes.get(hazard.lane());
            let queued =
                other.cover(hazard).and_then(|mark| mark.map_or(Ok(()), |mark| self.wait_for(lanes, &mark)));
            if let Err(cause) = queued {
                tracing::warn!(%cause, "could not queue a wait; waiting on the host");
                if let Err(error) = other.wait(hazard) {
                    result = other.driver.alive().and_then(|()| Err(self.lane.driver.lose(&error)));
                    continue;
                }
            }
            self.queue.seen.note(hazard);
        }
        result
    }
}

// Others may be waiting for the stamp, so it is published whether the operation was queued, failed or panicked.
impl Drop for Registered<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.mark {
            self.mark_now();
        }
        self.lane.publish(self.stamp);
    }
}

impl Order {
    pub fn new() -> Self {
        let key = Key::new();
        let (id, standings) = (key.id(), Standings::default());
        Self {
            lanes: Lanes::new(),
            key: id,
            state: BriefMutex::new(State { key, standings, version: 0, host_uses: 0 }),
        }
    }

    /// A record for memory that these operations of its earlier owners may still be using.
    #[inline(always)]
    pub fn record(&self, range: Range<u64>, inherited: Clock) -> Record {
        Record::new(self.key, range, inherited)
    }

    /// The last uses of one range of a record that others still use.
    pub fn last_uses(&self, record: &Record, range: &Range<u64>) -> Clock {
        record::last_uses(record.state(&mut self.state.lock().key).uses.overlapping(range))
    }

    /// Runs `queue`, which queues one operation on the lane, after the waits that its memory needs.
    #[inline(always)]
    pub fn submit<'a>(
        &self,
        lane: &Lane,
        touches: impl Iterator<Item = Touch<'a>> + Clone,
        extras: Extras<'_>,
        queue: impl FnOnce(RawStream) -> Result<()>,
    ) -> Result<Stamp> {
        let mut op = Registered::begin(lane, extras.mark);
        let mut undo = None;
        {
            let mut state = self.state.lock();
            let (mut noted, mut is_done) = (0, extras.origins.is_empty());
            for touch in touches.clone() {
                if touch.tenant != 0 || !op.note_plainly(&mut state.key, &touch) {
                    is_done = false;
                    break;
                }
                noted += 1;
            }
            if !is_done {
                match self.register_rest(&mut state, &mut op, touches, noted, extras) {
                    Ok(changes) => undo = changes,
                    // Some records already name the operation in place of its hazards.
                    Err(refusal) => {
                        drop(state);
                        return op.queue_waits(&self.lanes).and(Err(refusal));
                    }
                }
            }
        }
        self.finish(&mut op, undo, queue)
    }

    /// Checks the contents of all of an operation's memory, and registers the touches that are left.
    #[inline(never)]
    fn register_rest<'a>(
        &self,
        state: &mut State,
        op: &mut Registered<'_>,
        all: impl Iterator<Item = Touch<'a>> + Clone,
        noted: usize,
        extras: Extras<'_>,
    ) -> Result<Option<Undo<'a>>> {
        let (rest, mut undo) = (all.clone().skip(noted), None);
        if !extras.origins.is_empty() || rest.clone().any(|touch| contents::matter_to(&mut state.key, &touch))
        {
            let undo = undo.insert(contents::flow(&mut state.key, all, extras.origins)?);
            state.version += u64::from(undo.changed_anything());
        }
        for touch in rest {
            self.register(state, op, &touch);
        }
        Ok(undo)
    }

    fn register(&self, state: &mut State, op: &mut Registered<'_>, touch: &Touch<'_>) {
        if op.note_plainly(&mut state.key, touch) {
            return;
        }
        let (record, write, mut crossed) = (touch.record.state(&mut state.key), touch.mode.writes(), false);
        record.uses.update(&touch.range, |uses| {
            uses.hazards(write).iter().for_each(|&hazard| crossed |= op.follow(hazard));
            uses.note(op.stamp, write);
        });
        if let Some(rare) = &record.rare {
            for claim in rare.claims.iter().filter(|claim| claim.conflicts(&touch.range, write)) {
                let standing = &mut state.standings.all[claim.standing];
                crossed |= standing.last.is_some_and(|last| op.follow(last));
                standing.pending.note(op.stamp);
            }
        }
        record.bound(|stamp| self.lanes.is_known_done(stamp));
        op.mark |= touch.record.settle(&mut state.key, crossed);
    }

    #[inline(always)]
    fn finish(
        &self,
        op: &mut Registered<'_>,
        undo: Option<Undo<'_>>,
        queue: impl FnOnce(RawStream) -> Result<()>,
    ) -> Result<Stamp> {
        let mut result = if op.waits.stamps().is_empty() { Ok(()) } else { op.queue_waits(&self.lanes) };
        if result.is_ok() {
            result = queue(op.lane.raw());
        }
        match (result, undo) {
            (Ok(()), None) => Ok(op.stamp),
            (Ok(()), Some(_stands)) => Ok(op.stamp),
            (Err(error), undo) => self.take_back(op.lane, undo, error),
        }
    }

    #[cold]
    fn take_back(&self, lane: &Lane, undo: Option<Undo<'_>>, error: Error) -> Result<Stamp> {
        if let Some(undo) = undo.filter(Undo::changed_anything) {
            let state = &mut *self.state.lock();
            undo.apply(&mut state.key);
            state.version += 1;
        }
        lane.driver.check(Err(error))
    }

    /// Marks the present end of a lane, foreign work on its stream included.
    pub fn mark(&self, lane: &Lane, timing: bool) -> Result<Arc<Mark>> {
        let mut op = Registered::begin(lane, false);
        let mark = lane.mark(op.stamp, timing, Arc::clone)?;
        op.mark = false;
        Ok(mark)
    }

    /// Makes a lane wait for a mark.
    pub fn wait(&self, lane: &Lane, mark: &Arc<Mark>) -> Result<()> {
        let mut op = Registered::begin(lane, false);
        if op.follow(mark.stamp) { op.wait_for(&self.lanes, mark) } else { Ok(()) }
    }

    /// Enters a graph that makes these touches on every replay, and whose replays follow `after`.
    pub fn attach<'a>(&self, touches: impl Iterator<Item = Touch<'a>>, after: Clock) -> StandingId {
        let state = &mut *self.state.lock();
        state.standings.attach(&mut state.key, touches, after)
    }

    /// Withdraws a graph, given the touches that it was attached with, and returns its last replay.
    pub fn detach<'a>(&self, id: &StandingId, touches: impl Iterator<Item = Touch<'a>>) -> Option<Stamp> {
        let state = &mut *self.state.lock();
        state.standings.detach(&mut state.key, id.0, touches)
    }

    /// Like [`submit`](Self::submit), for a replay of an attached graph.
    pub fn replay<'a>(
        &self,
        lane: &Lane,
        id: &StandingId,
        touches: impl Iterator<Item = Touch<'a>> + Clone,
        extras: Extras<'_>,
        queue: impl FnOnce(RawStream) -> Result<()>,
    ) -> Result<Stamp> {
        let mut op = Registered::begin(lane, extras.mark);
        let mut undo = None;
        {
            let state = &mut *self.state.lock();
            let all = &mut state.standings.all;
            // With no change since the last replay, the same inputs pass and the outputs are as it left them.
            if all[id.0].version != Some(state.version) || state.host_uses > 0 || !extras.origins.is_empty() {
                let undo = undo.insert(contents::flow(&mut state.key, touches, extras.origins)?);
                // A graph can spoil its own input, through a graph inside it, so a change is checked once more.
                all[id.0].version = Some(state.version);
                state.version += u64::from(undo.changed_anything());
            }
            let (pending, last) = (std::mem::take(&mut all[id.0].pending), all[id.0].last.replace(op.stamp));
            let rivals = all[id.0].rivals.iter().filter_map(|&rival| all[rival].last);
            let hazards = pending.stamps().iter().copied().chain(last).chain(rivals);
            let crossed = hazards.fold(false, |crossed, hazard| op.follow(hazard) | crossed);
            op.mark |= all[id.0].crossing.wants_mark(crossed);
        }
        self.finish(&mut op, undo, queue)
    }
}
