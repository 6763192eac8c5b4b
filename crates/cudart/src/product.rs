//! cuBLAS's matrix products.

use twinlane::{Buffer, Float, GemmKernels, GemmOptions, Matrix, Stream, View, bf16, f16};

use crate::context::Context;
use crate::error::{Code, Outcome};
use crate::handles::Handle;
use crate::stream::Target;

/// A batch of column-major matrices.
#[derive(Clone, Copy)]
#[repr(C)]
struct Operand {
    address: u64,
    leading_dimension: usize,
    batch_stride: usize,
    is_transposed: bool,
}

/// The type of all three matrices.
#[derive(Clone, Copy)]
#[repr(u8)]
#[expect(dead_code, reason = "C++ constructs the values")]
enum Element {
    F32,
    F64,
    F16,
    Bf16,
}

/// `c = alpha * a * b + beta * c`, where `c` has `m` rows and `n` columns, and `a` has `k` columns.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Product {
    a: Operand,
    b: Operand,
    c: Operand,
    m: usize,
    n: usize,
    k: usize,
    batch: usize,
    alpha: f64,
    beta: f64,
    element: Element,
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
    fn find(context: &Context, operand: Operand, [rows, columns]: [usize; 2], batch: usize) -> Outcome<Self> {
        let Some(found) = context.locate(operand.address) else {
            return Code::INVALID_VALUE.fail(format!("the matrix at {:#x} is in no buffer", operand.address));
        };
        let [rows, columns] = if operand.is_transposed { [rows, columns] } else { [columns, rows] };
        Ok(Self { operand, memory: found.bytes, rows, columns, batch })
    }

    /// Only the operand's own elements, since the product's other matrices may be in the same buffer.
    fn view<T: Float>(&self) -> Outcome<View<'_, T>> {
        let last_matrix = self.batch.saturating_sub(1).saturating_mul(self.operand.batch_stride);
        let last_row = self.rows.saturating_sub(1) * self.operand.leading_dimension;
        let elements = last_matrix.saturating_add(last_row + self.columns);
        Ok(self.memory.slice(..elements.saturating_mul(size_of::<T>()))?.cast()?)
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
    /// The transpose of `a * b` is the product of the transposes in the other order.
    fn queue<T: Float>(&self, context: &Context, stream: &Stream) -> Outcome {
        let a = Stored::find(context, self.a, [self.m, self.k], self.batch)?;
        let b = Stored::find(context, self.b, [self.k, self.n], self.batch)?;
        let c = Stored::find(context, self.c, [self.m, self.n], self.batch)?;
        // SAFETY: as under CUDA, the C++ program answers for the races between its threads.
        let output = unsafe { c.view::<T>()?.assume_mut() };
        let options = GemmOptions::new().alpha(self.alpha).beta(self.beta).kernels(GemmKernels::Best);
        Ok(stream.gemm_with(
            c.matrix(output),
            b.matrix(b.view::<T>()?),
            a.matrix(a.view::<T>()?),
            &options,
        )?)
    }
}

pub fn multiply(product: &Product, stream: Handle) -> Outcome {
    let product = *product;
    let target = Target::of(stream)?;
    let context = target.context;
    target.submit(true, move |stream| match product.element {
        Element::F32 => product.queue::<f32>(context, stream),
        Element::F64 => product.queue::<f64>(context, stream),
        Element::F16 => product.queue::<f16>(context, stream),
        Element::Bf16 => product.queue::<bf16>(context, stream),
    })
}
