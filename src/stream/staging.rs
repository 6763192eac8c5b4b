//! Moving ordinary host memory through pinned buffers.
//!
//! A driver does this with one thread, whose `memcpy` is several times slower than the bus. Here a large
//! transfer is cut into chunks, and each of a few threads keeps two of them going.
//!
//! Each chunk is a command of its own. The caller's borrow keeps other work from getting between them, except
//! where memory is shared: a replay needs no borrow. There the chunks go to a temporary buffer, and one copy moves
//! the whole temporary.

use std::panic::Location;
use std::sync::{Arc, LazyLock, OnceLock};

use twinlane_backend::Result;

use super::copy::copy_command;
use super::{Stream, pageable};
use crate::buffer::HostAccess;
use crate::command::Command;
use crate::lock::Mutex;
use crate::memory::{Region, Requester, Resource};
use crate::queue::QueueId;
use crate::track::Access;

const CHUNK_BYTES: usize = 2 << 20;
/// Up to this size a transfer is not cut into chunks, and an upload waits only if too many are queued.
const MAX_UNCHUNKED_BYTES: usize = 4 * CHUNK_BYTES;
/// An upload waits once this much staged data is queued on its stream.
const MAX_QUEUED_BYTES: usize = 128 << 20;
/// Uploads up to this size never wait: a driver's queue fills up before they add up to much.
const MAX_UNTHROTTLED_BYTES: usize = 64 << 10;

static THREADS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, |cores| cores.get().min(12)));

/// Transfers on a stream that is not capturing.
#[derive(Clone, Copy)]
pub(super) struct Staging<'a> {
    pub stream: &'a Stream,
    pub queue: QueueId,
}

impl Staging<'_> {
    fn pinned(self, bytes: usize) -> Result<Arc<Resource>> {
        Resource::pinned(self.stream.device(), bytes, Location::caller())
    }

    /// A buffer for all of a large transfer: on the device if that has room to spare, and otherwise pinned.
    fn temporary(self, bytes: usize) -> Result<Arc<Resource>> {
        let device = self.stream.device();
        if bytes <= device.0.memory.available_bytes() / 4
            && let Some(memory) =
                Resource::try_on_device(device, bytes, Requester::Transfer(self.queue), Location::caller())?
        {
            return Ok(memory);
        }
        self.pinned(bytes)
    }

    fn copy(self, dst: Region<'_>, src: Region<'_>, is_awaited: bool) -> Result<()> {
        let operands = [dst.operand(Access::Write), src.operand(Access::Read)];
        self.stream.submit(copy_command(dst, src, is_awaited), &operands).map(drop)
    }

    fn upload_through(
        self,
        pinned: &Arc<Resource>,
        dst: Region<'_>,
        data: &[u8],
        is_awaited: bool,
    ) -> Result<()> {
        let pinned = Region::first(pinned, data.len());
        HostAccess::new(pinned, Access::Write)?.slice_mut().copy_from_slice(data);
        self.copy(dst, pinned, is_awaited)
    }

    /// Writes `data`, which is not empty, to `dst`, over and over if `dst` is longer. Returns once `data` is read.
    #[inline(always)]
    pub fn upload(self, dst: Region<'_>, data: &[u8]) -> Result<()> {
        if data.len() > self.stream.device().0.capabilities.inline_upload_bytes.min(pageable::MAX_BYTES) {
            return self.upload_staged(dst, data);
        }
        let operands = [dst.operand(Access::Write)];
        pageable::with_copy(data, |data| self.stream.submit(Command::Upload(data), &operands).map(drop))
    }

    #[inline(never)]
    fn upload_staged(self, dst: Region<'_>, data: &[u8]) -> Result<()> {
        if self.stream.try_defer_upload(self.queue, dst.operand(Access::Write), data)? {
            return Ok(());
        }
        if data.len() > MAX_UNTHROTTLED_BYTES {
            self.stream.device().0.pinned.throttle(self.queue, MAX_QUEUED_BYTES)?;
        }
        if data.len() <= MAX_UNCHUNKED_BYTES || data.len() < dst.bytes {
            return self.upload_through(&self.pinned(data.len())?, dst, data, false);
        }
        if dst.memory.is_shared() {
            return self.upload_as_one_copy(dst, data);
        }
        self.in_parallel(data.chunks(CHUNK_BYTES), |buffers, next_chunk| {
            for pinned in buffers.iter().cycle() {
                let Some((index, chunk)) = next_chunk() else { break };
                self.upload_through(pinned, dst.part(index * CHUNK_BYTES, chunk.len()), chunk, true)?;
            }
            Ok(())
        })
    }

    fn upload_as_one_copy(self, dst: Region<'_>, data: &[u8]) -> Result<()> {
        let temporary = self.temporary(data.len())?;
        let whole = Region::first(&temporary, data.len());
        if temporary.is_pinned() {
            self.upload_through(&temporary, dst, data, true)?;
            // This waits for the copy, since the pinned cache can give back only a block that is idle.
            return HostAccess::<u8>::new(whole, Access::Write).map(drop);
        }
        self.upload_staged(whole, data)?;
        self.copy(dst, whole, false)
    }

    /// Returns once `data`, which is not empty, is filled.
    pub fn download(self, data: &mut [u8], src: Region<'_>) -> Result<()> {
        let is_small = data.len() <= MAX_UNCHUNKED_BYTES;
        if is_small || src.memory.is_shared() {
            let temporary = if is_small { self.pinned(data.len())? } else { self.temporary(data.len())? };
            let whole = Region::first(&temporary, data.len());
            self.copy(whole, src, true)?;
            return if temporary.is_pinned() {
                read_pinned(&temporary, data)
            } else {
                self.download(data, whole)
            };
        }
        self.in_parallel(data.chunks_mut(CHUNK_BYTES), |buffers, next_chunk| {
            let mut in_flight = None;
            for pinned in buffers.iter().cycle() {
                let Some((index, chunk)) = next_chunk() else { break };
                self.copy(
                    Region::first(pinned, chunk.len()),
                    src.part(index * CHUNK_BYTES, chunk.len()),
                    true,
                )?;
                if let Some((pinned, chunk)) = in_flight.replace((pinned, chunk)) {
                    read_pinned(pinned, chunk)?;
                }
            }
            in_flight.map_or(Ok(()), |(pinned, chunk)| read_pinned(pinned, chunk))
        })
    }

    /// Runs `work` on this thread and some others. Each thread has two pinned buffers, and takes numbered chunks until
    /// there are none.
    fn in_parallel<C: Send>(
        self,
        chunks: impl ExactSizeIterator<Item = C> + Send,
        work: impl Fn(&[Arc<Resource>], &dyn Fn() -> Option<(usize, C)>) -> Result<()> + Sync,
    ) -> Result<()> {
        // Threads that missed the cache at once would each get a new segment, so the buffers are allocated here.
        let threads = THREADS.min(chunks.len() / 2);
        let buffers = (0..2 * threads).map(|_| self.pinned(CHUNK_BYTES)).collect::<Result<Vec<_>>>()?;
        let chunks = Mutex::<_>::new(chunks.enumerate());
        let failure = OnceLock::new();
        let next_chunk = || if failure.get().is_none() { chunks.lock().next() } else { None };
        let run = |buffers| {
            if let Err(error) = work(buffers, &next_chunk) {
                _ = failure.set(error);
            }
        };
        std::thread::scope(|scope| {
            for buffers in buffers[2..].chunks(2) {
                // A thread that cannot be started leaves its share to the others.
                _ = std::thread::Builder::new()
                    .name("twinlane-stage".into())
                    .spawn_scoped(scope, move || run(buffers));
            }
            run(&buffers[..2]);
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}

/// Waits for the copy into a pinned buffer, and reads the buffer's first bytes.
fn read_pinned(pinned: &Arc<Resource>, data: &mut [u8]) -> Result<()> {
    data.copy_from_slice(HostAccess::new(Region::first(pinned, data.len()), Access::Read)?.slice());
    Ok(())
}
