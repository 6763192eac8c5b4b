//! The soak's actions that an inference engine or a tensor library would take. Each has buffers of its own.

use twinlane::{
    AnyView, Buffer, Device, GemmKernels, GemmOptions, Grid, Kernel, Matrix, Priority, Result, Stream,
};

use crate::support::random::Rng;

const PAGE: usize = 64;
const LAYERS: u32 = 20;
const SOURCE: &str = r#"
extern "C" __global__ void add(float* y, const float* x, float by) { y[threadIdx.x] = x[threadIdx.x] + by; }
extern "C" __global__ void set_page(unsigned* pages, unsigned page, unsigned to) { pages[page * 64 + threadIdx.x] = to; }
extern "C" __global__ void count_down(unsigned* total, unsigned* left, unsigned by) { *total += by; --*left; }
"#;

pub struct Engine {
    gpu: Device,
    add: Kernel,
    set_page: Kernel,
    count_down: Kernel,
    /// The matrix that reverses a vector of [`PAGE`] elements.
    reverse: Buffer<f32>,
}

fn block(threads: usize) -> Grid {
    Grid::blocks(1, 1, 1).threads(threads, 1, 1)
}

impl Engine {
    /// Also runs each action while the device is idle, since CUDA builds the graphs of deferred work only then.
    pub fn new(gpu: &Device) -> Result<Self> {
        let module = gpu.compile(SOURCE)?;
        let reverse: Vec<f32> =
            (0..PAGE * PAGE).map(|index| f32::from(index / PAGE + index % PAGE == PAGE - 1)).collect();
        let engine = Self {
            gpu: gpu.clone(),
            add: module.kernel("add")?,
            set_page: module.kernel("set_page")?,
            count_down: module.kernel("count_down")?,
            reverse: gpu.default_stream().upload(&reverse)?,
        };
        let mut rng = Rng(0);
        for _ in 0..30 {
            engine.act(&mut rng)?;
        }
        Ok(engine)
    }

    pub fn act(&self, rng: &mut Rng) -> Result<()> {
        let stream = self.gpu.dedicated_stream(Priority::Normal)?;
        stream.set_deferred(true)?;
        match rng.below(3) {
            0 if self.gpu.properties().growable_buffers => self.fill_a_growing_cache(&stream, rng),
            1 => self.update_and_loop(&stream, rng),
            _ => self.decode(&stream, rng),
        }
    }

    /// Deferred layers with new temporaries, which are passed by their addresses. Another stream reads the result.
    fn decode(&self, stream: &Stream, rng: &mut Rng) -> Result<()> {
        let by = rng.below(100) as f32;
        let start: Vec<_> = (0..PAGE).map(|index| index as f32).collect();
        let mut x = stream.upload(&start)?;
        let built_in = GemmOptions::new().kernels(GemmKernels::BuiltIn);
        for _ in 0..LAYERS {
            let sum = stream.alloc::<f32>(PAGE)?;
            let addresses = [sum.address()?, x.address()?];
            let arguments =
                [(&raw const addresses[0]).cast(), (&raw const addresses[1]).cast(), (&raw const by).cast()];
            // SAFETY: the values have the parameters' types, and there is a thread for each element.
            unsafe { stream.launch_raw(&self.add, block(PAGE), &arguments, &[]) }?;
            x = stream.alloc(PAGE)?;
            let weights = Matrix::new(&self.reverse, PAGE, PAGE).transposed();
            stream.gemm_with(Matrix::new(&mut x, 1, PAGE), Matrix::new(&sum, 1, PAGE), weights, &built_in)?;
        }
        // An even number of reversals leaves the order as it was.
        let expected: Vec<_> = start.iter().map(|value| value + by * LAYERS as f32).collect();
        assert_eq!(self.gpu.stream(Priority::High)?.download(&x)?, expected);
        Ok(())
    }

    /// A paged cache that grows in place while a kernel writes its first page, and is then split.
    fn fill_a_growing_cache(&self, stream: &Stream, rng: &mut Rng) -> Result<()> {
        let value = rng.draw() as u32;
        let last_page = *rng.pick(&[1, 10_000]);
        let mut pages = self.gpu.alloc_growable::<u32>(PAGE, 1 << 22)?;
        for page in [0, last_page] {
            pages.grow((page + 1) * PAGE)?;
            // SAFETY: the buffer has this page, and only this stream uses the buffer.
            unsafe {
                let all = AnyView::from(&mut pages).unordered();
                stream.launch(&self.set_page, block(PAGE), (all, page as u32, value ^ page as u32))?;
            }
        }
        let last = pages.split_off(last_page * PAGE)?;
        assert_eq!(stream.download(&pages.slice(..PAGE)?)?, [value; PAGE]);
        assert_eq!(stream.download(&last)?, [value ^ last_page as u32; PAGE]);
        Ok(())
    }

    /// A graph that gets another scalar, and is then the body of a loop between two timestamps.
    fn update_and_loop(&self, stream: &Stream, rng: &mut Rng) -> Result<()> {
        let rounds = 1 + rng.below(4) as u32;
        let by = rng.below(1000) as u32;
        let mut total = stream.zeros::<u32>(1)?;
        let mut left = stream.upload(&[rounds])?;
        let mut times = stream.zeros::<u64>(2)?;
        // SAFETY: one thread uses the one element of each buffer.
        let mut step = |stream: &Stream, by: u32| unsafe {
            stream.launch(&self.count_down, block(1), (&mut total, &mut left, by))
        };
        let (mut graph, ()) = self.gpu.capture(|stream| step(stream, 1))?;
        graph.update(|stream| step(stream, by))?;
        stream.write_timestamp(&mut times.slice_mut(..1)?)?;
        stream.replay_while(&left, &graph)?;
        stream.write_timestamp(&mut times.slice_mut(1..)?)?;
        assert_eq!(stream.download(&total)?, [rounds * by]);
        let times = stream.download(&times)?;
        assert!(0 < times[0] && times[0] <= times[1], "{times:?}");
        Ok(())
    }
}
