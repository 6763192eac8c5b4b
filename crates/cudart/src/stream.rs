//! Streams, and the order between the legacy default stream and the blocking streams.
//!
//! The default stream is Twinlane's [current stream](twinlane::Device::current_stream). Work on it waits for all
//! blocking streams, and work on a blocking stream waits for it. A wait is made only if the other side has new work.

use std::cell::RefCell;
use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use twinlane::{Priority, Stream};

use crate::call;
use crate::context::Context;
use crate::error::{Code, Out, Outcome, store};
use crate::graph::Recording;
use crate::handles::{Handle, Handles};

const NULL: Handle = Handle(0);
const LEGACY: Handle = Handle(1);
const PER_THREAD: Handle = Handle(2);
const NON_BLOCKING: u32 = 1;

static STREAMS: Handles<StreamState> = Handles::new("cudaStream_t");

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Blocking,
    NonBlocking,
    /// A stream of the Rust program's, from a [`StreamHandle`]. It does not block.
    Lent,
}

pub struct StreamState {
    context: &'static Context,
    stream: Stream,
    kind: Kind,
    /// The count of the default stream's work that this stream has waited for.
    awaited_default_work: AtomicU64,
    /// Whether the stream has work that the default stream has not waited for.
    has_new_work: AtomicBool,
    /// Where the stream's work goes during `cudaStreamBeginCapture`.
    pub recording: Mutex<Option<Arc<Recording>>>,
}

impl StreamState {
    fn new(stream: Stream, kind: Kind) -> Arc<Self> {
        let context = Context::of(stream.device());
        let state = Arc::new(Self {
            context,
            stream,
            kind,
            // No count equals this one, so the first work waits for the default stream.
            awaited_default_work: AtomicU64::new(u64::MAX),
            has_new_work: AtomicBool::new(false),
            recording: Mutex::new(None),
        });
        if kind == Kind::Blocking {
            context.order.blocking.lock().push(state.clone());
            context.order.has_had_blocking.store(true, Release);
        }
        state
    }

    /// Takes the stream out of the default stream's order, which still waits for what the stream has queued.
    fn retire(self: &Arc<Self>) -> Outcome {
        self.context.order.blocking.lock().retain(|other| !Arc::ptr_eq(other, self));
        if self.has_new_work.load(Acquire) {
            self.context.device.current_stream().wait_stream(&self.stream)?;
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct LegacyOrder {
    has_had_blocking: AtomicBool,
    blocking: Mutex<Vec<Arc<StreamState>>>,
    /// Grows with each piece of work on the default stream.
    default_work: AtomicU64,
}

impl LegacyOrder {
    #[inline]
    pub fn note_default_work(&self) {
        if self.has_had_blocking.load(Acquire) {
            self.default_work.fetch_add(1, AcqRel);
        }
    }

    #[inline]
    fn wait_for_blocking(&self, default: &Stream) -> Outcome {
        if self.has_had_blocking.load(Acquire) {
            // The lock is held, so that no other thread's work passes a wait that is still being made.
            for state in self.blocking.lock().iter() {
                if state.has_new_work.swap(false, AcqRel) {
                    default.wait_stream(&state.stream)?;
                }
            }
        }
        Ok(())
    }
}

/// The stream that a handle stands for on this thread now.
pub struct Target {
    pub context: &'static Context,
    pub stream: Stream,
    /// `None` for the default stream.
    pub state: Option<Arc<StreamState>>,
}

impl Target {
    #[inline]
    pub fn of(handle: Handle) -> Outcome<Self> {
        let state = match handle {
            NULL | LEGACY => return Ok(Self::default_of(Context::current()?)),
            PER_THREAD if call::is_in_call() => return Ok(Self::default_of(Context::current()?)),
            PER_THREAD => per_thread_stream(Context::current()?)?,
            _ => STREAMS.get(handle)?,
        };
        if state.kind != Kind::Lent {
            // While Rust captures, the launcher's own streams join the capture. The order of the calls satisfies every
            // wait, and the graph still gets its branches from what the kernels read and write.
            let default = Self::default_of(state.context);
            if default.stream.is_capturing() {
                return Ok(default);
            }
        }
        Ok(Self { context: state.context, stream: state.stream.clone(), state: Some(state) })
    }

    #[inline]
    fn default_of(context: &'static Context) -> Self {
        Self { context, stream: context.device.current_stream(), state: None }
    }

    #[inline]
    pub fn recording(&self) -> Option<Arc<Recording>> {
        self.state.as_ref()?.recording.lock().clone()
    }

    /// Fails if the stream is in `cudaStreamBeginCapture`.
    pub fn check_not_recording(&self, action: &str) -> Outcome {
        match self.recording() {
            Some(_) => {
                Code::CAPTURE_UNSUPPORTED.fail(format!("cannot {action} while the stream is being captured"))
            }
            None => Ok(()),
        }
    }

    /// Has `work` queue something, in the legacy default stream's order.
    #[inline]
    pub fn queue<R>(&self, work: impl FnOnce(&Stream) -> Outcome<R>) -> Outcome<R> {
        let order = &self.context.order;
        match &self.state {
            None if self.stream.is_capturing() => work(&self.stream),
            None => {
                order.wait_for_blocking(&self.stream)?;
                let result = work(&self.stream);
                order.note_default_work();
                result
            }
            Some(state) if state.kind == Kind::Blocking => {
                let default_work = order.default_work.load(Acquire);
                if state.awaited_default_work.load(Acquire) != default_work {
                    self.stream.wait_stream(&self.context.device.current_stream())?;
                    state.awaited_default_work.store(default_work, Release);
                }
                let result = work(&self.stream);
                state.has_new_work.store(true, Release);
                result
            }
            Some(_) => work(&self.stream),
        }
    }

    /// Queues `work`, or keeps it for later if the stream is in `cudaStreamBeginCapture`.
    pub fn submit(
        &self,
        can_be_captured: bool,
        work: impl Fn(&Stream) -> Outcome + Send + Sync + 'static,
    ) -> Outcome {
        match self.recording() {
            Some(recording) => recording.push(can_be_captured, Arc::new(work)),
            None => return self.queue(work),
        }
        Ok(())
    }

    /// The stream, for the host to wait for or to query. The default stream's work includes the blocking streams'.
    fn for_host(&self) -> Outcome<&Stream> {
        self.check_not_recording("wait for a stream or query it")?;
        if self.state.is_none() && !self.stream.is_capturing() {
            self.context.order.wait_for_blocking(&self.stream)?;
        }
        Ok(&self.stream)
    }
}

fn per_thread_stream(context: &'static Context) -> Outcome<Arc<StreamState>> {
    struct OwnStreams(Vec<Arc<StreamState>>);
    impl Drop for OwnStreams {
        fn drop(&mut self) {
            for state in &self.0 {
                // The thread is exiting, so nobody could be told of a failure.
                _ = state.retire();
            }
        }
    }
    thread_local!(static OWN: RefCell<OwnStreams> = const { RefCell::new(OwnStreams(Vec::new())) });

    let find_or_create = |own: &RefCell<OwnStreams>| {
        let states = &mut own.borrow_mut().0;
        if let Some(state) = states.iter().find(|state| state.context.device == context.device) {
            return Ok(state.clone());
        }
        let state = StreamState::new(context.device.dedicated_stream(Priority::Normal)?, Kind::Blocking);
        states.push(state.clone());
        Ok(state)
    };
    OWN.try_with(find_or_create).unwrap_or_else(|_| Code::UNLOADING.fail("the thread's own stream is gone"))
}

/// A `cudaStream_t` for one of Twinlane's streams, which is valid until this struct is dropped.
///
/// It serves code that keeps stream handles, or passes a launcher several. For one stream, [`call`](crate::call()) needs none.
/// Unlike [`Stream::raw`], the handle leaves deferral on, and only this crate's runtime API accepts it.
pub struct StreamHandle(Handle);

impl StreamHandle {
    /// Makes a handle for `stream`.
    pub fn new(stream: &Stream) -> Self {
        Self(STREAMS.insert(StreamState::new(stream.clone(), Kind::Lent)))
    }

    /// The `cudaStream_t`.
    pub fn as_ptr(&self) -> *mut c_void {
        std::ptr::without_provenance_mut(self.0.0)
    }
}

/// Has `handle` stand for another stream from now on.
pub fn redirect(handle: &StreamHandle, stream: &Stream) {
    // The borrow keeps the handle live.
    _ = STREAMS.replace(handle.0, StreamState::new(stream.clone(), Kind::Lent));
}

impl Drop for StreamHandle {
    fn drop(&mut self) {
        // C++ may have destroyed the handle.
        _ = STREAMS.remove(self.0);
    }
}

impl fmt::Debug for StreamHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StreamHandle({:p})", self.as_ptr())
    }
}

pub fn create(handle: Out<'_, Handle>, flags: u32, priority: i32) -> Outcome {
    if handle.is_none() || flags > NON_BLOCKING {
        return Code::INVALID_VALUE
            .fail("a new stream needs a place for its handle, and no flag but cudaStreamNonBlocking");
    }
    let priority = if priority < 0 { Priority::High } else { Priority::Normal };
    let stream = Context::current()?.device.dedicated_stream(priority)?;
    let kind = if flags == NON_BLOCKING { Kind::NonBlocking } else { Kind::Blocking };
    store(handle, STREAMS.insert(StreamState::new(stream, kind)))
}

pub fn destroy(handle: Handle) -> Outcome {
    STREAMS.remove(handle)?.retire()
}

pub fn options(handle: Handle, flags: Out<'_, u32>, priority: Out<'_, i32>) -> Outcome {
    let target = Target::of(handle)?;
    let is_blocking = target.state.as_ref().is_none_or(|state| state.kind == Kind::Blocking);
    store(flags, if is_blocking { 0 } else { NON_BLOCKING })?;
    store(priority, if target.stream.priority() == Priority::High { -1 } else { 0 })
}

pub fn synchronize(handle: Handle) -> Outcome {
    Ok(Target::of(handle)?.for_host()?.synchronize()?)
}

pub fn is_idle(handle: Handle) -> Outcome<bool> {
    Ok(Target::of(handle)?.for_host()?.is_idle()?)
}

pub type HostFunction = unsafe extern "C" fn(*mut c_void);

/// # Safety
///
/// `function` can be called with `data` from any thread, whenever the stream or a graph of its work gets there.
pub unsafe fn call_host(handle: Handle, function: Option<HostFunction>, data: *mut c_void) -> Outcome {
    let Some(function) = function else { return Code::INVALID_VALUE.fail("the host function is null") };
    let data = data.expose_provenance();
    // SAFETY: the caller's.
    let call = move || unsafe { function(std::ptr::with_exposed_provenance_mut(data)) };
    Target::of(handle)?.submit(true, move |stream| Ok(stream.host_fn(call)?))
}
