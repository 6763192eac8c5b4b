//! Products on the built-in kernels, each of which is one ordinary launch.

use twinlane_backend::Result;

use super::Product;
use super::matrix::Layout;
use super::plan::{self, Plan};
use crate::buffer::{View, ViewMut};
use crate::builtins::ProductKernels;
use crate::kernel::{Args, ByValue, Declared};
use crate::stream::Stream;
use crate::track::Access;

pub(super) fn launch(stream: &Stream, kernels: &ProductKernels, product: &Product<'_>) -> Result<()> {
    let [c, a, b] = product.layouts;
    let [output, mut left, mut right] = product.operands;
    let mut layouts = product.layouts;
    if plan::is_better_transposed(&c) {
        // cᵀ = bᵀ aᵀ
        layouts = [c, b, a].map(Layout::transpose);
        std::mem::swap(&mut left, &mut right);
    }
    let multiprocessors = stream.device().properties().multiprocessors;
    let plan = Plan::new(kernels.get(product.element)?, product.element, &layouts, multiprocessors);

    let mut args = Args::new();
    match output.access {
        Access::Write => args.push(ViewMut::<u8>::new(output.region).write_only()),
        _ => args.push(ViewMut::<u8>::new(output.region)),
    };
    args.push(Declared::new(ByValue(describe(product, &layouts, plan.lanes))));
    args.push(View::<u8>::new(left.region));
    args.push(View::<u8>::new(right.region));
    // SAFETY: the layouts were checked against the operands, and the kernel stays inside the layouts on any grid.
    unsafe { stream.launch(plan.kernel, plan.grid, &mut args) }
}

/// The words of `Product` in product.cuh. Every size was checked to fit an `i32`.
fn describe(product: &Product<'_>, layouts: &[Layout; 3], lanes: usize) -> [u64; 11] {
    let pair = |first: u32, second: u32| -> u64 { bytemuck::cast([first, second]) };
    let (rows, columns) = layouts[0].shape();
    let (_, depth) = layouts[1].shape();
    let [c, a, b] = layouts.each_ref().map(Layout::strides);
    [
        c.matrix,
        pair(c.row, c.column),
        a.matrix,
        pair(a.row, a.column),
        b.matrix,
        pair(b.row, b.column),
        product.alpha.to_bits(),
        product.beta.to_bits(),
        pair(rows as u32, columns as u32),
        pair(depth as u32, layouts[0].batch as u32),
        pair(lanes.ilog2(), 0),
    ]
}
