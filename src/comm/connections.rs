//! Which operations of a communicator may make the library allocate.
//!
//! NCCL connects to a peer, and sets up an algorithm, when an operation first needs them. Both take device memory.
//! An operation that runs out of memory cannot be repeated, since the ranks are then out of step.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use twinlane_backend::Exchange;

use crate::command::CollectiveCall;

/// The device memory to leave free for the library before a communicator starts.
pub(super) const START_BYTES: usize = 2 << 30;
/// The device memory to leave free before an operation that may need a new connection.
pub(super) const CONNECTION_BYTES: usize = 1 << 30;

/// The operations seen so far, as one bit set for each kind. A send or a receive has a bit for each peer. A collective
/// has a bit for each power of two of the length.
#[derive(Default)]
pub(super) struct Connections([AtomicU64; 7]);

impl Connections {
    /// Whether an operation like `call` was seen before.
    #[inline]
    pub fn contains(&self, call: &CollectiveCall) -> bool {
        let (set, bit) = self.set_and_bit(call);
        set.load(Relaxed) & bit != 0
    }

    pub fn insert(&self, call: &CollectiveCall) {
        let (set, bit) = self.set_and_bit(call);
        set.fetch_or(bit, Relaxed);
    }

    #[inline]
    fn set_and_bit(&self, call: &CollectiveCall) -> (&AtomicU64, u64) {
        // The library chooses its algorithm by the length.
        let size_class = call.count.leading_zeros() as usize;
        let (kind, variant) = match call.exchange {
            Exchange::AllReduce(_) => (0, size_class),
            Exchange::Reduce(..) => (1, size_class),
            Exchange::ReduceScatter(_) => (2, size_class),
            Exchange::Broadcast(_) => (3, size_class),
            Exchange::AllGather => (4, size_class),
            Exchange::Send(peer) => (5, peer),
            Exchange::Receive(peer) => (6, peer),
        };
        (&self.0[kind], 1 << (variant % 64))
    }
}
