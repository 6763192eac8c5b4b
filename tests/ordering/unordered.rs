//! A paged cache: kernels take all of it and touch one page, and the program orders the streams.

use twinlane::{AnyView, Buffer, CaptureOptions, Graph, GraphTree, Grid, Input, Kernel, Result, Stream};

use crate::graphs::edges;
use crate::support::{Rig, assert_all, assert_held, heap};

const PAGE: usize = 256;
const PAGES: usize = 4;
const SOURCE: &str = r#"
extern "C" __global__ void append(unsigned* pool, unsigned page) { pool[page * 256 + threadIdx.x] += 1; }
extern "C" __global__ void clear(unsigned* pool, unsigned page) { pool[page * 256 + threadIdx.x] = 0; }
extern "C" __global__ void attend(unsigned* out, const unsigned* pool, unsigned page) {
    out[threadIdx.x] = pool[page * 256 + threadIdx.x];
}"#;

struct Kernels {
    append: Kernel,
    clear: Kernel,
    attend: Kernel,
}

impl Kernels {
    /// Also launches each kernel once, since a first launch may wait for a held stream.
    fn new(rig: &Rig) -> Self {
        let module = rig.gpu().compile(SOURCE).unwrap();
        let [append, clear, attend] = ["append", "clear", "attend"].map(|name| module.kernel(name).unwrap());
        let kernels = Self { append, clear, attend };
        let stream = rig.gpu().default_stream();
        let [mut pool, mut out] = [(); 2].map(|()| stream.zeros(PAGE).unwrap());
        kernels.clear(&stream, &mut pool, 0).unwrap();
        kernels.step(&stream, &mut pool, &mut out, 0).unwrap();
        assert_all(&stream, &out, 1);
        kernels
    }

    fn append<'a>(&'a self, stream: &Stream, pool: impl Into<AnyView<'a>>, page: u32) -> Result<()> {
        // SAFETY: each test orders the work on a page, and the pool has this page.
        unsafe { stream.launch(&self.append, Grid::cover(PAGE), (pool.into().unordered(), page)) }
    }

    fn clear(&self, stream: &Stream, pool: &mut Buffer<u32>, page: u32) -> Result<()> {
        // SAFETY: as in `append`.
        unsafe { stream.launch(&self.clear, Grid::cover(PAGE), (AnyView::from(pool).unordered(), page)) }
    }

    fn attend(&self, stream: &Stream, pool: &Buffer<u32>, out: &mut Buffer<u32>, page: u32) -> Result<()> {
        // SAFETY: as in `append`.
        unsafe {
            stream.launch(&self.attend, Grid::cover(PAGE), (out, AnyView::from(pool).unordered(), page))
        }
    }

    fn step(&self, stream: &Stream, pool: &mut Buffer<u32>, out: &mut Buffer<u32>, page: u32) -> Result<()> {
        self.append(stream, &mut *pool, page)?;
        self.attend(stream, pool, out, page)
    }
}

/// A graph that holds `graph` as its one node.
fn nested(rig: &Rig, graph: &Graph) -> Graph {
    rig.gpu().capture(|stream| stream.replay(graph)).unwrap().0
}

#[test]
fn swaps_and_prefills_run_beside_a_step_and_a_step_beside_them() {
    let rig = Rig::new();
    let kernels = Kernels::new(&rig);
    let [decoder, other] = rig.streams();
    let mut pool = decoder.zeros::<u32>(PAGES * PAGE).unwrap();
    let [mut out, mut prefilled] = [(); 2].map(|()| decoder.zeros::<u32>(PAGE).unwrap());
    let mut host = rig.gpu().pinned_from(&[50u32; PAGE]).unwrap();
    let (graph, ()) = rig.gpu().capture(|stream| kernels.step(stream, &mut pool, &mut out, 0)).unwrap();
    let outer = nested(&rig, &graph);
    kernels.step(&decoder, &mut pool, &mut out, 0).unwrap();
    decoder.synchronize().unwrap();

    // Each graph is replayed four times, since its later replays are tracked in another way.
    let ways = [None, Some(&graph), Some(&outer)].map(|way| [way; 2]).concat();
    let mut steps = 1;
    for (round, way) in (1..).zip(ways.iter().flat_map(|way| [(way, true), (way, false)])) {
        let (graph, holds_decoder) = way;
        let mut gate = rig.gate(if holds_decoder { &decoder } else { &other });
        let mut step = |pool: &mut Buffer<u32>| match graph {
            Some(graph) => decoder.replay(graph),
            None => kernels.step(&decoder, pool, &mut out, 0),
        };
        if holds_decoder {
            step(&mut pool).unwrap();
        }
        other.copy(&mut pool.slice_mut(PAGE..2 * PAGE).unwrap(), &host).unwrap();
        kernels.step(&other, &mut pool, &mut prefilled, 1).unwrap();
        other.copy(&mut host, &pool.slice(PAGE..2 * PAGE).unwrap()).unwrap();
        if holds_decoder {
            assert_eq!(*host.read().unwrap(), [50 + round; PAGE]);
        } else {
            step(&mut pool).unwrap();
            assert_all(&decoder, &out, steps + 1);
        }
        steps += 1;
        gate.open();
        assert_all(&decoder, &out, steps);
        assert_all(&other, &prefilled, 50 + round);
    }
}

#[test]
fn the_first_use_does_not_wait_for_the_swap_of_a_page() {
    let rig = Rig::new();
    let kernels = Kernels::new(&rig);
    let [decoder, other] = rig.streams();
    let mut pool = decoder.zeros::<u32>(PAGES * PAGE).unwrap();
    let mut out = decoder.zeros::<u32>(PAGE).unwrap();
    let mut gate = rig.gate(&other);
    other.fill(&mut pool.slice_mut(..PAGE).unwrap(), 7).unwrap();
    kernels.step(&decoder, &mut pool, &mut out, 1).unwrap();
    assert_all(&decoder, &out, 1);
    gate.open();
}

#[test]
fn a_graph_keeps_its_edges() {
    let rig = Rig::new();
    let kernels = Kernels::new(&rig);
    let [stream] = rig.streams();
    let mut pool = stream.zeros::<u32>(PAGES * PAGE).unwrap();
    let [mut first, mut second] = [(); 2].map(|()| stream.zeros::<u32>(PAGE).unwrap());
    let capture = rig.gpu().capture_with(&CaptureOptions::new().overlap_launches(false), |stream| {
        stream.fill(&mut pool.slice_mut(..PAGE)?, 10)?;
        kernels.step(stream, &mut pool, &mut first, 0)?;
        kernels.attend(stream, &pool, &mut second, 0)?;
        stream.fill(&mut pool.slice_mut(..PAGE)?, 0)
    });
    let (graph, ()) = capture.unwrap();
    assert_eq!(edges(&graph), [(1, 2), (2, 3), (2, 4), (3, 5), (4, 5)].into());
    drop(pool);
    stream.replay(&graph).unwrap();
    assert_all(&stream, &first, 11);
    assert_all(&stream, &second, 11);
}

#[test]
fn a_deferring_stream_keeps_its_order() {
    const STEPS: usize = 12;
    let rig = Rig::new();
    let kernels = Kernels::new(&rig);
    let [stream] = rig.streams();
    stream.set_deferred(true).unwrap();
    let mut pool = stream.zeros::<u32>(PAGES * PAGE).unwrap();
    let mut outs = [(); STEPS].map(|()| stream.zeros::<u32>(PAGE).unwrap());
    twinlane::internals::stop_flush_timer(rig.gpu());
    for round in 0..8 {
        for out in &mut outs {
            kernels.step(&stream, &mut pool, out, 2).unwrap();
        }
        for (step, out) in outs.iter().enumerate() {
            assert_all(&stream, out, (round * STEPS + step + 1) as u32);
        }
    }
    assert!(rig.gpu().deferral_stats().replayed > 0);
}

#[test]
fn a_tree_copies_in_an_input_that_its_function_uses_unordered() {
    let rig = Rig::new();
    let kernels = Kernels::new(&rig);
    let [stream] = rig.streams();
    let tree = GraphTree::new(rig.gpu()).unwrap();
    let append = tree.wrap(|stream, (), inputs| kernels.append(stream, inputs.get_mut::<u32>(0)?, 0));
    for value in 0..5 {
        let mut pool = stream.upload(&[value; PAGE]).unwrap();
        append.call(&stream, &(), [Input::new(&mut pool)]).unwrap();
        assert_all(&stream, &pool, value + 1);
    }
    assert!(tree.stats().replays > 0);
}

/// With this many elements, a buffer is the whole of a segment.
const SEGMENT: usize = 4 << 20;

/// Leaves the allocator room for one more segment.
fn limit_to_one_segment(rig: &Rig) {
    let reserved = rig.gpu().memory_stats().reserved_bytes;
    rig.gpu().set_memory_limit(Some(reserved + SEGMENT * size_of::<u32>())).unwrap();
}

#[test]
fn every_stream_follows_the_last_owner_of_the_memory() {
    let rig = Rig::new();
    let kernels = Kernels::new(&rig);
    let [held, first, second] = rig.streams();
    limit_to_one_segment(&rig);
    let mut old = held.zeros::<u32>(SEGMENT).unwrap();
    let mut gate = rig.gate(&held);
    rig.bump(&held, &mut old.slice_mut(..PAGE).unwrap(), 1).unwrap();
    drop(old);
    let mut pool = first.alloc::<u32>(SEGMENT).unwrap();
    for (page, stream) in [(0, &first), (1, &second)] {
        kernels.clear(stream, &mut pool, page).unwrap();
        assert_held(stream);
    }
    gate.open();
}

#[test]
fn the_next_owner_of_the_memory_follows_a_launch_and_any_replay() {
    for replays in 0..4 {
        let rig = Rig::new();
        let kernels = Kernels::new(&rig);
        let [held, next] = rig.streams();
        let mut out = held.zeros::<u32>(PAGE).unwrap();
        limit_to_one_segment(&rig);
        let mut pool = held.alloc::<u32>(SEGMENT).unwrap();
        held.fill(&mut pool, 5).unwrap();
        let (graph, ()) = rig.gpu().capture(|stream| kernels.attend(stream, &pool, &mut out, 0)).unwrap();
        for _ in 1..replays {
            held.replay(&graph).unwrap();
        }
        held.synchronize().unwrap();

        let mut gate = rig.gate(&held);
        if replays == 0 {
            kernels.attend(&held, &pool, &mut out, 0).unwrap();
        } else {
            held.replay(&graph).unwrap();
        }
        drop(pool);
        // Dropping a graph waits for its last replay, unless a capture is open.
        rig.in_a_capture(|| drop(graph));
        let mut reused = next.alloc::<u32>(SEGMENT).unwrap();
        next.fill(&mut reused, 9).unwrap();
        assert_held(&next);
        gate.open();
        assert_all(&held, &out, 5);
    }
}

#[test]
fn a_warm_launch_takes_no_event_and_no_heap() {
    let rig = Rig::new();
    let kernels = Kernels::new(&rig);
    let streams: [Stream; 2] = rig.streams_not_deferring();
    let mut pool = streams[0].zeros::<u32>(PAGES * PAGE).unwrap();
    let mut round = || {
        for (page, stream) in (0..).zip(&streams) {
            kernels.append(stream, &mut pool, page).unwrap();
        }
    };
    round();
    assert_eq!(rig.calls.during(&mut round), [("launch", 2)].into());
    super::ignore_the_simulators_heap(&rig);
    assert_eq!(heap::allocations_in(&mut round), 0);
}
