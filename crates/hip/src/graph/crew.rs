//! The streams that run a graph's other branches.
//!
//! Each stream that launches such a graph has helpers of its own. A launch forks them from it and joins them back,
//! so sharing them between its graphs orders nothing that was not ordered already.
//!
//! Streams of one priority share four hardware queues, and a helper that waits holds its queue up. So helpers have the
//! lowest priority, which no other stream of ours has. Only those of an urgent stream are urgent too.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use twinlane_backend::{RawEvent, RawStream, Result};

use super::plan::{MOST_PIECES, Piece};
use crate::call::aside;
use crate::device::Device;

#[derive(Default)]
struct Crew {
    /// For the lanes from 1 on.
    helpers: Vec<RawStream>,
    /// One for the end of each piece, and a last for forking and joining.
    events: Vec<RawEvent>,
}

/// The crew of each stream that has needed one.
#[derive(Default)]
pub(crate) struct Crews(Mutex<HashMap<RawStream, Arc<Mutex<Crew>>>>);

impl Crews {
    /// Has `queue` put each piece on its lane, so that together they act as one operation of `stream`.
    pub(super) unsafe fn run(
        &self,
        device: &Device,
        stream: RawStream,
        pieces: &[Piece],
        mut queue: impl FnMut(usize, RawStream) -> Result<()>,
    ) -> Result<()> {
        let Some(helpers) = pieces.iter().map(|piece| piece.lane).max().filter(|&last| last > 0) else {
            return (0..pieces.len()).try_for_each(|index| queue(index, stream));
        };
        let crew = self.0.lock().entry(stream).or_default().clone();
        let mut crew = crew.lock();
        crew.hire(device, stream, helpers)?;
        let (helpers, events, border) = (&crew.helpers[..helpers], &crew.events, crew.events[MOST_PIECES]);

        device.record_event(border, stream)?;
        helpers.iter().try_for_each(|&helper| device.wait_event(helper, border))?;
        let mut result = pieces.iter().enumerate().try_for_each(|(index, piece)| {
            let lane = piece.lane.checked_sub(1).map_or(stream, |helper| helpers[helper]);
            piece.waits.iter().try_for_each(|&wait| device.wait_event(lane, events[wait]))?;
            queue(index, lane)?;
            let awaited = pieces.iter().any(|later| later.waits.contains(&index));
            if awaited { device.record_event(events[index], lane) } else { Ok(()) }
        });
        // After a failure too, since the caller knows of no other stream to wait for.
        for &helper in helpers {
            result = result
                .and(device.record_event(border, helper).and_then(|()| device.wait_event(stream, border)));
        }
        result
    }

    /// Destroys the crew of a stream, if it has one. May wait for that stream's work.
    pub unsafe fn disband(&self, device: &Device, stream: RawStream) -> Result<()> {
        let Some(crew) = self.0.lock().remove(&stream) else { return Ok(()) };
        let Crew { helpers, events } = std::mem::take(&mut *crew.lock());
        events.into_iter().try_for_each(|event| device.destroy_event(event))?;
        helpers.into_iter().try_for_each(|helper| device.destroy_stream(helper))
    }

    /// The streams whose helpers have no work. They may have been destroyed by a foreign owner.
    pub unsafe fn idle(&self, device: &Device) -> Vec<RawStream> {
        let is_idle =
            |crew: &Crew| crew.helpers.iter().all(|&helper| device.query_stream(helper).unwrap_or(false));
        self.0.lock().iter().filter(|(_, crew)| is_idle(&crew.lock())).map(|(&stream, _)| stream).collect()
    }
}

impl Crew {
    unsafe fn hire(&mut self, device: &Device, stream: RawStream, helpers: usize) -> Result<()> {
        while self.helpers.len() < helpers {
            let mut level = 0;
            aside!(device, hipStreamGetPriority(stream.0 as _, &mut level)).check()?;
            let [least, greatest] = device.priorities;
            self.helpers.push(device.create_stream_at(if level == greatest { greatest } else { least })?);
        }
        while self.events.len() <= MOST_PIECES {
            self.events.push(device.create_event(false)?);
        }
        Ok(())
    }
}
