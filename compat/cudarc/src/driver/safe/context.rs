//! Contexts.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use twinlane_cudart::compat::take_unseen_launch_failure;

use super::OpenDevice;
use crate::coded::Coded;
use crate::driver::result::{self, DriverError, Result};
use crate::driver::sys::CUresult::{CUDA_ERROR_NOT_SUPPORTED, CUDA_ERROR_UNSUPPORTED_LIMIT};
use crate::driver::sys::{CUctx_flags, CUdevice, CUdevice_attribute, CUfunc_cache, CUlimit, CUuuid};

/// A device. All contexts of one device share its memory and its default stream.
pub struct CudaContext {
    pub(crate) open: &'static OpenDevice,
    is_primary: bool,
    pub(super) created_streams: AtomicUsize,
    is_event_tracking: AtomicBool,
    cache_config: Mutex<CUfunc_cache>,
    has_recorded_error: AtomicBool,
    recorded_error: Mutex<Option<DriverError>>,
}

impl CudaContext {
    /// Opens an NVIDIA GPU, or else an AMD GPU. `TWINLANE_BACKEND=cuda|hip|sim` chooses the backend, and only that
    /// chooses the simulator.
    pub fn new(ordinal: usize) -> Result<Arc<Self>> {
        Self::open(ordinal, true)
    }

    /// Like [`new`](Self::new). The context is not isolated from the device's others, and the flags have no effect.
    pub fn new_non_primary(ordinal: usize, _flags: u32) -> Result<Arc<Self>> {
        Self::open(ordinal, false)
    }

    fn open(ordinal: usize, is_primary: bool) -> Result<Arc<Self>> {
        let open = OpenDevice::numbered(ordinal)?;
        open.make_current();
        Ok(Arc::new(Self {
            open,
            is_primary,
            created_streams: AtomicUsize::new(0),
            is_event_tracking: AtomicBool::new(true),
            cache_config: Mutex::new(CUfunc_cache::CU_FUNC_CACHE_PREFER_NONE),
            has_recorded_error: AtomicBool::new(false),
            recorded_error: Mutex::new(None),
        }))
    }

    /// Whether [`new`](Self::new) made the context.
    pub fn is_primary(&self) -> bool {
        self.is_primary
    }

    /// Always true: allocating and freeing never wait for a stream.
    pub fn has_async_alloc(&self) -> bool {
        true
    }

    /// How many devices the backend has.
    pub fn device_count() -> Result<i32> {
        result::device::get_count()
    }

    /// The device's number.
    pub fn ordinal(&self) -> usize {
        self.open.device.ordinal()
    }

    /// The device's number, for the functions of [`result::device`].
    pub fn cu_device(&self) -> CUdevice {
        self.ordinal() as CUdevice
    }

    /// The device's model.
    pub fn name(&self) -> Result<String> {
        result::device::get_name(self.cu_device())
    }

    /// Always fails.
    pub fn uuid(&self) -> Result<CUuuid> {
        CUDA_ERROR_NOT_SUPPORTED
            .fail("Twinlane does not know a device's UUID; its PCI attributes tell devices apart")
    }

    /// The major and the minor number. AMD GPUs and the simulator give 6.1, the last without tensor cores.
    pub fn compute_capability(&self) -> Result<(i32, i32)> {
        let number = self.open.compute_capability() as i32;
        Ok((number / 10, number % 10))
    }

    /// The device's memory in bytes.
    pub fn total_mem(&self) -> Result<usize> {
        Ok(self.open.device.properties().total_memory)
    }

    /// The free and the total bytes. What Twinlane's allocator has cached does not count as free.
    pub fn mem_get_info(&self) -> Result<(usize, usize)> {
        self.bind_to_thread()?;
        Ok((self.open.device.free_memory().coded()?, self.total_mem()?))
    }

    /// One of the device's attributes. Those of textures and the like fail with `CUDA_ERROR_NOT_SUPPORTED`.
    pub fn attribute(&self, attrib: CUdevice_attribute) -> Result<i32> {
        self.open.attribute(attrib)
    }

    /// Makes this the device of the launchers that the thread calls, as every operation of the context does.
    #[inline]
    pub fn bind_to_thread(&self) -> Result {
        self.open.make_current();
        self.check_err()
    }

    /// Waits for all streams of the device.
    pub fn synchronize(&self) -> Result {
        self.bind_to_thread()?;
        self.open.device.synchronize().coded()
    }

    /// Has no effect.
    pub fn set_blocking_synchronize(&self) -> Result {
        self.bind_to_thread()
    }

    /// Has no effect.
    pub fn set_flags(&self, _flags: CUctx_flags) -> Result {
        self.bind_to_thread()
    }

    /// Always fails with `CUDA_ERROR_UNSUPPORTED_LIMIT`.
    pub fn get_limit(&self, limit: CUlimit) -> Result<usize> {
        CUDA_ERROR_UNSUPPORTED_LIMIT.fail(format!("Twinlane leaves {limit:?} at the driver's default"))
    }

    /// Always fails with `CUDA_ERROR_UNSUPPORTED_LIMIT`.
    pub fn set_limit(&self, limit: CUlimit, _value: usize) -> Result {
        self.get_limit(limit).map(drop)
    }

    /// The preference that was last set.
    pub fn get_cache_config(&self) -> Result<CUfunc_cache> {
        Ok(*self.cache_config.lock())
    }

    /// Keeps the preference, which has no effect.
    pub fn set_cache_config(&self, config: CUfunc_cache) -> Result {
        *self.cache_config.lock() = config;
        Ok(())
    }

    /// Whether a stream that the context created is alive.
    pub fn is_in_multi_stream_mode(&self) -> bool {
        self.created_streams.load(Relaxed) > 0
    }

    /// What was last set. Streams are ordered by what they read and write either way.
    pub fn is_event_tracking(&self) -> bool {
        self.is_event_tracking.load(Relaxed)
    }

    /// Whether there are several streams, and event tracking is on.
    pub fn is_managing_stream_synchronization(&self) -> bool {
        self.is_in_multi_stream_mode() && self.is_event_tracking()
    }

    /// Only changes [`is_event_tracking`](Self::is_event_tracking).
    ///
    /// # Safety
    ///
    /// Always safe here.
    pub unsafe fn enable_event_tracking(&self) {
        self.is_event_tracking.store(true, Relaxed);
    }

    /// Only changes [`is_event_tracking`](Self::is_event_tracking). Captures and speed do not depend on it.
    ///
    /// # Safety
    ///
    /// Always safe here.
    pub unsafe fn disable_event_tracking(&self) {
        self.is_event_tracking.store(false, Relaxed);
    }

    /// Returns, once, the error of a call that could return none. That includes a launch by C++ code that this thread
    /// called, if that code did not ask for the error.
    #[inline]
    pub fn check_err(&self) -> Result {
        if let Some(error) = take_unseen_launch_failure() {
            return Err(error).coded();
        }
        if self.has_recorded_error.load(Relaxed) && self.has_recorded_error.swap(false, Relaxed) {
            return self.recorded_error.lock().take().map_or(Ok(()), Err);
        }
        Ok(())
    }

    /// Keeps an error for [`check_err`](Self::check_err).
    pub fn record_err<T>(&self, result: Result<T>) {
        if let Err(error) = result {
            *self.recorded_error.lock() = Some(error);
            self.has_recorded_error.store(true, Relaxed);
        }
    }
}

impl PartialEq for CudaContext {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || (self.is_primary && other.is_primary && self.ordinal() == other.ordinal())
    }
}

impl Eq for CudaContext {}

impl fmt::Debug for CudaContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CudaContext({})", self.open.device)
    }
}
