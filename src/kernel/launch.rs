//! Launching a kernel.

use std::sync::atomic::Ordering::Acquire;

use twinlane_backend::{Error, Result, error};

use super::check::check_arguments;
use super::cluster::check_clusters;
use super::{ArgList, Args, Grid, Kernel};
use crate::command::{Command, KernelLaunch, LaunchShape};
use crate::memory::Operand;
use crate::stream::Stream;

impl Stream {
    /// Queues a kernel. The arguments are checked against the kernel's signature, and the launch is ordered after
    /// the work that its buffers need: `&` is a read and `&mut` a write. See [`Arg`](super::Arg) for what can be passed.
    ///
    /// ```
    /// use twinlane::{Buffer, Grid, Kernel, Stream};
    ///
    /// # fn main() -> twinlane::Result<()> {
    /// # let gpu = twinlane::Device::open_default()?;
    /// # let stream = gpu.current_stream();
    /// const SCALE: &str = r#"extern "C" __global__ void scale(float* x, float by, unsigned n) {
    ///     unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    ///     if (i < n) x[i] *= by;
    /// }"#;
    ///
    /// fn scale(stream: &Stream, kernel: &Kernel, x: &mut Buffer<f32>, by: f32) -> twinlane::Result<()> {
    ///     let len = x.len();
    ///     // SAFETY: the kernel stays below `len`. `&mut *x` lends `x` and does not move it.
    ///     unsafe { stream.launch(kernel, Grid::cover(len), (&mut *x, by, len as u32)) }
    /// }
    ///
    /// let kernel = gpu.compile(SCALE)?.kernel("scale")?;
    /// let mut x = stream.upload(&[1.0f32, 2.0])?;
    /// scale(&stream, &kernel, &mut x, 3.0)?;
    /// assert_eq!(stream.download(&x)?, [3.0, 6.0]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Safety
    ///
    /// The kernel stays inside the memory that it is passed or that is [`Declared`](super::Declared), writes only what is
    /// passed by `&mut`, and has no race of its own. In a capture that holds for every replay.
    ///
    /// A kernel that calls `cudaGridDependencySynchronize` reads nothing before that call which an earlier launch of the same
    /// graph writes, or one that was deferred with it.
    #[inline]
    pub unsafe fn launch<'a>(&self, kernel: &'a Kernel, grid: Grid, args: impl ArgList<'a>) -> Result<()> {
        args.gather(
            #[inline(always)]
            |args| {
                args.operands.push(kernel.module_operand());
                // SAFETY: the caller's.
                unsafe { self.launch_gathered(kernel, &grid, args, false) }
            },
        )
    }

    /// Like [`launch`](Self::launch), and a graph runs nothing beside the kernel.
    pub(crate) unsafe fn launch_as_barrier<'a>(
        &self,
        kernel: &'a Kernel,
        grid: Grid,
        mut args: Args<'a>,
    ) -> Result<()> {
        args.operands.push(kernel.module_operand());
        // SAFETY: the caller's.
        unsafe { self.launch_gathered(kernel, &grid, &args, true) }
    }

    /// The last of the operands in `args` is the kernel's module. The launch is a barrier if `is_barrier` is set, or if an
    /// argument may hold addresses that were not declared.
    pub(super) unsafe fn launch_gathered(
        &self,
        kernel: &Kernel,
        grid: &Grid,
        args: &Args<'_>,
        is_barrier: bool,
    ) -> Result<()> {
        if kernel.device() != self.device() {
            return Err(self.wrong_device(kernel));
        }
        let is_barrier = is_barrier | check_arguments(kernel, args)?;
        if grid.is_cooperative | grid.cluster.is_some() | kernel.0.synchronizes_grid {
            // SAFETY: the caller's.
            return unsafe { self.launch_with_attributes(kernel, grid, args, is_barrier) };
        }
        let Some(shape) = grid.check(kernel)? else { return self.check_usable() };
        if kernel.needs_shared_memory_opt_in(&shape) && !kernel.0.has_opted_in.load(Acquire) {
            self.opt_in_to_shared_memory(kernel)?;
        }
        let launch = args.for_launch(kernel, shape, is_barrier);
        self.submit(Command::Launch(&launch), &args.operands).map(drop)
    }

    /// A launch that is cooperative, or has clusters. The arguments have been checked.
    #[cold]
    unsafe fn launch_with_attributes(
        &self,
        kernel: &Kernel,
        grid: &Grid,
        args: &Args<'_>,
        is_barrier: bool,
    ) -> Result<()> {
        let Some(shape) = grid.check(kernel)? else { return self.check_usable() };
        self.check_usable()?;
        if kernel.needs_shared_memory_opt_in(&shape) && !kernel.0.has_opted_in.load(Acquire) {
            kernel.opt_in_to_shared_memory()?;
        }
        let launch = args.for_launch(kernel, shape, is_barrier);
        let cluster = grid.cluster.map(|cluster| cluster.map(u32::from));
        let command = match &cluster {
            Some(cluster) => {
                check_clusters(kernel, &shape, cluster, grid.is_cooperative | kernel.0.synchronizes_grid)?;
                Command::ClusterLaunch(&launch, cluster)
            }
            None => {
                self.check_cooperative(kernel, &shape)?;
                Command::CooperativeLaunch(&launch)
            }
        };
        self.submit(command, &args.operands).map(drop)
    }

    #[cold]
    fn wrong_device(&self, kernel: &Kernel) -> Error {
        error!(
            InvalidArgument,
            "kernel `{}` of {} was given to a stream of {}; load its module on each device",
            kernel.name(),
            kernel.device(),
            self.device()
        )
    }

    #[cold]
    fn opt_in_to_shared_memory(&self, kernel: &Kernel) -> Result<()> {
        self.check_usable()?;
        kernel.opt_in_to_shared_memory()
    }
}

impl Args<'_> {
    #[inline(always)]
    fn for_launch<'s>(
        &'s self,
        kernel: &'s Kernel,
        shape: LaunchShape,
        is_barrier: bool,
    ) -> KernelLaunch<'s> {
        KernelLaunch {
            kernel,
            function: kernel.function().raw,
            shape,
            arguments: &self.arguments,
            large_values: &self.large_values,
            is_barrier,
            has_raw_addresses: self.has_raw_addresses,
            overlaps: false,
        }
    }
}

/// A checked launch of one of the runtime's own kernels, to be a part of a [`Command::Sequence`].
pub(crate) struct PreparedLaunch<'a> {
    kernel: &'a Kernel,
    shape: LaunchShape,
    args: Args<'a>,
}

impl<'a> PreparedLaunch<'a> {
    /// `None` if the grid is empty.
    pub fn new(kernel: &'a Kernel, grid: Grid, mut args: Args<'a>) -> Result<Option<Self>> {
        args.operands.push(kernel.module_operand());
        let is_barrier = check_arguments(kernel, &args)?;
        debug_assert!(!is_barrier);
        Ok(grid.allow_empty().check(kernel)?.map(|shape| Self { kernel, shape, args }))
    }

    pub fn launch(&self) -> KernelLaunch<'_> {
        self.args.for_launch(self.kernel, self.shape, false)
    }

    pub fn operands(&self) -> &[Operand<'a>] {
        &self.args.operands
    }
}
