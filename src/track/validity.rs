//! Whether the data in a range can be read.
//!
//! Data can be invalid for two reasons. Buffers of a graph pool share addresses, so each range remembers which buffer's
//! data it holds. A collective can be aborted after work that reads its result was queued, so each range remembers the
//! unconfirmed collectives that its data was computed from. A deferred command that has failed counts as such a
//! collective. Other memory has no entry and pays nothing.

use std::ops::Range;

use smallvec::SmallVec;
use twinlane_backend::{Result, bail};

use super::compaction::Compaction;
use super::history::{AccessHistory, LockToken, RangeAccess};
use super::pending::{ORDINARY, PendingResult, PendingResults, Validity};
use super::range_map::RangeMap;
use super::{Tracker, TrackerState};

/// The validity of each range of one piece of memory. A range with no entry is [`ORDINARY`].
#[derive(Default)]
pub(super) struct ValidityMap {
    ranges: RangeMap<Validity>,
    compaction: Compaction,
}

impl ValidityMap {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// Passes each part that had another validity to `on_change`, with that validity.
    fn set(&mut self, range: &Range<u64>, new: &Validity, mut on_change: impl FnMut(Range<u64>, Validity)) {
        let mut has_changed = false;
        self.ranges.update_with_ranges(range, |part, validity| {
            if validity != new {
                has_changed = true;
                on_change(part, std::mem::replace(validity, new.clone()));
            }
        });
        if new == ORDINARY {
            self.ranges.clear(range);
        } else if has_changed && self.ranges.len() > 1 {
            self.ranges.join_around(range);
            self.compaction.advance(&mut self.ranges, remove_confirmed, |left, right| left == right);
        }
    }
}

/// The validities that a submission has replaced, to restore if the submission cannot be issued.
///
/// Most submissions replace none, and `None` is cheaper to make and to drop than an empty list.
#[derive(Default)]
pub(super) struct UndoLog<'a>(Option<SmallVec<[UndoEntry<'a>; 2]>>);

struct UndoEntry<'a> {
    history: &'a AccessHistory,
    range: Range<u64>,
    old: Validity,
}

impl UndoLog<'_> {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Like `drop`, with no call for an empty log.
    #[inline(always)]
    pub fn discard(self) {
        if let Some(entries) = self.0 {
            drop(entries);
        }
    }

    fn len(&self) -> usize {
        self.0.as_ref().map_or(0, SmallVec::len)
    }
}

impl Tracker {
    /// Makes a range read as the error of `failure` until it is overwritten. The write that was tracked last for the
    /// range will never be issued.
    pub fn invalidate(&self, access: &RangeAccess<'_>, failure: &PendingResult) {
        let mut validity = Validity { pool_buffer: access.pool_buffer, ..Validity::default() };
        validity.pending_results.merge(std::slice::from_ref(failure));
        let state = &mut *self.state.lock();
        set_output(&mut state.token, access, &validity, &mut UndoLog::default());
        state.validity_version += 1;
    }
}

impl TrackerState {
    /// Checks that one operation may make its accesses. Then makes its outputs depend on `own_results`, and on the
    /// pending results of its inputs. Changes no validity if it fails.
    pub(super) fn validate<'a>(
        &mut self,
        accesses: impl Iterator<Item = RangeAccess<'a>> + Clone,
        own_results: &[PendingResult],
        undo: &mut UndoLog<'a>,
    ) -> Result<()> {
        let token = &mut self.token;
        let accesses = accesses.filter(|access| !access.range.is_empty() && !access.access.is_unordered());
        if own_results.is_empty() && !accesses.clone().any(|access| needs_validation(token, &access)) {
            return Ok(());
        }
        let mut output = Validity::default();
        output.pending_results.merge(own_results);
        for access in accesses.clone() {
            if self.host_guards > 0 {
                check_no_host_guard(token, &access)?;
            }
            if access.access.reads() {
                check_input(token, &access, &mut output.pending_results)?;
            }
        }
        let earlier_changes = undo.len();
        for access in accesses.filter(|access| access.access.writes()) {
            output.pool_buffer = access.pool_buffer;
            set_output(token, &access, &output, undo);
        }
        if undo.len() > earlier_changes {
            self.validity_version += 1;
        }
        Ok(())
    }

    pub(super) fn undo(&mut self, undo: UndoLog<'_>) {
        if !undo.is_empty() {
            self.validity_version += 1;
        }
        for entry in undo.0.unwrap_or_default().into_iter().rev() {
            entry.history.validity_or_default(&mut self.token).set(&entry.range, &entry.old, |_, _| ());
        }
    }
}

/// Whether the access could be refused, or could pass a pending result on.
#[inline]
fn needs_validation(token: &mut LockToken, access: &RangeAccess<'_>) -> bool {
    !access.is_to_ordinary_data(token)
        || access.history.full(token).is_some_and(|full| !full.host_guards.is_empty())
}

fn check_no_host_guard(token: &mut LockToken, access: &RangeAccess<'_>) -> Result<()> {
    if let Some(history) = access.history.full(token)
        && history.host_guards.overlapping(&access.range).any(|span| span.value.conflict_with(access.access))
    {
        bail!(
            InUse,
            "the host holds a guard on a pinned buffer that this operation uses; drop the guard first"
        );
    }
    Ok(())
}

/// Checks that the range holds the data of the buffer that is read. Adds the data's pending results to
/// `pending_results`.
pub(super) fn check_input(
    token: &mut LockToken,
    access: &RangeAccess<'_>,
    pending_results: &mut PendingResults,
) -> Result<()> {
    let Some(ValidityMap { ranges, .. }) = access.history.validity(token) else {
        return if access.pool_buffer == 0 { Ok(()) } else { stale() };
    };
    let mut holds_the_data = true;
    let mut has_confirmed = false;
    ranges.visit(&access.range, |_, validity| {
        let validity = validity.unwrap_or(ORDINARY);
        let results = validity.pending_results.as_slice();
        holds_the_data &= validity.pool_buffer == access.pool_buffer;
        has_confirmed |= !access.access.writes() && results.iter().any(PendingResult::is_confirmed);
        pending_results.merge(results);
    });
    // Otherwise memory that is only read from now on, such as broadcast weights, would be checked at every read.
    if has_confirmed {
        ranges.compact_range(&access.range, remove_confirmed, |left, right| left == right);
    }
    if holds_the_data { Ok(()) } else { stale() }
}

fn set_output<'a>(token: &mut LockToken, access: &RangeAccess<'a>, new: &Validity, undo: &mut UndoLog<'a>) {
    let history = access.history;
    let is_ordinary =
        |validity: &mut ValidityMap| validity.ranges.overlapping(&access.range).next().is_none();
    if history.has_no_data || (new == ORDINARY && history.validity(token).is_none_or(is_ordinary)) {
        return;
    }
    history.validity_or_default(token).set(&access.range, new, |range, old| {
        undo.0.get_or_insert_default().push(UndoEntry { history, range, old });
    });
}

fn remove_confirmed(validity: &mut Validity) {
    validity.pending_results.remove_confirmed();
}

pub(crate) fn stale<T>() -> Result<T> {
    bail!(
        Stale,
        "a buffer allocated in a capture does not hold its data: its graph has not been replayed yet, a graph \
         that shares the pool has since used that memory, or the capture failed. Replay its graph, overwrite \
         it with a copy, a fill, a write or a `write_only` argument, or allocate it with `alloc_unshared`"
    )
}
