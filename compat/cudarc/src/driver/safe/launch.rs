//! Launches.
//!
//! Programs pass outputs by `&` too, so a kernel counts as writing all memory that it does not take by a pointer to `const`.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;
use twinlane::compat::{RawArgument, launch_raw_arguments};
use twinlane::{AnyView, Foreign, Grid, Parameter, ParameterKind};

use super::memory::{Memory, Place};
use super::repr::bytes_of;
use super::{CudaEvent, CudaFunction, CudaStream, DeviceRepr};
use crate::coded::Coded;
use crate::driver::result::Result;
use crate::driver::sys::CUevent_flags;

/// Most kernels have at most this many parameters.
const USUAL_ARGUMENTS: usize = 16;

/// A launch's grid.
#[derive(Clone, Copy, Debug)]
pub struct LaunchConfig {
    /// The blocks along each axis.
    pub grid_dim: (u32, u32, u32),
    /// The threads of a block along each axis.
    pub block_dim: (u32, u32, u32),
    /// The dynamic shared memory of each block.
    pub shared_mem_bytes: u32,
}

impl LaunchConfig {
    /// Blocks of 1024 threads, with at least one thread for each of `n` elements.
    #[inline]
    pub fn for_num_elems(n: u32) -> Self {
        const THREADS: u32 = 1024;
        Self { grid_dim: (n.div_ceil(THREADS), 1, 1), block_dim: (THREADS, 1, 1), shared_mem_bytes: 0 }
    }

    #[inline]
    fn grid(self) -> Grid {
        let [x, y, z] = <[u32; 3]>::from(self.grid_dim).map(|blocks| blocks as usize);
        let grid = Grid::blocks(x, y, z);
        let [x, y, z] = <[u32; 3]>::from(self.block_dim).map(|threads| threads as usize);
        grid.threads(x, y, z).shared_memory(self.shared_mem_bytes as usize)
    }
}

/// A kernel with the arguments that it has been given so far.
pub struct LaunchArgs<'a> {
    stream: &'a CudaStream,
    function: &'a CudaFunction,
    /// A `Vec`, since programs declare arguments after the builder. The drop of a `SmallVec` would forbid that.
    arguments: Vec<Argument<'a>>,
    event_flags: Option<CUevent_flags>,
}

#[derive(Clone, Copy)]
enum Argument<'a> {
    Value(&'a [u8]),
    Memory { place: Place<'a>, is_mut: bool },
}

/// Adds a kernel's next argument.
///
/// # Safety
///
/// The argument stays valid until the launch.
pub unsafe trait PushKernelArg<T> {
    /// Adds `arg`.
    fn arg(&mut self, arg: T) -> &mut Self;
}

// SAFETY: the builder borrows the value.
unsafe impl<'a, 'b: 'a, T: DeviceRepr> PushKernelArg<&'b T> for LaunchArgs<'a> {
    #[inline]
    fn arg(&mut self, arg: &'b T) -> &mut Self {
        self.arguments.push(Argument::Value(bytes_of(std::slice::from_ref(arg))));
        self
    }
}

impl CudaStream {
    /// Begins a launch of `func` on this stream.
    #[inline]
    pub fn launch_builder<'a>(&'a self, func: &'a CudaFunction) -> LaunchArgs<'a> {
        LaunchArgs {
            stream: self,
            function: func,
            arguments: Vec::with_capacity(USUAL_ARGUMENTS),
            event_flags: None,
        }
    }
}

impl<'a> LaunchArgs<'a> {
    #[inline]
    pub(super) fn push_memory(&mut self, place: Place<'a>, is_mut: bool) -> &mut Self {
        self.arguments.push(Argument::Memory { place, is_mut });
        self
    }

    /// Has the launch return events from before and after the kernel.
    pub fn record_kernel_launch(&mut self, flags: CUevent_flags) -> &mut Self {
        self.event_flags = Some(flags);
        self
    }

    /// Queues the kernel. Too few arguments, too small a value and a pointer to no slice are errors.
    ///
    /// # Safety
    ///
    /// The arguments have the parameters' types. The kernel stays inside the slices that it is given, writes none through a
    /// pointer to `const`, and has no race of its own.
    #[inline]
    pub unsafe fn launch(&mut self, cfg: LaunchConfig) -> Result<Option<(CudaEvent, CudaEvent)>> {
        // SAFETY: the caller's.
        unsafe { self.launch_between_events(cfg.grid()) }
    }

    /// Like [`launch`](Self::launch), for a kernel whose blocks all run at once.
    ///
    /// # Safety
    ///
    /// As for `launch`.
    pub unsafe fn launch_cooperative(&mut self, cfg: LaunchConfig) -> Result<Option<(CudaEvent, CudaEvent)>> {
        // SAFETY: the caller's.
        unsafe { self.launch_between_events(cfg.grid().cooperative()) }
    }

    #[inline]
    unsafe fn launch_between_events(&self, grid: Grid) -> Result<Option<(CudaEvent, CudaEvent)>> {
        let Some(flags) = self.event_flags else {
            // SAFETY: the caller's.
            return unsafe { self.queue_kernel(grid) }.map(|()| None);
        };
        self.wait_for_arguments()?;
        let start = self.stream.record_event(Some(flags))?;
        // SAFETY: the caller's.
        unsafe { self.queue_kernel(grid) }?;
        Ok(Some((start, self.stream.record_event(Some(flags))?)))
    }

    /// Has the stream wait for other streams' use of the arguments, so that the kernel's time leaves that wait out.
    fn wait_for_arguments(&self) -> Result {
        let stream = self.stream.target()?;
        for argument in &self.arguments {
            let Argument::Memory { place, is_mut } = *argument else { continue };
            let view = place.rest(self.stream)?;
            // SAFETY: nothing is written.
            let view = if is_mut { AnyView::from(unsafe { view.assume_mut() }) } else { view.into() };
            // SAFETY: the call queues nothing.
            unsafe { stream.call_foreign(Foreign::new("a timed launch").with(view), |_| Ok(())) }.coded()?;
        }
        Ok(())
    }

    unsafe fn queue_kernel(&self, grid: Grid) -> Result {
        self.stream.ctx.bind_to_thread()?;
        let queue = self.stream.queue()?;
        let stream = queue.target();
        let kernel = &self.function.kernel;
        let parameters = kernel.parameters().unwrap_or_default();

        let mut uploads = None;
        let mut arguments = SmallVec::<[RawArgument<'_>; USUAL_ARGUMENTS]>::new();
        for (index, argument) in self.arguments.iter().enumerate() {
            let (place, is_mut) = match *argument {
                Argument::Value(bytes) => {
                    arguments.push(RawArgument::Bytes(bytes));
                    continue;
                }
                Argument::Memory { place, is_mut } => (place, is_mut),
            };
            let view = match parameters.get(index).map(Parameter::kind) {
                // The parameter is a number such as a `uintptr_t`.
                Some(ParameterKind::Value) => {
                    arguments.push(RawArgument::Word(place.address(self.stream)));
                    continue;
                }
                Some(ParameterKind::ConstPointer) if !is_mut => {
                    // A replay must see what is later written to the slice, so a capture does not use the cache.
                    if let Memory::Small(upload) = place.memory
                        && !stream.is_capturing()
                        && let Some(bytes) = upload.on_host()
                    {
                        let uploads = match &mut uploads {
                            Some(uploads) => uploads,
                            None => uploads.insert(queue.uploads.lock(&stream, self.arguments.len())?),
                        };
                        uploads.find_or_upload(&stream, bytes)?.slice(place.offset..).coded()?.into()
                    } else {
                        place.rest(self.stream)?.into()
                    }
                }
                // SAFETY: as under CUDA, the program answers for the races between its threads.
                _ => AnyView::from(unsafe { place.rest(self.stream)?.assume_mut() }),
            };
            arguments.push(RawArgument::Memory(view));
        }
        let is_barrier = self.stream.ctx.open.has_address_tables.load(Relaxed);
        // SAFETY: the caller's.
        unsafe { launch_raw_arguments(&stream, kernel, grid, &arguments, &[], is_barrier) }.coded()
    }
}

impl fmt::Debug for LaunchArgs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LaunchArgs({} arguments for {})", self.arguments.len(), self.function.kernel)
    }
}
