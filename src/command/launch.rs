//! A kernel launch that has passed its checks.

use twinlane_backend::RawFunction;

use crate::buffer::Element;
use crate::kernel::Kernel;

#[derive(Clone, Copy)]
pub(crate) struct KernelLaunch<'a> {
    pub kernel: &'a Kernel,
    /// The kernel's function, or its form for programmatic dependent launch.
    pub function: RawFunction,
    pub shape: LaunchShape,
    pub arguments: &'a [Argument],
    /// The values of the arguments that have more than eight bytes.
    pub large_values: &'a [u64],
    /// An argument may hold addresses that were not declared.
    pub is_barrier: bool,
    /// The program gave an address, and not a buffer. An address at one buffer's start may mean the end of another.
    pub has_raw_addresses: bool,
    /// The kernel may start before its parents in a graph end.
    pub overlaps: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct LaunchShape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Bytes of dynamic shared memory.
    pub shared_memory: u32,
}

/// How an argument was passed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Passing {
    Number,
    /// In a [`ByValue`](crate::ByValue).
    Bytes,
    /// As `None`, for a null pointer.
    Null,
    /// As memory to be read.
    Read,
    /// As memory to be written.
    Write,
}

impl Passing {
    #[inline(always)]
    pub fn is_memory(self) -> bool {
        matches!(self, Self::Read | Self::Write)
    }

    /// The bytes that the kernel receives, for a value or an element of `element_size`.
    #[inline(always)]
    pub fn size(self, element_size: u32) -> u32 {
        if matches!(self, Self::Number | Self::Bytes) { element_size } else { size_of::<u64>() as u32 }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Argument {
    pub passing: Passing,
    /// All memory that the kernel reaches through the argument is among the operands.
    pub is_declared: bool,
    /// The type of the value, or of the memory's elements.
    pub element: Element,
    /// For memory, its position among the operands. For a value of up to eight bytes, the value. For a larger value,
    /// its position in [`KernelLaunch::large_values`].
    pub word: u64,
}

impl Argument {
    /// The bytes that the kernel receives.
    #[inline(always)]
    pub fn size(&self) -> u32 {
        self.passing.size(self.element.size)
    }
}
