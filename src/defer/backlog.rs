//! A queue's deferred commands. The queue's lock guards them.

use std::sync::Arc;

use super::boundaries::{BoundaryFinder, Pace};
use super::failure::FailedOutputs;
use super::handover::{self, HandoverState};
use super::node_type::Reach;
use super::segment::{CommandSegment, Poison};
use super::{Deferrable, Deferral};
use crate::device::Device;
use crate::memory::Operand;
use crate::queue::Queue;
use crate::track::RangeAccess;

/// A loop that only allocates on the simulator ends its segments at this many allocations.
const MAX_POISONS: usize = 1024;

pub(crate) struct Backlog {
    deferral: Arc<Deferral>,
    segment: CommandSegment,
    boundaries: BoundaryFinder,
    pace: Pace,
    is_complete: bool,
    /// Whether the device's flusher has the queue in its list.
    pub is_watched: bool,
}

impl Backlog {
    #[cold]
    pub fn new(deferral: &Arc<Deferral>) -> Box<Self> {
        Box::new(Self {
            deferral: deferral.clone(),
            segment: CommandSegment::default(),
            boundaries: BoundaryFinder::default(),
            pace: Pace::default(),
            is_complete: false,
            is_watched: false,
        })
    }

    /// Adds a command that has been tracked. `accesses` are its `operands` with their addresses.
    #[inline(always)]
    pub fn push(
        &mut self,
        device: &Device,
        command: Deferrable<'_>,
        operands: &[Operand<'_>],
        accesses: &[RangeAccess<'_>],
    ) {
        let segment = &mut self.segment;
        let node_type = match command {
            Deferrable::Launch(launch) => {
                let (module, memory) = operands.split_last().expect("a launch's last operand is its module");
                // A launch writes its module if the module has mutable globals.
                let is_barrier = launch.is_barrier || module.access.writes();
                let reach = Reach { is_barrier, has_raw_addresses: launch.has_raw_addresses };
                segment.launches.push(launch, accesses);
                segment.complete_launch(device, launch.kernel.function(), reach, memory, accesses)
            }
            Deferrable::Transfer(transfer, kernels) => {
                segment.transfers |= 1 << segment.len();
                let function = kernels.push(transfer, &accesses[0].range, accesses, &mut segment.launches);
                segment.complete_launch(device, function, Reach::default(), operands, accesses)
            }
            Deferrable::Poison => return self.push_poison(&accesses[0]),
        };
        self.is_complete = self.boundaries.add(node_type.bits());
        if self.is_complete {
            device.0.memory.note_filled_segment();
        }
    }

    #[cold]
    pub fn push_poison(&mut self, memory: &RangeAccess<'_>) {
        let segment = &mut self.segment;
        segment.poisons.push(Poison { before_launch: segment.len(), range: memory.range.clone() });
        self.is_complete = segment.poisons.len() == MAX_POISONS;
    }

    /// Whether the commands up to submission `last` can be left to a later call or to the flusher. A complete segment
    /// is handed over for that.
    #[inline(always)]
    pub fn can_wait(&mut self, queue: &Queue, last: u64) -> bool {
        if !self.is_watched {
            self.is_watched = self.deferral.watch(queue);
        }
        self.is_watched && (!self.is_complete || self.try_hand_over(queue, last))
    }

    #[cold]
    fn try_hand_over(&mut self, queue: &Queue, last: u64) -> bool {
        if !self.deferral.can_hand_over(&self.segment) {
            return false;
        }
        let (mut handover, was_locked) = handover::lock(queue);
        self.pace.count_handover(was_locked || matches!(handover.state, HandoverState::Waiting { .. }));
        if !matches!(handover.state, HandoverState::Issued) {
            return false;
        }
        std::mem::swap(&mut handover.segment, &mut self.segment);
        handover.state = HandoverState::Waiting { last };
        drop(handover);
        self.deferral.flusher.notify();
        self.segment.launches.overwrite();
        self.begin_segment(BoundaryFinder::after_complete(&self.pace));
        true
    }

    /// Hands the commands to the driver, after any that the flusher has not issued. Returns false if a command has failed,
    /// or the device is lost.
    pub fn issue(&mut self, queue: &Queue) -> bool {
        let deferral = &*self.deferral;
        let (mut handover, _) = handover::lock(queue);
        let mut failed = None;
        match std::mem::take(&mut handover.state) {
            HandoverState::Issued => {}
            HandoverState::Waiting { .. } | HandoverState::Declined => {
                deferral.issue(queue, &handover.segment, &mut failed);
            }
            HandoverState::Failed(error) => {
                failed = Some(FailedOutputs::of_graph(deferral, queue, &handover.segment, &error));
            }
        }
        deferral.issue(queue, &self.segment, &mut failed);
        let has_succeeded = failed.is_none() && deferral.driver.check_alive().is_ok();
        if let Some(failed) = failed {
            failed.invalidate();
        }
        handover.segment.clear();
        drop(handover);
        self.begin_segment(if self.is_complete {
            BoundaryFinder::after_complete(&self.pace)
        } else {
            BoundaryFinder::default()
        });
        has_succeeded
    }

    fn begin_segment(&mut self, boundaries: BoundaryFinder) {
        self.segment.clear();
        self.boundaries = boundaries;
        self.is_complete = false;
    }
}
