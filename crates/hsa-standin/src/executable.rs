//! Loaded code objects, their symbols, and the running of their kernels.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;

use crate::abi::{self, Attribute, InfoOut, Out, Status, write_out};
use crate::code_object::{self, CodeObject};
use crate::image::Image;
use crate::machine::{Agent, EXECUTED};
use crate::packet::Dispatch;
use crate::sim_build::{self, SimBuild};
use crate::{blit, interpreted};

/// What an `hsa_executable_t` points at. HIP loads one code object into each executable.
#[derive(Default)]
struct Executable {
    symbols: BTreeMap<String, Symbol>,
    /// The image and the simulator's build keep the symbols' addresses valid.
    _image: Option<Arc<Image>>,
    _sim_build: Option<SimBuild>,
}

/// What an `hsa_executable_symbol_t` points at.
struct Symbol {
    address: usize,
    bytes: usize,
    is_kernel: bool,
    uses_dynamic_stack: bool,
}

struct Kernel {
    metadata: code_object::Kernel,
    /// An error is reported only if the kernel is dispatched, since libraries load many kernels that they never run.
    body: Result<Body>,
}

enum Body {
    Interpreted(interpreted::Kernel),
    Simulated(sim_build::SimKernel),
    /// One of HIP's own kernels, whose work the host does.
    Blit,
}

/// The kernels of all executables, by the address of their descriptors.
static KERNELS: Mutex<BTreeMap<usize, Arc<Kernel>>> = Mutex::new(BTreeMap::new());

impl Executable {
    fn load(file: &[u8]) -> Result<Self> {
        let CodeObject { image, relocations, symbols, functions, kernels, attachment } =
            CodeObject::parse(file)?;
        interpreted::check_if_asked(&image, &functions)?;
        let image = Arc::new(Image::load(image, &relocations)?);
        let sim_build = SimBuild::build(file, attachment.filter(|_| EXECUTED.is_none()));
        let base = image.range().start as usize;
        let place = |symbol: code_object::Symbol| {
            let variable =
                sim_build.as_ref().ok().and_then(|sim_build| sim_build.module.global(&symbol.name));
            let address = variable.map_or(base + symbol.offset, |(address, _)| address as usize);
            (
                symbol.name,
                Symbol { address, bytes: symbol.bytes, is_kernel: false, uses_dynamic_stack: false },
            )
        };
        let mut symbols: BTreeMap<_, _> = symbols.into_iter().map(place).collect();
        for metadata in kernels {
            let descriptor = symbols.get_mut(&metadata.descriptor).context("a kernel has no descriptor")?;
            descriptor.is_kernel = true;
            descriptor.uses_dynamic_stack = metadata.uses_dynamic_stack;
            let body = match (*EXECUTED, &sim_build) {
                _ if blit::replaces(&metadata.name) => Ok(Body::Blit),
                (Some(processor), _) => {
                    interpreted::Kernel::new(processor, &image, descriptor.address).map(Body::Interpreted)
                }
                (None, Ok(sim_build)) => sim_build.kernel(&metadata).map(Body::Simulated),
                (None, Err(error)) => Err(anyhow!("{error:#}")),
            };
            KERNELS.lock().insert(descriptor.address, Arc::new(Kernel { metadata, body }));
        }
        Ok(Self { symbols, _image: Some(image), _sim_build: sim_build.ok() })
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        let mut kernels = KERNELS.lock();
        for symbol in self.symbols.values().filter(|symbol| symbol.is_kernel) {
            kernels.remove(&symbol.address);
        }
    }
}

/// Runs a kernel to its end.
///
/// # Safety
/// The packet's arguments match the kernel's parameters, and the kernel stays inside the memory that they name.
pub unsafe fn dispatch(packet: &Dispatch, is_cooperative: bool) -> Result<()> {
    let kernel = KERNELS.lock().get(&(packet.kernel as usize)).cloned();
    let kernel = kernel.context("a kernel was dispatched after its module was unloaded")?;
    // SAFETY: the caller keeps this function's contract.
    unsafe { kernel.run(packet, is_cooperative) }
        .with_context(|| format!("dispatch of `{}`", kernel.metadata.name))
}

impl Kernel {
    unsafe fn run(&self, packet: &Dispatch, is_cooperative: bool) -> Result<()> {
        let metadata = &self.metadata;
        // SAFETY: as for `dispatch`.
        unsafe {
            match self.body.as_ref().map_err(|error| anyhow!("{error:#}"))? {
                Body::Interpreted(kernel) => kernel.run(packet),
                Body::Simulated(kernel) => kernel.run(metadata, packet, is_cooperative),
                Body::Blit => blit::run(&metadata.name, &Vec::from_iter(metadata.argument_addresses(packet))),
            }
        }
    }
}

/// What an `hsa_code_object_reader_t` points at.
struct Reader<'a>(&'a [u8]);

#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_code_object_reader_create_from_memory(
    file: *const u8,
    bytes: usize,
    out: Out<'_, Box<Reader<'_>>>,
) -> Status {
    // SAFETY: the caller keeps the file's bytes alive for as long as the reader.
    write_out(out, Box::new(Reader(unsafe { abi::array(file, bytes) })))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_code_object_reader_destroy(_: Box<Reader<'_>>) -> Status {
    Status::SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_executable_create_alt(
    _profile: u32,
    _rounding: u32,
    _options: *const c_char,
    out: Out<'_, Box<Executable>>,
) -> Status {
    write_out(out, Box::default())
}

#[unsafe(no_mangle)]
extern "C" fn hsa_executable_destroy(_: Box<Executable>) -> Status {
    Status::SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_executable_load_agent_code_object(
    executable: &mut Executable,
    _: &Agent,
    reader: &Reader<'_>,
    _options: *const c_char,
    _loaded: *mut c_void,
) -> Status {
    match Executable::load(reader.0) {
        Ok(loaded) => {
            *executable = loaded;
            Status::SUCCESS
        }
        Err(error) => {
            log_error!("cannot load a code object: {error:#}");
            Status::INVALID_CODE_OBJECT
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_executable_get_symbol_by_name<'a>(
    executable: &'a Executable,
    name: *const c_char,
    _agent: *const &Agent,
    out: Out<'_, &'a Symbol>,
) -> Status {
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    match executable.symbols.get(&*name) {
        Some(symbol) => write_out(out, symbol),
        None => Status::INVALID_SYMBOL_NAME,
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_executable_symbol_get_info(symbol: &Symbol, attribute: u32, out: InfoOut) -> Status {
    const TYPE: u32 = 0;
    const VARIABLE_SIZE: u32 = 9;
    const DYNAMIC_CALL_STACK: u32 = 15;
    const VARIABLE_ADDRESS: u32 = 21;
    const KERNEL_OBJECT: u32 = 22;

    let value = match attribute {
        TYPE => Some(Attribute::of(u32::from(symbol.is_kernel))),
        VARIABLE_SIZE => Some(Attribute::of(symbol.bytes as u32)),
        DYNAMIC_CALL_STACK => Some(Attribute::of(symbol.uses_dynamic_stack)),
        VARIABLE_ADDRESS | KERNEL_OBJECT => Some(Attribute::of(symbol.address)),
        _ => None,
    };
    out.write("symbol", attribute, value)
}
