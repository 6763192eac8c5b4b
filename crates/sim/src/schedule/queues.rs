//! What each stream has queued, and how far it has got.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::op::Op;

/// The moment at which a stream has finished its first `count` entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Point {
    pub stream: usize,
    pub count: u64,
}

/// When a stream reached a timing event.
pub(crate) type Timestamp = Arc<OnceLock<Instant>>;

pub(super) enum Entry {
    /// Tickets number the operations of all streams in the order that they were queued.
    Run {
        op: Op,
        ticket: u64,
    },
    Wait(Point),
    Stamp(Timestamp),
}

#[derive(Default)]
pub(super) struct Queue {
    pub context: usize,
    pub entries: VecDeque<Entry>,
    pub queued: u64,
    pub finished: u64,
    pub running: bool,
    /// The least count that a host thread sleeps for.
    pub alarm: Option<u64>,
    pub held: Held,
}

impl Queue {
    pub fn is_ready(&self) -> bool {
        !self.running && matches!(self.entries.front(), Some(Entry::Run { .. }))
    }

    /// Counts an entry as done, and says whether a host thread sleeps for that.
    pub fn finish_one(&mut self) -> bool {
        self.finished += 1;
        self.alarm.take_if(|count| *count <= self.finished).is_some()
    }
}

/// A queue's part of the delaying scheduler's state. The counts are of its entries.
#[derive(Default)]
pub(super) struct Held {
    /// This many are needed.
    pub demanded: u64,
    /// This many will be released next by the clock.
    pub ageing: u64,
    /// This many include its last task that meets peers.
    pub last_meeting: u64,
    /// The ticket at the last query, and the queries since that ticket.
    pub polls: (u64, u32),
}

#[derive(Default)]
pub(super) struct Queues {
    pub all: BTreeMap<usize, Queue>,
    /// The streams with unfinished entries, so that idle ones cost nothing.
    pub busy: Vec<usize>,
}

impl Queues {
    pub fn of(&mut self, stream: usize) -> &mut Queue {
        self.all.get_mut(&stream).expect("a stream that is live or busy has a queue")
    }

    pub fn reached(&self, point: Point) -> bool {
        self.all.get(&point.stream).is_none_or(|queue| queue.finished >= point.count)
    }

    /// Notes that a point is needed, and says whether that is news.
    pub fn demand(&mut self, point: Point) -> bool {
        let Some(queue) = self.all.get_mut(&point.stream) else { return false };
        let news = point.count > queue.held.demanded;
        queue.held.demanded = queue.held.demanded.max(point.count);
        news
    }
}
