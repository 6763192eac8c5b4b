//! Captures and graphs.
//!
//! All streams of a capture record into one of Twinlane's, whose graph gets its branches from what the work reads and
//! writes.

use std::cell::RefCell;
use std::sync::Arc;

use parking_lot::Mutex;
use twinlane::compat::OpenCapture;
use twinlane::{Graph, Stream};

use super::CudaStream;
use super::queue::Queue;
use crate::coded::Coded;
use crate::driver::result::Result;
use crate::driver::sys::CUresult::*;
use crate::driver::sys::CUstreamCaptureStatus::{self, *};
use crate::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};

/// The bits of all flags that a graph can be instantiated with.
const KNOWN_FLAGS: u32 = 0b1111;
/// `AUTO_FREE_ON_LAUNCH` and `DEVICE_LAUNCH`.
const EXCLUSIVE_FLAGS: u32 = 0b0101;

pub(super) struct Capture {
    pub stream: Stream,
    /// The first is the queue that began the capture. Empty once the capture has ended.
    members: Mutex<Vec<Arc<Queue>>>,
}

impl Capture {
    /// Has a queue record into this capture until it ends.
    pub fn add(self: &Arc<Self>, queue: &Arc<Queue>) -> Result {
        let mut members = self.members.lock();
        match queue.capture() {
            Some(capture) if Arc::ptr_eq(&capture, self) => Ok(()),
            Some(_) => CUDA_ERROR_STREAM_CAPTURE_MERGE.fail("the stream belongs to another capture"),
            None if members.is_empty() => CUDA_ERROR_CAPTURED_EVENT.fail("the event's capture has ended"),
            None if queue.stream.device() != self.stream.device() => {
                CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED.fail("a stream of another device cannot join a capture")
            }
            None => {
                queue.set_capture(Some(self.clone()));
                members.push(queue.clone());
                Ok(())
            }
        }
    }
}

/// Releases a capture's queues, also if the thread ends without ending the capture.
struct Membership(Arc<Capture>);

impl Drop for Membership {
    fn drop(&mut self) {
        for queue in self.0.members.lock().drain(..) {
            queue.set_capture(None);
        }
    }
}

struct ThreadCapture {
    membership: Membership,
    open: OpenCapture,
}

thread_local!(static CAPTURE: RefCell<Option<ThreadCapture>> = const { RefCell::new(None) });

/// Runs `work`, on another thread if this one is capturing. A capturing thread may not use the device's other streams.
pub(super) fn outside_capture<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    if !CAPTURE.try_with(|capture| capture.borrow().is_some()).unwrap_or(false) {
        return work();
    }
    std::thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|payload| std::panic::resume_unwind(payload))
}

/// Captured work. The graph keeps alive all memory that the work uses.
pub struct CudaGraph {
    graph: Graph,
    stream: Arc<CudaStream>,
}

impl CudaStream {
    /// Records the stream's work from now on, and does not run it. Every mode leaves other threads undisturbed.
    ///
    /// Until the capture ends, this thread cannot use those of the device's streams that have not joined the capture.
    pub fn begin_capture(&self, _mode: CUstreamCaptureMode) -> Result {
        if self.target()?.is_capturing() {
            return CUDA_ERROR_ILLEGAL_STATE.fail("the stream is already capturing");
        }
        let queue = self.queue()?;
        let open = OpenCapture::begin(&self.ctx.open.device).coded()?;
        let capture =
            Arc::new(Capture { stream: open.stream().clone(), members: Mutex::new(vec![queue.clone()]) });
        queue.set_capture(Some(capture.clone()));
        CAPTURE.set(Some(ThreadCapture { membership: Membership(capture), open }));
        Ok(())
    }

    /// Ends the capture that this thread began on this stream. The flags have no effect.
    pub fn end_capture(self: &Arc<Self>, flags: CUgraphInstantiate_flags) -> Result<Option<CudaGraph>> {
        let queue = self.queue()?;
        let Some(capture) = queue.capture() else {
            return CUDA_ERROR_ILLEGAL_STATE.fail("the stream is not capturing");
        };
        if !capture.members.lock().first().is_some_and(|first| Arc::ptr_eq(first, queue)) {
            return CUDA_ERROR_STREAM_CAPTURE_UNMATCHED
                .fail("another stream began the capture, and must end it");
        }
        let is_this = |own: &mut ThreadCapture| Arc::ptr_eq(&own.membership.0, &capture);
        let Some(ThreadCapture { membership, open }) = CAPTURE.with_borrow_mut(|own| own.take_if(is_this))
        else {
            return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD
                .fail("another thread began the capture, and must end it");
        };
        drop(membership);
        self.ctx.bind_to_thread()?;
        if flags.0 & !KNOWN_FLAGS != 0 {
            return CUDA_ERROR_INVALID_VALUE
                .fail(format!("{:#x} has a bit that is no flag of a graph", flags.0));
        }
        if flags.0 & EXCLUSIVE_FLAGS == EXCLUSIVE_FLAGS {
            return CUDA_ERROR_INVALID_VALUE
                .fail("a graph that a device launches cannot free memory at its launch");
        }
        Ok(Some(CudaGraph { graph: open.end().coded()?, stream: self.clone() }))
    }

    /// Whether the stream is capturing.
    pub fn capture_status(&self) -> Result<CUstreamCaptureStatus> {
        Ok(if self.queue()?.capture().is_some() {
            CU_STREAM_CAPTURE_STATUS_ACTIVE
        } else {
            CU_STREAM_CAPTURE_STATUS_NONE
        })
    }
}

impl CudaGraph {
    /// Queues the work on the stream that it was captured from.
    pub fn launch(&self) -> Result {
        self.stream.target()?.replay(&self.graph).coded()
    }

    /// Has no effect.
    pub fn upload(&self) -> Result {
        self.stream.ctx.bind_to_thread()
    }
}
