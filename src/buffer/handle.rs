//! A buffer's hold on its allocation.
//!
//! Making and dropping an `Arc` takes a `malloc`, a `free` and two atomic operations, which is a third of the time
//! of a cached allocation. Most buffers have one owner all their lives, so a thread keeps their empty shells.

use std::cell::RefCell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{Ordering::Acquire, fence};

use super::Allocation;

const MOST_SHELLS: usize = 32;

/// Room for an allocation, which nothing else names.
type Shell = Arc<MaybeUninit<Allocation>>;

thread_local!(static SHELLS: RefCell<Vec<Shell>> = const { RefCell::new(Vec::new()) });

#[inline(always)]
pub(super) fn shell() -> Shell {
    let spare = SHELLS.try_with(|shells| shells.borrow_mut().pop());
    spare.ok().flatten().unwrap_or_else(|| Arc::new(MaybeUninit::uninit()))
}

pub(crate) struct Handle(ManuallyDrop<Arc<Allocation>>);

impl Handle {
    #[inline]
    pub fn new(memory: Arc<Allocation>) -> Self {
        Self(ManuallyDrop::new(memory))
    }

    #[inline]
    pub fn into_inner(self) -> Arc<Allocation> {
        // SAFETY: the handle is not dropped, so this is the only time.
        unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).0) }
    }
}

impl Deref for Handle {
    type Target = Arc<Allocation>;

    #[inline]
    fn deref(&self) -> &Arc<Allocation> {
        &self.0
    }
}

impl Drop for Handle {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the handle is not used again.
        let_go(unsafe { ManuallyDrop::take(&mut self.0) });
    }
}

fn let_go(memory: Arc<Allocation>) {
    // Only a tenant is ever reached again from a `Weak`, so for a block a count of one is final.
    if !memory.is_device_block() || Arc::strong_count(&memory) > 1 {
        return;
    }
    fence(Acquire);
    if Arc::weak_count(&memory) > 0 {
        return;
    }
    fence(Acquire);
    let place = Arc::into_raw(memory).cast_mut();
    // SAFETY: nothing else names the allocation, the fences follow all who did, and the layouts are the same.
    let shell: Shell = unsafe {
        let shell = Arc::from_raw(place.cast());
        place.drop_in_place();
        shell
    };
    _ = SHELLS.try_with(|shells| {
        let mut shells = shells.borrow_mut();
        if shells.len() < MOST_SHELLS {
            shells.push(shell);
        }
    });
}
