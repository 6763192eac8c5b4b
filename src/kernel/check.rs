//! The check of a launch's arguments against its kernel's parameters.

use twinlane_backend::{Error, Result, bail, error};
use twinlane_compile::{ParameterKind as Declaration, Scalar, Type};

use super::Kernel;
use super::args::Args;
use super::parameter::{Parameter, Verdict, is_opaque_struct};
use crate::command::{Argument, Passing};

/// Checks the arguments, and says whether the kernel may reach memory that they do not declare.
#[inline(always)]
pub(super) fn check_arguments(kernel: &Kernel, args: &Args<'_>) -> Result<bool> {
    let arguments = &args.arguments[..];
    let Some(parameters) = kernel.parameters() else { return check_without_signature(kernel, arguments) };
    if parameters.len() != arguments.len() {
        return Err(wrong_count(kernel, parameters.len(), arguments.len()));
    }
    let mut reaches_undeclared = false;
    for (index, (parameter, argument)) in parameters.iter().zip(arguments).enumerate() {
        if parameter.look_up(argument) != Verdict::Accepted {
            reaches_undeclared |= check_further(kernel, index, parameter, args)?;
        }
    }
    Ok(reaches_undeclared)
}

/// Checks an argument that is not accepted for its type alone, and says whether it may reach undeclared memory.
#[inline(never)]
fn check_further(kernel: &Kernel, index: usize, parameter: &Parameter, args: &Args<'_>) -> Result<bool> {
    let argument = &args.arguments[index];
    let reaches_undeclared = match parameter.verdict_on(argument) {
        Verdict::Accepted | Verdict::NeedsAlignment => false,
        Verdict::MayHoldAddresses => !argument.is_declared,
        Verdict::RawAddress if argument.is_declared => false,
        verdict => return Err(wrong_argument(kernel, index, parameter, argument, verdict)),
    };
    if argument.passing.is_memory() {
        let region = &args.operands[argument.word as usize].region;
        if region.start() & parameter.alignment_mask != 0 && region.bytes > 0 {
            return Err(misaligned(kernel, index, parameter, region.offset));
        }
    }
    Ok(reaches_undeclared)
}

/// For a kernel of a foreign binary whose parameters the driver does not tell.
fn check_without_signature(kernel: &Kernel, arguments: &[Argument]) -> Result<bool> {
    let bytes: usize = arguments.iter().map(|argument| argument.size() as usize).sum();
    let max_bytes = kernel.device().0.capabilities.max_argument_bytes;
    if bytes > max_bytes {
        bail!(
            Signature,
            "kernel `{}` was passed {bytes} bytes of arguments, and can take {max_bytes}",
            kernel.name()
        );
    }
    Ok(kernel.first_undeclared(arguments).is_some())
}

impl Kernel {
    /// The position of the first of some checked arguments through which the kernel may reach undeclared memory.
    pub(crate) fn first_undeclared(&self, arguments: &[Argument]) -> Option<usize> {
        arguments.iter().enumerate().position(|(index, argument)| {
            let may_hold_addresses = match self.parameters() {
                Some(parameters) => parameters[index].verdict_on(argument) == Verdict::MayHoldAddresses,
                None => is_opaque_struct(argument.passing, argument.size()),
            };
            may_hold_addresses && !argument.is_declared
        })
    }
}

#[cold]
fn wrong_count(kernel: &Kernel, wanted: usize, given: usize) -> Error {
    error!(Signature, "kernel `{kernel}` takes {wanted} arguments, but was passed {given}")
}

#[cold]
fn misaligned(kernel: &Kernel, index: usize, parameter: &Parameter, offset: u64) -> Error {
    error!(
        Signature,
        "kernel `{}` needs argument {index} (`{parameter}`) aligned to {} bytes, but its view starts at byte {offset}",
        kernel.name(),
        parameter.alignment_mask + 1
    )
}

#[cold]
fn wrong_argument(
    kernel: &Kernel,
    index: usize,
    parameter: &Parameter,
    argument: &Argument,
    verdict: Verdict,
) -> Error {
    let name = kernel.name();
    let given = describe(argument);
    if verdict == Verdict::NeedsMut {
        return error!(
            Signature,
            "kernel `{name}` writes argument {index} (`{parameter}`), but it was passed as `{given}`; pass `&mut`"
        );
    }
    let advice = match parameter.declared.kind {
        Declaration::Value(Type::Scalar(scalar)) => format!("pass `{}`", rust_name(scalar)),
        Declaration::Value(_) => format!("pass a `ByValue` of {} bytes", parameter.size()),
        Declaration::Unknown => format!("it has {} bytes, not {}", parameter.size(), argument.size()),
        Declaration::Pointer { to, .. } => match to {
            Type::Scalar(Scalar::Bool) => "pass a buffer of `u8`".into(),
            Type::Scalar(scalar) | Type::Vector(scalar, _) => {
                format!("pass a buffer of `{}`, or `cast` a view", rust_name(scalar))
            }
            Type::Pointer => "pass a buffer of `u64` addresses".into(),
            Type::Struct { size, .. } => format!("pass a buffer whose elements have {size} bytes"),
            Type::Void => "pass a buffer".into(),
        },
    };
    error!(
        Signature,
        "kernel `{name}` takes `{parameter}` as argument {index}, but it was passed `{given}`; {advice}"
    )
}

fn rust_name(scalar: Scalar) -> String {
    if scalar == Scalar::Char { "u8".into() } else { format!("{scalar:?}").to_lowercase() }
}

/// An argument's type as the program wrote it.
fn describe(argument: &Argument) -> String {
    let name = (argument.element.name)();
    let name = name.strip_prefix("half::").and_then(|path| path.rsplit("::").next()).unwrap_or(name);
    match argument.passing {
        Passing::Number => name.into(),
        Passing::Bytes => format!("ByValue<{name}>"),
        Passing::Write => format!("&mut Buffer<{name}>"),
        Passing::Read => format!("&Buffer<{name}>"),
        Passing::Null => "None".into(),
    }
}
