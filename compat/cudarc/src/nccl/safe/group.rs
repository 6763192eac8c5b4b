//! A group of one communicator's operations, which borrows their memory.

use super::{Comm, NcclType, ReduceOp};
use crate::driver::sys::CUresult::CUDA_ERROR_UNKNOWN;
use crate::driver::{CudaView, CudaViewMut};
use crate::nccl::operation;
use crate::nccl::result::Result;

/// Operations that are queued together when the group is dropped. Each is that of [`Comm`] with the same name.
///
/// A failure to queue them is the error of the context's next call.
#[derive(Debug)]
pub struct Group<'a> {
    comm: &'a Comm,
    /// The group belongs to the thread that opened it.
    this_thread: std::marker::PhantomData<*const ()>,
}

impl Comm {
    /// Opens a group.
    pub fn group(&self) -> Group<'_> {
        operation::begin_group();
        Group { comm: self, this_thread: std::marker::PhantomData }
    }
}

impl Drop for Group<'_> {
    fn drop(&mut self) {
        if let Err(error) = operation::end_group() {
            self.comm.context().record_err::<()>(CUDA_ERROR_UNKNOWN.fail(error));
        }
    }
}

#[allow(missing_docs)]
impl<'g> Group<'g> {
    pub fn comm(&self) -> &'g Comm {
        self.comm
    }

    pub fn send<'s: 'g, T: NcclType>(&mut self, data: CudaView<'s, T>, peer: i32) -> Result<()> {
        self.comm.send(&data, peer)
    }

    pub fn recv<'r: 'g, T: NcclType>(&mut self, mut buff: CudaViewMut<'r, T>, peer: i32) -> Result {
        self.comm.recv(&mut buff, peer)
    }

    pub fn broadcast<'s: 'g, 'r: 'g, T: NcclType>(
        &mut self,
        sendbuff: Option<CudaView<'s, T>>,
        mut recvbuff: CudaViewMut<'r, T>,
        root: i32,
    ) -> Result {
        self.comm.broadcast(sendbuff.as_ref(), &mut recvbuff, root)
    }

    pub fn broadcast_in_place<'r: 'g, T: NcclType>(
        &mut self,
        mut recvbuff: CudaViewMut<'r, T>,
        root: i32,
    ) -> Result {
        self.comm.broadcast_in_place(&mut recvbuff, root)
    }

    pub fn all_gather<'s: 'g, 'r: 'g, T: NcclType>(
        &mut self,
        sendbuff: CudaView<'s, T>,
        mut recvbuff: CudaViewMut<'r, T>,
    ) -> Result {
        self.comm.all_gather(&sendbuff, &mut recvbuff)
    }

    pub fn all_reduce<'s: 'g, 'r: 'g, T: NcclType>(
        &mut self,
        sendbuff: CudaView<'s, T>,
        mut recvbuff: CudaViewMut<'r, T>,
        reduce_op: &ReduceOp,
    ) -> Result {
        self.comm.all_reduce(&sendbuff, &mut recvbuff, reduce_op)
    }

    pub fn all_reduce_in_place<'r: 'g, T: NcclType>(
        &mut self,
        mut buff: CudaViewMut<'r, T>,
        reduce_op: &ReduceOp,
    ) -> Result {
        self.comm.all_reduce_in_place(&mut buff, reduce_op)
    }

    pub fn reduce<'s: 'g, 'r: 'g, T: NcclType>(
        &mut self,
        sendbuff: CudaView<'s, T>,
        mut recvbuff: Option<CudaViewMut<'r, T>>,
        reduce_op: &ReduceOp,
        root: i32,
    ) -> Result {
        self.comm.reduce(&sendbuff, recvbuff.as_mut(), reduce_op, root)
    }

    pub fn reduce_in_place<'s: 'g, T: NcclType>(
        &mut self,
        mut recvbuff: CudaViewMut<'s, T>,
        reduce_op: &ReduceOp,
        root: i32,
    ) -> Result {
        self.comm.reduce_in_place(&mut recvbuff, reduce_op, root)
    }

    pub fn reduce_scatter<'s: 'g, 'r: 'g, T: NcclType>(
        &mut self,
        sendbuff: CudaView<'s, T>,
        mut recvbuff: CudaViewMut<'r, T>,
        reduce_op: &ReduceOp,
    ) -> Result {
        self.comm.reduce_scatter(&sendbuff, &mut recvbuff, reduce_op)
    }
}
