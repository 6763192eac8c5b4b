//! Launches that are stored with their addresses, to be compared and issued later.

use std::ffi::c_void;
use std::ops::Range;

use smallvec::SmallVec;
use twinlane_backend::{Access as Extent, Launch, RawFunction};

use super::{KernelLaunch, LaunchShape};
use crate::track::RangeAccess;

const WORD_BYTES: usize = size_of::<u64>();

#[derive(Clone, Copy, Default)]
struct StoredLaunch {
    shape: LaunchShape,
    /// Indices into the list's arrays of the same names.
    sizes: Indices,
    words: Indices,
    extents: Indices,
}

/// A range that takes 8 bytes.
#[derive(Clone, Copy, Default)]
struct Indices {
    start: u32,
    end: u32,
}

impl Indices {
    #[inline(always)]
    fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    /// The indices that follow these, in an array of `len` entries.
    #[inline(always)]
    fn next(self, len: usize) -> Self {
        Self { start: self.end, end: len.try_into().expect("a list has fewer than 2^32 arguments") }
    }
}

/// The parameters of some launches, in a few flat arrays. The list keeps no memory or module alive.
#[derive(Clone, Default)]
pub(crate) struct LaunchList {
    launches: Vec<StoredLaunch>,
    /// The size of each argument.
    sizes: Vec<u32>,
    /// The value of each argument, padded to whole words.
    words: Vec<u64>,
    /// The memory that each launch reads and writes, from [`push_extents`].
    extents: Vec<Extent>,
}

impl LaunchList {
    /// An empty list, with room for as much as `other` holds.
    pub fn with_capacity_of(other: &Self) -> Self {
        Self {
            launches: Vec::with_capacity(other.launches.len()),
            sizes: Vec::with_capacity(other.sizes.len()),
            words: Vec::with_capacity(other.words.len()),
            extents: Vec::with_capacity(other.extents.len()),
        }
    }

    pub fn clear(&mut self) {
        self.launches.clear();
        self.sizes.clear();
        self.words.clear();
        self.extents.clear();
    }

    /// Call before a list that another core has read is cleared and filled again.
    ///
    /// The first write to each cache line waits for that core. In one pass those waits overlap, and in each push they would not.
    pub fn overwrite(&mut self) {
        self.launches.fill(StoredLaunch::default());
        self.sizes.fill(0);
        self.words.fill(0);
        self.extents.fill(Extent { address: 0, bytes: 0, write: false });
    }

    /// Makes the list equal to `other`, in the memory that the list already has.
    pub fn copy_from(&mut self, other: &Self) {
        self.launches.clone_from(&other.launches);
        self.sizes.clone_from(&other.sizes);
        self.words.clone_from(&other.words);
        self.extents.clone_from(&other.extents);
    }

    /// Adds a launch. `operands` are those of its command, whose last is the module.
    #[inline]
    pub fn push(&mut self, launch: &KernelLaunch<'_>, operands: &[RangeAccess<'_>]) {
        self.sizes.extend(launch.arguments.iter().map(|argument| argument.size()));
        for argument in launch.arguments {
            if argument.passing.is_memory() {
                self.words.push(operands[argument.word as usize].range.start);
            } else if argument.element.size as usize > WORD_BYTES {
                let words = (argument.element.size as usize).div_ceil(WORD_BYTES);
                self.words.extend_from_slice(&launch.large_values[argument.word as usize..][..words]);
            } else {
                self.words.push(argument.word);
            }
        }
        self.end_launch(launch.shape, &operands[..operands.len() - 1]);
    }

    /// Adds a launch whose arguments are given as bytes.
    pub fn push_bytes(&mut self, shape: LaunchShape, arguments: &[&[u8]], memory: &[RangeAccess<'_>]) {
        for argument in arguments {
            let start = self.words.len();
            self.sizes.push(argument.len() as u32);
            self.words.resize(start + words_of(argument.len()), 0);
            bytemuck::cast_slice_mut(&mut self.words[start..])[..argument.len()].copy_from_slice(argument);
        }
        self.end_launch(shape, memory);
    }

    #[inline]
    fn end_launch(&mut self, shape: LaunchShape, memory: &[RangeAccess<'_>]) {
        push_extents(memory, |extent| self.extents.push(extent));
        let previous = self.launches.last().copied().unwrap_or_default();
        self.launches.push(StoredLaunch {
            shape,
            sizes: previous.sizes.next(self.sizes.len()),
            words: previous.words.next(self.words.len()),
            extents: previous.extents.next(self.extents.len()),
        });
    }

    pub fn shape(&self, index: usize) -> &LaunchShape {
        &self.launches[index].shape
    }

    /// The memory that one launch reads and writes.
    #[inline]
    pub fn extents(&self, index: usize) -> &[Extent] {
        &self.extents[self.launches[index].extents.range()]
    }

    /// The memory that the launches before `index` read and write.
    pub fn extents_before(&self, index: usize) -> &[Extent] {
        &self.extents[..self.launches[index].extents.start as usize]
    }

    #[inline]
    fn words(&self, index: usize) -> &[u64] {
        &self.words[self.launches[index].words.range()]
    }

    /// Whether the launches at `index` of both lists have the same shape and the same values of their arguments.
    #[inline]
    pub fn has_parameters_of(&self, other: &Self, index: usize) -> bool {
        self.shape(index) == other.shape(index) && self.words(index) == other.words(index)
    }

    /// The words of each argument of one launch.
    #[inline]
    pub fn arguments(&self, index: usize) -> impl Iterator<Item = &[u64]> {
        let mut rest = self.words(index);
        self.sizes[self.launches[index].sizes.range()].iter().map(move |&size| {
            let argument;
            (argument, rest) = rest.split_at(words_of(size as usize));
            argument
        })
    }

    /// Appends a pointer to each argument of one launch.
    #[inline]
    pub fn push_values(&self, index: usize, values: &mut impl Extend<*const c_void>) {
        values.extend(self.arguments(index).map(|words| words.as_ptr().cast()));
    }

    /// One launch as a backend takes it. `values` came from [`push_values`](Self::push_values).
    #[inline]
    pub fn raw<'a>(&'a self, index: usize, function: RawFunction, values: &'a [*const c_void]) -> Launch<'a> {
        let StoredLaunch { shape, sizes, .. } = &self.launches[index];
        Launch {
            function,
            grid: shape.grid,
            block: shape.block,
            shared_memory: shape.shared_memory,
            values,
            sizes: &self.sizes[sizes.range()],
            accesses: self.extents(index),
            overlap: false,
        }
    }

    /// Calls `use_launch` with one launch as a backend takes it.
    #[inline]
    pub fn with_raw<R>(
        &self,
        index: usize,
        function: RawFunction,
        use_launch: impl FnOnce(Launch<'_>) -> R,
    ) -> R {
        let mut values = SmallVec::<[_; 16]>::new();
        self.push_values(index, &mut values);
        use_launch(self.raw(index, function, &values))
    }
}

/// Gives `push` the memory of a launch as a backend takes it. Empty operands are left out.
#[inline]
pub(super) fn push_extents(memory: &[RangeAccess<'_>], mut push: impl FnMut(Extent)) {
    let extent_of = |RangeAccess { range, access, .. }: &RangeAccess<'_>| Extent {
        address: range.start,
        bytes: (range.end - range.start) as usize,
        write: access.writes(),
    };
    let mut has_unordered = false;
    for operand in memory.iter().filter(|operand| !operand.range.is_empty()) {
        if operand.access.is_unordered() {
            has_unordered = true;
        } else {
            push(extent_of(operand));
        }
    }
    if has_unordered {
        push(Extent::BEFORE_UNORDERED);
        for operand in
            memory.iter().filter(|operand| !operand.range.is_empty() && operand.access.is_unordered())
        {
            push(extent_of(operand));
        }
    }
}

/// The words that hold an argument. An argument of no bytes has one too.
#[inline]
fn words_of(bytes: usize) -> usize {
    bytes.div_ceil(WORD_BYTES).max(1)
}
