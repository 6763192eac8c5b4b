//! Accesses whose order across queues is left to the program, such as a decoder's to all of a paged cache.
//!
//! Such an access is no hazard for any other, and is never validated. The tracker only keeps the memory's owners apart,
//! which the program cannot do: the access follows the last owner's work, and the next owner follows the access.

use super::full::FullHistory;
use crate::queue::VectorClock;

/// The unordered accesses to one allocation.
pub(super) struct UnorderedAccesses {
    /// The last owner's work, or submissions that follow all of it.
    pub earlier: VectorClock,
    pub last: VectorClock,
}

impl FullHistory {
    pub fn unordered_accesses(&mut self) -> &mut UnorderedAccesses {
        let unordered = self.unordered.take().unwrap_or_else(|| {
            // The last accesses of any one span follow the last owner's work. A narrow span is more likely to be a page
            // that is being swapped.
            let widest = self.last.spans().max_by_key(|span| span.end - span.start);
            let earlier = widest.map(|span| self.hazards(&(span.start..span.end), true)).unwrap_or_default();
            Box::new(UnorderedAccesses { earlier, last: VectorClock::default() })
        });
        self.unordered.insert(unordered)
    }
}
