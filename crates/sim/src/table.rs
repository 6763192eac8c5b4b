//! Handles, and the objects behind them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use twinlane_backend::{Result, bail};

/// Handles are never reused, in any machine, so a stale or foreign one is always noticed.
pub(crate) fn new_handle() -> usize {
    // The lowest numbers name default streams, to the vendors and to DLPack.
    static NEXT: AtomicUsize = AtomicUsize::new(16);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// The live objects of one kind, each with the context that owns it.
pub(crate) struct Table<T> {
    kind: &'static str,
    entries: BTreeMap<usize, (usize, T)>,
}

impl<T> Table<T> {
    pub fn new(kind: &'static str) -> Self {
        Self { kind, entries: BTreeMap::new() }
    }

    pub fn insert(&mut self, context: usize, value: T) -> usize {
        let handle = new_handle();
        self.entries.insert(handle, (context, value));
        handle
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn contains(&self, handle: usize) -> bool {
        self.entries.contains_key(&handle)
    }

    /// Finds an object of any context, and tells which.
    pub fn find(&mut self, handle: usize) -> Result<(usize, &mut T)> {
        match self.entries.get_mut(&handle) {
            Some((owner, value)) => Ok((*owner, value)),
            None => {
                bail!(InvalidArgument, "{} {handle} was destroyed, or is not of this simulator", self.kind)
            }
        }
    }

    pub fn get(&mut self, context: usize, handle: usize) -> Result<&mut T> {
        let kind = self.kind;
        let (owner, value) = self.find(handle)?;
        if owner != context {
            bail!(
                InvalidArgument,
                "{kind} {handle} belongs to device {owner}, but was used on device {context}"
            );
        }
        Ok(value)
    }

    pub fn remove(&mut self, context: usize, handle: usize) -> Result<T> {
        self.get(context, handle)?;
        Ok(self.entries.remove(&handle).expect("it was just found").1)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.values_mut().map(|(_, value)| value)
    }
}
