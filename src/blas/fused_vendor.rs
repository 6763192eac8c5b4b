//! Products of mixed types on the vendor's BLAS, which has the tensor cores' speed.
//!
//! One operation converts the inputs to a type that the BLAS takes, multiplies into `f32`, and applies the epilogue. The
//! conversions are exact, and a step that would change nothing is left out.

use std::sync::Arc;

use twinlane_backend::Result;

use super::epilogue::UntypedEpilogue;
use super::{Product, builtin};
use crate::buffer::{View, ViewMut};
use crate::builtins::{Format, Formats, ProductKernels};
use crate::command::Command;
use crate::kernel::{Args, Grid, Kernel, PreparedLaunch};
use crate::memory::{CallSite, Operand, Region, Resource};
use crate::stream::Stream;
use crate::track::Access;

/// The kernels loop over what a grid of this many blocks along an axis does not cover.
const MAX_BLOCKS: usize = 4096;
const THREADS: usize = 256;

/// Memory for a converted input or for the sums, with the kernel that writes or reads it.
struct Temporary {
    memory: Arc<Resource>,
    bytes: usize,
    kernel: Kernel,
}

impl Temporary {
    fn region(&self) -> Region<'_> {
        Region::first(&self.memory, self.bytes)
    }
}

impl Stream {
    pub(super) fn multiply_fused_on_blas(
        &self,
        kernels: &ProductKernels,
        product: &Product<'_>,
        formats: Formats,
        epilogue: &UntypedEpilogue<'_>,
        site: CallSite,
    ) -> Result<()> {
        let wide = Format::of(product.element);
        let temporary =
            |bytes, kernel| Ok(Temporary { memory: self.alloc_bytes(bytes, site)?, bytes, kernel });
        let len_of = |index: usize| product.operands[index].region.bytes / formats[index].bytes();
        let mut converted = Vec::new();
        for input in [1, 2].into_iter().filter(|&input| formats[input] != wide) {
            converted.push((
                input,
                temporary(len_of(input) * wide.bytes(), kernels.conversions(formats[input], wide)?.widen)?,
            ));
        }
        let packed = product.layouts[0].packed();
        let (rows, columns) = packed.shape();
        let lines = packed.batch * rows;
        let is_final = epilogue.does_nothing() && [wide, Format::F32].contains(&formats[0]);
        let sums: Option<Result<_>> = (!is_final).then(|| {
            temporary(
                lines * columns * size_of::<f32>(),
                kernels.conversions(Format::F32, formats[0])?.finish,
            )
        });
        let sums = sums.transpose()?;

        let mut on_blas = *product;
        let mut before = Vec::new();
        for (input, converted) in &converted {
            let mut args = Args::new();
            args.push(ViewMut::<u8>::new(converted.region()).write_only());
            args.push(View::<u8>::new(product.operands[*input].region)).push(len_of(*input));
            let grid = Grid::blocks(len_of(*input).div_ceil(THREADS).min(MAX_BLOCKS), 1, 1);
            before.extend(PreparedLaunch::new(&converted.kernel, grid, args)?);
            on_blas.operands[*input] = converted.region().operand(Access::Read);
        }
        let mut after = None;
        if let Some(sums) = &sums {
            let mut args = Args::new();
            builtin::push_output(&mut args, product, &product.layouts, 1);
            args.push(View::<u8>::new(sums.region()));
            epilogue.push_to(&mut args, false);
            let grid = Grid::blocks(columns.div_ceil(THREADS).min(MAX_BLOCKS), lines.min(MAX_BLOCKS), 1);
            after = PreparedLaunch::new(&sums.kernel, grid, args)?;
            on_blas.operands[0] = sums.region().operand(Access::Write);
            on_blas.layouts[0] = packed;
            on_blas.alpha = if product.alpha == 0.0 { 0.0 } else { 1.0 };
            on_blas.beta = 0.0;
        }
        let writes_f32 = wide != Format::F32 && (sums.is_some() || formats[0] == Format::F32);
        self.with_blas_call(&on_blas, writes_f32, false, site, |multiply, operands| {
            self.submit_sequence(&before, multiply, operands, after.as_slice())
        })
    }

    fn submit_sequence<'a>(
        &self,
        before: &[PreparedLaunch<'a>],
        multiply: Command<'_>,
        operands: &[Operand<'_>],
        after: &[PreparedLaunch<'a>],
    ) -> Result<()> {
        let launches: Vec<_> =
            before.iter().chain(after).map(|prepared| (prepared.launch(), prepared.operands())).collect();
        let mut steps: Vec<_> =
            launches.iter().map(|(launch, operands)| (Command::Launch(launch), *operands)).collect();
        steps.insert(before.len(), (multiply, operands));
        let mut all_operands = Vec::new();
        let mut parts = Vec::new();
        for (command, operands) in steps {
            parts.push((command, all_operands.len()..all_operands.len() + operands.len()));
            all_operands.extend_from_slice(operands);
        }
        self.submit(Command::Sequence(&parts), &all_operands).map(drop)
    }
}
