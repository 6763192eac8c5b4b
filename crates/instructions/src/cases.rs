//! The operations that are counted.

use std::sync::Arc;

use twinlane::{
    BackendKind, Buffer, Communicator, Device, GraphTree, Grid, Input, Kernel, Priority, Reduction, Result,
    Stream, internals,
};

use crate::null::NullBackend;

/// How many operations are counted, after as many to warm up.
pub const OPERATIONS: usize = 2000;

const LEN: usize = 256;

const SOURCE: &str = r#"
extern "C" __global__ void add(unsigned* out, const unsigned* a, const unsigned* b, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = a[i] + b[i];
}"#;

pub type Case = fn(&mut Fixture) -> Result<()>;

/// Where the benchmark has a row for the same work, the case has that row's name.
pub const CASES: &[(&str, Case)] = &[
    ("launch", launch),
    ("launch_after_graph", launch_after_graph),
    ("pingpong", pingpong),
    ("deferred_host", deferred),
    ("alloc", alloc),
    ("upload_small", upload_small),
    ("replay_host", replay),
    ("capture", capture),
    ("update", update),
    ("tree_call", tree_call),
    ("allreduce", allreduce),
    ("allreduce_and_launch", allreduce_and_launch),
];

pub struct Fixture {
    gpu: Device,
    streams: [Stream; 2],
    kernel: Kernel,
    buffers: [Buffer<u32>; 3],
}

impl Fixture {
    pub fn new() -> Result<Self> {
        let gpu = internals::device_over(BackendKind::Sim, Arc::new(NullBackend::new()))?;
        let stream = gpu.stream(Priority::Normal)?;
        Ok(Self {
            kernel: gpu.compile(SOURCE)?.kernel("add")?,
            buffers: [stream.zeros(LEN)?, stream.zeros(LEN)?, stream.zeros(LEN)?],
            streams: [stream, gpu.stream(Priority::Normal)?],
            gpu,
        })
    }

    /// Launches a kernel that needs the result of the step before.
    fn step(&mut self, stream: &Stream, step: usize) -> Result<()> {
        self.step_over(stream, step, LEN)
    }

    /// Like [`step`](Self::step), for the first `len` elements.
    #[inline(always)]
    fn step_over(&mut self, stream: &Stream, step: usize, len: usize) -> Result<()> {
        let [first, second, constant] = &mut self.buffers;
        let (output, input) = if step.is_multiple_of(2) { (first, second) } else { (second, first) };
        // SAFETY: the null backend runs no kernel.
        unsafe { stream.launch(&self.kernel, Grid::cover(LEN), (output, &*input, &*constant, len as u32)) }
    }
}

/// Callgrind counts the instructions inside this function, which it finds by name.
#[inline(never)]
fn counted_loop(operation: &mut dyn FnMut(usize) -> Result<()>) -> Result<()> {
    (0..OPERATIONS).try_for_each(operation)
}

fn warm_up_and_count(mut operation: impl FnMut(usize) -> Result<()>) -> Result<()> {
    (0..OPERATIONS).try_for_each(&mut operation)?;
    counted_loop(&mut operation)
}

fn launch(fixture: &mut Fixture) -> Result<()> {
    let stream = fixture.streams[0].clone();
    warm_up_and_count(|step| fixture.step(&stream, step))
}

/// The buffers and the module were used by a graph, which has been dropped.
fn launch_after_graph(fixture: &mut Fixture) -> Result<()> {
    let (graph, ()) = fixture.gpu.clone().capture(|stream| fixture.step(stream, 0))?;
    fixture.streams[0].replay(&graph)?;
    drop(graph);
    launch(fixture)
}

fn pingpong(fixture: &mut Fixture) -> Result<()> {
    let streams = fixture.streams.clone();
    warm_up_and_count(|step| fixture.step(&streams[step % 2], step))
}

/// A launch whose argument differs from that of the graph's node.
fn deferred(fixture: &mut Fixture) -> Result<()> {
    let stream = fixture.streams[0].clone();
    internals::stop_flush_timer(&fixture.gpu);
    stream.set_deferred(true)?;
    warm_up_and_count(|step| fixture.step_over(&stream, step, step % LEN))
}

fn alloc(fixture: &mut Fixture) -> Result<()> {
    warm_up_and_count(|_| fixture.streams[0].alloc::<u8>(1 << 20).map(drop))
}

fn upload_small(fixture: &mut Fixture) -> Result<()> {
    warm_up_and_count(|_| fixture.streams[0].upload(&[7u8; 64]).map(drop))
}

fn replay(fixture: &mut Fixture) -> Result<()> {
    let (graph, ()) = fixture.gpu.clone().capture(|stream| fixture.step(stream, 0))?;
    warm_up_and_count(|_| fixture.streams[0].replay(&graph))
}

/// One launch in an open capture.
fn capture(fixture: &mut Fixture) -> Result<()> {
    fixture.gpu.clone().capture(|stream| warm_up_and_count(|step| fixture.step(stream, step))).map(drop)
}

/// One launch's share of an update in which every second launch has a new argument.
fn update(fixture: &mut Fixture) -> Result<()> {
    const LAUNCHES: usize = 1000;
    let gpu = fixture.gpu.clone();
    let mut body = |stream: &Stream, round: usize| {
        (0..LAUNCHES).try_for_each(|step| fixture.step_over(stream, step, LEN - step % 2 * (round % 2)))
    };
    let (mut graph, ()) = gpu.capture(|stream| body(stream, 1))?;
    warm_up_and_count(|launch| {
        if launch.is_multiple_of(LAUNCHES) {
            graph.update(|stream| body(stream, launch / LAUNCHES))?;
        }
        Ok(())
    })
}

/// A warm call that copies one input and returns one output, which is then dropped.
fn tree_call(fixture: &mut Fixture) -> Result<()> {
    let [input, weights, _] = &fixture.buffers;
    let tree = GraphTree::new(&fixture.gpu)?;
    let function = tree.wrap(|stream, (), inputs| {
        let mut output = stream.alloc::<u32>(LEN)?;
        let arguments = (&mut output, inputs.get::<u32>(0)?, weights, LEN as u32);
        // SAFETY: the null backend runs no kernel.
        unsafe { stream.launch(&fixture.kernel, Grid::cover(LEN), arguments) }?;
        Ok(output)
    });
    warm_up_and_count(|_| function.call(&fixture.streams[0], &(), [Input::new(input)]).map(drop))
}

fn allreduce(fixture: &mut Fixture) -> Result<()> {
    let comm = Communicator::for_devices(std::slice::from_ref(&fixture.gpu))?.remove(0);
    let [sum, input, _] = &mut fixture.buffers;
    warm_up_and_count(|_| comm.all_reduce_into(&fixture.streams[0], sum, input, Reduction::Sum))
}

/// A layer of a tensor-parallel model: an all-reduce in place, and a kernel that reads its unconfirmed result.
fn allreduce_and_launch(fixture: &mut Fixture) -> Result<()> {
    let comm = Communicator::for_devices(std::slice::from_ref(&fixture.gpu))?.remove(0);
    let stream = fixture.streams[0].clone();
    warm_up_and_count(|step| {
        comm.all_reduce(&stream, &mut fixture.buffers[1 - step % 2], Reduction::Sum)?;
        fixture.step(&stream, step)
    })
}
