//! Random programs of launches that pass unconfirmed results on, checked against a model of each address.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use proptest::prelude::*;
use twinlane_backend::{Result, error};

use super::*;
use crate::track::pending::PendingResults;

const BUFFER_LEN: u64 = 4;
const SOURCES: usize = 3;

/// For each source, the latest unconfirmed operation that some data depends on, or zero.
type Dependencies = [u64; SOURCES];

/// A buffer's number, a range of it, and how a launch uses the range.
type Use = (usize, Range<u64>, Access);

#[derive(Default)]
struct Source {
    submitted: AtomicU64,
    confirmed: AtomicU64,
}

impl ResultSource for Source {
    fn is_confirmed(&self, seq: u64) -> bool {
        seq <= self.confirmed.load(Relaxed)
    }

    fn verdict(&self, _: u64) -> Result<()> {
        unreachable!("the host reads nothing")
    }
}

#[derive(Clone, Debug)]
enum Step {
    /// The launch is an operation of `source`, if it has one.
    Launch {
        queue: QueueId,
        accesses: Vec<Use>,
        source: Option<usize>,
        fails: bool,
    },
    Confirm {
        source: usize,
    },
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let range =
        prop_oneof![4 => Just(0..BUFFER_LEN), 1 => (0..BUFFER_LEN).prop_map(|start| start..start + 1)];
    let access = prop::sample::select(vec![Access::Read, Access::ReadWrite, Access::Write]);
    let accesses = prop::collection::vec((0..BUFFERS, range, access), 1..4);
    let launch = (0..QUEUES, accesses, prop::option::weighted(0.3, 0..SOURCES), prop::bool::weighted(0.1))
        .prop_map(|(queue, accesses, source, fails)| Step::Launch { queue, accesses, source, fails });
    let confirm = (0..SOURCES).prop_map(|source| Step::Confirm { source });
    prop::collection::vec(prop_oneof![8 => launch, 1 => confirm], 1..60)
}

fn result_of(source: &Arc<Source>) -> PendingResult {
    PendingResult { source: source.clone(), seq: source.submitted.fetch_add(1, Relaxed) + 1 }
}

/// What the tracker says that a read of one address depends on.
fn tracked(
    fixture: &TrackerFixture,
    sources: &[Arc<Source>; SOURCES],
    buffer: usize,
    at: u64,
) -> Dependencies {
    let history = &fixture.histories[buffer];
    let access = RangeAccess { history, range: at..at + 1, access: Access::ReadWrite, pool_buffer: 0 };
    let mut results = PendingResults::default();
    validity::check_input(&mut fixture.tracker.state.lock().token, &access, &mut results).unwrap();
    sources.each_ref().map(|source| {
        let is_its = |result: &&PendingResult| std::ptr::addr_eq(&*result.source, &**source);
        results.as_slice().iter().find(is_its).map_or(0, |result| result.seq)
    })
}

/// The dependencies of each address of each buffer.
#[derive(Default)]
struct Model([[Dependencies; BUFFER_LEN as usize]; BUFFERS]);

impl Model {
    /// `own_result` is a source and the number of its operation.
    fn launch(&mut self, accesses: &[Use], own_result: Option<(usize, u64)>) {
        let addresses = |selects: fn(Access) -> bool| {
            let selected = accesses.iter().filter(move |(.., access)| selects(*access));
            selected.flat_map(|(buffer, range, _)| range.clone().map(|at| (*buffer, at as usize)))
        };
        let latest =
            |source: usize| addresses(Access::reads).map(|(buffer, at)| self.0[buffer][at][source]).max();
        let mut output: Dependencies = std::array::from_fn(|source| latest(source).unwrap_or(0));
        if let Some((source, seq)) = own_result {
            output[source] = seq;
        }
        addresses(Access::writes).for_each(|(buffer, at)| self.0[buffer][at] = output);
    }

    fn confirm(&mut self, source: usize) {
        self.0.as_flattened_mut().iter_mut().for_each(|dependencies| dependencies[source] = 0);
    }
}

/// Submits a launch, whose driver call fails if `fails`.
fn submit(
    fixture: &TrackerFixture,
    queue: QueueId,
    accesses: &[Use],
    own_result: Option<&PendingResult>,
    fails: bool,
) {
    let to_access = |(buffer, range, access): Use| RangeAccess {
        history: &fixture.histories[buffer],
        range,
        access,
        pool_buffer: 0,
    };
    let accesses: Vec<_> = accesses.iter().cloned().map(to_access).collect();
    let pending_results = own_result.map_or(&[][..], std::slice::from_ref);
    let work = Work { accesses: &accesses, pending_results, ..Work::default() };
    let outcome = if fails { Err(error!(InvalidArgument, "refused")) } else { Ok(()) };
    assert_eq!(fixture.tracker.submit(fixture.tracker.queues.get(queue), &work, |_| outcome).is_err(), fails);
}

proptest! {
    #[test]
    fn data_depends_on_exactly_the_unconfirmed_results_that_it_was_computed_from(steps in steps()) {
        let fixture = TrackerFixture::new(BUFFER_LEN);
        let sources = <[Arc<Source>; SOURCES]>::default();
        let mut model = Model::default();
        for step in steps {
            match step {
                Step::Confirm { source } => {
                    sources[source].confirmed.store(sources[source].submitted.load(Relaxed), Relaxed);
                    model.confirm(source);
                }
                Step::Launch { queue, accesses, source, fails } => {
                    let own_result = source.map(|source| result_of(&sources[source]));
                    submit(&fixture, queue, &accesses, own_result.as_ref(), fails);
                    if !fails {
                        model.launch(&accesses, source.zip(own_result.map(|result| result.seq)));
                    }
                }
            }
            for (buffer, addresses) in model.0.iter().enumerate() {
                for (expected, at) in addresses.iter().zip(0..) {
                    let found = tracked(&fixture, &sources, buffer, at);
                    prop_assert_eq!(&found, expected, "buffer {} at {}", buffer, at);
                }
            }
        }
    }
}

#[test]
fn a_history_stays_inline_while_its_data_is_unconfirmed() {
    let fixture = TrackerFixture::new(BUFFER_LEN);
    let sources = <[Arc<Source>; SOURCES]>::default();
    submit(&fixture, 0, &[(0, 0..BUFFER_LEN, Access::Write)], Some(&result_of(&sources[0])), false);
    fixture.launch(0, &[write(1, 0..BUFFER_LEN), read(0, 0..BUFFER_LEN)]);
    assert!(fixture.is_inline(0) && fixture.is_inline(1));
    assert_eq!(tracked(&fixture, &sources, 1, 0), [1, 0, 0]);
}
