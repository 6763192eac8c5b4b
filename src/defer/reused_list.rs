//! A list that is filled and cleared over and over, and drops each old entry only when a new one takes its place.
//!
//! Dropping all entries at once would overflow malloc's per-thread cache, and so slow down the next allocations.

use std::ops::Deref;

pub(super) struct ReusedList<T> {
    /// The entries from `len` on are left from before the list was cleared.
    entries: Vec<T>,
    len: usize,
}

impl<T> Default for ReusedList<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), len: 0 }
    }
}

impl<T> ReusedList<T> {
    #[inline(always)]
    pub fn push(&mut self, entry: T) {
        match self.entries.get_mut(self.len) {
            Some(old) => *old = entry,
            None => self.entries.push(entry),
        }
        self.len += 1;
    }

    /// Like [`push`](Self::push), but keeps the old entry in that place if it `is_same`.
    #[inline(always)]
    pub fn keep_or_push(&mut self, is_same: impl FnOnce(&T) -> bool, create: impl FnOnce() -> T) {
        if self.entries.get(self.len).is_some_and(is_same) {
            self.len += 1;
        } else {
            self.push(create());
        }
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Clears the list, and drops every entry now.
    pub fn drop_entries(&mut self) {
        self.entries.clear();
        self.len = 0;
    }
}

impl<T> Deref for ReusedList<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.entries[..self.len]
    }
}
