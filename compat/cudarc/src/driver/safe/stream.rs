//! Streams.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use twinlane::{Priority, Stream};

use super::queue::Queue;
use super::{CudaContext, CudaEvent};
use crate::coded::Coded;
use crate::driver::result::Result;
use crate::driver::sys::{CUevent_flags, CUstream};

/// A stream. Its work also waits for the work of other streams that writes what it uses, or reads what it writes.
///
/// The stream defers its work, so that sequences which repeat run as graphs. `TWINLANE_DEFER=0` turns that off.
pub struct CudaStream {
    pub(crate) ctx: Arc<CudaContext>,
    kind: Kind,
}

enum Kind {
    Default,
    PerThread,
    Created(Arc<Queue>),
}

impl CudaContext {
    /// The device's default stream, which launchers know as the null stream.
    pub fn default_stream(self: &Arc<Self>) -> Arc<CudaStream> {
        Arc::new(CudaStream { ctx: self.clone(), kind: Kind::Default })
    }

    /// Stands for a stream of its own on each thread that uses it.
    pub fn per_thread_stream(self: &Arc<Self>) -> Arc<CudaStream> {
        Arc::new(CudaStream { ctx: self.clone(), kind: Kind::PerThread })
    }

    /// Creates a stream.
    pub fn new_stream(self: &Arc<Self>) -> Result<Arc<CudaStream>> {
        self.new_stream_with_priority(0)
    }

    /// Creates a stream. There are two priorities, and every negative number gives the higher.
    pub fn new_stream_with_priority(self: &Arc<Self>, priority: i32) -> Result<Arc<CudaStream>> {
        self.bind_to_thread()?;
        let queue =
            Queue::dedicated(self.open, if priority < 0 { Priority::High } else { Priority::Normal })?;
        self.created_streams.fetch_add(1, Relaxed);
        Ok(Arc::new(CudaStream { ctx: self.clone(), kind: Kind::Created(queue) }))
    }
}

impl CudaStream {
    #[inline]
    pub(super) fn queue(&self) -> Result<&Arc<Queue>> {
        match &self.kind {
            Kind::Default => Ok(&self.ctx.open.default_queue),
            Kind::PerThread => Queue::of_this_thread(self.ctx.open),
            Kind::Created(queue) => Ok(queue),
        }
    }

    /// Begins an operation, and gives the stream that takes it.
    #[inline]
    pub(crate) fn target(&self) -> Result<Cow<'_, Stream>> {
        self.ctx.bind_to_thread()?;
        Ok(self.queue()?.target())
    }

    /// Calls `work` with a stream that runs it now, even while this stream or this thread is capturing.
    pub(crate) fn run_now<R: Send>(
        &self,
        work: impl FnOnce(&Stream) -> twinlane::Result<R> + Send,
    ) -> Result<R> {
        let stream = &self.queue()?.stream;
        super::graph::outside_capture(|| work(stream)).coded()
    }

    /// A new stream whose work starts after what is queued here so far.
    pub fn fork(&self) -> Result<Arc<Self>> {
        let fork = self.ctx.new_stream()?;
        fork.join(self)?;
        Ok(fork)
    }

    /// The `cudaStream_t` for launchers that `cudaforge` built. No driver or vendor's library knows this handle.
    pub fn cu_stream(&self) -> CUstream {
        self.ctx.open.make_current();
        let handle = self.queue().map(|queue| queue.handle.as_ptr().cast());
        self.ctx.record_err(handle);
        handle.unwrap_or(std::ptr::null_mut())
    }

    /// The stream's context.
    pub fn context(&self) -> &Arc<CudaContext> {
        &self.ctx
    }

    /// Waits for the work queued so far.
    pub fn synchronize(&self) -> Result {
        self.target()?.synchronize().coded()
    }

    /// A new event, recorded after the work queued so far.
    pub fn record_event(&self, flags: Option<CUevent_flags>) -> Result<CudaEvent> {
        let event = self.ctx.new_event(flags)?;
        event.record(self)?;
        Ok(event)
    }

    /// Makes later work wait for what is queued on `other` so far.
    pub fn join(&self, other: &CudaStream) -> Result {
        self.wait(&other.record_event(None)?)
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        if matches!(self.kind, Kind::Created(_)) {
            self.ctx.created_streams.fetch_sub(1, Relaxed);
        }
    }
}

impl PartialEq for CudaStream {
    fn eq(&self, other: &Self) -> bool {
        let is_same = match (&self.kind, &other.kind) {
            (Kind::Created(queue), Kind::Created(others)) => Arc::ptr_eq(queue, others),
            (kind, others) => std::mem::discriminant(kind) == std::mem::discriminant(others),
        };
        is_same && self.ctx == other.ctx
    }
}

impl Eq for CudaStream {}

impl fmt::Debug for CudaStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Kind::Default => write!(f, "CudaStream({}, default)", self.ctx.open.device),
            Kind::PerThread => write!(f, "CudaStream({}, per thread)", self.ctx.open.device),
            Kind::Created(queue) => write!(f, "Cuda{:?}", queue.stream),
        }
    }
}
