//! Small uploads that kernels only read, such as the sizes and strides that a tensor library uploads before a launch.
//!
//! The same few values come again and again. So such a slice keeps its data on the host, and a launch that reads it gets a
//! buffer of its stream that already holds that data. The slice gets a buffer of its own only for any other use.

use std::sync::OnceLock;

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use twinlane::{Buffer, Stream, View};

use super::CudaStream;
use crate::coded::Coded;
use crate::driver::result::Result;

/// Twinlane defers uploads of up to 252 bytes.
pub(super) const MAX_BYTES: usize = 248;
/// A stream's cache is emptied when it has this many values.
const CAPACITY: usize = 512;

type Bytes = SmallVec<[u8; 128]>;

pub(super) struct SmallUpload {
    bytes: Bytes,
    /// Once set, the buffer holds the slice's data and `bytes` is out of date.
    own_buffer: OnceLock<Buffer<u8>>,
}

impl SmallUpload {
    #[inline]
    pub fn new(bytes: &[u8]) -> Box<Self> {
        Box::new(Self { bytes: Bytes::from_slice(bytes), own_buffer: OnceLock::new() })
    }

    /// The data, unless the slice has a buffer of its own.
    #[inline]
    pub fn on_host(&self) -> Option<&[u8]> {
        self.own_buffer.get().is_none().then_some(&self.bytes)
    }

    /// The upload is never captured, since the slice was made before any capture that is open.
    pub fn own_buffer(&self, stream: &CudaStream) -> Result<&Buffer<u8>> {
        if let Some(buffer) = self.own_buffer.get() {
            return Ok(buffer);
        }
        let buffer = stream.run_now(|stream| stream.upload(&self.bytes))?;
        Ok(self.own_buffer.get_or_init(|| buffer))
    }
}

/// The values that one stream's launches have read.
#[derive(Default)]
pub(super) struct UploadCache {
    /// Allocated all at once, so that the cache does not change which blocks the program's later allocations get.
    buffers: OnceLock<Vec<Buffer<u8>>>,
    /// The index of each value's buffer.
    indices: Mutex<FxHashMap<Bytes, usize>>,
}

/// A cache that has room for the values of one launch. Keep it until the launch is queued.
pub(super) struct LockedUploads<'a> {
    buffers: &'a [Buffer<u8>],
    indices: MutexGuard<'a, FxHashMap<Bytes, usize>>,
}

impl UploadCache {
    /// `values` is at least the number that the launch reads, and less than the cache's capacity.
    #[inline]
    pub fn lock(&self, stream: &Stream, values: usize) -> Result<LockedUploads<'_>> {
        let mut indices = self.indices.lock();
        let buffers = match self.buffers.get() {
            Some(buffers) => buffers,
            None => {
                let buffers =
                    (0..CAPACITY).map(|_| stream.alloc(MAX_BYTES).coded()).collect::<Result<_>>()?;
                self.buffers.get_or_init(|| buffers)
            }
        };
        if indices.len() + values > CAPACITY {
            indices.clear();
        }
        Ok(LockedUploads { buffers, indices })
    }
}

impl<'a> LockedUploads<'a> {
    /// A buffer that starts with `bytes`. Twinlane orders a new value after the reads of the old.
    #[inline]
    pub fn find_or_upload(&mut self, stream: &Stream, bytes: &[u8]) -> Result<View<'a, u8>> {
        if let Some(&index) = self.indices.get(bytes) {
            return Ok(self.buffers[index].view());
        }
        let index = self.indices.len();
        let view = self.buffers[index].view();
        let mut padded = [0; MAX_BYTES];
        padded[..bytes.len()].copy_from_slice(bytes);
        // SAFETY: the buffers are used only under the lock.
        stream.write(&mut unsafe { view.assume_mut() }, &padded).coded()?;
        self.indices.insert(Bytes::from_slice(bytes), index);
        Ok(view)
    }
}
