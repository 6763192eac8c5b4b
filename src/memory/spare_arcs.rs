//! Reusing the heap allocations of resources, so that a warm allocation and free do not call the host's allocator.
//!
//! The benchmark's `alloc` row needs this to meet its target. An allocation is reused only if `Arc::get_mut` succeeds, so a
//! `Weak` can always be upgraded safely.

use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::sync::Arc;

use super::resource::Resource;

const MAX_SPARE_ARCS: usize = 32;

// No other `Arc` or `Weak` refers to any of these.
thread_local!(static SPARE: RefCell<Vec<Arc<MaybeUninit<Resource>>>> = const { RefCell::new(Vec::new()) });

impl Resource {
    /// Like `Arc::new(create())`.
    #[inline(always)]
    pub(super) fn new_arc(create: impl FnOnce() -> Self) -> Arc<Self> {
        let spare = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten();
        let arc = spare.unwrap_or_else(Arc::new_uninit);
        // SAFETY: nothing else refers to the allocation, and the write initializes it.
        unsafe {
            Arc::as_ptr(&arc).cast::<Self>().cast_mut().write(create());
            arc.assume_init()
        }
    }

    /// Like `drop(arc)`. If no other `Arc` or `Weak` exists, the thread keeps the heap allocation.
    #[inline(always)]
    pub fn drop_arc(mut arc: Arc<Self>) {
        // The count is a plain load, and `get_mut` is an atomic operation even where it fails.
        if Arc::weak_count(&arc) > 0 || Arc::get_mut(&mut arc).is_none() {
            return;
        }
        let resource = Arc::into_raw(arc).cast_mut();
        // SAFETY: `get_mut` has shown that nothing else refers to the resource, and the two layouts are the same.
        let arc: Arc<MaybeUninit<Self>> = unsafe {
            let arc = Arc::from_raw(resource.cast());
            resource.drop_in_place();
            arc
        };
        _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < MAX_SPARE_ARCS {
                spare.push(arc);
            }
        });
    }
}
