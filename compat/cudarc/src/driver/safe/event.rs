//! Events.

use std::fmt;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use twinlane::Event;

use super::graph::Capture;
use super::{CudaContext, CudaStream};
use crate::coded::Coded;
use crate::driver::result::Result;
use crate::driver::sys::CUevent_flags::{self, CU_EVENT_DISABLE_TIMING};
use crate::driver::sys::CUresult::{CUDA_ERROR_CAPTURED_EVENT, CUDA_ERROR_INVALID_HANDLE};

/// A point in a stream. An event that was never recorded counts as complete.
pub struct CudaEvent {
    ctx: Arc<CudaContext>,
    is_timed: bool,
    latest: Mutex<Option<Record>>,
}

#[derive(Clone)]
struct Record {
    event: Event,
    /// Set if the stream was capturing.
    capture: Option<Weak<Capture>>,
}

impl CudaContext {
    /// Creates an event. With `None`, as with `CU_EVENT_DISABLE_TIMING`, the event keeps no time.
    pub fn new_event(self: &Arc<Self>, flags: Option<CUevent_flags>) -> Result<CudaEvent> {
        self.bind_to_thread()?;
        let is_timed = flags.is_some_and(|flags| flags != CU_EVENT_DISABLE_TIMING);
        Ok(CudaEvent { ctx: self.clone(), is_timed, latest: Mutex::new(None) })
    }
}

impl CudaStream {
    /// Makes later work wait for an event. If the event is of an open capture, this stream joins that capture.
    pub fn wait(&self, event: &CudaEvent) -> Result {
        let Some(record) = event.latest.lock().clone() else { return Ok(()) };
        if let Some(capture) = record.capture.and_then(|capture| capture.upgrade()) {
            capture.add(self.queue()?)?;
        }
        self.target()?.wait(&record.event).coded()
    }
}

impl CudaEvent {
    /// The event's context.
    pub fn context(&self) -> &Arc<CudaContext> {
        &self.ctx
    }

    /// Moves the event to after the work that is queued on `stream` so far.
    pub fn record(&self, stream: &CudaStream) -> Result {
        let target = stream.target()?;
        let capture = stream.queue()?.capture();
        let event = if self.is_timed && capture.is_none() {
            target.record_timed().coded()?
        } else {
            target.record().coded()?
        };
        *self.latest.lock() = Some(Record { event, capture: capture.as_ref().map(Arc::downgrade) });
        Ok(())
    }

    /// The event, for the host to wait for or to query.
    fn for_host(&self) -> Result<Option<Event>> {
        self.ctx.bind_to_thread()?;
        match self.latest.lock().clone() {
            Some(Record { capture: Some(_), .. }) => {
                CUDA_ERROR_CAPTURED_EVENT.fail("the event was recorded in a capture, where work does not run")
            }
            record => Ok(record.map(|record| record.event)),
        }
    }

    /// Waits for the work before the event.
    pub fn synchronize(&self) -> Result {
        match self.for_host()? {
            Some(event) => Ok(event.synchronize().coded()?),
            None => Ok(()),
        }
    }

    /// Waits for both events, and gives the milliseconds from this one to `end`.
    pub fn elapsed_ms(&self, end: &Self) -> Result<f32> {
        let timed = |event: &Self| match event.for_host()? {
            Some(recorded) if event.is_timed => Ok(recorded),
            _ => CUDA_ERROR_INVALID_HANDLE
                .fail("both events must be recorded, and be created with `CU_EVENT_DEFAULT`"),
        };
        let start = timed(self)?;
        let end = timed(end)?;
        // One of the two times is zero.
        Ok((end.elapsed_since(&start).coded()?.as_secs_f32()
            - start.elapsed_since(&end).coded()?.as_secs_f32())
            * 1e3)
    }

    /// Like [`try_is_complete`](Self::try_is_complete). An error counts as not complete.
    pub fn is_complete(&self) -> bool {
        self.try_is_complete().unwrap_or(false)
    }

    /// Whether the work before the event is done.
    pub fn try_is_complete(&self) -> Result<bool> {
        match self.for_host()? {
            Some(event) => Ok(event.is_complete().coded()?),
            None => Ok(true),
        }
    }
}

impl fmt::Debug for CudaEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CudaEvent({})", self.ctx.open.device)
    }
}
