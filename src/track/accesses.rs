//! The last write of a range and the reads since, for eager work and for captures alike.

use crate::queue::{SubmissionId, VectorClock};

/// How an operation uses a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    /// May be read, and written in any part: a kernel's `&mut`.
    ReadWrite,
    /// Written whole, and not read.
    Write,
    /// Like `Read`, but [the program orders it](super::unordered) across queues.
    UnorderedRead,
    /// Like `ReadWrite`, but the program orders it across queues.
    UnorderedWrite,
}

impl Access {
    /// An operation may read a writable argument too.
    #[inline]
    pub fn of_argument(is_writable: bool) -> Self {
        if is_writable { Self::ReadWrite } else { Self::Read }
    }

    #[inline]
    pub fn writes(self) -> bool {
        !matches!(self, Self::Read | Self::UnorderedRead)
    }

    #[inline]
    pub fn reads(self) -> bool {
        self != Self::Write
    }

    #[inline]
    pub fn is_unordered(self) -> bool {
        matches!(self, Self::UnorderedRead | Self::UnorderedWrite)
    }
}

/// A set of operations: submissions for eager work, and nodes in a capture.
pub(crate) trait OperationSet: Clone + Default + PartialEq {
    type Id: Copy;

    fn ids(&self) -> &[Self::Id];
    fn add(&mut self, operation: Self::Id);
    fn clear(&mut self);
}

impl OperationSet for VectorClock {
    type Id = SubmissionId;

    #[inline]
    fn ids(&self) -> &[SubmissionId] {
        VectorClock::ids(self)
    }

    #[inline]
    fn add(&mut self, submission: SubmissionId) {
        self.insert(submission);
    }

    #[inline]
    fn clear(&mut self) {
        *self = Self::default();
    }
}

/// The operations that last used a range. If there are reads, waiting for all of them also waits for the write.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct LastAccesses<S> {
    /// More than one operation only where histories were merged or inherited.
    pub write: S,
    pub reads: S,
}

impl<S: OperationSet> LastAccesses<S> {
    /// The operations that a new access must follow.
    #[inline]
    pub fn hazards(&self, writes: bool) -> &[S::Id] {
        if writes && !self.reads.ids().is_empty() { self.reads.ids() } else { self.write.ids() }
    }

    /// Adds the access of an operation that follows its [`hazards`](Self::hazards).
    #[inline]
    pub fn add(&mut self, operation: S::Id, writes: bool) {
        if writes {
            self.reads.clear();
            self.write.clear();
            self.write.add(operation);
        } else {
            self.reads.add(operation);
        }
    }
}

impl LastAccesses<VectorClock> {
    /// Adds the accesses of `other`, which may be earlier or later than those of `self`.
    pub fn merge(&mut self, other: &Self) {
        // A later write waits only for the reads. So a write that no read follows is listed among the reads too.
        match (self.reads.ids().is_empty(), other.reads.ids().is_empty()) {
            (true, false) => self.reads.merge(&self.write),
            (false, true) => self.reads.merge(&other.write),
            _ => {}
        }
        self.reads.merge(&other.reads);
        self.write.merge(&other.write);
    }

    pub fn has_same_queues(&self, other: &Self) -> bool {
        let agree = |ours: &VectorClock, theirs: &VectorClock| {
            ours.ids().iter().map(|id| id.queue()).eq(theirs.ids().iter().map(|id| id.queue()))
        };
        agree(&self.write, &other.write) && agree(&self.reads, &other.reads)
    }

    /// Whether every access here that is on the queue of `id` is `id` itself or an earlier submission.
    pub fn is_before(&self, id: SubmissionId) -> bool {
        let next = SubmissionId::new(id.queue(), id.seq() + 1);
        !self.write.covers(next) && !self.reads.covers(next)
    }
}
