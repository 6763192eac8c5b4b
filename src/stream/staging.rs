//! Moving ordinary host memory through pinned buffers.
//!
//! A driver does this with one thread, whose `memcpy` is several times slower than the bus. Here a large
//! transfer is cut into chunks, and each of a few threads keeps two of them going.

use std::panic::Location;
use std::sync::{Arc, LazyLock, OnceLock};

use parking_lot::Mutex;
use twinlane_backend::{Direction, Result};

use super::Eager;
use crate::buffer::{Allocation, HostAccess, Region};
use crate::op::{Op, Ready};
use crate::order::{Extras, Mode};

const CHUNK: usize = 2 << 20;
/// Up to this size a transfer is one piece, and an upload does not wait for its stream.
const ONE_PIECE: usize = 4 * CHUNK;
/// An upload waits once this much staged data is queued on its stream.
const MOST_QUEUED: usize = 128 << 20;
/// Smaller uploads never wait: a driver's queue fills up before they add up to much.
const NEVER_WAITS: usize = 64 << 10;

static THREADS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, |cores| cores.get().min(12)));

impl Eager<'_> {
    fn stage(self, bytes: usize) -> Result<Arc<Allocation>> {
        Allocation::pinned(self.device, bytes, Location::caller())
    }

    fn transfer(self, dst: Region<'_>, src: Region<'_>, direction: Direction, op: Op<'_>) -> Result<()> {
        // SAFETY: both ranges are live, ordered and of this size.
        let copy = |ready: &Ready<'_>| unsafe {
            self.device.driver().copy(ready.stream, ready.address(0), ready.address(1), dst.bytes, direction)
        };
        self.submit(op, &[dst.used(Mode::Overwrite), src.used(Mode::Read)], copy).map(drop)
    }

    fn upload_through(self, stage: &Arc<Allocation>, dst: Region<'_>, data: &[u8], op: Op<'_>) -> Result<()> {
        let stage = Region::first(stage, data.len());
        HostAccess::new(stage, Mode::Overwrite)?.slice_mut().copy_from_slice(data);
        self.transfer(dst, stage, Direction::Upload, op)
    }

    /// Returns once `data`, which is not empty, has been read.
    #[inline(always)]
    pub fn upload(self, dst: Region<'_>, data: &[u8]) -> Result<()> {
        if data.len() > self.device.0.capabilities.inline_upload_bytes {
            return self.upload_staged(dst, data);
        }
        let place = dst.used(Mode::Overwrite).place()?;
        let (driver, src) = (self.device.driver(), data.as_ptr().expose_provenance() as u64);
        // SAFETY: the driver takes its copy of so few bytes before it returns.
        let copy =
            |stream| unsafe { driver.copy(stream, place.range.start, src, data.len(), Direction::Upload) };
        self.device
            .order()
            .submit(self.lane, std::iter::once(place.touch()), Extras::default(), copy)
            .map(drop)
    }

    #[inline(never)]
    fn upload_staged(self, dst: Region<'_>, data: &[u8]) -> Result<()> {
        let op = Op::named("upload");
        if data.len() > NEVER_WAITS {
            self.device.0.pinned.throttle(self.lane.id, MOST_QUEUED)?;
        }
        if data.len() <= ONE_PIECE {
            return self.upload_through(&self.stage(data.len())?, dst, data, op);
        }
        self.in_parallel(data.chunks(CHUNK), |stages, next| {
            for (stage, (at, chunk)) in stages.iter().cycle().zip(std::iter::from_fn(next)) {
                self.upload_through(stage, dst.part(at * CHUNK, chunk.len()), chunk, op.marked())?;
            }
            Ok(())
        })
    }

    /// Returns once `data`, which is not empty, is filled.
    pub fn download(self, data: &mut [u8], src: Region<'_>) -> Result<()> {
        let start = |stage: &Arc<Allocation>, at: usize, bytes: usize| {
            self.transfer(
                Region::first(stage, bytes),
                src.part(at, bytes),
                Direction::Download,
                Op::named("download").marked(),
            )
        };
        let finish = |stage: &Arc<Allocation>, chunk: &mut [u8]| {
            HostAccess::new(Region::first(stage, chunk.len()), Mode::Read)
                .map(|host| chunk.copy_from_slice(host.slice()))
        };
        if data.len() <= ONE_PIECE {
            let stage = self.stage(data.len())?;
            return start(&stage, 0, data.len()).and_then(|()| finish(&stage, data));
        }
        self.in_parallel(data.chunks_mut(CHUNK), |stages, next| {
            let mut flying = None;
            for (stage, (at, chunk)) in stages.iter().cycle().zip(std::iter::from_fn(next)) {
                start(stage, at * CHUNK, chunk.len())?;
                flying.replace((stage, chunk)).map_or(Ok(()), |(stage, chunk)| finish(stage, chunk))?;
            }
            flying.map_or(Ok(()), |(stage, chunk)| finish(stage, chunk))
        })
    }

    /// Runs `work` on this thread and some others. Each has two stages, and takes numbered chunks until
    /// there are none.
    fn in_parallel<C: Send>(
        self,
        chunks: impl ExactSizeIterator<Item = C> + Send,
        work: impl Fn(&[Arc<Allocation>], &mut dyn FnMut() -> Option<(usize, C)>) -> Result<()> + Sync,
    ) -> Result<()> {
        // Threads that missed the cache at once would each get a new segment.
        let stages =
            (0..2 * THREADS.min(chunks.len() / 2)).map(|_| self.stage(CHUNK)).collect::<Result<Vec<_>>>()?;
        let (chunks, failure) = (Mutex::new(chunks.enumerate()), OnceLock::new());
        let run = |stages| {
            if let Err(error) = work(stages, &mut || chunks.lock().next().filter(|_| failure.get().is_none()))
            {
                _ = failure.set(error);
            }
        };
        std::thread::scope(|scope| {
            for stages in stages[2..].chunks(2) {
                // A thread that cannot be had leaves its share to the others.
                _ = std::thread::Builder::new()
                    .name("twinlane-stage".into())
                    .spawn_scoped(scope, move || run(stages));
            }
            run(&stages[..2]);
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}
