//! A long run of everything at once, in which nothing may grow.

mod engine;

use std::thread;
use std::time::{Duration, Instant};

use twinlane::{Buffer, GraphTree, Grid, Input, Priority, TreeFn, TreeOptions};

use self::engine::Engine;
use crate::random_programs::{Style, World, rig};
use crate::support::random::{Rng, test_time};
use crate::support::{Rig, child, heap, say};

const THREADS: u64 = 16;
const EPOCHS: u64 = 12;
const MIB: u64 = 1 << 20;
/// The epochs whose memory the last three are compared with.
const EARLY_EPOCHS: usize = 4;
/// The most that a deferred segment's graph takes of the heap. The cache of those graphs fills slowly, and has a bound of its own.
const GRAPH_BYTES: usize = 32 << 10;

/// What is measured, and how far it may drift.
const GAUGES: [(&str, u64); 5] = [
    ("heap", MIB),
    ("resident", 96 * MIB),
    ("allocated", 32 * MIB),
    ("pinned", 8 * MIB),
    ("device", 128 * MIB),
];

fn measure(rig: &Rig) -> [u64; 5] {
    for device in rig.devices() {
        device.synchronize().unwrap();
    }
    rig.settle();
    for device in rig.devices() {
        device.empty_cache().unwrap();
    }
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next());
    let gpu = rig.gpu();
    let stats = rig.gpu().memory_stats();
    [
        heap::live_bytes() as u64,
        resident.map_or(0, |kib| kib.parse::<u64>().unwrap() << 10),
        stats.allocated_bytes as u64,
        stats.pinned_bytes as u64,
        (gpu.properties().total_memory - gpu.free_memory().unwrap()) as u64,
    ]
}

/// Calls the function on a new input and then on its own output, while other threads hold theirs.
fn call_twice(rig: &Rig, function: &TreeFn<'_, u32, Buffer<u32>>, rng: &mut Rng) {
    let [first, second] = [(); 2].map(|()| rig.gpu().stream(Priority::Normal).unwrap());
    let len = 100 << rng.below(3);
    let key = rng.below(3) as u32;
    let value = rng.below(1000) as u32;
    let x = first.upload(&vec![value; len]).unwrap();
    let y = function.call(&first, &key, [Input::new(&x)]).unwrap();
    let z = function.call(&second, &1, [Input::new(&y)]).unwrap();
    assert_eq!(first.download(&z).unwrap(), vec![value + key + 1; len]);
    assert_eq!(second.download(&y).unwrap(), vec![value + key; len]);
}

#[test]
#[ignore = "runs for TWINLANE_TEST_SECONDS, or 12"]
fn sixteen_threads_get_right_results_in_flat_memory() {
    let time = test_time().unwrap_or(Duration::from_secs(12));
    // The heap is the process's, so no other test may run in it.
    if child::role().is_none() {
        let _turn = crate::support::take_turn();
        let output = child::pass(&mut child::command("soak"), time + Duration::from_secs(90));
        for line in output.lines().filter(|line| line.starts_with("soak: ")) {
            say(line);
        }
        return;
    }
    let rig = &rig(3);
    let world = &World::new(rig, Style::Captured, &mut Rng(0));
    let offset = rig.kernel(rig.gpu(), "offset");
    let tree = GraphTree::new_with(rig.gpu(), &TreeOptions::new().max_recordings(16)).unwrap();
    let function = &tree.wrap(|stream, &by: &u32, inputs| {
        let x = inputs.get::<u32>(0)?;
        let mut y = stream.alloc::<u32>(x.len())?;
        // SAFETY: the kernel stays below the length.
        unsafe { stream.launch(&offset, Grid::cover(x.len()), (&mut y, x, by, x.len() as u32)) }.map(|()| y)
    });
    let engine = &Engine::new(rig.gpu()).unwrap();
    let replayed_when_idle = rig.gpu().deferral_stats().replayed;
    let mut actions = 0;
    let mut samples = Vec::new();
    let mut cached_graphs = Vec::new();
    for epoch in 0..EPOCHS {
        let end = Instant::now() + time / EPOCHS as u32;
        let work = |mut rng: Rng| {
            let act = |()| match rng.below(6) {
                0 => call_twice(rig, function, &mut rng),
                1 => engine.act(&mut rng).unwrap(),
                _ => world.act(&mut rng),
            };
            std::iter::from_fn(|| (Instant::now() < end).then_some(())).map(act).count()
        };
        actions += thread::scope(|scope| {
            let spawn = |thread| scope.spawn(move || work(Rng(epoch * THREADS + thread)));
            let threads: Vec<_> = (0..THREADS).map(spawn).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).sum::<usize>()
        });
        world.check_all();
        samples.push(measure(rig));
        cached_graphs.push(rig.gpu().deferral_stats().cached_graphs);
    }
    println!("\nsoak: {actions} actions on {}, with {:?}", rig.gpu(), tree.stats());
    let deferral = rig.gpu().deferral_stats();
    println!("soak: {deferral:?}");
    assert!(deferral.replayed > replayed_when_idle, "no deferred segment ran as a graph");
    let later_graphs = deferral.cached_graphs.saturating_sub(cached_graphs[EARLY_EPOCHS - 1]);
    for (gauge, (name, drift)) in GAUGES.into_iter().enumerate() {
        let kib: Vec<_> = samples.iter().map(|sample| sample[gauge] >> 10).collect();
        println!("soak: {name} KiB {kib:?}");
        let early = kib[..EARLY_EPOCHS].iter().max().unwrap();
        let late = kib[kib.len() - 3..].iter().min().unwrap();
        let of_graphs = if name == "heap" { (later_graphs * GRAPH_BYTES) as u64 } else { 0 };
        assert!(*late <= early + ((drift + of_graphs) >> 10), "{name} memory grew");
    }
}
