//! `cudaStreamBeginCapture`, and the graphs that it gives.
//!
//! A Twinlane capture is one closure, which cannot span calls from C++. So the calls are kept as a list, in the order in
//! which they were made, and instantiating the graph captures that list.

use std::sync::Arc;

use parking_lot::Mutex;
use twinlane::{CaptureOptions, Error, Graph, Stream};

use crate::context::Context;
use crate::error::{Code, Out, Outcome, store};
use crate::handles::{Handle, Handles};
use crate::stream::{StreamState, Target};

const STATUS_NONE: i32 = 0;
const STATUS_ACTIVE: i32 = 1;

static GRAPHS: Handles<Operations> = Handles::new("cudaGraph_t");
static EXECUTABLES: Handles<Executable> = Handles::new("cudaGraphExec_t");

pub type Operation = Arc<dyn Fn(&Stream) -> Outcome + Send + Sync>;

#[derive(Clone)]
struct Operations {
    context: &'static Context,
    list: Vec<Operation>,
    /// False if the host takes part in an operation, as in a copy from pageable memory.
    can_be_captured: bool,
}

impl Operations {
    fn queue(&self, stream: &Stream) -> Outcome {
        for operation in &self.list {
            operation(stream)?;
        }
        Ok(())
    }
}

/// An open capture, or one that has ended if it has no streams.
pub struct Recording {
    operations: Mutex<Operations>,
    /// The stream that began the capture, and then those that joined it.
    streams: Mutex<Vec<Arc<StreamState>>>,
}

impl Recording {
    pub fn push(&self, can_be_captured: bool, operation: Operation) {
        let mut operations = self.operations.lock();
        operations.list.push(operation);
        operations.can_be_captured &= can_be_captured;
    }

    /// Adds a stream that waits for one of the capture's events.
    pub fn join(self: Arc<Self>, target: &Target) -> Outcome {
        let mut streams = self.streams.lock();
        match (target.recording(), &target.state) {
            (Some(own), _) if Arc::ptr_eq(&own, &self) => {}
            (None, Some(state)) if !streams.is_empty() => {
                *state.recording.lock() = Some(self.clone());
                streams.push(state.clone());
            }
            _ => {
                return Code::CAPTURE_UNSUPPORTED
                    .fail("only a created stream that is in no other capture can wait for an event of a capture that is open");
            }
        }
        Ok(())
    }
}

enum Executable {
    Graph(Graph),
    /// Each launch queues the operations again.
    Operations(Operations),
}

pub fn capture_status(stream: Handle, status: Out<'_, i32>) -> Outcome {
    let target = Target::of(stream)?;
    let is_active = target.stream.is_capturing() || target.recording().is_some();
    store(status, if is_active { STATUS_ACTIVE } else { STATUS_NONE })
}

pub fn begin_capture(stream: Handle) -> Outcome {
    let target = Target::of(stream)?;
    let Some(state) = &target.state else {
        return Code::CAPTURE_UNSUPPORTED
            .fail("the default stream cannot be captured, nor any stream while Rust captures");
    };
    let mut recording = state.recording.lock();
    if recording.is_some() {
        return Code::ILLEGAL_STATE.fail("the stream is already being captured");
    }
    let operations = Operations { context: target.context, list: Vec::new(), can_be_captured: true };
    *recording = Some(Arc::new(Recording {
        operations: Mutex::new(operations),
        streams: Mutex::new(vec![state.clone()]),
    }));
    Ok(())
}

pub fn end_capture(stream: Handle, graph: Out<'_, Handle>) -> Outcome {
    let target = Target::of(stream)?;
    let (Some(recording), Some(state)) = (target.recording(), &target.state) else {
        return Code::ILLEGAL_STATE.fail("the stream is not being captured");
    };
    let mut streams = recording.streams.lock();
    if !streams.first().is_some_and(|first| Arc::ptr_eq(first, state)) {
        return Code::CAPTURE_UNMATCHED.fail("end the capture on the stream that began it");
    }
    for joined in streams.drain(..) {
        *joined.recording.lock() = None;
    }
    let operations = recording.operations.lock().clone();
    store(graph, GRAPHS.insert(Arc::new(operations)))
}

pub fn destroy(graph: Handle) -> Outcome {
    GRAPHS.remove(graph).map(drop)
}

pub fn instantiate(handle: Out<'_, Handle>, graph: Handle) -> Outcome {
    store(handle, EXECUTABLES.insert(executable_of(graph)?))
}

/// Instantiates the graph under the executable's handle, so the two need not have the same shape.
pub fn update(handle: Handle, graph: Handle) -> Outcome {
    EXECUTABLES.replace(handle, executable_of(graph)?).map(drop)
}

fn executable_of(graph: Handle) -> Outcome<Arc<Executable>> {
    let operations = GRAPHS.get(graph)?;
    let executable = if operations.can_be_captured {
        // C++ cannot declare what a kernel reaches through a table of addresses, so the nodes keep their order.
        let options = CaptureOptions::new().true_edges(false);
        let queue = |stream: &Stream| operations.queue(stream).map_err(|failure| -> Error { failure.error });
        Executable::Graph(operations.context.device.capture_with(&options, queue)?.0)
    } else {
        Executable::Operations(Operations::clone(&operations))
    };
    Ok(Arc::new(executable))
}

pub fn launch(handle: Handle, stream: Handle) -> Outcome {
    let executable = EXECUTABLES.get(handle)?;
    let is_graph = matches!(*executable, Executable::Graph(_));
    Target::of(stream)?.submit(is_graph, move |stream| match &*executable {
        Executable::Graph(graph) => Ok(stream.replay(graph)?),
        Executable::Operations(operations) => operations.queue(stream),
    })
}

pub fn destroy_executable(handle: Handle) -> Outcome {
    EXECUTABLES.remove(handle).map(drop)
}
