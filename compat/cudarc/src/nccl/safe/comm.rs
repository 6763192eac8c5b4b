//! Communicators and their operations.

use std::sync::Arc;

use twinlane::{Communicator, CommunicatorId};

use super::{Id, NcclType, ReduceOp};
use crate::coded::Coded;
use crate::driver::{CudaContext, CudaStream, DevicePtr, DevicePtrMut, Extent};
use crate::nccl::operation::{self, Operation};
use crate::nccl::result::{NcclError, NcclStatus, Result};
use crate::nccl::sys::ncclResult_t::ncclInvalidArgument;

/// One rank of a communicator, on one stream. If a peer dies, operations fail and do not hang.
#[derive(Debug)]
pub struct Comm {
    communicator: Arc<Communicator>,
    stream: Arc<CudaStream>,
}

fn invalid(cause: impl ToString) -> NcclError {
    NcclError(ncclInvalidArgument).because(cause)
}

fn rank(number: i32) -> Result<usize> {
    number.try_into().map_err(|_| invalid(format!("there is no rank {number}")))
}

impl Comm {
    /// A rank for each stream, all in this process.
    pub fn from_devices(streams: Vec<Arc<CudaStream>>) -> Result<Vec<Self>> {
        let devices: Vec<_> = streams.iter().map(|stream| stream.ctx.open.device.clone()).collect();
        let communicators = Communicator::for_devices(&devices).coded()?.into_iter().map(Arc::new);
        Ok(communicators.zip(streams).map(|(communicator, stream)| Self { communicator, stream }).collect())
    }

    /// Joins the communicator of `id`, and waits for its other ranks.
    pub fn from_rank(stream: Arc<CudaStream>, rank: usize, world_size: usize, id: Id) -> Result<Self> {
        let id = CommunicatorId::from_bytes(bytemuck::cast_slice(id.internal())).coded()?;
        let communicator = Communicator::new(&stream.ctx.open.device, &id, rank, world_size).coded()?;
        Ok(Self { communicator: Arc::new(communicator), stream })
    }

    /// The stream that takes the operations.
    pub fn stream(&self) -> Arc<CudaStream> {
        self.stream.clone()
    }

    /// The stream's context.
    pub fn context(&self) -> &Arc<CudaContext> {
        &self.stream.ctx
    }

    /// The device's number.
    pub fn ordinal(&self) -> usize {
        self.context().ordinal()
    }

    /// This rank's number.
    pub fn rank(&self) -> usize {
        self.communicator.rank()
    }

    /// How many ranks there are.
    pub fn world_size(&self) -> usize {
        self.communicator.size()
    }

    /// The first `len` elements of `memory`, or `None` if that is none.
    fn input<T>(&self, memory: &impl DevicePtr<T>, len: usize) -> Result<Option<Extent>> {
        check_len(len, memory.len())?;
        let (address, _guard) = memory.device_ptr(&self.stream);
        self.stream.extent(address, len * size_of::<T>()).coded()
    }

    /// Like [`input`](Self::input).
    fn output<T>(&self, memory: &mut impl DevicePtrMut<T>, len: usize) -> Result<Option<Extent>> {
        check_len(len, memory.len())?;
        let (address, _guard) = memory.device_ptr_mut(&self.stream);
        self.stream.extent(address, len * size_of::<T>()).coded()
    }

    fn all_of<T>(&self, memory: &mut impl DevicePtrMut<T>) -> Result<Option<Extent>> {
        let len = memory.len();
        self.output(memory, len)
    }

    /// An operation on no elements is `None`.
    fn submit<T: NcclType>(&self, operation: Option<Operation>) -> Result {
        if let Some(operation) = operation {
            operation::submit(
                &self.communicator,
                &*self.stream.target().coded()?,
                T::as_nccl_type(),
                operation,
            )?;
        }
        Ok(NcclStatus::Success)
    }

    /// Sends `data` to the rank `peer`.
    pub fn send<S: DevicePtr<T>, T: NcclType>(&self, data: &S, peer: i32) -> Result<()> {
        let peer = rank(peer)?;
        self.submit::<T>(self.input(data, data.len())?.map(|data| Operation::Send(data, peer))).map(drop)
    }

    /// Fills `buff` with what the rank `peer` sends.
    pub fn recv<R: DevicePtrMut<T>, T: NcclType>(&self, buff: &mut R, peer: i32) -> Result {
        let peer = rank(peer)?;
        self.submit::<T>(self.all_of(buff)?.map(|data| Operation::Receive(data, peer)))
    }

    /// Fills each rank's `recvbuff` with the `sendbuff` of the rank `root`. Only that rank needs one.
    pub fn broadcast<S: DevicePtr<T>, R: DevicePtrMut<T>, T: NcclType>(
        &self,
        sendbuff: Option<&S>,
        recvbuff: &mut R,
        root: i32,
    ) -> Result {
        if rank(root)? == self.rank() {
            let sendbuff =
                sendbuff.ok_or_else(|| invalid("the root of a broadcast needs a slice to send"))?;
            if let Some((src, mut dst)) = self.input(sendbuff, recvbuff.len())?.zip(self.all_of(recvbuff)?) {
                dst.copy_from(&*self.stream.target().coded()?, &src).coded()?;
            }
        }
        self.broadcast_in_place(recvbuff, root)
    }

    /// Fills each rank's `recvbuff` with that of the rank `root`.
    pub fn broadcast_in_place<R: DevicePtrMut<T>, T: NcclType>(&self, recvbuff: &mut R, root: i32) -> Result {
        let root = rank(root)?;
        self.submit::<T>(self.all_of(recvbuff)?.map(|data| Operation::Broadcast(data, root)))
    }

    /// Gives each rank the `sendbuff` of every rank, in the ranks' order.
    pub fn all_gather<S: DevicePtr<T>, R: DevicePtrMut<T>, T: NcclType>(
        &self,
        sendbuff: &S,
        recvbuff: &mut R,
    ) -> Result {
        let sides = self
            .input(sendbuff, sendbuff.len())?
            .zip(self.output(recvbuff, sendbuff.len() * self.world_size())?);
        self.submit::<T>(sides.map(|(src, dst)| Operation::AllGather { dst, src }))
    }

    /// Gives each rank the reduction of every rank's `sendbuff`.
    pub fn all_reduce<S: DevicePtr<T>, R: DevicePtrMut<T>, T: NcclType>(
        &self,
        sendbuff: &S,
        recvbuff: &mut R,
        reduce_op: &ReduceOp,
    ) -> Result {
        let sides = self.input(sendbuff, sendbuff.len())?.zip(self.output(recvbuff, sendbuff.len())?);
        self.submit::<T>(sides.map(|(src, dst)| Operation::AllReduce {
            dst,
            src,
            how: reduce_op.reduction(),
        }))
    }

    /// Like [`all_reduce`](Self::all_reduce), from and into `buff`.
    pub fn all_reduce_in_place<R: DevicePtrMut<T>, T: NcclType>(
        &self,
        buff: &mut R,
        reduce_op: &ReduceOp,
    ) -> Result {
        let sides = self.all_of(buff)?.zip(self.all_of(buff)?);
        self.submit::<T>(sides.map(|(src, dst)| Operation::AllReduce {
            dst,
            src,
            how: reduce_op.reduction(),
        }))
    }

    /// Gives the rank `root` the reduction of every rank's `sendbuff`. Only that rank needs a `recvbuff`.
    pub fn reduce<S: DevicePtr<T>, R: DevicePtrMut<T>, T: NcclType>(
        &self,
        sendbuff: &S,
        recvbuff: Option<&mut R>,
        reduce_op: &ReduceOp,
        root: i32,
    ) -> Result {
        let root = rank(root)?;
        // Twinlane reduces in place, so every rank needs memory that it may write.
        let data = if root == self.rank() {
            self.output(
                recvbuff.ok_or_else(|| invalid("the root of a reduction needs a slice to fill"))?,
                sendbuff.len(),
            )?
        } else {
            // SAFETY: the copy below writes every byte.
            self.all_of(&mut unsafe { self.stream.alloc::<u8>(sendbuff.num_bytes()) }.coded()?)?
        };
        let Some((src, mut data)) = self.input(sendbuff, sendbuff.len())?.zip(data) else {
            return Ok(NcclStatus::Success);
        };
        data.copy_from(&*self.stream.target().coded()?, &src).coded()?;
        self.submit::<T>(Some(Operation::Reduce { data, how: reduce_op.reduction(), root }))
    }

    /// Like [`reduce`](Self::reduce), from and into `recvbuff`.
    pub fn reduce_in_place<R: DevicePtrMut<T>, T: NcclType>(
        &self,
        recvbuff: &mut R,
        reduce_op: &ReduceOp,
        root: i32,
    ) -> Result {
        let root = rank(root)?;
        self.submit::<T>(self.all_of(recvbuff)?.map(|data| Operation::Reduce {
            data,
            how: reduce_op.reduction(),
            root,
        }))
    }

    /// Gives each rank its own part of the reduction of every rank's `sendbuff`.
    pub fn reduce_scatter<S: DevicePtr<T>, R: DevicePtrMut<T>, T: NcclType>(
        &self,
        sendbuff: &S,
        recvbuff: &mut R,
        reduce_op: &ReduceOp,
    ) -> Result {
        let sides = self.input(sendbuff, recvbuff.len() * self.world_size())?.zip(self.all_of(recvbuff)?);
        self.submit::<T>(sides.map(|(src, dst)| Operation::ReduceScatter {
            dst,
            src,
            how: reduce_op.reduction(),
        }))
    }
}

fn check_len(needed: usize, len: usize) -> Result<()> {
    if needed > len {
        return Err(invalid(format!("the operation needs {needed} elements, and a slice has {len}")));
    }
    Ok(())
}
