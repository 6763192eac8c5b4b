//! cuBLAS's matrix products.

#![allow(missing_docs)]

use twinlane::{
    Buffer, Error, ErrorKind, Float, GemmKernels, GemmOptions, Matrix, Result, Stream, View, bf16, f16,
};

use crate::context::Context;
use crate::error::Outcome;
use crate::handles::Handle;
use crate::stream::Target;

/// A batch of column-major matrices.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Operand {
    pub address: u64,
    pub leading_dimension: usize,
    pub batch_stride: usize,
    pub is_transposed: bool,
}

/// The type of all three matrices.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Element {
    F32,
    F64,
    F16,
    Bf16,
}

/// `c = alpha * a * b + beta * c`, where `c` has `m` rows and `n` columns, and `a` has `k` columns.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Product {
    pub a: Operand,
    pub b: Operand,
    pub c: Operand,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub batch: usize,
    pub alpha: f64,
    pub beta: f64,
    pub element: Element,
}

/// An operand's memory, and its shape as stored: a column-major matrix is stored as its row-major transpose is.
struct Stored {
    operand: Operand,
    memory: Buffer<u8>,
    rows: usize,
    columns: usize,
    batch: usize,
}

impl Stored {
    /// `rows` and `columns` are the operand's in the product.
    fn find(context: &Context, operand: Operand, [rows, columns]: [usize; 2], batch: usize) -> Result<Self> {
        let Some(found) = context.locate(operand.address) else {
            let message = format!("the matrix at {:#x} is in no buffer", operand.address);
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        };
        let [rows, columns] = if operand.is_transposed { [rows, columns] } else { [columns, rows] };
        Ok(Self { operand, memory: found.bytes, rows, columns, batch })
    }

    /// Only the operand's own elements, since the product's other matrices may be in the same buffer.
    fn view<T: Float>(&self) -> Result<View<'_, T>> {
        let last_matrix = self.batch.saturating_sub(1).saturating_mul(self.operand.batch_stride);
        let last_row = self.rows.saturating_sub(1) * self.operand.leading_dimension;
        let is_empty = self.rows == 0 || self.columns == 0;
        let elements = if is_empty { 0 } else { last_matrix.saturating_add(last_row + self.columns) };
        self.memory.slice(..elements.saturating_mul(size_of::<T>()))?.cast()
    }

    /// The transpose of the operand.
    fn matrix<M>(&self, view: M) -> Matrix<M> {
        let Operand { leading_dimension, batch_stride, is_transposed, .. } = self.operand;
        let matrix = Matrix::new(view, self.rows, self.columns).row_stride(leading_dimension);
        let matrix = matrix.batch(self.batch).batch_stride(batch_stride);
        if is_transposed { matrix.transposed() } else { matrix }
    }
}

impl Product {
    pub fn queue(&self, context: &Context, stream: &Stream, options: GemmOptions) -> Result<()> {
        match self.element {
            Element::F32 => self.queue_as::<f32>(context, stream, options),
            Element::F64 => self.queue_as::<f64>(context, stream, options),
            Element::F16 => self.queue_as::<f16>(context, stream, options),
            Element::Bf16 => self.queue_as::<bf16>(context, stream, options),
        }
    }

    /// The transpose of `a * b` is the product of the transposes in the other order.
    fn queue_as<T: Float>(&self, context: &Context, stream: &Stream, options: GemmOptions) -> Result<()> {
        if self.m == 0 || self.n == 0 || self.batch == 0 {
            return Ok(());
        }
        // With no depth the inputs have no elements, and may be null.
        let input =
            |operand| if self.k == 0 { Operand { address: self.c.address, ..operand } } else { operand };
        let a = Stored::find(context, input(self.a), [self.m, self.k], self.batch)?;
        let b = Stored::find(context, input(self.b), [self.k, self.n], self.batch)?;
        let c = Stored::find(context, self.c, [self.m, self.n], self.batch)?;
        // SAFETY: as under CUDA, the C++ program answers for the races between its threads.
        let output = unsafe { c.view::<T>()?.assume_mut() };
        let options = options.alpha(self.alpha).beta(self.beta).kernels(GemmKernels::Best);
        stream.gemm_with(c.matrix(output), b.matrix(b.view::<T>()?), a.matrix(a.view::<T>()?), &options)
    }
}

pub fn multiply(product: &Product, stream: Handle) -> Outcome {
    let product = *product;
    let target = Target::of(stream)?;
    let context = target.context;
    target.submit(true, move |stream| Ok(product.queue(context, stream, GemmOptions::new())?))
}
