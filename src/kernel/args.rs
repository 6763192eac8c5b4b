//! A kernel's arguments.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use half::{bf16, f16};
use smallvec::SmallVec;
use twinlane_compile::Scalar;

use crate::buffer::{AnyView, Buffer, Element, PinnedBuffer, View, ViewMut};
use crate::command::{Argument, Passing};
use crate::memory::Operand;

/// Arguments gathered at run time, in place of a tuple. Both are checked and tracked alike.
///
/// ```
/// # fn main() -> twinlane::Result<()> {
/// # let stream = twinlane::Device::open_default()?.current_stream();
/// # let inputs = [stream.zeros::<f32>(4)?, stream.zeros::<f32>(4)?];
/// # let mut sum = stream.zeros::<f32>(4)?;
/// let mut args = twinlane::Args::new();
/// for input in &inputs {
///     args.push(input);
/// }
/// args.push(&mut sum).push(4u32);
/// # Ok(()) }
/// ```
#[derive(Default)]
pub struct Args<'a> {
    pub(super) arguments: SmallVec<[Argument; 16]>,
    pub(super) large_values: SmallVec<[u64; 16]>,
    pub(super) operands: SmallVec<[Operand<'a>; 16]>,
    /// See [`KernelLaunch::has_raw_addresses`](crate::command::KernelLaunch::has_raw_addresses).
    pub(super) has_raw_addresses: bool,
}

impl<'a> Args<'a> {
    /// No arguments.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the next argument.
    #[inline(always)]
    pub fn push(&mut self, arg: impl Arg<'a>) -> &mut Self {
        arg.push_to(self);
        self
    }

    #[inline(always)]
    fn push_memory(&mut self, element: Element, operand: Operand<'a>) {
        let passing = if operand.access.writes() { Passing::Write } else { Passing::Read };
        self.push_word(passing, element, self.operands.len() as u64);
        self.operands.push(operand);
    }

    #[inline(always)]
    fn push_word(&mut self, passing: Passing, element: Element, word: u64) {
        self.arguments.push(Argument { passing, is_declared: false, element, word });
    }

    #[inline(always)]
    fn push_value<T: Pod>(&mut self, passing: Passing, value: &T) {
        self.push_bytes(passing, Element::of::<T>(), bytemuck::bytes_of(value));
    }

    #[inline(always)]
    pub(super) fn push_bytes(&mut self, passing: Passing, element: Element, bytes: &[u8]) {
        let mut word = 0u64;
        if let Some(start) = bytemuck::bytes_of_mut(&mut word).get_mut(..bytes.len()) {
            start.copy_from_slice(bytes);
        } else {
            let first = self.large_values.len();
            self.large_values.resize(first + bytes.len().div_ceil(8), 0);
            bytemuck::cast_slice_mut(&mut self.large_values[first..])[..bytes.len()].copy_from_slice(bytes);
            word = first as u64;
        }
        self.push_word(passing, element, word);
    }
}

impl fmt::Debug for Args<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.arguments.iter().map(|argument| (argument.element.name)())).finish()
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a kernel's argument",
    note = "pass a number by value, memory as `&` or `&mut` of a buffer or as a view, and a struct in `ByValue`"
)]
pub(crate) trait Push<'a> {
    fn push_to(self, args: &mut Args<'a>);
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of a kernel's arguments",
    note = "pass a tuple of up to 16, with a comma if there is only one, or `Args`"
)]
pub(crate) trait Gather<'a> {
    /// Calls `launch` with the arguments as `Args`, which are not moved, since they are large.
    fn gather<R>(self, launch: impl FnOnce(&mut Args<'a>) -> R) -> R
    where
        Self: Sized;
}

/// One argument of a kernel.
///
/// | Passed | Parameter |
/// |---|---|
/// | a number, `bool`, `f16` or `bf16` | the same type |
/// | `&Buffer<T>`, `&Arc<Buffer<T>>`, `View<T>` | `const T*`: a read |
/// | `&mut Buffer<T>`, `ViewMut<T>` | `T*`: a write |
/// | the same of a [`PinnedBuffer`], or an [`AnyView`] | likewise |
/// | [`ViewMut::write_only`] | `T*`: a write that does not read |
/// | an `Option` of those | likewise, with `None` for null |
/// | [`ByValue`] | a struct or vector type |
/// | [`TensorMap`](super::TensorMap) | `const __grid_constant__ CUtensorMap` |
/// | [`Declared`] | any of these that holds addresses |
#[expect(private_bounds, reason = "it is sealed, and the items that it inherits are not API")]
pub trait Arg<'a>: Push<'a> {}

impl<'a, A: Push<'a>> Arg<'a> for A {}

/// All of a kernel's arguments: a tuple of up to 16 [`Arg`]s, or [`Args`]. A launch empties `&mut Args`.
#[expect(private_bounds, reason = "it is sealed, and the items that it inherits are not API")]
pub trait ArgList<'a>: Gather<'a> {}

impl<'a, L: Gather<'a>> ArgList<'a> for L {}

macro_rules! numbers {
    ($($type:ty),+) => {$(
        impl<'a> Push<'a> for $type {
            #[inline]
            fn push_to(self, args: &mut Args<'a>) {
                args.push_value(Passing::Number, &self);
            }
        }
    )+};
}

numbers!(i8, u8, i16, u16, i32, u32, i64, u64, isize, usize, f16, bf16, f32, f64);

impl<'a> Push<'a> for bool {
    #[inline]
    fn push_to(self, args: &mut Args<'a>) {
        let element = Element { scalar: Some(Scalar::Bool), size: 1, name: || "bool" };
        args.push_word(Passing::Number, element, u64::from_ne_bytes([self.into(), 0, 0, 0, 0, 0, 0, 0]));
    }
}

impl<'a> Push<'a> for AnyView<'a> {
    #[inline(always)]
    fn push_to(self, args: &mut Args<'a>) {
        args.push_memory(self.element, self.operand());
    }
}

macro_rules! memory {
    ($($type:ty),+) => {$(
        impl<'a, T: Pod> Push<'a> for $type {
            #[inline(always)]
            fn push_to(self, args: &mut Args<'a>) {
                AnyView::from(self).push_to(args);
            }
        }
    )+};
}

memory!(&'a Buffer<T>, &'a mut Buffer<T>, &'a PinnedBuffer<T>, &'a mut PinnedBuffer<T>);
memory!(&'a Arc<Buffer<T>>, &'a Arc<PinnedBuffer<T>>);
memory!(View<'a, T>, ViewMut<'a, T>, &'a View<'_, T>, &'a ViewMut<'_, T>, &'a mut ViewMut<'_, T>);

impl<'a, M: Into<AnyView<'a>>> Push<'a> for Option<M> {
    #[inline]
    fn push_to(self, args: &mut Args<'a>) {
        match self {
            Some(memory) => memory.into().push_to(args),
            None => args.push_word(Passing::Null, Element::of::<u64>(), 0),
        }
    }
}

/// A `repr(C)` struct or an array, passed by value. Its size is checked.
///
/// A struct that could hold addresses makes its launch a barrier in a graph, unless it is [`Declared`].
///
/// ```
/// use twinlane::{ByValue, Grid};
///
/// # fn main() -> twinlane::Result<()> {
/// # let gpu = twinlane::Device::open_default()?;
/// # let stream = gpu.current_stream();
/// // This takes the crate `bytemuck`, with its feature `derive`.
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct Line {
///     slope: f32,
///     offset: f32,
/// }
///
/// let source = r#"struct Line { float slope, offset; };
/// extern "C" __global__ void plot(float* y, Line line) { y[threadIdx.x] = line.slope * threadIdx.x + line.offset; }"#;
/// let plot = gpu.compile(source)?.kernel("plot")?;
/// let mut y = stream.alloc::<f32>(3)?;
/// let line = ByValue(Line { slope: 2.0, offset: 1.0 });
/// // SAFETY: there is a thread for each element.
/// unsafe { stream.launch(&plot, Grid::blocks(1, 1, 1).threads(3, 1, 1), (&mut y, line)) }?;
/// assert_eq!(stream.download(&y)?, [1.0, 3.0, 5.0]);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct ByValue<T>(pub T);

impl<'a, T: Pod> Push<'a> for ByValue<T> {
    #[inline]
    fn push_to(self, args: &mut Args<'a>) {
        args.push_value(Passing::Bytes, &self.0);
    }
}

/// An argument that holds addresses, with all the memory that the kernel reaches through them: a struct, a
/// table of pointers, or a `u64` given for a pointer.
///
/// That memory is ordered and kept alive like any argument.
///
/// ```
/// # fn main() -> twinlane::Result<()> {
/// # let stream = twinlane::Device::open_default()?.current_stream();
/// let a = stream.zeros::<f32>(4)?;
/// let mut b = stream.zeros::<f32>(4)?;
/// let table = stream.upload(&[a.address()?, b.address()?])?;
/// let arg = twinlane::Declared::new(&table).with(&a).with(&mut b);
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use]
pub struct Declared<'a, A> {
    arg: A,
    reached: SmallVec<[AnyView<'a>; 4]>,
}

impl<'a, A: Arg<'a>> Declared<'a, A> {
    /// An argument through which no other memory is reached.
    pub fn new(arg: A) -> Self {
        Self { arg, reached: SmallVec::new() }
    }

    /// Adds memory that is reached: read if given by `&`, written if by `&mut`.
    pub fn with(mut self, memory: impl Into<AnyView<'a>>) -> Self {
        self.reached.push(memory.into());
        self
    }
}

impl<'a, A: Arg<'a>> Push<'a> for Declared<'a, A> {
    fn push_to(self, args: &mut Args<'a>) {
        self.arg.push_to(args);
        let argument = args.arguments.last_mut().expect("an `Arg` adds one argument");
        argument.is_declared = true;
        args.has_raw_addresses = true;
        args.operands.extend(self.reached.iter().map(AnyView::operand));
    }
}

impl<'a> Gather<'a> for Args<'a> {
    #[inline]
    fn gather<R>(mut self, launch: impl FnOnce(&mut Args<'a>) -> R) -> R {
        launch(&mut self)
    }
}

impl<'a> Gather<'a> for &mut Args<'a> {
    #[inline]
    fn gather<R>(self, launch: impl FnOnce(&mut Args<'a>) -> R) -> R {
        let result = launch(self);
        self.arguments.clear();
        self.large_values.clear();
        self.operands.clear();
        self.has_raw_addresses = false;
        result
    }
}

macro_rules! tuples {
    () => {
        impl<'a> Gather<'a> for () {
            fn gather<R>(self, launch: impl FnOnce(&mut Args<'a>) -> R) -> R {
                launch(&mut Args::new())
            }
        }
    };
    ($first:ident $($rest:ident)*) => {
        impl<'a, $first: Arg<'a>, $($rest: Arg<'a>),*> Gather<'a> for ($first, $($rest,)*) {
            #[inline(always)]
            #[allow(non_snake_case)]
            fn gather<R>(self, launch: impl FnOnce(&mut Args<'a>) -> R) -> R {
                let ($first, $($rest,)*) = self;
                let mut args = Args::new();
                launch(args.push($first)$(.push($rest))*)
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L M N O P);
