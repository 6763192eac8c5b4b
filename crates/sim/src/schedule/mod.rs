//! The streams' queues, and the choice of what runs next. No thread or lock appears here.

mod delay;
mod queues;

use std::time::Instant;

use delay::Delay;
pub(crate) use delay::TICK;
use queues::{Entry, Queue, Queues};
pub(crate) use queues::{Point, Timestamp};

use crate::op::Op;
use crate::rng::Rng;

/// An operation that a worker has taken.
pub(crate) struct Job {
    pub stream: usize,
    pub context: usize,
    pub op: Op,
    pub shuffle: Option<Rng>,
}

pub(crate) struct Scheduler {
    queues: Queues,
    tickets: u64,
    alarm_rang: bool,
    delay: Option<Delay>,
}

impl Scheduler {
    pub fn new(delay_seed: Option<u64>) -> Self {
        let delay = delay_seed.map(Delay::new);
        Self { queues: Queues::default(), tickets: 0, alarm_rang: false, delay }
    }

    pub fn add_stream(&mut self, context: usize, stream: usize) {
        self.queues.all.insert(stream, Queue { context, ..Queue::default() });
    }

    /// Forgets a stream. One of a lost device may still have entries, and then stays.
    pub fn remove_stream(&mut self, stream: usize) {
        if !self.queues.busy.contains(&stream) {
            self.queues.all.remove(&stream);
        }
    }

    pub fn push(&mut self, stream: usize, op: Op) {
        self.tickets += 1;
        let meets_peers = op.meets_peers();
        let queue = self.push_entry(stream, Entry::Run { op, ticket: self.tickets });
        if meets_peers {
            queue.held.last_meeting = queue.queued;
        }
    }

    pub fn push_wait(&mut self, stream: usize, point: Point) {
        if point.stream != stream && !self.reached(point) {
            self.push_entry(stream, Entry::Wait(point));
        }
    }

    pub fn push_stamp(&mut self, stream: usize) -> Timestamp {
        let stamp = Timestamp::default();
        self.push_entry(stream, Entry::Stamp(stamp.clone()));
        stamp
    }

    fn push_entry(&mut self, stream: usize, entry: Entry) -> &mut Queue {
        if !self.queues.busy.contains(&stream) {
            self.queues.busy.push(stream);
        }
        let queue = self.queues.of(stream);
        queue.entries.push_back(entry);
        queue.queued += 1;
        queue
    }

    /// The end of a live stream's work so far.
    pub fn end(&self, stream: usize) -> Point {
        Point { stream, count: self.queues.all[&stream].queued }
    }

    /// The ends of a context's unfinished streams.
    pub fn ends(&self, context: usize) -> Vec<Point> {
        self.queues
            .busy
            .iter()
            .filter(|s| self.queues.all[s].context == context)
            .map(|&s| self.end(s))
            .collect()
    }

    /// The ends of the operations that are running now.
    pub fn running(&self) -> Vec<Point> {
        let running = self.queues.busy.iter().filter(|stream| self.queues.all[stream].running);
        running.map(|&stream| Point { stream, count: self.queues.all[&stream].finished + 1 }).collect()
    }

    pub fn is_idle(&self) -> bool {
        self.queues.busy.is_empty()
    }

    pub fn reached(&self, point: Point) -> bool {
        self.queues.reached(point)
    }

    /// Asks [`settle`](Self::settle) to tell when a point, not yet reached, is.
    pub fn set_alarm(&mut self, point: Point) {
        let queue = self.queues.of(point.stream);
        queue.alarm = Some(queue.alarm.map_or(point.count, |count| count.min(point.count)));
    }

    /// Notes that a point is needed.
    pub fn demand(&mut self, point: Point) {
        self.queues.demand(point);
    }

    /// Notes that the host asked about a point that is not yet reached.
    pub fn poll(&mut self, point: Point) {
        delay::poll(&mut self.queues, point, self.tickets);
    }

    pub fn tick(&mut self) {
        if let Some(delay) = &mut self.delay {
            delay.tick(&mut self.queues);
        }
    }

    /// Passes the waits and timestamps that can be passed, which takes no worker. Says whether an alarm rang.
    pub fn settle(&mut self) -> bool {
        let mut moved = true;
        while std::mem::take(&mut moved) {
            for index in 0..self.queues.busy.len() {
                while self.pass_marker(self.queues.busy[index]) {
                    moved = true;
                }
            }
        }
        self.queues.busy.retain(|stream| self.queues.all[stream].finished < self.queues.all[stream].queued);
        if let Some(delay) = &self.delay {
            delay.spread_demand(&mut self.queues);
        }
        std::mem::take(&mut self.alarm_rang)
    }

    fn pass_marker(&mut self, stream: usize) -> bool {
        let queue = &self.queues.all[&stream];
        match queue.entries.front().filter(|_| !queue.running) {
            Some(Entry::Wait(point)) if self.reached(*point) => {}
            Some(Entry::Stamp(stamp)) => _ = stamp.set(Instant::now()),
            _ => return false,
        }
        let queue = self.queues.of(stream);
        queue.entries.pop_front();
        self.alarm_rang |= queue.finish_one();
        true
    }

    /// The streams whose next operation may start now.
    fn startable(&self) -> impl Iterator<Item = usize> {
        self.queues.busy.iter().copied().filter(|stream| {
            let queue = &self.queues.all[stream];
            queue.is_ready() && self.delay.as_ref().is_none_or(|delay| delay.lets_start(queue))
        })
    }

    pub fn has_job(&self) -> bool {
        self.startable().next().is_some()
    }

    fn choose_hostile(&mut self) -> Option<usize> {
        let needed: Vec<usize> = self.startable().collect();
        Some(self.delay.as_mut().filter(|_| !needed.is_empty())?.choose(&self.queues, &needed))
    }

    pub fn take_job(&mut self) -> Option<Job> {
        let stream = if self.delay.is_some() { self.choose_hostile() } else { self.startable().next() }?;
        let queue = self.queues.of(stream);
        let Some(Entry::Run { op, .. }) = queue.entries.pop_front() else {
            unreachable!("a ready stream starts with an operation")
        };
        queue.running = true;
        let context = queue.context;
        let shuffle = self.delay.as_mut().map(|delay| delay.start(stream, &op));
        Some(Job { stream, context, op, shuffle })
    }

    pub fn finish_job(&mut self, stream: usize) {
        let queue = self.queues.of(stream);
        queue.running = false;
        self.alarm_rang |= queue.finish_one();
        if let Some(delay) = &mut self.delay {
            delay.finish(stream);
        }
    }
}
