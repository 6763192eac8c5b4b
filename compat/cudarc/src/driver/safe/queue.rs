//! One of Twinlane's streams, with what this crate keeps for it. Several [`CudaStream`](super::CudaStream)s can share one.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;
use twinlane::{Priority, Stream};
use twinlane_cudart::StreamHandle;
use twinlane_cudart::compat::redirect;

use super::OpenDevice;
use super::graph::Capture;
use super::small_upload::UploadCache;
use crate::coded::Coded;
use crate::driver::result::Result;

pub(super) struct Queue {
    /// Runs the queue's work, except in a capture.
    pub stream: Stream,
    /// What launchers know the queue by.
    pub handle: StreamHandle,
    pub uploads: UploadCache,
    /// Whether `capture` is set.
    is_capturing: AtomicBool,
    capture: Mutex<Option<Arc<Capture>>>,
}

impl Queue {
    pub fn new(stream: Stream) -> Result<Arc<Self>> {
        let may_defer = std::env::var("TWINLANE_DEFER").map_or(true, |value| value.trim() != "0");
        super::graph::outside_capture(|| stream.set_deferred(may_defer)).coded()?;
        Ok(Arc::new(Self {
            handle: StreamHandle::new(&stream),
            stream,
            uploads: UploadCache::default(),
            is_capturing: AtomicBool::new(false),
            capture: Mutex::new(None),
        }))
    }

    pub fn dedicated(open: &OpenDevice, priority: Priority) -> Result<Arc<Self>> {
        Self::new(open.device.dedicated_stream(priority).coded()?)
    }

    /// The stream that takes the queue's work now.
    #[inline]
    pub fn target(&self) -> Cow<'_, Stream> {
        match self.capture() {
            Some(capture) => Cow::Owned(capture.stream.clone()),
            None => Cow::Borrowed(&self.stream),
        }
    }

    #[inline]
    pub fn capture(&self) -> Option<Arc<Capture>> {
        if self.is_capturing.load(Acquire) { self.capture.lock().clone() } else { None }
    }

    /// Sends the queue's work, and that of launchers which are given its handle, to a capture or back to its own stream.
    pub fn set_capture(&self, capture: Option<Arc<Capture>>) {
        let mut slot = self.capture.lock();
        redirect(&self.handle, capture.as_ref().map_or(&self.stream, |capture| &capture.stream));
        self.is_capturing.store(capture.is_some(), Release);
        *slot = capture;
    }

    /// The calling thread's own queue on a device. A thread that is exiting gets the device's default one.
    #[inline]
    pub fn of_this_thread(open: &'static OpenDevice) -> Result<&'static Arc<Self>> {
        thread_local!(static OWN: RefCell<Vec<ThreadQueue>> = const { RefCell::new(Vec::new()) });
        let find_or_take = |own: &RefCell<Vec<ThreadQueue>>| {
            if let Some(found) = own.borrow().iter().find(|own| std::ptr::eq(own.open, open)) {
                return Ok(found.queue);
            }
            let spare = open.spare_queues.lock().pop();
            let queue = match spare {
                Some(queue) => queue,
                None => Box::leak(Box::new(Self::dedicated(open, Priority::Normal)?)),
            };
            own.borrow_mut().push(ThreadQueue { open, queue });
            Ok(queue)
        };
        OWN.try_with(find_or_take).unwrap_or(Ok(&open.default_queue))
    }
}

/// A thread's own queue. A later thread reuses it, so there are only as many as there were threads at once.
struct ThreadQueue {
    open: &'static OpenDevice,
    queue: &'static Arc<Queue>,
}

impl Drop for ThreadQueue {
    fn drop(&mut self) {
        self.open.spare_queues.lock().push(self.queue);
    }
}
