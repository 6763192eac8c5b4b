//! Which form of its kernel a graph's node runs. The [low-latency form](twinlane_backend::LowLatencyModule) suits only some launches.

use twinlane_backend::{Access as Extent, Launch, RawFunction};

use super::edges::extents_conflict;
use super::segment::CommandSegment;
use crate::command::{Function, LowLatencyFunction};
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
    /// The fastest of the forms that have been loaded.
    pub fn fastest(function: &Function) -> Self {
        match function.low_latency.get() {
            Some(&Some(form)) => Self::LowLatency(form),
            _ => Self::for_any_launch(function),
        }
    }

    /// Like [`fastest`](Self::fastest), among the forms that [suit](Self::suits) every launch.
    pub fn for_any_launch(function: &Function) -> Self {
        match function.overlappable.get() {
            Some(&Some(raw)) => Self::Overlappable(raw),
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
        form.early_parameters == 0 || can_load_early(segment, index, form.early_parameters)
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

/// Whether the launch at `index` can load through `early_parameters` while every earlier launch still runs.
fn can_load_early(segment: &CommandSegment, index: usize, early_parameters: u64) -> bool {
    // A launch that shares memory with others may be waiting for them to write it. Their kernels would need the
    // multiprocessors that a chain of early launches fills.
    if segment.types[..=index].iter().any(|node| node.is_barrier() || node.has_outside_writers()) {
        return false;
    }
    let launches = &segment.launches;
    let is_written = |extent: &Extent| {
        let read = Extent { write: false, ..*extent };
        launches.extents_before(index).iter().any(|earlier| extents_conflict(earlier, &read))
    };
    !launches
        .extents(index)
        .iter()
        .any(|extent| may_load_early(segment, index, early_parameters, extent) && is_written(extent))
}

/// True unless the extent is the memory of another parameter, and no early parameter can lead to it.
fn may_load_early(segment: &CommandSegment, index: usize, early_parameters: u64, extent: &Extent) -> bool {
    let node = segment.types[index];
    // A kernel may load backwards from a raw address that is the extent's end.
    let addresses =
        extent.address..extent.address + extent.bytes as u64 + u64::from(node.has_raw_addresses());
    let mut is_of_other_parameter = false;
    for (parameter, words) in (0..).zip(segment.launches.arguments(index)) {
        if early_parameters.unbounded_shr(parameter) & 1 == 0 {
            is_of_other_parameter |= words.contains(&extent.address);
        } else if words.iter().any(|word| addresses.contains(word)) {
            return true;
        }
    }
    !is_of_other_parameter || node.has_aliases()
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
