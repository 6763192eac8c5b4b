//! How the tracker's steps grow with the work.

use super::*;
use crate::track::cost::STEPS;

const SMALL: u64 = 1000;

fn steps_in(work: impl FnOnce()) -> usize {
    let before = STEPS.get();
    work();
    STEPS.get() - before
}

/// Checks that ten times the work takes at most twelve times the steps.
#[track_caller]
fn assert_linear(size: u64, work: impl Fn(&TrackerFixture, u64)) {
    let [small, large] = [size, 10 * size].map(|count| steps_in(|| work(&TrackerFixture::new(count), count)));
    assert!(small > 0 && large <= 12 * small, "{small} steps, and {large} for ten times the work");
}

/// Permutations of `0..count`: forwards, backwards, scattered, and from both ends in turn.
const ORDERS: [fn(u64, u64) -> u64; 4] = [
    |step, _| step,
    |step, count| count - 1 - step,
    |step, count| step * 7919 % count,
    |step, count| if step % 2 == 0 { step / 2 } else { count - 1 - step / 2 },
];

/// Neighbouring elements of buffer 0 are written on different queues, so that their spans cannot be joined.
fn write_element(fixture: &TrackerFixture, element: u64) {
    fixture.launch((element % 2) as QueueId, &[write(0, element..element + 1)]);
}

#[test]
fn views_on_two_queues_take_linear_steps_in_any_order() {
    for order in ORDERS {
        // The first few hundred views need little compaction, which would flatter a smaller size.
        assert_linear(5 * SMALL, |fixture, count| {
            for step in 0..count {
                write_element(fixture, order(step, count));
            }
        });
    }
}

#[test]
fn views_whose_work_is_complete_are_forgotten_with_no_wait_on_the_host() {
    const COUNT: u64 = 20 * SMALL;
    for order in ORDERS {
        let fixture = TrackerFixture::over(Mock::new(0, true), COUNT);
        for step in 0..COUNT {
            write_element(&fixture, order(step, COUNT));
        }
        let spans = fixture.histories[0].expand(&mut fixture.tracker.state.lock().token).last.len();
        assert!(spans < 2 * SMALL as usize, "{spans} spans are left");
        let events = fixture.calls.lock().iter().filter(|&&call| call == "record_event").count();
        assert!(events < COUNT as usize / 50, "{events} events were recorded");
    }
}

#[test]
fn whole_reads_between_writes_of_views_take_linear_steps() {
    for order in ORDERS {
        assert_linear(SMALL, |fixture, count| {
            for step in 0..count {
                write_element(fixture, order(step, count));
                fixture.launch(2, &[read(0, 0..count)]);
            }
        });
    }
}

#[test]
fn reads_by_the_host_after_writes_of_views_take_linear_steps() {
    assert_linear(SMALL, |fixture, count| {
        for element in 0..count {
            write_element(fixture, element);
        }
        let whole = fixture.list(&[read(0, 0..count)]);
        for _ in 0..count {
            fixture.tracker.use_on_host(whole.access(0)).unwrap();
        }
    });
}

#[test]
fn views_of_pool_buffers_take_linear_steps() {
    assert_linear(SMALL, |fixture, count| {
        for is_pool_buffer in [true, false] {
            for element in 0..count {
                let access = RangeAccess {
                    history: &fixture.histories[0],
                    range: element..element + 1,
                    access: Access::Write,
                    pool_buffer: if is_pool_buffer { element + 1 } else { 0 },
                };
                let work = Work { accesses: &[access], ..Work::default() };
                fixture.tracker.submit(fixture.tracker.queues.get(0), &work, |_| Ok(())).unwrap();
            }
        }
    });
}

#[test]
fn no_submission_compacts_a_whole_history() {
    let fixture = TrackerFixture::new(20 * SMALL);
    let most_steps = (0..20 * SMALL).map(|element| steps_in(|| write_element(&fixture, element))).max();
    assert!(most_steps < Some(SMALL as usize), "{most_steps:?}");
}

#[test]
fn graphs_on_one_buffer_take_linear_steps_in_any_order() {
    for order in ORDERS {
        assert_linear(SMALL, |fixture, count| {
            let accesses = |graph| [write(0, 0..count), read(1, 0..count), write(2, graph..graph + 1)];
            let mut graphs: Vec<_> = (0..count).map(|graph| Some(fixture.attach(&accesses(graph)))).collect();
            for step in 0..count {
                let graph = graphs[order(step, count) as usize].as_ref().unwrap();
                for queue in 0..3 {
                    fixture.replay(queue, graph);
                }
                fixture.launch(3, &[read(0, 0..count), write(1, 0..count)]);
            }
            for step in 0..count {
                fixture.tracker.detach(graphs[order(step, count) as usize].take().unwrap());
            }
        });
    }
}

fn scattered_writes(count: u64) -> Vec<BufferAccess> {
    (0..count).step_by(2).map(|element| write(0, element..element + 1)).collect()
}

#[test]
fn launches_beside_a_large_idle_graph_take_linear_steps() {
    assert_linear(SMALL, |fixture, count| {
        let _graph = fixture.attach_and_repeat(&scattered_writes(count));
        for _ in 0..count {
            fixture.launch(1, &[read(0, 0..count)]);
        }
    });
}

#[test]
fn replays_that_take_turns_cost_the_same_for_graphs_of_any_size() {
    let steps = |count| {
        let fixture = TrackerFixture::new(count);
        // Other graphs have all the slots at first.
        let _idle: Vec<_> = (0..slots::SLOTS).map(|_| fixture.attach_and_repeat(&[read(2, 0..1)])).collect();
        let mut accesses = scattered_writes(count);
        accesses.push(read(1, 0..count));
        let graphs = [(); 3].map(|()| fixture.attach(&accesses));
        let rounds = || {
            for _ in 0..20 {
                for (queue, graph) in (0..).zip(&graphs) {
                    fixture.launch(3, &[write(1, 0..count)]);
                    fixture.replay(queue, graph);
                }
            }
        };
        rounds();
        steps_in(rounds)
    };
    assert_eq!(steps(100), steps(1000));
}

#[test]
fn no_submission_unregisters_a_whole_graph() {
    let fixture = TrackerFixture::new(10 * SMALL);
    let _graph = fixture.attach_and_repeat(&scattered_writes(10 * SMALL));
    let launch = || _ = fixture.launch(1, &[write(0, 0..1)]);
    let most_steps = (0..20 * SMALL).map(|_| steps_in(launch)).max();
    assert!(most_steps < Some(SMALL as usize), "{most_steps:?}");
    let state = &mut *fixture.tracker.state.lock();
    assert!(fixture.histories[0].expand(&mut state.token).graph_writers.is_empty());
}

#[test]
fn a_history_is_inline_unless_a_graph_in_use_writes_it() {
    let accesses = [write(0, 0..8), read(1, 0..8)];
    for is_detached in [false, true] {
        let fixture = TrackerFixture::new(8);
        let graph = fixture.attach_and_repeat(&accesses);
        fixture.launch(0, &accesses);
        assert!(!fixture.is_inline(0) && fixture.is_inline(1));
        if is_detached {
            fixture.tracker.detach(graph);
        } else {
            for _ in 0..20 {
                fixture.launch(0, &accesses);
            }
        }
        fixture.launch(0, &accesses);
        assert_eq!(steps_in(|| _ = fixture.launch(0, &accesses)), 0);
    }
}
