//! Operations as data, and the thread's open group of them.

use std::cell::RefCell;
use std::sync::Arc;

use half::{bf16, f16};
use twinlane::{Communicator, CommunicatorGroup, Pod, Reduction, Stream};

use super::result::{NcclError, Result};
use super::sys::ncclDataType_t::{self, *};
use super::sys::ncclResult_t::{ncclInvalidArgument, ncclInvalidUsage};
use crate::coded::Coded;
use crate::driver::Extent;

/// A number beside an extent is a rank.
pub enum Operation {
    Send(Extent, usize),
    Receive(Extent, usize),
    Broadcast(Extent, usize),
    AllGather { dst: Extent, src: Extent },
    AllReduce { dst: Extent, src: Extent, how: Reduction },
    ReduceScatter { dst: Extent, src: Extent, how: Reduction },
    Reduce { data: Extent, how: Reduction, root: usize },
}

impl Operation {
    fn add_to<T: Pod>(&mut self, group: &mut CommunicatorGroup<'_>) -> twinlane::Result<()> {
        match self {
            Self::Send(data, to) => group.send(&data.view()?.cast::<T>()?, *to),
            Self::Receive(data, from) => group.receive(&mut data.view_mut()?.cast::<T>()?, *from),
            Self::Broadcast(data, root) => group.broadcast(&mut data.view_mut()?.cast::<T>()?, *root),
            Self::AllGather { dst, src } => {
                group.all_gather(&mut dst.view_mut()?.cast::<T>()?, &src.view()?.cast()?)
            }
            Self::AllReduce { dst, src, how } => {
                group.all_reduce_into(&mut dst.view_mut()?.cast::<T>()?, &src.view()?.cast()?, *how)
            }
            Self::ReduceScatter { dst, src, how } => {
                group.reduce_scatter(&mut dst.view_mut()?.cast::<T>()?, &src.view()?.cast()?, *how)
            }
            Self::Reduce { data, how, root } => group.reduce(&mut data.view_mut()?.cast::<T>()?, *how, *root),
        }
    }
}

type AddToGroup = fn(&mut Operation, &mut CommunicatorGroup<'_>) -> twinlane::Result<()>;

/// The operations that one communicator has in a group.
struct Batch {
    communicator: Arc<Communicator>,
    stream: Stream,
    operations: Vec<(Operation, AddToGroup)>,
}

impl Batch {
    fn queue(&mut self) -> twinlane::Result<()> {
        self.communicator.group(&self.stream, |group| {
            for (operation, add_to) in &mut self.operations {
                add_to(operation, group)?;
            }
            Ok(())
        })
    }
}

struct OpenGroup {
    depth: usize,
    batches: Vec<Batch>,
}

thread_local!(static GROUP: RefCell<OpenGroup> = const { RefCell::new(OpenGroup { depth: 0, batches: Vec::new() }) });

pub fn begin_group() {
    GROUP.with_borrow_mut(|group| group.depth += 1);
}

pub fn end_group() -> Result<()> {
    let mut batches = GROUP.with_borrow_mut(|group| {
        let unmatched = || NcclError(ncclInvalidUsage).because("`group_end` has no matching `group_start`");
        group.depth = group.depth.checked_sub(1).ok_or_else(unmatched)?;
        Ok::<_, NcclError>(if group.depth == 0 { std::mem::take(&mut group.batches) } else { Vec::new() })
    })?;
    let Some((first, others)) = batches.split_first_mut() else { return Ok(()) };
    // A communicator's first operation waits for its peers, which may be the group's other communicators.
    std::thread::scope(|scope| {
        let threads: Vec<_> = others.iter_mut().map(|batch| scope.spawn(|| batch.queue())).collect();
        let mut result = first.queue();
        for thread in threads {
            result = result.and(thread.join().unwrap_or_else(|payload| std::panic::resume_unwind(payload)));
        }
        result.coded()
    })
}

/// Queues an operation on elements of the type `element`, at once unless the thread has a group open.
pub fn submit(
    communicator: &Arc<Communicator>,
    stream: &Stream,
    element: ncclDataType_t,
    operation: Operation,
) -> Result<()> {
    let add_to: AddToGroup = match element {
        ncclInt8 => Operation::add_to::<i8>,
        ncclUint8 => Operation::add_to::<u8>,
        ncclInt32 => Operation::add_to::<i32>,
        ncclUint32 => Operation::add_to::<u32>,
        ncclInt64 => Operation::add_to::<i64>,
        ncclUint64 => Operation::add_to::<u64>,
        ncclFloat16 => Operation::add_to::<f16>,
        ncclBfloat16 => Operation::add_to::<bf16>,
        ncclFloat32 => Operation::add_to::<f32>,
        ncclFloat64 => Operation::add_to::<f64>,
        _ => {
            return Err(
                NcclError(ncclInvalidArgument).because(format!("Twinlane has no collectives of {element:?}"))
            );
        }
    };
    begin_group();
    GROUP.with_borrow_mut(|OpenGroup { batches, .. }| {
        match batches.iter_mut().find(|batch| Arc::ptr_eq(&batch.communicator, communicator)) {
            Some(batch) => batch.operations.push((operation, add_to)),
            None => batches.push(Batch {
                communicator: communicator.clone(),
                stream: stream.clone(),
                operations: vec![(operation, add_to)],
            }),
        }
    });
    end_group()
}
