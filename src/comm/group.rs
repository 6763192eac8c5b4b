//! Operations that proceed side by side.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use twinlane_backend::{Reduction, Result, bail};

use super::Communicator;
use super::call::Call;
use crate::buffer::{AsView, AsViewMut};
use crate::driver::thread;
use crate::memory::{Region, Resource};
use crate::stream::Stream;

/// A region that owns its memory, so that a group can take views that do not outlive the method's call.
struct GroupRegion {
    memory: Arc<Resource>,
    offset: u64,
    bytes: usize,
}

impl GroupRegion {
    fn new(region: &Region<'_>) -> Self {
        Self { memory: region.memory.clone(), offset: region.offset, bytes: region.bytes }
    }

    fn region(&self) -> Region<'_> {
        Region { memory: &self.memory, offset: self.offset, bytes: self.bytes }
    }
}

/// Collects the operations of [`Communicator::group`]. Each method is like the communicator's of the same name.
pub struct CommunicatorGroup<'a> {
    communicator: &'a Communicator,
    calls: Vec<Call<GroupRegion>>,
}

impl Communicator {
    /// Queues the operations that `body` names as one operation. They proceed side by side, so none may write
    /// what another uses. If `body` fails, nothing is queued.
    ///
    /// ```
    /// # fn ring(comm: &twinlane::Communicator, stream: &twinlane::Stream) -> twinlane::Result<()> {
    /// let rank = comm.rank();
    /// let size = comm.size();
    /// let ours = stream.upload(&[rank])?;
    /// let mut theirs = stream.alloc::<usize>(1)?;
    /// comm.group(stream, |group| {
    ///     group.send(&ours, (rank + 1) % size)?;
    ///     group.receive(&mut theirs, (rank + size - 1) % size)
    /// })?;
    /// assert_eq!(stream.download(&theirs)?, [(rank + size - 1) % size]);
    /// # Ok(()) }
    /// # let gpu = twinlane::Device::open_default().unwrap();
    /// # ring(&twinlane::Communicator::for_devices(&[gpu.clone()]).unwrap()[0], &gpu.current_stream()).unwrap();
    /// ```
    pub fn group(
        &self,
        stream: &Stream,
        body: impl FnOnce(&mut CommunicatorGroup<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut group = CommunicatorGroup { communicator: self, calls: Vec::new() };
        thread::assert_user_code_may_run();
        body(&mut group)?;
        let calls: Vec<_> = group.calls.iter().map(|call| call.map_regions(GroupRegion::region)).collect();
        check_independent(&calls)?;
        self.submit_transfers(stream, "group", &calls)
    }
}

/// A range that one call of a group reads or writes. Ranges sort by their start.
///
/// A position is an access history's key and an address, because overlapping imports are different resources that
/// share one history.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CallRange {
    start: (usize, u64),
    end: (usize, u64),
    is_write: bool,
    call_index: usize,
}

fn call_ranges(calls: &[Call<Region<'_>>]) -> Vec<CallRange> {
    let mut ranges = Vec::new();
    for (call_index, call) in calls.iter().enumerate().filter(|(_, call)| call.count > 0) {
        let mut add = |region: Region<'_>, is_write: bool| {
            if region.bytes > 0 {
                let history = region.memory.history_key();
                let start = (history, region.start());
                let end = (history, region.start() + region.bytes as u64);
                ranges.push(CallRange { start, end, is_write, call_index });
            }
        };
        match (call.src, call.dst) {
            // The overlap within one call is checked elsewhere, so only the rest of the source counts here.
            (Some(src), Some(dst)) if src.overlaps(dst) => {
                let overlap_start = dst.start().saturating_sub(src.start()) as usize;
                let overlap_end =
                    (dst.start() + dst.bytes as u64 - src.start()).min(src.bytes as u64) as usize;
                add(src.part(0, overlap_start), false);
                add(src.part(overlap_end, src.bytes - overlap_end), false);
            }
            (Some(src), _) => add(src, false),
            (None, _) => {}
        }
        if let Some(dst) = call.dst {
            add(dst, true);
        }
    }
    ranges
}

/// Fails if one of the calls, which run side by side, writes what another call uses.
fn check_independent(calls: &[Call<Region<'_>>]) -> Result<()> {
    let mut ranges = call_ranges(calls);
    ranges.sort_unstable();
    // The furthest end so far, with the index of its call: among all ranges, and among the written ranges.
    let mut furthest_use = None;
    let mut furthest_write = None;
    for range in ranges {
        let furthest_conflict = if range.is_write { furthest_use } else { furthest_write };
        if let Some((end, other_index)) = furthest_conflict
            && end > range.start
        {
            let first = range.call_index.min(other_index) + 1;
            let second = range.call_index.max(other_index) + 1;
            bail!(
                InvalidArgument,
                "operations {first} and {second} of a group run side by side, but one writes what the other uses; \
                 queue them apart"
            );
        }
        furthest_use = furthest_use.max(Some((range.end, range.call_index)));
        if range.is_write {
            furthest_write = furthest_write.max(Some((range.end, range.call_index)));
        }
    }
    Ok(())
}

impl<R> Call<R> {
    fn map_regions<'a, S>(&'a self, convert: impl Fn(&'a R) -> S) -> Call<S> {
        Call {
            exchange: self.exchange,
            number: self.number,
            count: self.count,
            src: self.src.as_ref().map(&convert),
            dst: self.dst.as_ref().map(&convert),
        }
    }
}

impl CommunicatorGroup<'_> {
    fn add(&mut self, call: Result<Call<Region<'_>>>) -> Result<()> {
        self.calls.push(call?.map_regions(GroupRegion::new));
        Ok(())
    }

    /// Adds an [all-reduce](Communicator::all_reduce).
    pub fn all_reduce<T: Pod>(&mut self, data: &mut impl AsViewMut<T>, how: Reduction) -> Result<()> {
        self.add(self.communicator.all_reduce_call::<T>(data.region(), data.region(), how))
    }

    /// Adds an [all-reduce into another buffer](Communicator::all_reduce_into).
    pub fn all_reduce_into<T: Pod>(
        &mut self,
        dst: &mut impl AsViewMut<T>,
        src: &impl AsView<T>,
        how: Reduction,
    ) -> Result<()> {
        self.add(self.communicator.all_reduce_call::<T>(dst.region(), src.region(), how))
    }

    /// Adds a [reduce](Communicator::reduce).
    pub fn reduce<T: Pod>(
        &mut self,
        data: &mut impl AsViewMut<T>,
        how: Reduction,
        root: usize,
    ) -> Result<()> {
        self.add(self.communicator.reduce_call::<T>(data.region(), how, root))
    }

    /// Adds a [reduce-scatter](Communicator::reduce_scatter).
    pub fn reduce_scatter<T: Pod>(
        &mut self,
        dst: &mut impl AsViewMut<T>,
        src: &impl AsView<T>,
        how: Reduction,
    ) -> Result<()> {
        self.add(self.communicator.reduce_scatter_call::<T>(dst.region(), src.region(), how))
    }

    /// Adds a [broadcast](Communicator::broadcast).
    pub fn broadcast<T: Pod>(&mut self, data: &mut impl AsViewMut<T>, root: usize) -> Result<()> {
        self.add(self.communicator.broadcast_call(data.region(), root))
    }

    /// Adds an [all-gather](Communicator::all_gather).
    pub fn all_gather<T: Pod>(&mut self, dst: &mut impl AsViewMut<T>, src: &impl AsView<T>) -> Result<()> {
        self.add(self.communicator.all_gather_call::<T>(dst.region(), src.region()))
    }

    /// Adds a [send](Communicator::send).
    pub fn send<T: Pod>(&mut self, src: &impl AsView<T>, to: usize) -> Result<()> {
        self.add(self.communicator.send_call(src.region(), to))
    }

    /// Adds a [receive](Communicator::receive).
    pub fn receive<T: Pod>(&mut self, dst: &mut impl AsViewMut<T>, from: usize) -> Result<()> {
        self.add(self.communicator.receive_call(dst.region(), from))
    }
}

impl fmt::Debug for CommunicatorGroup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CommunicatorGroup({} operations)", self.calls.len())
    }
}
