//! Results that are not yet known to be good: those of collectives, which can be aborted after they were queued.

use std::sync::Arc;

use twinlane_backend::Result;

/// A sequence of numbered operations that can fail after they were queued: a communicator's collectives, or one
/// deferred command.
pub(crate) trait ResultSource: Send + Sync {
    /// Whether operation `seq` and every earlier one are known to have succeeded. Never blocks.
    fn is_confirmed(&self, seq: u64) -> bool;

    /// Fails if operation `seq` or an earlier one has failed. The operation has ended.
    fn verdict(&self, seq: u64) -> Result<()>;
}

/// One operation of a [`ResultSource`].
#[derive(Clone)]
pub(crate) struct PendingResult {
    pub source: Arc<dyn ResultSource>,
    pub seq: u64,
}

impl PendingResult {
    pub(super) fn is_confirmed(&self) -> bool {
        self.source.is_confirmed(self.seq)
    }
}

impl PartialEq for PendingResult {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.source, &other.source) && self.seq == other.seq
    }
}

/// For each source, the latest operation that some data depends on.
///
/// Each operation on such data clones, compares and drops one of these. A `SmallVec` takes more instructions for that.
#[derive(Clone, Default, PartialEq)]
pub(super) enum PendingResults {
    #[default]
    None,
    One(PendingResult),
    /// At least two.
    Many(Vec<PendingResult>),
}

impl PendingResults {
    #[inline]
    pub fn as_slice(&self) -> &[PendingResult] {
        match self {
            Self::None => &[],
            Self::One(only) => std::slice::from_ref(only),
            Self::Many(all) => all,
        }
    }

    #[inline]
    pub fn merge(&mut self, others: &[PendingResult]) {
        for other in others {
            let all = match self {
                Self::None => &mut [],
                Self::One(only) => std::slice::from_mut(only),
                Self::Many(all) => &mut all[..],
            };
            match all.iter_mut().find(|ours| Arc::ptr_eq(&ours.source, &other.source)) {
                Some(ours) => ours.seq = ours.seq.max(other.seq),
                None if other.is_confirmed() => {}
                None => self.push(other.clone()),
            }
        }
    }

    #[inline]
    fn push(&mut self, new: PendingResult) {
        *self = match std::mem::take(self) {
            Self::None => Self::One(new),
            Self::One(first) => Self::Many(vec![first, new]),
            Self::Many(mut all) => {
                all.push(new);
                Self::Many(all)
            }
        }
    }

    pub fn remove_confirmed(&mut self) {
        let all = std::mem::take(self);
        // A merge adds only the unconfirmed results.
        self.merge(all.as_slice());
    }

    /// Fails if any of the operations has failed. All have ended.
    pub fn verdict(&self) -> Result<()> {
        for pending in self.as_slice() {
            pending.source.verdict(pending.seq)?;
        }
        Ok(())
    }
}

/// What decides whether the data in a range can be read. The default is ordinary data that is known to be good.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Validity {
    /// The pool buffer that the data belongs to. Zero for ordinary memory and for a graph's scratch memory.
    pub pool_buffer: u64,
    pub pending_results: PendingResults,
}

/// The default validity.
pub(super) const ORDINARY: &Validity = &Validity { pool_buffer: 0, pending_results: PendingResults::None };
