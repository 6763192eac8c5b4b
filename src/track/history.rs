//! The access history of one piece of memory, which is in one of two forms: [inline](InlineHistory) or
//! [full](FullHistory). The [validity](super::validity) of the memory's data is kept beside either form.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use super::accesses::Access;
use super::full::FullHistory;
use super::inline::InlineHistory;
use super::predictor::EventPredictor;
use super::validity::ValidityMap;
use crate::lock::modelled::UnsafeCell;
use crate::queue::{Submission, VectorClock};

/// One operation's access to a range of addresses.
#[derive(Clone)]
pub(crate) struct RangeAccess<'a> {
    pub history: &'a AccessHistory,
    pub range: Range<u64>,
    pub access: Access,
    /// The id of the graph pool's buffer through which the range is reached, or zero for other memory.
    pub pool_buffer: u64,
}

/// The one token of a tracker, which the tracker's lock guards. Borrowing the token gives access to the tracker's
/// histories.
pub(super) struct LockToken(u32);

impl LockToken {
    pub fn new() -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        Self(NEXT_ID.fetch_add(1, Ordering::Relaxed))
    }

    pub fn id(&self) -> u32 {
        self.0
    }
}

/// A history is stored with its memory and guarded by the tracker's lock. So a launch takes one lock for all its
/// buffers, and a free takes none.
pub(crate) struct AccessHistory {
    token_id: u32,
    /// The history is of an object that orders work but holds no data, such as a module.
    pub(super) has_no_data: bool,
    state: UnsafeCell<HistoryState>,
}

struct HistoryState {
    inline: InlineHistory,
    /// Registered graphs read the memory. A write must find those graphs, and so needs the full form.
    has_graph_readers: bool,
    predictor: EventPredictor,
    /// Made when first needed. While `inline` is in use, `last` is out of date here.
    full: Option<Box<FullHistory>>,
    /// Made when some data is first not ordinary.
    validity: Option<Box<ValidityMap>>,
}

// SAFETY: the state is reached only through `&mut self` or the one `&mut LockToken`.
unsafe impl Sync for AccessHistory {}

impl AccessHistory {
    #[inline(always)]
    pub(super) fn new(token_id: u32, range: Range<u64>, inherited: VectorClock) -> Self {
        let (inline, full) = match InlineHistory::new(range.clone(), &inherited, &VectorClock::default()) {
            Some(inline) => (inline, None),
            None => (InlineHistory::UNUSED, Some(FullHistory::inheriting(range, inherited))),
        };
        let state = HistoryState {
            inline,
            has_graph_readers: false,
            predictor: EventPredictor::default(),
            full,
            validity: None,
        };
        Self { token_id, has_no_data: false, state: UnsafeCell::new(state) }
    }

    pub fn without_data(self) -> Self {
        Self { has_no_data: true, ..self }
    }

    /// The submissions that the memory's next owner must follow.
    #[inline(always)]
    pub fn last_accesses(&mut self) -> VectorClock {
        match self.state.get_mut() {
            HistoryState { inline, full: Some(full), .. } if !inline.is_used() => full.last_accesses(),
            HistoryState { inline, .. } => inline.last_accesses(),
        }
    }

    #[inline(always)]
    fn state<'a>(&'a self, token: &'a mut LockToken) -> &'a mut HistoryState {
        assert!(self.token_id == token.0, "memory is used only with streams of its own runtime");
        // SAFETY: there is one token of this id, and the token stays borrowed as long as the state.
        unsafe { &mut *self.state.get() }
    }

    /// Puts the history in its full form. The next tracked access makes the history inline again, if it fits.
    #[inline]
    pub(super) fn expand<'a>(&'a self, token: &'a mut LockToken) -> &'a mut FullHistory {
        let HistoryState { inline, full, .. } = self.state(token);
        let full = full.get_or_insert_default();
        if inline.is_used() {
            full.last = std::mem::replace(inline, InlineHistory::UNUSED).to_map();
        }
        full
    }

    /// The full form, unless the history is inline. An inline history has no host guard.
    #[inline]
    pub(super) fn full<'a>(&'a self, token: &'a mut LockToken) -> Option<&'a mut FullHistory> {
        let HistoryState { inline, full, .. } = self.state(token);
        if inline.is_used() { None } else { full.as_deref_mut() }
    }

    /// The validity of each range, unless all the data is ordinary.
    #[inline(always)]
    pub(super) fn validity<'a>(&'a self, token: &'a mut LockToken) -> Option<&'a mut ValidityMap> {
        self.state(token).validity.as_deref_mut().filter(|validity| !validity.is_empty())
    }

    #[inline]
    pub(super) fn validity_or_default<'a>(&'a self, token: &'a mut LockToken) -> &'a mut ValidityMap {
        self.state(token).validity.get_or_insert_default()
    }
}

impl RangeAccess<'_> {
    /// Whether the access is not through a pool buffer, and all the data of its history is ordinary.
    #[inline(always)]
    pub(super) fn is_to_ordinary_data(&self, token: &mut LockToken) -> bool {
        self.pool_buffer == 0 && self.history.validity(token).is_none()
    }

    /// Tracks the access in the inline form. False, with nothing changed, if that form cannot hold the access.
    #[inline(always)]
    pub(super) fn track_inline(&self, token: &mut LockToken, submission: &mut Submission<'_>) -> bool {
        let state = self.history.state(token);
        let fits = state.inline.range == self.range || state.inline.can_widen(&self.range, submission);
        if !fits || self.access.is_unordered() {
            return false;
        }
        let id = submission.id;
        let add_dependency = |hazard| submission.add_dependency(hazard);
        if self.access.writes() {
            if state.has_graph_readers {
                return false;
            }
            let waits = state.inline.add_write(id, add_dependency);
            state.predictor.add_access(submission, true, waits);
        } else {
            let Some(waits) = state.inline.add_read(id, add_dependency) else { return false };
            state.predictor.add_access(submission, false, waits);
        }
        true
    }

    /// Adds the hazards that the history itself lists. Returns the full form, if any, which names the registered graphs.
    pub(super) fn add_history_hazards<'a>(
        &'a self,
        token: &'a mut LockToken,
        hazards: &mut VectorClock,
    ) -> Option<&'a FullHistory> {
        let writes = self.access.writes();
        let state = self.history.state(token);
        match &state.full {
            Some(full) if !state.inline.is_used() => hazards.merge(&full.hazards(&self.range, writes)),
            _ => hazards.merge(&state.inline.hazards(&self.range, writes)),
        }
        state.full.as_deref()
    }

    /// Ends an access that was tracked in the full form. `waits` says whether the access needed a wait.
    pub(super) fn finish_full(&self, token: &mut LockToken, submission: &mut Submission<'_>, waits: bool) {
        let state = self.history.state(token);
        state.predictor.add_access(submission, self.access.writes(), waits);
        if let Some(full) = &state.full
            && let Some(inline) = full.to_inline()
        {
            state.inline = inline;
            state.has_graph_readers = !full.graph_readers.is_empty();
        }
    }
}
