//! What is known of one piece of memory.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use super::contents::Contents;
use super::ranges::{RangeMap, Span};
use super::uses::{Clock, Stamp, Uses};
use crate::sync::UnsafeCell;

/// How an operation uses a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Read,
    /// May be read, and written in any part: a kernel's `&mut`.
    Modify,
    /// Written whole, and not read.
    Overwrite,
}

impl Mode {
    #[inline]
    pub fn writes(self) -> bool {
        self != Self::Read
    }

    #[inline]
    pub fn reads(self) -> bool {
        self != Self::Overwrite
    }
}

/// One use of a range, which is not empty.
#[derive(Clone)]
pub(crate) struct Touch<'a> {
    pub record: &'a Record,
    pub range: Range<u64>,
    pub mode: Mode,
    /// Which buffer of a graph pool the range is reached through, or zero. See [`Contents::tenant`].
    pub tenant: u64,
}

/// Proof that the caller holds its family's order lock.
pub(super) struct Key(u32);

impl Key {
    pub fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    pub fn id(&self) -> u32 {
        self.0
    }
}

/// The state sits beside its memory and is guarded by the family's one lock, so a launch takes no lock
/// per buffer and a free takes none at all.
pub(crate) struct Record {
    key: u32,
    state: UnsafeCell<RecordState>,
}

// SAFETY: the state is reached only through `&mut self` or the one `&mut Key`.
unsafe impl Sync for Record {}

impl Record {
    #[inline]
    pub(super) fn new(key: u32, uses: RangeMap<Uses<Clock>>) -> Self {
        Self {
            key,
            state: UnsafeCell::new(RecordState {
                uses,
                crossing: Crossing::default(),
                sweep_at: 0,
                no_contents: false,
                rare: None,
            }),
        }
    }

    #[inline]
    pub(super) fn state<'a>(&'a self, key: &'a mut Key) -> &'a mut RecordState {
        assert!(self.key == key.0, "memory is used only with streams of its own family");
        // SAFETY: there is one key of this id, and it stays borrowed as long as the state.
        unsafe { &mut *self.state.get() }
    }

    /// Makes this the record of something that orders work but holds no data of its own.
    pub fn without_contents(mut self) -> Self {
        self.state.get_mut().no_contents = true;
        self
    }

    /// What the memory's next owner must come after.
    #[inline(always)]
    pub fn take_last_uses(&mut self) -> Clock {
        let uses = &mut self.state.get_mut().uses;
        match uses.sole_value() {
            Some(Uses { write, reads }) => {
                std::mem::take(if reads.stamps().is_empty() { write } else { reads })
            }
            None => last_uses(uses.spans()),
        }
    }
}

/// What a write of all these spans must come after.
pub(super) fn last_uses(spans: &[Span<Uses<Clock>>]) -> Clock {
    let mut clock = Clock::default();
    note_hazards(&mut clock, spans, true);
    clock
}

/// Adds what a use of all these spans must come after.
pub(super) fn note_hazards(clock: &mut Clock, spans: &[Span<Uses<Clock>>], write: bool) {
    spans.iter().flat_map(|span| span.value.hazards(write)).for_each(|&stamp| clock.note(stamp));
}

pub(super) struct RecordState {
    pub uses: RangeMap<Uses<Clock>>,
    pub crossing: Crossing,
    /// How many spans the last sweep left, doubled.
    sweep_at: u32,
    pub no_contents: bool,
    pub rare: Option<Box<Rare>>,
}

/// What only memory used by graphs, collectives or the host has.
#[derive(Default)]
pub(super) struct Rare {
    pub claims: Vec<Claim>,
    pub contents: RangeMap<Contents>,
    pub host_readers: usize,
    pub host_writers: usize,
}

/// What a graph does to a record on every replay.
pub(super) struct Claim {
    pub standing: usize,
    pub writes_any: bool,
    /// True where written.
    pub ranges: RangeMap<bool>,
}

impl Claim {
    #[inline]
    pub fn conflicts(&self, range: &Range<u64>, write: bool) -> bool {
        (write || self.writes_any) && self.ranges.overlapping(range).iter().any(|span| write || span.value)
    }
}

impl RecordState {
    pub fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    /// Notes a use of the whole, if that is sure to need no wait. Says whether it wants a mark.
    #[inline(always)]
    pub fn note_if_local(&mut self, stamp: Stamp, touch: &Touch<'_>) -> Option<bool> {
        let is_noted = self.uses.only(&touch.range)?.note_if_local(stamp, touch.mode.writes());
        is_noted.then(|| self.crossing.wants_mark(false))
    }

    /// Keeps a buffer that is written piece by piece, such as a KV cache, from slowing every later use.
    /// Neighbours used by the same streams are joined, which can only make a wait longer.
    #[inline]
    pub fn bound(&mut self, is_done: impl Fn(Stamp) -> bool) {
        const FEW: usize = 128;
        if self.uses.spans().len() > FEW.max(self.sweep_at as usize) {
            self.uses.sweep(
                |uses| {
                    [&mut uses.write, &mut uses.reads]
                        .into_iter()
                        .for_each(|clock| clock.retain(|s| !is_done(s)))
                },
                |last, next| last.has_same_lanes(next).then(|| last.absorb(next)).is_some(),
            );
            self.sweep_at = (2 * self.uses.spans().len()) as u32;
        }
    }
}

/// Guesses whether another stream will want a use, so that it is worth marking at once.
///
/// An event recorded only when the hazard is found also covers later work, which would serialize a
/// double-buffered pipeline. The guess lasts for twice as many uses as have lain between recent crossings,
/// so memory that settles on one stream stops costing events.
#[derive(Default)]
pub(super) struct Crossing {
    run: u16,
    last_run: u16,
    credit: u16,
}

impl Crossing {
    const LONGEST_RUN: u16 = 256;

    #[inline]
    pub fn wants_mark(&mut self, crossed: bool) -> bool {
        if crossed {
            self.credit = 2 * self.run.max(self.last_run) + 2;
            self.last_run = std::mem::take(&mut self.run);
        }
        self.run = Self::LONGEST_RUN.min(self.run + 1);
        let wanted = self.credit > 0;
        self.credit -= u16::from(wanted);
        wanted
    }
}
