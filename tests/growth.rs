//! Costs that must not grow: heap bytes for each graph, and the events and waits of a pipeline.
//!
//! The tracker's own steps are counted by its unit tests, and time is judged in the benchmark's `scale_` rows.

use std::ops::Range;

use twinlane::{Buffer, Graph, Stream, internals};

use crate::support::{Rig, assert_all, assert_held, child, heap};

const N: usize = 64;

/// The heap that `count` replayed graphs on one buffer keep.
fn heap_of_graphs(rig: &Rig, count: usize) -> usize {
    let [stream] = rig.streams();
    let mut x = stream.zeros::<u32>(N).unwrap();
    let before = heap::live_bytes();
    let graphs: Vec<Graph> =
        (0..count).map(|_| rig.gpu().capture(|stream| stream.fill(&mut x, 1)).unwrap().0).collect();
    for graph in graphs.iter().chain(&graphs) {
        stream.replay(graph).unwrap();
    }
    assert_all(&stream, &x, 1);
    heap::live_bytes() - before
}

#[test]
fn graphs_that_write_one_buffer_take_linear_memory() {
    // The count of live bytes is the whole process's.
    child::isolated(|| {
        let rig = Rig::new();
        heap_of_graphs(&rig, 10);
        // HIP 6.4 takes 5 MiB of pinned memory for each graph, and the stand-in has 4 GiB.
        let small = heap_of_graphs(&rig, 70);
        let large = heap_of_graphs(&rig, 700);
        assert!(large <= 12 * small, "{small} bytes, and {large} for ten times the graphs");
    });
}

#[test]
fn graphs_beyond_those_that_are_registered_are_ordered_too() {
    let rig = Rig::new();
    let streams: [Stream; 3] = rig.streams();
    let mut x = streams[0].zeros::<u32>(N).unwrap();
    let graphs: Vec<Graph> =
        (0..100).map(|_| rig.gpu().capture(|stream| rig.bump(stream, &mut x, 1)).unwrap().0).collect();
    let mut streams = streams.iter().cycle();
    // The last graphs take the place of the first, and then eager work takes the place of all.
    let rounds: [Range<usize>; 8] = [0..100, 0..100, 0..100, 90..100, 90..100, 90..100, 0..0, 0..100];
    let mut total = 0;
    for round in rounds {
        for graph in &graphs[round.clone()] {
            streams.next().unwrap().replay(graph).unwrap();
        }
        let launches = if round.is_empty() { 300 } else { 1 };
        for _ in 0..launches {
            rig.bump(streams.next().unwrap(), &mut x, 1).unwrap();
        }
        total += round.len() as u32 + launches;
    }
    assert_all(streams.next().unwrap(), &x, total);
}

/// One step of a producer: a chain of `launches` kernels, each with a new output. Returns the last output.
fn produce(rig: &Rig, stream: &Stream, input: &Buffer<u32>, launches: usize) -> Buffer<u32> {
    let mut latest: Option<Buffer<u32>> = None;
    for _ in 0..launches {
        let mut output = stream.alloc(N).unwrap();
        rig.offset(stream, &mut output, latest.as_ref().unwrap_or(input), 1).unwrap();
        latest = Some(output);
    }
    latest.unwrap()
}

#[test]
fn a_reader_of_outputs_that_are_allocated_anew_does_not_wait_for_the_next_step() {
    for launches in [1, 5, 100] {
        let rig = Rig::new();
        let [producer, consumer] = rig.streams();
        let input = producer.zeros::<u32>(N).unwrap();
        let mut seen = consumer.zeros::<u32>(N).unwrap();
        // Outputs are kept, so that no block carries a history from one step to the next.
        let mut outputs = vec![produce(&rig, &producer, &input, launches)];
        let mut gates = Vec::new();
        for step in 0..5 {
            let mut gate = rig.gate(&producer);
            let calls = rig.calls.during(|| outputs.push(produce(&rig, &producer, &input, launches)));
            assert!(calls.get("record_event") <= Some(&9), "{calls:?}");
            rig.offset(&consumer, &mut seen, &outputs[step], 0).unwrap();
            if step >= 3 {
                assert_all(&consumer, &seen, launches as u32);
                assert_held(&producer);
            }
            gate.open();
            gates.push(gate);
        }
    }
}

#[test]
fn a_pipeline_costs_no_event_to_buffers_that_stay_on_one_stream_nor_once_it_has_ended() {
    let rig = Rig::new();
    let [producer, consumer] = rig.streams_not_deferring();
    let mut state = producer.zeros::<u32>(N).unwrap();
    let mut seen = consumer.zeros::<u32>(N).unwrap();
    let mut warm_launches = || {
        for _ in 0..20 {
            rig.bump(&producer, &mut state, 1).unwrap();
        }
    };
    warm_launches();
    let input = producer.zeros::<u32>(N).unwrap();
    let mut outputs = vec![produce(&rig, &producer, &input, 1)];
    for step in 0..5 {
        assert_eq!(rig.calls.during(&mut warm_launches), [("launch", 20)].into());
        outputs.push(produce(&rig, &producer, &input, 1));
        rig.offset(&consumer, &mut seen, &outputs[step], 0).unwrap();
    }
    let events = || {
        let calls = rig.calls.during(|| drop(produce(&rig, &producer, &input, 100)));
        calls.get("record_event").copied()
    };
    assert!(events().is_some());
    assert_eq!(events(), None);
}

#[test]
fn a_deferred_producer_records_no_more_events_for_having_part_of_a_step_in_its_backlog() {
    for launches in [30, 50, 70, 100] {
        let rig = Rig::new();
        internals::stop_flush_timer(rig.gpu());
        let [producer, consumer] = rig.streams();
        producer.set_deferred(true).unwrap();
        let input = producer.zeros::<u32>(N).unwrap();
        let mut seen = consumer.zeros::<u32>(N).unwrap();
        let mut outputs = vec![produce(&rig, &producer, &input, launches)];
        producer.flush().unwrap();
        for step in 0..3 {
            let calls = rig.calls.during(|| outputs.push(produce(&rig, &producer, &input, launches)));
            assert!(calls.get("record_event") <= Some(&9), "step {step} of {launches} launches: {calls:?}");
            rig.offset(&consumer, &mut seen, &outputs[step], 0).unwrap();
        }
        assert_all(&consumer, &seen, launches as u32);
    }
}
