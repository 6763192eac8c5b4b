//! Chooses the built-in kernel and its grid, from a product's shape and type alone.
//!
//! A graph is patched most cheaply if only a launch's arguments change. So a product of few rows keeps its kernel
//! however its columns and depth grow, and its grid grows in steps.
//!
//! The kernel, the lanes and the block's size decide the order of each sum, so none of them depends on the device.
//! The constants were measured on an H100.

use super::matrix::Layout;
use crate::builtins::KernelSet;
use crate::kernel::{Grid, Kernel};

/// Up to this many rows, a product is bound by reading `b`.
const MAX_FEW_ROWS: usize = 8;
/// Up to this many multiplications, a built-in kernel ends sooner than the host gets through a call of the BLAS.
const MAX_SMALL_MULTIPLICATIONS: usize = 1 << 25;
/// With fewer tiles, the tiled kernel leaves most of a card idle.
const MIN_TILES: usize = 64;
/// Work is split finely enough to fill a card of this many multiprocessors.
const LARGE_CARD: usize = 128;
/// Beyond this many blocks along the columns, a grid grows by this many at a time.
const GRID_STEP: usize = 8;
/// The smallest limit that a device has on a grid's second and third axes.
const MAX_BLOCKS_PER_AXIS: usize = 65535;

// As in the kernels.
const WARP: usize = 32;
const CHUNK_BYTES: usize = 16;
const DOT_4_COLUMNS: usize = 2;
const AXPY_MAX_LANES: usize = 8;
const AXPY_MAX_THREADS: usize = 512;
const TILE: usize = 64;
const TILED_THREADS: usize = 256;

/// The sizes of `c = a * b`.
#[derive(Clone, Copy)]
struct ProductSize {
    rows: usize,
    columns: usize,
    depth: usize,
    batch: usize,
}

impl ProductSize {
    fn of([c, a, _]: &[Layout; 3]) -> Self {
        let (rows, columns) = c.shape();
        Self { rows, columns, depth: a.shape().1, batch: c.batch }
    }

    /// How many pieces of so many rows and columns cover the output.
    fn pieces(self, rows: usize, columns: usize) -> usize {
        self.rows.div_ceil(rows) * self.columns.div_ceil(columns) * self.batch
    }
}

/// Whether to compute the transposed product, which has few rows where this one has few columns.
pub(super) fn is_better_transposed(c: &Layout) -> bool {
    let (rows, columns) = c.shape();
    rows > MAX_FEW_ROWS && columns <= MAX_FEW_ROWS
}

/// Whether [`GemmKernels::Best`](super::GemmKernels::Best) takes a built-in kernel.
pub(super) fn is_skinny_or_small(layouts: &[Layout; 3]) -> bool {
    let size = ProductSize::of(layouts);
    let multiplications = size.pieces(1, 1).saturating_mul(size.depth.max(WARP));
    size.rows.min(size.columns) <= MAX_FEW_ROWS || multiplications <= MAX_SMALL_MULTIPLICATIONS
}

pub(super) struct Plan<'a> {
    pub kernel: &'a Kernel,
    pub grid: Grid,
    /// How many neighbouring threads read neighbouring chunks of `b`. A power of two.
    pub lanes: usize,
}

impl<'a> Plan<'a> {
    pub fn new(kernels: &'a KernelSet, layouts: &[Layout; 3], multiprocessors: usize) -> Self {
        let size = ProductSize::of(layouts);
        let chunk = CHUNK_BYTES / kernels.right.bytes();
        let block = if size.rows.min(size.columns) > TILE / 2 && size.pieces(TILE, TILE) >= MIN_TILES {
            BlockPlan { kernel: &kernels.tiled, threads: TILED_THREADS, lanes: 1, rows: TILE, columns: TILE }
        } else if layouts[2].transposed {
            BlockPlan::dot(kernels, chunk, size)
        } else {
            BlockPlan::axpy(kernels, chunk, size)
        };

        let max_threads = multiprocessors * threads_per_multiprocessor(block.rows);
        let max_blocks = (max_threads / block.threads).clamp(1, MAX_BLOCKS_PER_AXIS);
        let deep = size.batch.min(max_blocks);
        let down = size.rows.div_ceil(block.rows).min(max_blocks / deep);
        let across = round_up_blocks(size.columns.div_ceil(block.columns)).min(max_blocks / deep / down);
        let grid = Grid::blocks(across, down, deep).threads(block.threads, 1, 1);
        Self { kernel: block.kernel, grid, lanes: block.lanes }
    }
}

/// A block of a kernel, and the rows and columns of the output that the block computes at a time.
struct BlockPlan<'a> {
    kernel: &'a Kernel,
    threads: usize,
    lanes: usize,
    rows: usize,
    columns: usize,
}

impl<'a> BlockPlan<'a> {
    fn dot(kernels: &'a KernelSet, chunk: usize, size: ProductSize) -> Self {
        // The rows and columns here are those of one group of lanes.
        let group = match size.rows {
            1 => Self { kernel: &kernels.dot_1, threads: 256, lanes: WARP, rows: 1, columns: 1 },
            _ => Self { kernel: &kernels.dot_4, threads: 128, lanes: WARP, rows: 4, columns: DOT_4_COLUMNS },
        };
        // Fewer lanes shuffle less, but more are needed to fill the card, and to keep a lane to 16 chunks.
        let chunks = size.depth.div_ceil(chunk).next_power_of_two();
        let to_fill_card =
            LARGE_CARD * threads_per_multiprocessor(group.rows) / size.pieces(group.rows, group.columns);
        // With many rows, the shuffles cost more than idle multiprocessors do once a lane has under 8 chunks.
        let wanted = if size.rows > MAX_FEW_ROWS { to_fill_card.min(chunks / 8) } else { to_fill_card };
        let lanes = power_of_two_within(wanted.max(chunks / 16), 4, WARP).min(chunks);
        Self { lanes, columns: group.threads / lanes * group.columns, ..group }
    }

    fn axpy(kernels: &'a KernelSet, chunk: usize, size: ProductSize) -> Self {
        let (kernel, rows) = if size.rows == 1 { (&kernels.axpy_1, 1) } else { (&kernels.axpy_4, 4) };
        // Narrow strips give more blocks. Two lanes read 32 bytes, which is the least that memory delivers.
        let min_lanes = if size.depth <= 256 { 4 } else { 2 };
        let lanes =
            power_of_two_within(size.pieces(rows, chunk) / (LARGE_CARD * 3 / 4), min_lanes, AXPY_MAX_LANES);
        // A thread takes enough of the depth to be worth its part in the block's final sum.
        let for_depth = (size.depth * lanes).div_ceil(4 * rows).next_power_of_two();
        let to_fill_card = LARGE_CARD * threads_per_multiprocessor(rows) / size.pieces(rows, lanes * chunk);
        let threads = power_of_two_within(for_depth.min(to_fill_card), 128, AXPY_MAX_THREADS);
        Self { kernel, threads, lanes, rows, columns: lanes * chunk }
    }
}

/// The most threads of a grid for each multiprocessor, for a kernel whose blocks take so many rows.
fn threads_per_multiprocessor(rows: usize) -> usize {
    match rows {
        // The registers hold no more. Blocks that run at once share their reads of `b` in the cache.
        4 => 512,
        // A larger launch is not overlapped with its neighbours in a graph.
        _ => 1024,
    }
}

/// Rounds down. Both limits are powers of two.
fn power_of_two_within(value: usize, min: usize, max: usize) -> usize {
    1 << value.clamp(min, max).ilog2()
}

fn round_up_blocks(blocks: usize) -> usize {
    if blocks <= GRID_STEP { blocks.next_power_of_two() } else { blocks.next_multiple_of(GRID_STEP) }
}
