//! The opaque handles that C++ holds.
//!
//! A handle is a number that is never used again, so a stale or foreign handle is an error and no dangling pointer.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::RwLock;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::error::{Code, Outcome};

/// A `cudaStream_t`, a `cudaEvent_t` or the like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Handle(pub usize);

pub struct Handles<T> {
    /// The C++ type, for errors.
    name: &'static str,
    live: RwLock<FxHashMap<Handle, Arc<T>>>,
}

impl<T> Handles<T> {
    pub const fn new(name: &'static str) -> Self {
        Self { name, live: RwLock::new(FxHashMap::with_hasher(FxBuildHasher)) }
    }

    pub fn insert(&self, value: Arc<T>) -> Handle {
        // The small numbers are the default streams'.
        static NEXT: AtomicUsize = AtomicUsize::new(0x100);
        let handle = Handle(NEXT.fetch_add(1, Relaxed));
        self.live.write().insert(handle, value);
        handle
    }

    #[inline]
    pub fn get(&self, handle: Handle) -> Outcome<Arc<T>> {
        self.or_unknown(self.live.read().get(&handle).cloned(), handle)
    }

    /// Gives a live handle another value, and returns the one that it had.
    pub fn replace(&self, handle: Handle, value: Arc<T>) -> Outcome<Arc<T>> {
        let previous = self.live.write().get_mut(&handle).map(|kept| std::mem::replace(kept, value));
        self.or_unknown(previous, handle)
    }

    pub fn remove(&self, handle: Handle) -> Outcome<Arc<T>> {
        self.or_unknown(self.live.write().remove(&handle), handle)
    }

    #[inline]
    fn or_unknown(&self, value: Option<Arc<T>>, handle: Handle) -> Outcome<Arc<T>> {
        match value {
            Some(value) => Ok(value),
            None => Code::INVALID_HANDLE.fail(format!(
                "{:#x} is no `{}` of Twinlane's: it was destroyed, never created, or is a driver's own handle",
                handle.0, self.name
            )),
        }
    }
}
