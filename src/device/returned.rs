//! Lanes that were lent out and came back.

use std::collections::VecDeque;

use crate::order::{LaneId, Lanes};

/// A poll costs driver calls, and a host that runs ahead of the device returns any number of busy lanes. So each
/// request pays for this many, and all are polled once they are paid for. That makes at most a third more lanes
/// than are ever busy at once.
const POLLS_PER_REQUEST: usize = 4;

#[derive(Default)]
pub(super) struct Returned {
    idle: VecDeque<LaneId>,
    /// Not yet seen to be idle.
    busy: Vec<LaneId>,
    paid: usize,
}

impl Returned {
    pub fn add(&mut self, lane: LaneId) {
        self.busy.push(lane);
    }

    /// Takes a lane whose work is done, so that its next holder waits for no stranger.
    pub fn take_idle(&mut self, table: &Lanes) -> Option<LaneId> {
        self.paid += POLLS_PER_REQUEST;
        if self.idle.is_empty() && self.paid >= self.busy.len() {
            self.paid = 0;
            self.idle.extend(self.busy.extract_if(.., |lane| table.poll_all(&[table.get(*lane).last()])));
        }
        self.idle.pop_front()
    }
}
