//! Where the bytes in a range came from.

use std::sync::Arc;

use smallvec::SmallVec;
use twinlane_backend::Result;

/// Something whose numbered operations may turn out to have failed after they were queued.
pub(crate) trait Source: Send + Sync {
    /// Whether the operation, and every earlier one, is known to have succeeded. Never blocks.
    fn is_confirmed(&self, seq: u64) -> bool;

    /// The verdict on an operation that is over, and on every earlier one.
    fn verdict(&self, seq: u64) -> Result<()>;
}

/// One operation of a [`Source`].
#[derive(Clone)]
pub(crate) struct Origin {
    pub source: Arc<dyn Source>,
    pub seq: u64,
}

impl PartialEq for Origin {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.source, &other.source) && self.seq == other.seq
    }
}

/// The latest operation of each source that some data depends on.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Origins(pub SmallVec<[Origin; 1]>);

impl Origins {
    pub fn note(&mut self, origin: &Origin) {
        match self.0.iter_mut().find(|old| Arc::ptr_eq(&old.source, &origin.source)) {
            Some(old) => old.seq = old.seq.max(origin.seq),
            None if origin.source.is_confirmed(origin.seq) => {}
            None => self.0.push(origin.clone()),
        }
    }

    pub fn verdict(&self) -> Result<()> {
        self.0.iter().try_for_each(|origin| origin.source.verdict(origin.seq))
    }
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Contents {
    /// The pool buffer whose data this is. Zero for ordinary memory and for a graph's scratch.
    pub tenant: u64,
    pub origins: Origins,
}
