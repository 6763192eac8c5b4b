//! Waiting in async code, on any executor.

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytemuck::Pod;
use twinlane_backend::{Result, bail, error};

use crate::buffer::{AsView, HostAccess};
use crate::event::Event;
use crate::memory::ByteSize;
use crate::memory::{Region, Resource};
use crate::runtime::WaiterKey;
use crate::stream::Stream;
use crate::track::Access;

/// The wait for an [`Event`], from awaiting it. It gives what [`Event::synchronize`] would.
///
/// ```
/// async fn finish(stream: &twinlane::Stream) -> twinlane::Result<()> {
///     stream.record()?.await
/// }
/// ```
#[must_use = "a future waits only when it is awaited"]
pub struct EventFuture {
    event: Event,
    waiter_key: Option<WaiterKey>,
    /// How many aborts the device had seen when the wait began.
    aborts: u64,
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        EventFuture { aborts: self.device.begin_wait(), event: self, waiter_key: None }
    }
}

impl IntoFuture for &Event {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        self.clone().into_future()
    }
}

impl EventFuture {
    /// The result of the wait, once the event is complete.
    fn finish(&self) -> Result<()> {
        self.event.device.end_wait(self.aborts, Some(self.event.recorded()?.submission))?;
        self.event.device.check_host_functions()
    }

    fn unwatch(&mut self) {
        if let Some(waiter_key) = self.waiter_key.take()
            && !self.event.device.driver().is_inherited()
        {
            self.event.device.0.runtime.waker_thread.unwatch(waiter_key);
        }
    }
}

impl Future for EventFuture {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.unwatch();
        let submission = self.event.recorded()?.submission;
        if self.event.is_complete()? {
            return Poll::Ready(self.finish());
        }
        let event = self.event.clone();
        let is_running = Box::new(move || matches!(event.is_complete(), Ok(false)));
        self.waiter_key = Some(self.event.device.0.runtime.waker_thread.watch(
            submission,
            is_running,
            context.waker().clone(),
        )?);
        Poll::Pending
    }
}

impl Drop for EventFuture {
    fn drop(&mut self) {
        self.unwatch();
    }
}

impl fmt::Debug for EventFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "EventFuture({})", self.event.device)
    }
}

/// A download that is queued, from [`Stream::download_async`]. It borrows nothing.
#[must_use = "the elements arrive only when it is awaited or waited for"]
pub struct Download<T> {
    copied: EventFuture,
    /// The pinned memory that the device writes. Its record keeps it from early reuse, however this ends.
    stage: Option<Arc<Resource>>,
    bytes: usize,
    element: PhantomData<fn() -> T>,
}

impl Stream {
    /// Queues a [download](Self::download) now, and returns a future of the elements.
    ///
    /// It gets them as they are at this point of the stream, so `src` can be written or dropped straight away.
    /// Dropping or forgetting the future is safe. Until then it holds pinned memory of the size of `src`.
    ///
    /// ```
    /// async fn last_token(stream: &twinlane::Stream, tokens: &twinlane::Buffer<u32>) -> twinlane::Result<u32> {
    ///     let download = stream.download_async(&tokens.slice(tokens.len() - 1..)?)?;
    ///     Ok(download.await?[0])
    /// }
    /// ```
    #[track_caller]
    pub fn download_async<T: Pod>(&self, src: &impl AsView<T>) -> Result<Download<T>> {
        let src = src.region();
        self.queue("download")?;
        self.check_device_memory(src)?;
        let stage = Resource::pinned(self.device(), src.bytes, Location::caller())?;
        if src.bytes > 0 {
            self.copy_region(Region::first(&stage, src.bytes), src, None)?;
        }
        let copied = self.record()?.into_future();
        Ok(Download { copied, stage: Some(stage), bytes: src.bytes, element: PhantomData })
    }
}

impl<T: Pod> Future for Download<T> {
    type Output = Result<Vec<T>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        ready!(Pin::new(&mut self.copied).poll(context))?;
        Poll::Ready(self.take_elements())
    }
}

impl<T: Pod> Download<T> {
    /// Blocks until the elements have arrived, for code that is not async. Work that was queued after the download is
    /// not waited for.
    pub fn wait(mut self) -> Result<Vec<T>> {
        self.copied.event.synchronize()?;
        self.copied.finish()?;
        self.take_elements()
    }

    fn take_elements(&mut self) -> Result<Vec<T>> {
        let Some(stage) = self.stage.take() else {
            bail!(InvalidArgument, "this download has already given its result");
        };
        // The copy is over, so this does not wait. It does refuse what aborted work wrote.
        let host = HostAccess::<T>::new(Region::first(&stage, self.bytes), Access::Read)?;
        let mut elements = Vec::new();
        elements.try_reserve_exact(host.slice().len()).map_err(|_| {
            error!(OutOfMemory, "out of host memory: a download needs {}", ByteSize(self.bytes as u128))
        })?;
        elements.extend_from_slice(host.slice());
        Ok(elements)
    }
}

impl<T> fmt::Debug for Download<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Download({} bytes from {})", self.bytes, self.copied.event.device)
    }
}
