//! The simulator has no low-latency forms. So these tests give a kernel another kernel as its form, and see which one ran.

use twinlane_backend::Result;

use super::*;
use crate::{
    AnyView, Buffer, ByValue, Declared, Grid, Kernel, Priority, Simulator, SimulatorOptions, Stream,
};

const SOURCE: &str = r#"
#define REPORT(name, is_low_latency)                                                        \
    extern "C" __global__ void name(unsigned* out, const unsigned* table, const unsigned* x) { \
        if (threadIdx.x + threadIdx.y + blockIdx.x + blockIdx.z > 0) return;                \
        out[0] = is_low_latency, out[1] = blockDim.x, out[2] = gridDim.z;                   \
    }
REPORT(ordinary, 0)
REPORT(low_latency, 1)
struct Opaque { unsigned long long word; };
extern "C" __global__ void set(unsigned* x, unsigned* y) { *x = *y = 1; }
extern "C" __global__ void barrier(Opaque) {}
"#;

const TABLE: u64 = 1 << 1;
const ROUNDS_TO_FULL_SPEED: usize = 6;

struct Scene {
    stream: Stream,
    ordinary: Kernel,
    set: Kernel,
    barrier: Kernel,
    out: Buffer<u32>,
    table: Buffer<u32>,
    x: Buffer<u32>,
    other: Buffer<u32>,
    /// No launch writes this buffer.
    constant: Buffer<u32>,
}

fn blocks(count: usize, threads: usize) -> Grid {
    Grid::blocks(count, 1, 1).threads(threads, 1, 1)
}

impl Scene {
    fn new(early_parameters: u64, splits_blocks: bool) -> Self {
        let device = Simulator::new(&SimulatorOptions::new()).unwrap().device(0).unwrap();
        device.0.deferral.flusher.stop();
        let module = device.compile(SOURCE).unwrap();
        let [ordinary, form, set, barrier] =
            ["ordinary", "low_latency", "set", "barrier"].map(|name| module.kernel(name).unwrap());
        let raw = form.overlappable_function(|| true).unwrap();
        ordinary.overlappable_function(|| true).unwrap();
        ordinary
            .function()
            .low_latency
            .get_or_init(|| Some(LowLatencyFunction { raw, early_parameters, splits_blocks }));
        let stream = device.dedicated_stream(Priority::Normal).unwrap();
        let [out, table, x, other, constant] = [(); 5].map(|()| stream.zeros(3).unwrap());
        stream.set_deferred(true).unwrap();
        Self { stream, ordinary, set, barrier, out, table, x, other, constant }
    }

    /// Writes `x`, which the next launch reads, and `also`.
    fn write(&self, also: &Buffer<u32>) -> Result<()> {
        // SAFETY: one thread writes one element of each, and only this thread uses the buffers.
        unsafe {
            self.stream.launch(
                &self.set,
                blocks(1, 1),
                (self.x.view().assume_mut(), also.view().assume_mut()),
            )
        }
    }

    fn read<'a>(&'a self, grid: Grid, table: impl crate::Arg<'a>) -> Result<()> {
        // SAFETY: one thread writes three elements, and only this thread uses the buffer.
        unsafe { self.stream.launch(&self.ordinary, grid, (self.out.view().assume_mut(), table, &self.x)) }
    }

    /// Runs one segment. Gives 1 if the low-latency form ran, and the width of its blocks and the depth of its grid.
    fn once(&self, queue: impl Fn(&Self) -> Result<()>) -> Vec<u32> {
        queue(self).unwrap();
        self.stream.download(&self.out).unwrap()
    }

    fn steady(&self, queue: impl Fn(&Self) -> Result<()>) -> Vec<u32> {
        for _ in 0..ROUNDS_TO_FULL_SPEED {
            self.once(&queue);
            self.stream.synchronize().unwrap();
        }
        let replayed = self.stream.device().deferral_stats().replayed;
        let report = self.once(queue);
        assert!(self.stream.device().deferral_stats().replayed > replayed, "the segment has no graph");
        report
    }
}

fn beside_table(scene: &Scene) -> Result<()> {
    scene.write(&scene.other)?;
    scene.read(blocks(1, 32), &scene.table)
}

fn onto_table(scene: &Scene) -> Result<()> {
    scene.write(&scene.table)?;
    scene.read(blocks(1, 32), &scene.table)
}

fn reads_early(queue: impl Fn(&Scene) -> Result<()>) -> bool {
    Scene::new(TABLE, false).steady(queue)[0] == 1
}

#[test]
fn a_table_is_read_early_unless_an_earlier_launch_writes_it() {
    assert!(reads_early(beside_table));
    assert!(reads_early(|scene| beside_table(scene).and_then(|()| scene.write(&scene.table))));
    assert!(!reads_early(onto_table));
    assert!(!reads_early(|scene| scene.write(&scene.table).and_then(|()| beside_table(scene))));
}

#[test]
fn memory_that_only_a_declaration_names_counts_as_a_table() {
    assert!(!reads_early(|scene| {
        scene.write(&scene.other)?;
        scene.read(blocks(1, 32), Declared::new(&scene.table).with(&scene.other))
    }));
}

#[test]
fn another_parameter_s_memory_counts_as_a_table_if_it_is_in_the_table_s_buffer() {
    assert!(!reads_early(|scene| {
        // SAFETY: one thread writes one element of each argument, and only this thread uses the buffers.
        unsafe {
            let written = (scene.x.slice(..1)?.assume_mut(), scene.other.view().assume_mut());
            scene.stream.launch(&scene.set, blocks(1, 1), written)?;
            let args = (scene.out.view().assume_mut(), scene.x.slice(2..)?, scene.x.slice(..1)?);
            scene.stream.launch(&scene.ordinary, blocks(1, 32), args)
        }
    }));
}

#[test]
fn another_parameter_s_memory_counts_as_a_table_if_an_early_parameter_points_into_it_or_at_its_end() {
    for offset in [4, 12] {
        assert!(!reads_early(|scene| {
            scene.write(&scene.other)?;
            scene.read(blocks(1, 32), Declared::new(scene.x.address()? + offset))
        }));
    }
}

#[test]
fn only_a_raw_address_at_a_table_s_start_may_mean_the_end_of_the_buffer_before() {
    let mut scene = Scene::new(TABLE, false);
    [scene.x, scene.table] = [(); 2].map(|()| scene.stream.zeros(128).unwrap());
    let [x, table, out] = [&scene.x, &scene.table, &scene.out].map(|buffer| buffer.address().unwrap());
    assert_eq!(x + 512, table);
    assert_eq!(scene.steady(beside_table)[0], 1);
    let by_addresses = |scene: &Scene| {
        scene.write(&scene.other)?;
        let arguments = [&out, &table, &x].map(|address| std::ptr::from_ref(address).cast());
        // SAFETY: each argument is a pointer, one thread writes three elements, and only this thread uses the buffers.
        unsafe { scene.stream.launch_raw(&scene.ordinary, blocks(1, 32), &arguments, &[]) }
    };
    assert_eq!(scene.steady(by_addresses)[0], 0);
}

#[test]
fn a_table_is_not_read_early_where_the_runtime_may_not_know_its_writers() {
    assert!(!reads_early(|scene| {
        // SAFETY: the kernel does nothing.
        unsafe { scene.stream.launch(&scene.barrier, blocks(1, 1), (ByValue([0u64]),)) }?;
        beside_table(scene)
    }));
    assert!(!reads_early(|scene| {
        scene.write(&scene.other)?;
        // SAFETY: no other stream uses the table.
        scene.read(blocks(1, 32), unsafe { AnyView::from(&scene.table).unordered() })
    }));

    let mut scene = Scene::new(TABLE, false);
    (scene.other, _) = scene.stream.alloc_ipc(3).unwrap();
    assert_eq!(scene.steady(beside_table)[0], 0);

    let mut scene = Scene::new(TABLE, false);
    (scene.table, _) = scene.stream.alloc_ipc(3).unwrap();
    assert_eq!(scene.steady(beside_table)[0], 0);
}

#[test]
fn a_graph_whose_table_comes_to_be_written_is_replaced_once() {
    let scene = Scene::new(TABLE, false);
    assert_eq!(scene.steady(beside_table)[0], 1);
    let built = scene.stream.device().deferral_stats().graphs_built;
    assert_eq!(scene.once(onto_table)[0], 0);
    for _ in 0..10 {
        scene.once(beside_table);
        assert_eq!(scene.once(onto_table)[0], 0);
    }
    assert_eq!(scene.stream.device().deferral_stats().graphs_built, built + 1);
}

#[test]
fn the_other_launches_of_a_replaced_graph_keep_their_form() {
    let scene = Scene::new(TABLE, false);
    let then_read_constant = |first: fn(&Scene) -> Result<()>| {
        move |scene: &Scene| first(scene).and_then(|()| scene.read(blocks(1, 32), &scene.constant))
    };
    assert_eq!(scene.steady(then_read_constant(beside_table))[0], 1);
    assert_eq!(scene.steady(then_read_constant(onto_table))[0], 1);
}

#[test]
fn blocks_are_halved_into_whole_warps_until_each_multiprocessor_has_one() {
    let scene = Scene::new(0, true);
    let on = |grid: Grid| {
        move |scene: &Scene| scene.write(&scene.table).and_then(|()| scene.read(grid, &scene.table))
    };
    assert_eq!(scene.stream.device().properties().multiprocessors, 4);
    assert_eq!(scene.steady(on(blocks(1, 1024))), [1, 256, 4]);
    // Each further grid is patched in.
    assert_eq!(scene.once(on(blocks(3, 1024))), [1, 512, 2]);
    assert_eq!(scene.once(on(blocks(4, 1024))), [1, 1024, 1]);
    assert_eq!(scene.once(on(blocks(1, 256))), [1, 128, 2]);
    assert_eq!(scene.once(on(blocks(1, 576))), [1, 288, 2]);
    assert_eq!(scene.once(on(blocks(1, 1000))), [1, 1000, 1]);
    assert_eq!(scene.once(on(Grid::blocks(1, 1, 2).threads(512, 1, 1))), [0, 512, 2]);
}
