//! Which form of its kernel a graph's node runs. The [low-latency form](twinlane_backend::LowLatencyModule) suits only some launches.

use twinlane_backend::{Access as Extent, Launch, RawFunction};

use super::edges::extents_conflict;
use super::segment::CommandSegment;
use crate::command::{LaunchList, LowLatencyFunction};
use crate::driver::Driver;

/// A multiprocessor issues instructions for four warps at a time, so a smaller block ends no sooner.
const MIN_THREADS: u32 = 128;
const WARP: u32 = 32;

/// The form of its kernel that a node runs.
#[derive(Clone, Copy)]
pub(super) enum NodeFunction {
    Plain(RawFunction),
    Overlappable(RawFunction),
    LowLatency(LowLatencyFunction),
}

impl NodeFunction {
    /// The fastest of the loaded forms, for a launch that can overlap.
    pub fn fastest(segment: &CommandSegment, index: usize, allows_low_latency: bool) -> Self {
        let function = &segment.functions[index];
        match (function.low_latency.get(), function.overlappable.get()) {
            (Some(&Some(form)), _) if allows_low_latency && Self::LowLatency(form).suits(segment, index) => {
                Self::LowLatency(form)
            }
            (_, Some(&Some(raw))) => Self::Overlappable(raw),
            _ => Self::Plain(function.raw),
        }
    }

    pub fn can_overlap(self) -> bool {
        !matches!(self, Self::Plain(_))
    }

    /// Whether the launch at `index` gives the same results in this form.
    pub fn suits(self, segment: &CommandSegment, index: usize) -> bool {
        let Self::LowLatency(form) = self else { return true };
        if form.splits_blocks && segment.launches.shape(index).grid[2] != 1 {
            return false;
        }
        form.early_parameters == 0
            || tables(&segment.launches, index, form.early_parameters)
                .all(|table| is_constant(segment, index, table))
    }

    #[inline]
    pub fn raw(self) -> RawFunction {
        match self {
            Self::Plain(raw) | Self::Overlappable(raw) | Self::LowLatency(LowLatencyFunction { raw, .. }) => {
                raw
            }
        }
    }

    /// Gives a launch the grid that this form runs on.
    #[inline]
    pub fn reshape<'a>(self, launch: Launch<'a>, driver: &Driver) -> Launch<'a> {
        match self {
            Self::LowLatency(form) if form.splits_blocks => {
                split(launch, driver.properties().multiprocessors)
            }
            _ => launch,
        }
    }
}

/// The memory that a launch may load before its wait: all but that which only the other parameters point at.
fn tables(launches: &LaunchList, index: usize, early_parameters: u64) -> impl Iterator<Item = &Extent> {
    launches.extents(index).iter().filter(move |extent| {
        let mut holders = launches.parameters_holding(index, extent.address).peekable();
        let is_early = |parameter: usize| early_parameters.unbounded_shr(parameter as u32) & 1 != 0;
        holders.peek().is_none() || holders.any(is_early)
    })
}

/// Whether nothing can write `table` between the start of the graph and that of the launch at `index`.
fn is_constant(segment: &CommandSegment, index: usize, table: &Extent) -> bool {
    let read = Extent { write: false, ..*table };
    !segment.types[index].has_outside_writers()
        && !segment.types[..=index].iter().any(|node| node.is_barrier())
        && !segment.launches.extents_before(index).iter().any(|extent| extents_conflict(extent, &read))
}

/// Halves the blocks until there is one for each multiprocessor.
fn split(mut launch: Launch<'_>, multiprocessors: usize) -> Launch<'_> {
    let blocks = |grid: [u32; 3]| grid.iter().map(|&blocks| blocks as usize).product::<usize>();
    let has_halves = |threads: u32| threads >= 2 * MIN_THREADS && threads.is_multiple_of(2 * WARP);
    while blocks(launch.grid) < multiprocessors && has_halves(launch.block[0]) {
        launch.block[0] /= 2;
        launch.grid[2] *= 2;
    }
    launch
}

#[cfg(all(test, feature = "sim", not(twinlane_loom)))]
mod tests;
