//! What a tree's functions take and give.

use std::any::type_name;
use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use twinlane_backend::{Result, bail};

use crate::buffer::{AnyView, Buffer, Element, View, ViewMut};
use crate::memory::{Region, Resource};

/// One input of a call: written if given by `&mut`, and otherwise only read.
#[derive(Debug)]
pub struct Input<'a> {
    pub(super) view: AnyView<'a>,
    pub(super) is_fixed: bool,
}

impl<'a> Input<'a> {
    /// An input that may be anywhere from call to call. An output of the tree is used where it is. Any other
    /// memory is copied in, and copied back if it is written.
    pub fn new(memory: impl Into<AnyView<'a>>) -> Self {
        Self { view: memory.into(), is_fixed: false }
    }

    /// An input that stays where it is, such as weights or a KV cache. The input is never copied, and passing
    /// another buffer makes another recording. Once the buffer is dropped, its recordings are removed at the tree's
    /// next recording, or when memory runs short.
    pub fn fixed(memory: impl Into<AnyView<'a>>) -> Self {
        Self { view: memory.into(), is_fixed: true }
    }
}

/// Fails if a written input overlaps another input, unless both are fixed. A warm-up would see the write through the
/// other input, but a replay that copies either input would not.
#[inline]
pub(super) fn check_no_overlap(inputs: &[Input<'_>]) -> Result<()> {
    for (index, written) in inputs.iter().enumerate().filter(|(_, input)| input.view.is_writable()) {
        for (other_index, other) in inputs.iter().enumerate() {
            let both_fixed = written.is_fixed && other.is_fixed;
            if other_index != index && !both_fixed && written.view.region.overlaps(other.view.region) {
                bail!(
                    InvalidArgument,
                    "inputs {index} and {other_index} overlap and the first is written, so a copy of either would go \
                     out of date; pass that memory once, or both with `Input::fixed`"
                );
            }
        }
    }
    Ok(())
}

/// The inputs of a call, as its function sees them.
pub struct Inputs<'a> {
    views: Vec<InputView<'a>>,
}

struct InputView<'a> {
    view: AnyView<'a>,
    /// Set once `get_mut` has returned the view.
    is_taken: Cell<bool>,
}

impl<'a> Inputs<'a> {
    pub(super) fn new(views: impl Iterator<Item = AnyView<'a>>) -> Self {
        Self { views: views.map(|view| InputView { view, is_taken: Cell::new(false) }).collect() }
    }

    /// The number of inputs.
    pub fn len(&self) -> usize {
        self.views.len()
    }

    /// Whether there are no inputs.
    pub fn is_empty(&self) -> bool {
        self.views.is_empty()
    }

    fn region<T: Pod>(&self, index: usize, writable: bool) -> Result<Region<'a>> {
        let Some(InputView { view, is_taken }) = self.views.get(index) else {
            bail!(InvalidArgument, "the function asked for input {index}, but the call has {}", self.len());
        };
        if !view.element.is_compatible(&Element::of::<T>()) || !view.region.is_aligned(align_of::<T>()) {
            bail!(
                InvalidArgument,
                "the function asked for input {index} as `{}`, but it holds `{}`",
                type_name::<T>(),
                (view.element.name)()
            );
        }
        match (view.is_writable(), writable) {
            (false, true) => bail!(
                InvalidArgument,
                "the function writes input {index}, but it was passed by `&`; pass `&mut`"
            ),
            (true, false) => bail!(
                InvalidArgument,
                "input {index} was passed by `&mut`, so the function takes it with `get_mut`"
            ),
            _ if is_taken.replace(writable) => {
                bail!(InvalidArgument, "input {index} was already taken with `get_mut`; keep that view")
            }
            _ => Ok(view.region),
        }
    }

    /// An input that was passed by `&`.
    pub fn get<T: Pod>(&self, index: usize) -> Result<View<'a, T>> {
        self.region::<T>(index, false).map(View::new)
    }

    /// An input that was passed by `&mut`. Each such input can be taken once.
    pub fn get_mut<T: Pod>(&self, index: usize) -> Result<ViewMut<'a, T>> {
        self.region::<T>(index, true).map(ViewMut::new)
    }
}

impl fmt::Debug for Inputs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.views.iter().map(|input| &input.view)).finish()
    }
}

/// A buffer without its type.
pub(crate) struct UntypedBuffer {
    pub(super) memory: Arc<Resource>,
    pub(super) offset: u64,
    pub(super) bytes: usize,
}

impl UntypedBuffer {
    pub(super) fn of(region: Region<'_>) -> Self {
        Self { memory: region.memory.clone(), offset: region.offset, bytes: region.bytes }
    }

    pub(super) fn region(&self) -> Region<'_> {
        Region { memory: &self.memory, offset: self.offset, bytes: self.bytes }
    }
}

pub(crate) trait Flatten: Sized {
    /// Appends the value's buffers, and the length of each `Vec` in the value.
    fn flatten(self, buffers: &mut Vec<UntypedBuffer>, list_lengths: &mut Vec<usize>);
    /// The reverse of `flatten`.
    fn rebuild(
        buffers: &mut dyn Iterator<Item = UntypedBuffer>,
        list_lengths: &mut dyn Iterator<Item = usize>,
    ) -> Option<Self>;
}

/// What a tree's function can return: `()`, a [`Buffer`], or a `Vec` or a tuple (up to six) of these.
#[expect(private_bounds, reason = "it is sealed, and the items that it inherits are not API")]
pub trait Outputs: Flatten {}

impl<O: Flatten> Outputs for O {}

impl<T: Pod> Flatten for Buffer<T> {
    fn flatten(self, buffers: &mut Vec<UntypedBuffer>, _: &mut Vec<usize>) {
        buffers.push(UntypedBuffer {
            memory: self.memory.into_inner(),
            offset: self.offset,
            bytes: self.bytes,
        });
    }

    fn rebuild(
        buffers: &mut dyn Iterator<Item = UntypedBuffer>,
        _: &mut dyn Iterator<Item = usize>,
    ) -> Option<Self> {
        buffers.next().map(|buffer| Self::new(buffer.memory, buffer.offset, buffer.bytes))
    }
}

impl<O: Flatten> Flatten for Vec<O> {
    fn flatten(self, buffers: &mut Vec<UntypedBuffer>, list_lengths: &mut Vec<usize>) {
        list_lengths.push(self.len());
        for item in self {
            item.flatten(buffers, list_lengths);
        }
    }

    fn rebuild(
        buffers: &mut dyn Iterator<Item = UntypedBuffer>,
        list_lengths: &mut dyn Iterator<Item = usize>,
    ) -> Option<Self> {
        (0..list_lengths.next()?).map(|_| O::rebuild(buffers, list_lengths)).collect()
    }
}

macro_rules! tuples {
    ($(($($item:ident)*))+) => {$(
        #[allow(non_snake_case, unused_variables)]
        impl<$($item: Flatten),*> Flatten for ($($item,)*) {
            fn flatten(self, buffers: &mut Vec<UntypedBuffer>, list_lengths: &mut Vec<usize>) {
                let ($($item,)*) = self;
                $($item.flatten(buffers, list_lengths);)*
            }

            fn rebuild(buffers: &mut dyn Iterator<Item = UntypedBuffer>, list_lengths: &mut dyn Iterator<Item = usize>) -> Option<Self> {
                Some(($($item::rebuild(buffers, list_lengths)?,)*))
            }
        }
    )+};
}

tuples!(() (A) (A B) (A B C) (A B C D) (A B C D E) (A B C D E F));
