//! Checks an operation's arguments, and submits the operation as a command.

use std::any::type_name;

use bytemuck::Pod;
use smallvec::SmallVec;
use twinlane_backend::{Exchange, Number, Reduction, Result, bail};
use twinlane_compile::Scalar;

use super::Communicator;
use super::connections::CONNECTION_BYTES;
use crate::buffer::Element;
use crate::command::{CollectiveCall, Command};
use crate::memory::{Operand, Region};
use crate::stream::Stream;
use crate::track::Access;

/// One call to the library, over regions of type `R`. A region that this rank does not use is `None`.
#[derive(Clone, Copy)]
pub(super) struct Call<R> {
    pub exchange: Exchange,
    pub number: Number,
    pub count: usize,
    pub src: Option<R>,
    pub dst: Option<R>,
}

type CheckedCall<'a> = Result<Call<Region<'a>>>;

fn reduction_type<T: Pod>() -> Result<Number> {
    Ok(match Element::of::<T>().scalar {
        Some(Scalar::I8) => Number::I8,
        Some(Scalar::U8) => Number::U8,
        Some(Scalar::I32) => Number::I32,
        Some(Scalar::U32) => Number::U32,
        Some(Scalar::I64) => Number::I64,
        Some(Scalar::U64) => Number::U64,
        Some(Scalar::F16) => Number::F16,
        Some(Scalar::Bf16) => Number::Bf16,
        Some(Scalar::F32) => Number::F32,
        Some(Scalar::F64) => Number::F64,
        _ => bail!(
            Unsupported,
            "`{}` cannot be reduced; use an integer of 8, 32 or 64 bits, f16, bf16, f32 or f64",
            type_name::<T>()
        ),
    })
}

/// A call that only moves data, and so counts in bytes.
fn byte_call<'a>(
    exchange: Exchange,
    count: usize,
    dst: Option<Region<'a>>,
    src: Option<Region<'a>>,
) -> Call<Region<'a>> {
    Call { exchange, number: Number::U8, count, src, dst }
}

fn element_count<T>(region: Region<'_>) -> usize {
    region.bytes / size_of::<T>()
}

/// Every call is checked and built here, whether or not it is part of a group.
impl Communicator {
    fn check_rank(&self, what: &str, rank: usize) -> Result<()> {
        if rank >= self.size() {
            bail!(InvalidArgument, "the {what} is rank {rank}, but the ranks are 0 to {}", self.size() - 1);
        }
        Ok(())
    }

    /// Requires `whole` to have the length of one `part` for each rank. `names` are those of the operation, of `whole`
    /// and of `part`.
    fn check_parts<T>(&self, names: [&str; 3], whole: Region<'_>, part: Region<'_>) -> Result<()> {
        let [name, whole_name, part_name] = names;
        let size = self.size();
        if part.bytes.checked_mul(size) != Some(whole.bytes) {
            bail!(
                InvalidArgument,
                "{name} over {size} ranks needs a {whole_name} {size} times as long as its {part_name} of {} elements, \
                 not one of {}",
                element_count::<T>(part),
                element_count::<T>(whole)
            );
        }
        Ok(())
    }

    #[inline]
    pub(super) fn all_reduce_call<'a, T: Pod>(
        &self,
        dst: Region<'a>,
        src: Region<'a>,
        how: Reduction,
    ) -> CheckedCall<'a> {
        let count = element_count::<T>(src);
        let dst_count = element_count::<T>(dst);
        if count != dst_count {
            bail!(
                InvalidArgument,
                "cannot all-reduce {count} elements into {dst_count}; slice one side to the other's length"
            );
        }
        Ok(Call {
            exchange: Exchange::AllReduce(how),
            number: reduction_type::<T>()?,
            count,
            src: Some(src),
            dst: Some(dst),
        })
    }

    pub(super) fn reduce_call<'a, T: Pod>(
        &self,
        data: Region<'a>,
        how: Reduction,
        root: usize,
    ) -> CheckedCall<'a> {
        self.check_rank("root", root)?;
        let dst = (self.rank() == root).then_some(data);
        Ok(Call { exchange: Exchange::Reduce(how, root), dst, ..self.all_reduce_call::<T>(data, data, how)? })
    }

    pub(super) fn reduce_scatter_call<'a, T: Pod>(
        &self,
        dst: Region<'a>,
        src: Region<'a>,
        how: Reduction,
    ) -> CheckedCall<'a> {
        self.check_parts::<T>(["a reduce-scatter", "source", "destination"], src, dst)?;
        Ok(Call {
            exchange: Exchange::ReduceScatter(how),
            src: Some(src),
            ..self.all_reduce_call::<T>(dst, dst, how)?
        })
    }

    pub(super) fn broadcast_call<'a>(&self, data: Region<'a>, root: usize) -> CheckedCall<'a> {
        self.check_rank("root", root)?;
        let (dst, src) = if self.rank() == root { (None, Some(data)) } else { (Some(data), None) };
        Ok(byte_call(Exchange::Broadcast(root), data.bytes, dst, src))
    }

    pub(super) fn all_gather_call<'a, T>(&self, dst: Region<'a>, src: Region<'a>) -> CheckedCall<'a> {
        self.check_parts::<T>(["an all-gather", "destination", "source"], dst, src)?;
        Ok(byte_call(Exchange::AllGather, src.bytes, Some(dst), Some(src)))
    }

    pub(super) fn send_call<'a>(&self, src: Region<'a>, peer: usize) -> CheckedCall<'a> {
        self.check_rank("receiver", peer)?;
        Ok(byte_call(Exchange::Send(peer), src.bytes, None, Some(src)))
    }

    pub(super) fn receive_call<'a>(&self, dst: Region<'a>, peer: usize) -> CheckedCall<'a> {
        self.check_rank("sender", peer)?;
        Ok(byte_call(Exchange::Receive(peer), dst.bytes, Some(dst), None))
    }

    pub(super) fn all_to_all_calls<'a, T>(
        &self,
        dst: Region<'a>,
        src: Region<'a>,
    ) -> Result<Vec<Call<Region<'a>>>> {
        let count = element_count::<T>(src);
        let dst_count = element_count::<T>(dst);
        let size = self.size();
        if count != dst_count || !count.is_multiple_of(size) {
            bail!(
                InvalidArgument,
                "an all-to-all over {size} ranks needs two sides of one length that {size} divides, not {count} and {dst_count} elements"
            );
        }
        if dst.overlaps(src) {
            bail!(InvalidArgument, "the two sides of an all-to-all overlap; use another buffer for one");
        }
        let part_bytes = src.bytes / size;
        let mut calls = Vec::with_capacity(2 * size);
        for peer in 0..size {
            calls.push(self.send_call(src.part(peer * part_bytes, part_bytes), peer)?);
            calls.push(self.receive_call(dst.part(peer * part_bytes, part_bytes), peer)?);
        }
        Ok(calls)
    }

    /// Like [`submit`](Self::submit), for calls whose sends and receives the program has chosen.
    pub(super) fn submit_transfers(
        &self,
        stream: &Stream,
        name: &'static str,
        calls: &[Call<Region<'_>>],
    ) -> Result<()> {
        self.check_own_transfers(calls)?;
        self.submit(stream, name, calls)
    }

    /// The library refuses a send to the same rank that has no matching receive, and the communicator is then unusable.
    fn check_own_transfers(&self, calls: &[Call<Region<'_>>]) -> Result<()> {
        let lengths =
            |exchange| calls.iter().filter(move |call| call.exchange == exchange).map(|call| call.count);
        if !lengths(Exchange::Send(self.rank())).eq(lengths(Exchange::Receive(self.rank()))) {
            bail!(
                InvalidArgument,
                "rank {} can send to itself only in a group that also receives the same length from itself",
                self.rank()
            );
        }
        Ok(())
    }

    /// The libraries allow a source and a destination to overlap only in the layout that they call in-place.
    fn check_overlap(&self, name: &str, call: &Call<Region<'_>>) -> Result<()> {
        let (Some(src), Some(dst)) = (call.src, call.dst) else { return Ok(()) };
        let own_part =
            |whole: Region<'_>, part: Region<'_>| whole.start() + (self.rank() * part.bytes) as u64;
        let is_in_place = match call.exchange {
            Exchange::AllGather => src.start() == own_part(dst, src),
            Exchange::ReduceScatter(_) => dst.start() == own_part(src, dst),
            _ => src.start() == dst.start(),
        };
        if !is_in_place && src.overlaps(dst) {
            bail!(
                InvalidArgument,
                "the source and the destination of this {name} overlap, and not in place; use another buffer for one"
            );
        }
        Ok(())
    }

    /// Queues or captures calls as one operation.
    pub(super) fn submit(
        &self,
        stream: &Stream,
        name: &'static str,
        calls: &[Call<Region<'_>>],
    ) -> Result<()> {
        let comm = &*self.comm;
        if stream.device() != self.device() {
            bail!(InvalidArgument, "a stream of {} was given to {comm}", stream.device());
        }
        let mut operands = SmallVec::<[Operand<'_>; 4]>::new();
        let mut collectives = SmallVec::<[CollectiveCall; 2]>::new();
        for call in calls.iter().filter(|call| call.count > 0) {
            self.check_overlap(name, call)?;
            // A call that has only one region uses that operand as both its source and its destination.
            let src = operands.len();
            if let Some(region) = call.src {
                operands.push(region.operand(Access::Read));
            }
            if let Some(region) = call.dst {
                operands.push(region.operand(Access::Write));
            }
            let Call { exchange, number, count, .. } = *call;
            collectives.push(CollectiveCall { exchange, number, count, src, dst: operands.len() - 1 });
        }
        // A stream that cannot be used now is an error for an empty operation too.
        stream.route()?;
        if operands.is_empty() {
            return comm.check();
        }
        let may_connect = !collectives.iter().all(|call| comm.connections.contains(call));
        if may_connect {
            self.device().0.memory.leave_free(CONNECTION_BYTES)?;
        }
        operands.push(Region::object(&comm.resource).operand(Access::ReadWrite));
        stream.submit(Command::Collectives { name, comm: &self.owner, calls: &collectives }, &operands)?;
        // An operation that was refused has made no connection.
        if may_connect {
            collectives.iter().for_each(|call| comm.connections.insert(call));
        }
        Ok(())
    }
}
