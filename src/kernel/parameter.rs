//! A kernel's parameters, and which arguments each accepts.

use std::fmt;

use twinlane_compile::{ParameterKind as Declaration, Scalar, Type};

use super::raw::RawKind;
use crate::command::{Argument, Passing};

/// The alignment, and so the least size, of anything that holds an address.
const POINTER_BYTES: u32 = 8;

const PASSINGS: [Passing; 5] =
    [Passing::Number, Passing::Bytes, Passing::Null, Passing::Read, Passing::Write];
const SCALARS: [Scalar; 14] = {
    use Scalar::*;
    [Bool, Char, I8, U8, I16, U16, I32, U32, I64, U64, F16, Bf16, F32, F64]
};

/// How a kernel takes one of its parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ParameterKind {
    /// A number, a vector type or a struct, by value.
    Value,
    /// A pointer or reference to `const`. The kernel only reads the memory, so `&` is enough.
    ConstPointer,
    /// Any other pointer or reference. The kernel may write the memory, which must be passed by `&mut`.
    MutPointer,
    /// The kernel is from PTX, a cubin or an AMD code object, which tell only a parameter's size.
    Unknown,
}

/// One of a kernel's [parameters](crate::Kernel::parameters). It displays as its C++ type, such as `const float*`.
pub struct Parameter {
    pub(super) declared: twinlane_compile::Parameter,
    /// The result of [`verdict`] for each way of passing each scalar type, made when the kernel is looked up. The last
    /// column is for all other types.
    verdicts: [[Verdict; SCALARS.len() + 1]; PASSINGS.len()],
    /// The bits that must be zero in the address of memory that is passed.
    pub(super) alignment_mask: u64,
    pub(super) raw_kind: RawKind,
}

/// Whether a parameter accepts an argument.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Accepted,
    /// Accepted if the memory is aligned for the parameter, which its element type does not ensure.
    NeedsAlignment,
    /// Like `NeedsAlignment`, and the argument or its memory may hold addresses of more memory.
    MayHoldAddresses,
    /// The argument is of a program's own type, which is known only by its size. So no table can hold the verdict.
    DependsOnSize,
    /// A `u64` for a pointer. Accepted only if the memory that it points at is declared.
    RawAddress,
    /// The kernel may write memory that was passed to be read.
    NeedsMut,
    WrongType,
}

impl Parameter {
    pub(super) fn new(declared: twinlane_compile::Parameter) -> Self {
        let mut verdicts = [[Verdict::DependsOnSize; SCALARS.len() + 1]; PASSINGS.len()];
        for passing in PASSINGS {
            for scalar in SCALARS {
                verdicts[passing as usize][scalar as usize] =
                    verdict(&declared, passing, Some(scalar), scalar.size());
            }
        }
        let alignment = match declared.kind {
            Declaration::Pointer { align, .. } => align.max(1),
            _ => 1,
        };
        Self {
            raw_kind: RawKind::of(&declared),
            declared,
            verdicts,
            alignment_mask: u64::from(alignment - 1),
        }
    }

    /// How the kernel takes the parameter.
    #[inline]
    pub fn kind(&self) -> ParameterKind {
        match self.declared.kind {
            Declaration::Value(_) => ParameterKind::Value,
            Declaration::Pointer { constant: true, .. } => ParameterKind::ConstPointer,
            Declaration::Pointer { constant: false, .. } => ParameterKind::MutPointer,
            Declaration::Unknown => ParameterKind::Unknown,
        }
    }

    /// The parameter's size in bytes. A pointer has 8.
    #[inline]
    pub fn size(&self) -> usize {
        self.declared.size as usize
    }

    #[inline(always)]
    pub(super) fn look_up(&self, argument: &Argument) -> Verdict {
        let column = argument.element.scalar.map_or(SCALARS.len(), |scalar| scalar as usize);
        self.verdicts[argument.passing as usize][column]
    }

    /// Like [`look_up`](Self::look_up), but never `DependsOnSize`.
    #[inline]
    pub(super) fn verdict_on(&self, argument: &Argument) -> Verdict {
        match self.look_up(argument) {
            Verdict::DependsOnSize => verdict(&self.declared, argument.passing, None, argument.element.size),
            verdict => verdict,
        }
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.declared.spelling)
    }
}

impl fmt::Debug for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Parameter({self})")
    }
}

/// The one rule for arguments. `scalar` and `size` describe the value, or the memory's elements.
#[inline(never)]
fn verdict(
    parameter: &twinlane_compile::Parameter,
    passing: Passing,
    scalar: Option<Scalar>,
    size: u32,
) -> Verdict {
    let accepted =
        |may_hold_addresses| if may_hold_addresses { Verdict::MayHoldAddresses } else { Verdict::Accepted };
    let has_size = passing.size(size) == parameter.size;
    match (parameter.kind, passing) {
        (Declaration::Pointer { to, constant, align }, Passing::Read | Passing::Write) => {
            if !element_fits(to, scalar, size) {
                Verdict::WrongType
            } else if !constant && passing == Passing::Read {
                Verdict::NeedsMut
            } else if may_hold_addresses(to) {
                Verdict::MayHoldAddresses
            } else if scalar.is_some() && align <= size {
                // A buffer or view of scalars is aligned to their size.
                Verdict::Accepted
            } else {
                Verdict::NeedsAlignment
            }
        }
        (Declaration::Pointer { .. }, Passing::Null) => Verdict::Accepted,
        (Declaration::Pointer { .. }, Passing::Number) if scalar == Some(Scalar::U64) => Verdict::RawAddress,
        (Declaration::Value(Type::Scalar(wanted)), Passing::Number | Passing::Bytes) => {
            let fits = scalar.map_or(has_size, |given| scalar_fits(wanted, given));
            if fits { Verdict::Accepted } else { Verdict::WrongType }
        }
        (Declaration::Value(wanted), Passing::Bytes) if has_size => accepted(may_hold_addresses(wanted)),
        (Declaration::Unknown, _) if has_size => accepted(is_opaque_struct(passing, size)),
        _ => Verdict::WrongType,
    }
}

/// Whether an argument for a parameter of unknown type is large enough to hold an address that the runtime cannot see.
pub(super) fn is_opaque_struct(passing: Passing, size: u32) -> bool {
    passing == Passing::Bytes && size >= POINTER_BYTES
}

fn scalar_fits(wanted: Scalar, given: Scalar) -> bool {
    wanted == given
        || matches!((wanted, given), (Scalar::Char, Scalar::I8 | Scalar::U8) | (Scalar::Bool, Scalar::U8))
}

fn element_fits(wanted: Type, scalar: Option<Scalar>, size: u32) -> bool {
    match (wanted, scalar) {
        (Type::Scalar(wanted) | Type::Vector(wanted, _), Some(given)) => scalar_fits(wanted, given),
        (Type::Void, _) => true,
        (Type::Scalar(wanted), None) => size == wanted.size(),
        (Type::Vector(wanted, count), None) => size == wanted.size() * count,
        (Type::Pointer, _) => size == POINTER_BYTES && matches!(scalar, None | Some(Scalar::U64)),
        // Bytes serve for packed records, such as quantized blocks.
        (Type::Struct { size: wanted, .. }, _) => size == wanted || scalar == Some(Scalar::U8),
    }
}

fn may_hold_addresses(kind: Type) -> bool {
    matches!(kind, Type::Pointer | Type::Struct { align: POINTER_BYTES.., .. })
}
