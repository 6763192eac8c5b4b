//! Products on the vendor's BLAS.

use std::sync::Arc;

use twinlane_backend::{Error, ErrorKind, Gemm, Result};

use super::first_use::{self, Runner};
use super::{Product, builtin};
use crate::command::Command;
use crate::memory::{CallSite, Operand, Region, Resource};
use crate::stream::Stream;
use crate::track::Access;

impl Stream {
    /// With `may_use_builtin`, a product that the BLAS could not start beside a stalled collective runs without the BLAS.
    pub(super) fn multiply_on_blas(
        &self,
        product: &Product<'_>,
        may_use_builtin: bool,
        site: CallSite,
    ) -> Result<()> {
        self.with_blas_call(product, false, may_use_builtin, site, |command, operands| {
            self.submit(command, operands).map(drop)
        })
    }

    /// Calls `submit` with the command and the operands of a product on the BLAS. With `writes_f32`, the output has that type.
    /// With `may_use_builtin`, a built-in kernel may run instead, as in [`multiply_on_blas`](Self::multiply_on_blas).
    pub(super) fn with_blas_call(
        &self,
        product: &Product<'_>,
        writes_f32: bool,
        may_use_builtin: bool,
        site: CallSite,
        submit: impl FnOnce(Command<'_>, &[Operand<'_>]) -> Result<()>,
    ) -> Result<()> {
        let shape = first_use::shape_of(product, writes_f32);
        let call = || {
            self.prepare_blas_call(product, site, |gemm, operands| {
                submit(if writes_f32 { Command::MatmulToF32(gemm) } else { Command::Matmul(gemm) }, operands)
            })
        };
        match first_use::choose_runner(self.device(), shape, may_use_builtin)? {
            Runner::Blas => call(),
            Runner::BlasFirstTime(_collectives_excluded) => {
                // An update would otherwise store the product, and call the BLAS after the hold has ended.
                if let Some((capture, _)) = self.capture() {
                    capture.with(|recorder| recorder.start_issuing())?;
                }
                call().map_err(suggest_builtin)?;
                first_use::note_shape(self.device(), shape);
                Ok(())
            }
            Runner::Builtin(builtins) => builtin::launch(self, &builtins.products, product),
        }
    }

    fn prepare_blas_call(
        &self,
        product: &Product<'_>,
        site: CallSite,
        submit: impl FnOnce(&Gemm, &[Operand<'_>]) -> Result<()>,
    ) -> Result<()> {
        let &Product { element, compute, layouts, operands, alpha, beta } = product;
        let [c, a, _] = &layouts;
        let (rows, columns) = c.shape();
        let (_, depth) = a.shape();
        // A column-major BLAS sees the transpose of each matrix, so it is asked for cᵀ = bᵀ aᵀ. Where the
        // output is stored transposed, the BLAS sees `c` itself.
        let (left, right) = if c.transposed { (1, 2) } else { (2, 1) };
        let (m, n) = if c.transposed { (rows, columns) } else { (columns, rows) };
        let gemm = Gemm {
            element,
            compute,
            transpose_a: layouts[left].transposed != c.transposed,
            transpose_b: layouts[right].transposed != c.transposed,
            m: m as i32,
            n: n as i32,
            k: depth as i32,
            batch: c.batch as i32,
            alpha,
            beta,
            a: layouts[left].for_blas(),
            b: layouts[right].for_blas(),
            c: c.for_blas(),
        };
        let workspace_bytes = self.device().driver().gemm_workspace_bytes();
        let workspace = self.workspace(workspace_bytes, &operands, site)?;
        let workspace = Region::first(&workspace, workspace_bytes).operand(Access::Write);
        submit(&gemm, &[operands[0], operands[left], operands[right], workspace])
    }

    /// Scratch memory for one product, which makes the product wait for nothing more than its operands do.
    fn workspace(&self, bytes: usize, operands: &[Operand<'_>], site: CallSite) -> Result<Arc<Resource>> {
        let Some((capture, branch)) = self.capture() else { return self.alloc_bytes(bytes, site) };
        let workspace = match capture.with(|recorder| recorder.take_workspace(branch, operands))? {
            Some(idle) => idle,
            None => self.alloc_bytes(bytes, site)?,
        };
        capture.with(|recorder| {
            recorder.keep_workspace(&workspace);
            Ok(workspace)
        })
    }
}

/// Whether a product's error says that the BLAS is missing, or cannot multiply this type on this device.
pub(super) fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::MissingLibrary | ErrorKind::Unsupported)
}

fn suggest_builtin(error: Error) -> Error {
    if !is_refusal(&error) {
        return error;
    }
    Error::new(
        error.kind(),
        format!("{error}\nTo multiply without the BLAS, give `gemm_with` the option `GemmKernels::Best`"),
    )
}
