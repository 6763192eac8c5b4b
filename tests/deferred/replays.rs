//! Sequences that repeat become graphs, which are patched and keep every order that the addresses need.

use std::collections::BTreeSet;

use twinlane::{Buffer, Declared, Grid, Result, Stream};

use super::{N, builds_when_idle, deferring, deferring_with_timer, mix, poll_until_idle, stats_of, zeros};
use crate::support::{Rig, assert_all, assert_held, mixed};

#[test]
fn a_sequence_is_issued_singly_then_built_then_patched_where_it_differs() {
    let rig = Rig::new();
    let stream = deferring(&rig);
    let mut x = zeros(&stream);
    let mut round = |by: u32, len: usize| {
        stats_of(rig.gpu(), || {
            rig.bump(&stream, &mut x, 1).unwrap();
            rig.bump(&stream, &mut x, by).unwrap();
            rig.bump(&stream, &mut x.slice_mut(..len).unwrap(), 100).unwrap();
            poll_until_idle(&stream).unwrap();
        })
    };
    let first = round(10, N);
    assert_eq!([first.issued_as_new, first.replayed, first.graphs_built], [3, 0, 0]);
    let second = round(10, N);
    assert_eq!([second.issued_as_new, second.replayed, second.graphs_built], [0, 3, 1]);
    for (by, len, patched) in [(10, N, 0), (20, N, 1), (20, 1, 1), (30, N, 2)] {
        let before = rig.calls.count("patch_kernel");
        let later = round(by, len);
        assert_eq!(
            [later.replayed, later.patched, later.graphs_built, later.graph_launches],
            [3, patched, 0, 1]
        );
        assert_eq!(rig.calls.count("patch_kernel") - before, patched as usize);
    }
    assert_all(&stream, &x.slice(..1).unwrap(), 706);
    assert_all(&stream, &x.slice(1..).unwrap(), 606);
}

#[test]
fn a_graph_follows_grids_that_grow_and_shrink() {
    let rig = Rig::new();
    let stream = deferring(&rig);
    let mut x = stream.zeros::<u32>(2000).unwrap();
    let mut expected = vec![0; 2000];
    stream.synchronize().unwrap();
    let stats = stats_of(rig.gpu(), || {
        for len in [1, 300, 2000, 700, 2, 1500] {
            for _ in 0..2 {
                rig.bump(&stream, &mut x.slice_mut(..len).unwrap(), 1).unwrap();
            }
            poll_until_idle(&stream).unwrap();
            for value in &mut expected[..len] {
                *value += 2;
            }
        }
    });
    assert_eq!([stats.graphs_built, stats.replayed], [1, 10]);
    assert_eq!(stream.download(&x).unwrap(), expected);
}

#[test]
fn addresses_that_need_a_new_edge_get_another_graph_which_suits_both() {
    let rig = Rig::new();
    let stream = deferring(&rig);
    let [mut root, mut a, mut b] = [(); 3].map(|()| zeros(&stream));
    let ones = stream.upload(&[1u32; N]).unwrap();
    poll_until_idle(&stream).unwrap();
    let mut host = [0; 2];
    let mut round = |is_dependent: bool| {
        host[0] = mixed(host[0], 1, 5);
        host[1] = mixed(host[1], if is_dependent { host[0] } else { 1 }, 6);
        stats_of(rig.gpu(), || {
            rig.bump(&stream, &mut root, 1).unwrap();
            mix(&rig, &stream, &mut a, &ones, 5).unwrap();
            mix(&rig, &stream, &mut b, if is_dependent { &a } else { &ones }, 6).unwrap();
            poll_until_idle(&stream).unwrap();
        })
    };
    let built =
        [false, false, false, true, true, false, true].map(|is_dependent| round(is_dependent).graphs_built);
    assert_eq!(built, [0, 1, 0, 1, 0, 0, 0]);
    assert_all(&stream, &a, host[0]);
    assert_all(&stream, &b, host[1]);
}

#[test]
fn every_launch_of_a_graph_follows_the_first() {
    let rig = Rig::new();
    let stream = deferring(&rig);
    let [mut a, mut b] = [(); 2].map(|()| zeros(&stream));
    let built = [false, false, true].map(|is_dependent| {
        let round = || {
            rig.bump(&stream, &mut a, 1).unwrap();
            rig.bump(&stream, if is_dependent { &mut a } else { &mut b }, 10).unwrap();
            poll_until_idle(&stream).unwrap();
        };
        stats_of(rig.gpu(), round).graphs_built
    });
    assert_eq!(built, [0, 1, 0]);
    assert_all(&stream, &a, 13);
    assert_all(&stream, &b, 20);
}

#[test]
fn once_segments_fill_a_temporary_does_not_get_the_block_of_the_one_before() {
    let rig = Rig::new();
    let stream = deferring(&rig);
    let temporary = || {
        let mut x = stream.alloc::<u32>(N).unwrap();
        stream.fill(&mut x, 1).unwrap();
        x.address().unwrap()
    };
    assert_eq!(temporary(), temporary());
    let reserved = rig.gpu().memory_stats().reserved_bytes;
    let addresses: Vec<_> = (0..200).map(|_| temporary()).collect();
    let distinct = |addresses: &[u64]| addresses.iter().collect::<BTreeSet<_>>().len();
    assert!(addresses[100..].windows(4).all(|neighbours| distinct(neighbours) == 4));
    assert!(distinct(&addresses) < 10, "the blocks are still reused");
    assert_eq!(rig.gpu().memory_stats().reserved_bytes, reserved);
    stream.set_deferred(false).unwrap();
    assert_eq!(temporary(), temporary());
}

const HIDDEN: &str = r#"
__device__ unsigned total;
extern "C" __global__ void count(unsigned* seen) { *seen = total = total * 3 + 1; }
"#;

const THROUGH_TABLE: &str = r#"
extern "C" __global__ void triple(unsigned* const* table) { *table[0] *= 3; }
extern "C" __global__ void increment(unsigned* x) { *x += 1; }
"#;

#[test]
fn launches_that_reach_memory_without_naming_it_stay_in_order() {
    let rig = Rig::new();
    let stream = deferring(&rig);
    let one = Grid::blocks(1, 1, 1).threads(1, 1, 1);
    let count = rig.gpu().compile(HIDDEN).unwrap().kernel("count").unwrap();
    let module = rig.gpu().compile(THROUGH_TABLE).unwrap();
    let [triple, increment] = ["triple", "increment"].map(|name| module.kernel(name).unwrap());
    let mut seen = stream.zeros::<u32>(4).unwrap();
    let mut x = stream.zeros::<u32>(1).unwrap();
    let table = stream.upload(&[x.address().unwrap()]).unwrap();
    let mut total = 0u32;
    let mut expected_x = 0u32;
    let stats = stats_of(rig.gpu(), || {
        for is_declared in [false, false, false, false, true, true, true] {
            for slot in seen.chunks_mut(1).unwrap() {
                // SAFETY: the kernel writes one element, and its module's variable.
                unsafe { stream.launch(&count, one, (slot,)) }.unwrap();
            }
            let expected = [(); 4].map(|()| {
                total = total.wrapping_mul(3).wrapping_add(1);
                total
            });
            assert_eq!(stream.download(&seen).unwrap(), expected);
            for _ in 0..2 {
                // SAFETY: the table holds the address of `x`, which only this stream uses.
                unsafe {
                    stream.launch(&increment, one, (&mut x,)).unwrap();
                    if is_declared {
                        stream.launch(&triple, one, (Declared::new(&table).with(&mut x),)).unwrap();
                    } else {
                        stream.launch(&triple, one, (&table,)).unwrap();
                    }
                }
                expected_x = (expected_x + 1) * 3;
            }
            assert_all(&stream, &x, expected_x);
        }
    });
    assert!(stats.replayed >= 32, "{stats:?}");
}

#[test]
fn kernels_overlap_once_a_wait_has_found_the_device_idle() {
    let rig = Rig::new();
    if !twinlane::internals::backend(rig.gpu()).capabilities().overlapped_launch {
        skip!("the device cannot overlap launches");
    }
    let stream = deferring(&rig);
    let [held] = rig.streams();
    let mut x = zeros(&stream);
    let mut round = |end: fn(&Stream) -> Result<()>| {
        let stats = stats_of(rig.gpu(), || {
            for _ in 0..3 {
                rig.bump(&stream, &mut x, 1).unwrap();
            }
            end(&stream).unwrap();
        });
        [stats.graphs_built, rig.calls.count("load_overlapped") as u64]
    };
    assert_eq!([round(poll_until_idle), round(poll_until_idle)], [[0, 0], [1, 0]]);
    // A load would wait for the held stream.
    let mut gate = rig.gate(&held);
    assert_eq!([round(Stream::synchronize), round(Stream::synchronize)], [[0, 0]; 2]);
    gate.open();
    held.synchronize().unwrap();
    assert_eq!([round(Stream::synchronize), round(Stream::synchronize)], [[1, 1], [0, 1]]);
    assert_all(&stream, &x, 18);
}

/// On CUDA an instantiation may wait for the held stream.
fn builds_no_graph_beside_a_held_stream(rig: &Rig) {
    let stream = deferring(rig);
    let [held] = rig.streams();
    let mut x = zeros(&stream);
    let mut rounds = |count: usize| {
        stats_of(rig.gpu(), || {
            for _ in 0..count {
                rig.bump(&stream, &mut x, 1).unwrap();
                rig.bump(&stream, &mut x, 2).unwrap();
                stream.synchronize().unwrap();
            }
        })
    };
    let mut gate = rig.gate(&held);
    let beside = rounds(5);
    assert_eq!([beside.graphs_built, beside.issued_while_busy], [0, 8]);
    gate.open();
    held.synchronize().unwrap();
    assert_eq!(rounds(1).graphs_built, 1);
    assert_all(&stream, &x, 18);
}

#[test]
fn no_graph_is_built_while_that_could_wait_for_running_work() {
    #[cfg(feature = "sim")]
    if crate::support::backend() == twinlane::BackendKind::Sim {
        return builds_no_graph_beside_a_held_stream(&Rig::loading_as_cuda(1));
    }
    let rig = Rig::new();
    if !builds_when_idle(&rig) {
        skip!("the driver's instantiation waits for nothing");
    }
    builds_no_graph_beside_a_held_stream(&rig);
}

#[test]
fn segments_between_collectives_become_graphs() {
    crate::collectives::job::ranks(&[1, 2], |job| {
        let comm = job.join();
        let stream = deferring_with_timer(job);
        let mut x = zeros(&stream);
        let mut expected = 0u32;
        for round in 0..100 {
            // Ranks that share a card take so long for a collective that only a wait gives them an idle device.
            if round % 10 == 0 {
                stream.synchronize().unwrap();
            }
            for _ in 0..3 {
                job.bump(&stream, &mut x, 1).unwrap();
            }
            comm.all_reduce(&stream, &mut x, twinlane::Reduction::Max).unwrap();
            expected += 3;
        }
        assert_all(&stream, &x, expected);
        let stats = job.gpu().deferral_stats();
        assert!(stats.replayed > 0, "{stats:?}");
    });
}

#[test]
fn a_stream_does_not_wait_for_another_that_runs_the_same_sequence() {
    let rig = Rig::new();
    let held = deferring(&rig);
    let [free] = rig.streams();
    free.set_deferred(true).unwrap();
    let mut x = zeros(&held);
    let mut y = zeros(&free);
    let round = |stream: &Stream, buffer: &mut Buffer<u32>| {
        rig.bump(stream, buffer, 1).unwrap();
        rig.bump(stream, buffer, 2).unwrap();
        stream.flush().unwrap();
    };
    for _ in 0..3 {
        round(&held, &mut x);
        held.synchronize().unwrap();
    }
    assert_eq!(
        stats_of(rig.gpu(), || round(&free, &mut y)).graphs_built,
        0,
        "an idle graph serves any stream"
    );
    free.synchronize().unwrap();

    let mut gate = rig.gate(&held);
    round(&held, &mut x);
    let beside = stats_of(rig.gpu(), || round(&free, &mut y));
    assert_eq!(
        [beside.graphs_built, beside.issued_while_busy],
        if builds_when_idle(&rig) { [0, 2] } else { [1, 0] }
    );
    assert_all(&free, &y, 6);
    assert_held(&held);
    gate.open();
    assert_all(&held, &x, 12);
}

/// A decoder's step in miniature. Each layer uploads a scalar, allocates temporaries, and grows its cache by a copy.
struct Model {
    /// How many times a layer calls `mix`, which tells models apart.
    mixes: usize,
    caches: Vec<Buffer<u32>>,
}

impl Model {
    const OPERATIONS: u64 = 1000;

    fn new(stream: &Stream, mixes: usize) -> Self {
        let layers = (Self::OPERATIONS as usize).div_ceil(mixes + 6);
        Self { mixes, caches: (0..layers).map(|_| stream.zeros(1).unwrap()).collect() }
    }

    fn step(&mut self, rig: &Rig, stream: &Stream, token: u32) -> Result<u32> {
        let mut hidden = stream.upload(&[token; 4])?;
        for cache in &mut self.caches {
            let position = stream.upload(&[cache.len() as u32; 4])?;
            let mut sum = stream.alloc(4)?;
            rig.add(stream, &mut sum, &hidden, &position)?;
            let mut grown = stream.alloc(cache.len() + 1)?;
            stream.copy(&mut grown.slice_mut(1..)?, cache)?;
            rig.offset(stream, &mut grown.slice_mut(..1)?, &sum, token)?;
            *cache = grown;
            hidden = stream.zeros(4)?;
            for salt in 0..self.mixes {
                mix(rig, stream, &mut hidden, &sum, salt as u32)?;
            }
            mix(rig, stream, &mut hidden.slice_mut(..2)?, &cache.slice(cache.len() - 2..)?, 0)?;
        }
        Ok(stream.download(&hidden)?[0])
    }
}

#[test]
fn a_step_of_a_thousand_changing_operations_stays_on_the_fast_path_and_finds_it_again() {
    let rig = Rig::new();
    let deferred = deferring(&rig);
    let [plain] = rig.streams();
    plain.set_deferred(false).unwrap();
    let generate = |stream: &Stream| {
        let mut prompt = stream.zeros::<u32>(4).unwrap();
        let mut request = Model::new(stream, 4);
        let mut tokens = vec![1];
        let mut steps = |model: &mut Model, count: usize, prompt_len: usize| {
            for _ in 0..prompt_len {
                rig.bump(stream, &mut prompt, 1).unwrap();
            }
            stats_of(rig.gpu(), || {
                for _ in 0..count {
                    tokens.push(model.step(&rig, stream, tokens[tokens.len() - 1]).unwrap());
                }
            })
        };
        steps(&mut request, 4, 0);
        let steady = steps(&mut request, 1, 0);
        let after_prompt = steps(&mut request, 1, 37);
        let other_request = steps(&mut Model::new(stream, 4), 1, 0);
        steps(&mut Model::new(stream, 9), 1, 0);
        let after_other_model = steps(&mut request, 1, 0);
        (tokens, [steady, after_prompt, other_request, after_other_model])
    };
    let (tokens, stats) = generate(&deferred);
    assert_eq!(tokens, generate(&plain).0);
    let [steady, ..] = stats;
    // The step's last segment may have one launch, which needs no graph.
    let deferred = steady.replayed + steady.issued_alone.min(1);
    assert_eq!([deferred, steady.issued_at_once], [Model::OPERATIONS + 1, 1], "{steady:?}");
    assert!(2 * steady.patched > Model::OPERATIONS, "{steady:?}");
    for step in stats {
        assert!(10 * step.replayed >= 8 * Model::OPERATIONS && step.graphs_built <= 2, "{stats:#?}");
    }
}
