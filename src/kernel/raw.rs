//! Launches whose arguments are plain bytes, as the vendors' APIs take them.

use std::ffi::c_void;
use std::sync::Arc;

use smallvec::SmallVec;
use twinlane_backend::{Error, Result, bail, error};
use twinlane_compile::{ParameterKind as Declaration, Scalar, Type};

use super::{Args, Declared, Grid, Kernel};
use crate::buffer::{AnyView, Element};
use crate::command::Passing;
use crate::device::Device;
use crate::memory::{Operand, Region, ResourceOffset};
use crate::stream::Stream;
use crate::track::Access;

const POINTER_BYTES: usize = 8;
/// No driver gives out addresses below 4 GiB, so smaller numbers are not looked up.
const MIN_ADDRESS: u64 = 1 << 32;

/// An argument whose type is taken from the kernel's parameter.
pub enum RawArgument<'a> {
    /// The value's bytes. Those beyond the parameter's size are ignored, as a driver ignores them.
    Bytes(&'a [u8]),
    /// Like `Bytes`, for a value of 8 bytes.
    Word(u64),
    /// The address of this memory, which then needs no look-up.
    Memory(AnyView<'a>),
}

impl RawArgument<'_> {
    /// Empty for memory.
    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Word(word) => bytemuck::bytes_of(word),
            Self::Memory(_) => &[],
        }
    }
}

/// What the bytes of a raw argument are to a parameter. It is worked out once, when the kernel is looked up.
#[derive(Clone, Copy)]
pub(super) enum RawKind {
    /// The address of memory with such elements, or null.
    Pointer(Element, Access),
    /// A device function's address, which is in no buffer.
    Function,
    Value {
        scalar: Option<Scalar>,
        may_hold_addresses: bool,
    },
}

impl RawKind {
    const UNKNOWN: Self = Self::Value { scalar: None, may_hold_addresses: true };

    pub fn of(parameter: &twinlane_compile::Parameter) -> Self {
        match parameter.kind {
            // Only the spelling tells a function's type from `void*`.
            Declaration::Pointer { to: Type::Void, .. } if parameter.spelling.ends_with(')') => {
                Self::Function
            }
            Declaration::Pointer { to, constant, .. } => {
                Self::Pointer(element_of(to), Access::of_argument(!constant))
            }
            Declaration::Value(Type::Scalar(scalar)) => Self::Value {
                scalar: Some(scalar),
                may_hold_addresses: matches!(scalar, Scalar::U64 | Scalar::I64),
            },
            Declaration::Value(Type::Struct { align: 8.., .. }) | Declaration::Unknown => Self::UNKNOWN,
            Declaration::Value(_) => Self::Value { scalar: None, may_hold_addresses: false },
        }
    }
}

impl Stream {
    /// Like [`launch`](Self::launch), with the address of each argument's value, as `cudaLaunchKernel` takes them.
    ///
    /// - A pointer stands for the memory from its address to the end of [its buffer](crate::Device::memory_at). The
    ///   kernel reads that memory if the parameter points at `const`, and else writes it.
    /// - A pointer may be null, just past a buffer's end, or to a function. Any other pointer to no buffer is an
    ///   [`ErrorKind::NotFound`](crate::ErrorKind::NotFound).
    /// - A struct or a 64-bit integer counts as writing each buffer whose address it holds.
    /// - A [peer](crate::Device::enable_peer_access)'s buffers are found like the device's own.
    /// - `reached` declares more memory, such as what a table of addresses leads to, or another device's pinned memory.
    ///
    /// ```
    /// # fn main() -> twinlane::Result<()> {
    /// # let gpu = twinlane::Device::open_default()?;
    /// # let stream = gpu.current_stream();
    /// let kernel = gpu.compile(r#"extern "C" __global__ void set(int* x, int to) { *x = to; }"#)?.kernel("set")?;
    /// let x = stream.zeros::<i32>(2)?;
    /// let second = x.address()? + 4;
    /// let to = 7i32;
    /// let arguments = [(&raw const second).cast(), (&raw const to).cast()];
    /// // SAFETY: the values have the parameters' types, and one thread writes one element.
    /// unsafe { stream.launch_raw(&kernel, twinlane::Grid::blocks(1, 1, 1).threads(1, 1, 1), &arguments, &[]) }?;
    /// assert_eq!(stream.download(&x)?, [0, 7]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Safety
    ///
    /// Each argument points at a value of its parameter's type. The kernel stays inside the memory described above,
    /// writes only what counts as written, and has no race of its own. No other thread queues a use of what the kernel
    /// writes meanwhile.
    pub unsafe fn launch_raw(
        &self,
        kernel: &Kernel,
        grid: Grid,
        arguments: &[*const c_void],
        reached: &[AnyView<'_>],
    ) -> Result<()> {
        let Some(parameters) = kernel.parameters() else {
            bail!(
                Signature,
                "the binary of kernel `{}` does not tell its parameters; use `launch`",
                kernel.name()
            );
        };
        if parameters.len() != arguments.len() {
            let wanted = parameters.len();
            bail!(
                Signature,
                "kernel `{kernel}` takes {wanted} arguments, but was passed {}",
                arguments.len()
            );
        }
        let mut values = SmallVec::<[RawArgument<'_>; 16]>::new();
        for (parameter, argument) in parameters.iter().zip(arguments) {
            // SAFETY: the caller's.
            values.push(RawArgument::Bytes(unsafe {
                std::slice::from_raw_parts(argument.cast(), parameter.size())
            }));
        }
        // SAFETY: the caller's.
        unsafe { launch_raw_arguments(self, kernel, grid, &values, reached, false) }
    }
}

/// Like [`Stream::launch_raw`]. Arguments beyond the kernel's last parameter are ignored, as a driver ignores them.
///
/// With `is_barrier`, a graph runs nothing beside the launch.
///
/// # Safety
///
/// As for [`Stream::launch_raw`].
pub unsafe fn launch_raw_arguments(
    stream: &Stream,
    kernel: &Kernel,
    grid: Grid,
    arguments: &[RawArgument<'_>],
    reached: &[AnyView<'_>],
    is_barrier: bool,
) -> Result<()> {
    let device = stream.device();
    device.driver().check_alive()?;
    let parameters = kernel.parameters();
    let arguments = &arguments[..parameters.map_or(usize::MAX, <[_]>::len).min(arguments.len())];
    let kind_and_size = |index: usize, argument: &RawArgument<'_>| match parameters {
        Some(parameters) => (parameters[index].raw_kind, parameters[index].size()),
        None => (RawKind::UNKNOWN, argument.bytes().len()),
    };

    // The operands borrow what is found, so all of it is found first.
    let mut pointed_at = SmallVec::<[ResourceOffset; 16]>::new();
    let mut in_values = SmallVec::<[ResourceOffset; 4]>::new();
    for (index, argument) in arguments.iter().enumerate() {
        if matches!(argument, RawArgument::Memory(_)) {
            continue;
        }
        let (kind, size) = kind_and_size(index, argument);
        let bytes = argument.bytes();
        let value = bytes.get(..size).ok_or_else(|| too_short(kernel, index, bytes.len()))?;
        let mut words = value.chunks_exact(POINTER_BYTES).map(bytemuck::pod_read_unaligned::<u64>);
        match kind {
            RawKind::Pointer(..) => {
                if let Some(address @ 1..) = words.next() {
                    let found = find_pointer(device, reached, address);
                    pointed_at.push(found.ok_or_else(|| no_buffer(kernel, index, address))?);
                }
            }
            RawKind::Value { may_hold_addresses: true, .. } => {
                for word in words.filter(|&word| word >= MIN_ADDRESS) {
                    in_values.extend(device.find_for_kernel(word));
                }
            }
            RawKind::Value { .. } | RawKind::Function => {}
        }
    }

    let mut args = Args::new();
    args.has_raw_addresses = !(pointed_at.is_empty() && in_values.is_empty() && reached.is_empty());
    let mut pointed_at = pointed_at.iter();
    for (index, argument) in arguments.iter().enumerate() {
        let (kind, size) = kind_and_size(index, argument);
        if let &RawArgument::Memory(AnyView { region, element, access }) = argument {
            let element = if let RawKind::Pointer(wanted, _) = kind { wanted } else { element };
            args.push(AnyView { region, element, access });
            continue;
        }
        let value = &argument.bytes()[..size];
        match kind {
            RawKind::Pointer(..) | RawKind::Function if value == [0; POINTER_BYTES] => {
                args.push(None::<AnyView<'_>>);
            }
            RawKind::Pointer(element, access) => {
                let region = pointed_at.next().expect("each pointer was found above").region();
                args.push(AnyView { region, element, access });
            }
            RawKind::Function => _ = args.push(Declared::new(bytemuck::pod_read_unaligned::<u64>(value))),
            RawKind::Value { scalar, .. } => args.push_raw(scalar, value),
        }
    }
    for found in &in_values {
        args.declare(found.region().operand(Access::ReadWrite));
    }
    for view in reached {
        args.declare(view.operand());
    }
    args.operands.push(kernel.module_operand());
    // SAFETY: the caller's.
    unsafe { stream.launch_gathered(kernel, &grid, &args, is_barrier) }
}

impl<'a> Args<'a> {
    #[inline(always)]
    fn push_raw(&mut self, scalar: Option<Scalar>, bytes: &[u8]) {
        let element = Element { scalar, size: bytes.len() as u32, name: || "bytes" };
        // A copy of a known size is one move, and any other is a call.
        match bytes.len() {
            4 => self.push_bytes(Passing::Bytes, element, &bytes[..4]),
            8 => self.push_bytes(Passing::Bytes, element, &bytes[..8]),
            _ => self.push_bytes(Passing::Bytes, element, bytes),
        }
    }

    /// Adds an operand that is no argument, unless an earlier operand covers it.
    fn declare(&mut self, new: Operand<'a>) {
        let end = |region: Region<'_>| region.offset + region.bytes as u64;
        let covers = |old: &Operand<'_>| {
            Arc::ptr_eq(old.region.memory, new.region.memory)
                && old.region.offset <= new.region.offset
                && end(new.region) <= end(old.region)
                && (old.access == Access::ReadWrite || old.access == new.access)
        };
        if !self.operands.iter().any(covers) {
            self.operands.push(new);
        }
    }
}

#[inline]
fn find_pointer(device: &Device, reached: &[AnyView<'_>], address: u64) -> Option<ResourceOffset> {
    let in_view = |view: &AnyView<'_>| {
        let start = address.checked_sub(view.region.start())?;
        let bytes_to_end = view.region.bytes.checked_sub(usize::try_from(start).ok()?)?;
        let resource = view.region.memory.clone();
        // A pool buffer's region does not count in addresses.
        resource.pool_buffer().is_none().then(|| ResourceOffset {
            resource,
            offset: view.region.offset + start,
            bytes_to_end,
        })
    };
    let past_the_end = || {
        let last = device.find_for_kernel(address - 1)?;
        Some(ResourceOffset { offset: last.offset + 1, bytes_to_end: 0, ..last })
    };
    device.find_for_kernel(address).or_else(|| reached.iter().find_map(in_view)).or_else(past_the_end)
}

/// An element type that a pointer to `pointee` accepts.
fn element_of(pointee: Type) -> Element {
    let scalar = match pointee {
        Type::Scalar(scalar) | Type::Vector(scalar, _) => scalar,
        Type::Pointer => Scalar::U64,
        Type::Void | Type::Struct { .. } => Scalar::U8,
    };
    Element { scalar: Some(scalar), size: scalar.size(), name: || "bytes" }
}

#[cold]
fn too_short(kernel: &Kernel, index: usize, bytes: usize) -> Error {
    error!(
        Signature,
        "kernel `{kernel}` was given only {bytes} bytes as argument {index}; pass a value of the parameter's type"
    )
}

#[cold]
fn no_buffer(kernel: &Kernel, index: usize, address: u64) -> Error {
    let parameter = &kernel.parameters().unwrap_or_default()[index];
    error!(
        NotFound,
        "kernel `{}` was given {address:#x} as argument {index} (`{parameter}`), which is in no buffer of {}; pass device \
         or pinned memory that is still allocated, or null",
        kernel.name(),
        kernel.device()
    )
}
