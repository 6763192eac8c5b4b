//! The operations of a communicator.

use bytemuck::Pod;
use twinlane_backend::{Reduction, Result};

use super::Communicator;
use crate::buffer::{AsView, AsViewMut};
use crate::stream::Stream;

/// Each operation queues its work on a stream of the communicator's device, or records the work in a capture, and
/// returns. The first use of a connection also waits for the peers to make their calls.
///
/// Reductions take integers of 8, 32 and 64 bits, `f16`, `bf16`, `f32` and `f64`. The other operations take any
/// element type.
impl Communicator {
    /// Replaces `data`, on every rank, with the reduction of all ranks' `data`.
    #[inline]
    pub fn all_reduce<T: Pod>(
        &self,
        stream: &Stream,
        data: &mut impl AsViewMut<T>,
        how: Reduction,
    ) -> Result<()> {
        self.submit(stream, "all-reduce", &[self.all_reduce_call::<T>(data.region(), data.region(), how)?])
    }

    /// Like [`all_reduce`](Self::all_reduce), from `src` into `dst`, of the same length.
    pub fn all_reduce_into<T: Pod>(
        &self,
        stream: &Stream,
        dst: &mut impl AsViewMut<T>,
        src: &impl AsView<T>,
        how: Reduction,
    ) -> Result<()> {
        self.submit(stream, "all-reduce", &[self.all_reduce_call::<T>(dst.region(), src.region(), how)?])
    }

    /// Replaces the root's `data` with the reduction of all ranks' `data`. The other ranks' `data` stays as it is.
    pub fn reduce<T: Pod>(
        &self,
        stream: &Stream,
        data: &mut impl AsViewMut<T>,
        how: Reduction,
        root: usize,
    ) -> Result<()> {
        self.submit(stream, "reduce", &[self.reduce_call::<T>(data.region(), how, root)?])
    }

    /// Cuts `src` into a part for each rank, and puts the reduction of all ranks' part `r` into rank `r`'s `dst`.
    pub fn reduce_scatter<T: Pod>(
        &self,
        stream: &Stream,
        dst: &mut impl AsViewMut<T>,
        src: &impl AsView<T>,
        how: Reduction,
    ) -> Result<()> {
        self.submit(
            stream,
            "reduce-scatter",
            &[self.reduce_scatter_call::<T>(dst.region(), src.region(), how)?],
        )
    }

    /// Replaces every rank's `data` with the root's.
    pub fn broadcast<T: Pod>(
        &self,
        stream: &Stream,
        data: &mut impl AsViewMut<T>,
        root: usize,
    ) -> Result<()> {
        self.submit(stream, "broadcast", &[self.broadcast_call(data.region(), root)?])
    }

    /// Fills every rank's `dst` with all ranks' `src`, in the order of the ranks.
    pub fn all_gather<T: Pod>(
        &self,
        stream: &Stream,
        dst: &mut impl AsViewMut<T>,
        src: &impl AsView<T>,
    ) -> Result<()> {
        self.submit(stream, "all-gather", &[self.all_gather_call::<T>(dst.region(), src.region())?])
    }

    /// Cuts both sides into a part for each rank, and makes rank `r`'s part `s` of `src` rank `s`'s part `r` of `dst`.
    pub fn all_to_all<T: Pod>(
        &self,
        stream: &Stream,
        dst: &mut impl AsViewMut<T>,
        src: &impl AsView<T>,
    ) -> Result<()> {
        self.submit(stream, "all-to-all", &self.all_to_all_calls::<T>(dst.region(), src.region())?)
    }

    /// Sends `src` to a rank, which [receives](Self::receive) the same length. Later work may wait until it does,
    /// so ranks that send to each other must do so in a [group](Self::group).
    pub fn send<T: Pod>(&self, stream: &Stream, src: &impl AsView<T>, to: usize) -> Result<()> {
        self.submit_transfers(stream, "send", &[self.send_call(src.region(), to)?])
    }

    /// Fills `dst` with what a rank [sends](Self::send).
    pub fn receive<T: Pod>(&self, stream: &Stream, dst: &mut impl AsViewMut<T>, from: usize) -> Result<()> {
        self.submit_transfers(stream, "receive", &[self.receive_call(dst.region(), from)?])
    }

    /// Waits on the host until the work that every rank has queued on its stream so far is done.
    pub fn barrier(&self, stream: &Stream) -> Result<()> {
        stream.queue("wait at a barrier")?;
        let token = stream.upload(&[0u32])?;
        let region = token.view().region;
        self.submit(stream, "barrier", &[self.all_reduce_call::<u32>(region, region, Reduction::Sum)?])?;
        stream.download(&token).map(drop)
    }
}
