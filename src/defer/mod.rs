//! Deferred submission: eager work that reaches the driver in segments, and as a graph where a segment repeats.
//!
//! A deferred command is checked and tracked like any other. Only its issue is put off, so its sequence number keeps its
//! memory and its module from being reused or freed. The command waits in its queue's [`Backlog`], as a kernel launch with
//! plain addresses. The launches that are issued together are a *segment*.
//!
//! A graph here is only a faster way to issue a segment. It owns no memory and no module, and the tracker does not know it.
//!
//! | To follow | Read |
//! |---|---|
//! | Which commands are deferred | `deferrable`, `transfers` |
//! | Where a segment ends | `backlog`, `boundaries`, `flusher`, and `queue::flush` for the calls that need the work |
//! | How a segment is issued | `issue`, `cache`, `graph`, `edges`, `form`, `evict` |
//! | Issuing a segment on another thread | `handover`, `flusher` |
//! | A launch that the driver refuses | `failure` |
//! | Driver calls that may wait for the whole device | `idle`, `wanted` |

mod backlog;
mod boundaries;
mod cache;
mod deferrable;
mod edges;
mod evict;
mod failure;
mod flusher;
mod form;
mod graph;
mod handover;
mod idle;
mod issue;
mod node_type;
mod reused_list;
mod segment;
mod stats;
mod transfers;
mod wanted;

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use twinlane_backend::Result;

pub(crate) use self::backlog::Backlog;
use self::cache::GraphCache;
pub(crate) use self::deferrable::Deferrable;
use self::failure::LateFailures;
use self::flusher::Flusher;
pub(crate) use self::handover::Handover;
use self::idle::IdleWaits;
pub use self::stats::DeferralStats;
pub(crate) use self::transfers::{Transfer, TransferKernels};
use self::wanted::WantedKernels;
pub(crate) use self::wanted::load_wanted_kernels;
use crate::driver::{Driver, variables};
use crate::lock::Mutex;
use crate::memory::Cache;
use crate::queue::VectorClock;
use crate::runtime::{Blocking, Runtime};

/// Whether `TWINLANE_DEFER` asks every stream to defer.
pub(crate) fn is_default() -> Result<bool> {
    Ok(variables::switch("TWINLANE_DEFER")?.unwrap_or(false))
}

/// What the deferring queues of one device share.
pub(crate) struct Deferral {
    /// Weak, because the runtime's queues hold this value.
    runtime: Weak<Runtime>,
    driver: Arc<Driver>,
    cache: Mutex<GraphCache>,
    pub failures: LateFailures,
    pub flusher: Flusher,
    pub wanted: WantedKernels,
    idle_waits: IdleWaits,
    transfers: OnceLock<TransferKernels>,
    /// The kernels for transfers could not be loaded, and are not asked for again.
    lacks_transfers: AtomicBool,
    /// A captured fill has found no compiler for those kernels, and has warned. After any other failure, a fill tries again.
    fills_lack_compiler: AtomicBool,
    issued_at_once: AtomicU64,
}

impl Deferral {
    pub fn new(runtime: &Arc<Runtime>, driver: &Arc<Driver>) -> Arc<Self> {
        Arc::new(Self {
            runtime: Arc::downgrade(runtime),
            driver: driver.clone(),
            cache: Mutex::default(),
            failures: LateFailures::default(),
            flusher: Flusher::default(),
            wanted: WantedKernels::default(),
            idle_waits: IdleWaits::default(),
            transfers: OnceLock::new(),
            lacks_transfers: AtomicBool::new(false),
            fills_lack_compiler: AtomicBool::new(false),
            issued_at_once: AtomicU64::new(0),
        })
    }

    fn runtime(&self) -> Arc<Runtime> {
        self.runtime.upgrade().expect("the caller has borrowed a queue or a device of the runtime")
    }

    pub fn count_issued_at_once(&self) {
        self.issued_at_once.fetch_add(1, Relaxed);
    }
}

impl Cache for Deferral {
    fn release_dropped(&self) {}

    fn release_driver_objects(&self) {
        self.evict_all();
    }
}

/// A device's [`Deferral`]. Dropping the owner issues what is still deferred, and ends the flusher and releases the graphs.
pub(crate) struct DeferralOwner {
    deferral: Arc<Deferral>,
    runtime: Arc<Runtime>,
}

impl DeferralOwner {
    pub fn new(runtime: &Arc<Runtime>, driver: &Arc<Driver>) -> Self {
        Self { deferral: Deferral::new(runtime, driver), runtime: runtime.clone() }
    }

    pub fn as_cache(&self) -> Weak<dyn Cache> {
        Arc::downgrade(&self.deferral) as _
    }
}

impl Deref for DeferralOwner {
    type Target = Arc<Deferral>;

    #[inline(always)]
    fn deref(&self) -> &Arc<Deferral> {
        &self.deferral
    }
}

impl Drop for DeferralOwner {
    fn drop(&mut self) {
        let deferral = self.deferral.clone();
        let runtime = self.runtime.clone();
        // A device can be dropped in a host function, which may not call the driver.
        self.runtime.release_after(VectorClock::default(), Blocking::Never, move || {
            deferral.flusher.stop();
            for queue in runtime.tracker.queues.of(&deferral.driver) {
                queue.flush();
            }
            deferral.release_graphs();
        });
    }
}
