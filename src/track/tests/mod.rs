//! Tests of whole submissions, on queues whose driver runs nothing. Unless a test says so, it never reports work as complete.

mod growth;
#[allow(dead_code)]
#[path = "../../models/mock.rs"]
mod mock;
mod pending;
mod properties;

use std::ops::Range;
use std::sync::Arc;

use twinlane_backend::{Intercept, Phase, Priority};

use self::mock::Mock;
use super::*;
use crate::driver::Driver;
use crate::lock::Mutex;
use crate::queue::{QueueId, SubmissionId};

const QUEUES: QueueId = 4;
const BUFFERS: usize = 3;

/// An access to one of a fixture's buffers.
#[derive(Clone, Debug)]
struct BufferAccess {
    buffer: usize,
    range: Range<u64>,
    writes: bool,
}

fn read(buffer: usize, range: Range<u64>) -> BufferAccess {
    BufferAccess { buffer, range, writes: false }
}

fn write(buffer: usize, range: Range<u64>) -> BufferAccess {
    BufferAccess { buffer, range, writes: true }
}

struct AccessList {
    histories: Arc<[AccessHistory; BUFFERS]>,
    accesses: Vec<BufferAccess>,
}

impl GraphAccesses for AccessList {
    fn count(&self) -> usize {
        self.accesses.len()
    }

    fn access(&self, index: usize) -> RangeAccess<'_> {
        let BufferAccess { buffer, ref range, writes } = self.accesses[index];
        let access = if writes { Access::ReadWrite } else { Access::Read };
        RangeAccess { history: &self.histories[buffer], range: range.clone(), access, pool_buffer: 0 }
    }
}

struct TrackerFixture {
    tracker: Tracker,
    histories: Arc<[AccessHistory; BUFFERS]>,
    /// The names of the driver calls so far.
    calls: Arc<Mutex<Vec<&'static str>>>,
    /// Whether every submission records an event, so that no wait covers more than its hazard.
    records_events: bool,
}

impl TrackerFixture {
    fn new(buffer_len: u64) -> Self {
        Self::over(Mock::new(0, false), buffer_len)
    }

    fn over(mock: Mock, buffer_len: u64) -> Self {
        let tracker = Tracker::new();
        let calls = Arc::<Mutex<Vec<_>>>::default();
        let log = calls.clone();
        let backend = Intercept::wrap(Arc::new(mock), move |name, phase| {
            if phase == Phase::Before {
                log.lock().push(name);
            }
            Ok(())
        });
        let driver = Arc::new(Driver::new(backend, "mock".into()));
        for _ in 0..QUEUES {
            tracker.queues.add(&driver, false, driver.create_stream(Priority::Normal).unwrap());
        }
        let histories =
            Arc::new([(); BUFFERS].map(|()| tracker.history(0..buffer_len, VectorClock::default())));
        Self { tracker, histories, calls, records_events: false }
    }

    fn list(&self, accesses: &[BufferAccess]) -> AccessList {
        AccessList { histories: self.histories.clone(), accesses: accesses.to_vec() }
    }

    fn submit(&self, queue: QueueId, accesses: &[BufferAccess], replay: Option<&Replay<'_>>) -> SubmissionId {
        let list = self.list(accesses);
        let accesses: Vec<_> = graph_usage::each_access(&list).collect();
        let work =
            Work { accesses: &accesses, replay, records_event: self.records_events, ..Work::default() };
        self.tracker.submit(self.tracker.queues.get(queue), &work, |_| Ok(())).unwrap()
    }

    fn launch(&self, queue: QueueId, accesses: &[BufferAccess]) -> SubmissionId {
        self.submit(queue, accesses, None)
    }

    fn attach(&self, accesses: &[BufferAccess]) -> AttachedGraph {
        self.tracker.attach(Arc::new(self.list(accesses)), VectorClock::default())
    }

    fn replay(&self, queue: QueueId, graph: &AttachedGraph) -> SubmissionId {
        self.submit(queue, &[], Some(&Replay { graph, copies_before: 0 }))
    }

    /// Attaches a graph, and replays the graph often enough to register it.
    fn attach_and_repeat(&self, accesses: &[BufferAccess]) -> AttachedGraph {
        let graph = self.attach(accesses);
        for _ in 0..3 {
            self.replay(0, &graph);
        }
        graph
    }

    fn is_inline(&self, buffer: usize) -> bool {
        self.histories[buffer].full(&mut self.tracker.state.lock().token).is_none()
    }
}
