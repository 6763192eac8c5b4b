//! Loads an image with `dlopen`, and finds its kernels and variables.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;
use std::slice;
use std::sync::Arc;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use twinlane_backend::{Address, Result, error};

use super::abi::{Bind, Descriptor, Run};
use super::check::CheckedImage;
use super::image;
use super::symbols::{Kind, Symbols};

const MAX_THREADS: u32 = 1024;

pub(super) struct LoadedImage {
    pub bind: Bind,
    /// The `__shared__` variables outside any kernel's body, as offsets from `threadIdx`.
    pub common_shared: Vec<Range<isize>>,
    /// Sorted by name.
    pub entries: Vec<KernelEntry>,
    /// The address and the size of each variable, by symbol.
    pub globals: HashMap<String, (Address, usize)>,
    pub constant_bytes: usize,
    /// `None` for a plain build.
    pub checked: Option<Arc<CheckedImage>>,
    _library: Library,
}

pub(super) struct KernelEntry {
    pub name: String,
    pub function: usize,
    pub run: Run,
    pub sizes: Vec<usize>,
    pub alignments: Vec<usize>,
    pub max_threads: u32,
    pub lanes: u32,
    /// The `__shared__` variables in the kernel's body, as offsets from `threadIdx`.
    pub shared: Vec<Range<isize>>,
}

fn open(elf: &[u8]) -> Result<Library> {
    let failed = |why: io::Error| error!(Io, "the simulator could not hold a module in memory: {why}");
    // SAFETY: the name ends in a NUL.
    let descriptor = unsafe { libc::memfd_create(c"twinlane-module".as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor < 0 {
        return Err(failed(io::Error::last_os_error()));
    }
    // SAFETY: the descriptor is open, and nothing else owns it.
    let mut file = unsafe { File::from_raw_fd(descriptor) };
    file.write_all(elf).map_err(failed)?;
    // `dlopen` returns an already loaded library if the path is the same, and file descriptors are reused. So each load
    // gets a unique path, by writing the file's inode number in binary with the redundant steps `/` and `./`.
    // A counter would not be unique in a process that has two copies of this crate.
    let inode = file.metadata().map_err(failed)?.ino();
    let steps = format!("{inode:b}").replace('0', "/").replace('1', "./");
    let path = format!("/proc/self/fd/{steps}{}", file.as_raw_fd());
    // SAFETY: the trailer shows that this is a complete image from our compiler, which exports nothing that could
    // clash with the process's symbols.
    unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map_err(|why| {
        let cause = std::error::Error::source(&why).map_or_else(|| why.to_string(), ToString::to_string);
        error!(
            InvalidBinary,
            "the system could not load the simulator's binary: {cause}; compile it again here"
        )
    })
}

impl LoadedImage {
    pub fn from_image(image: &[u8]) -> Result<Self> {
        let elf = image::check_trailer(image)?;
        let library = open(elf)?;
        let loaded = Symbols::read(elf).and_then(|symbols| Self::new(library, elf, &symbols));
        loaded.ok_or_else(|| error!(InvalidBinary, "the binary lacks its symbols; compile it again"))
    }

    fn new(library: Library, elf: &[u8], symbols: &Symbols<'_>) -> Option<Self> {
        // SAFETY: `core.h` defines this function with this type.
        let bind = *unsafe { library.get::<Bind>("__twinlane_bind") }.ok()?;
        let base = bind as usize - symbols.get("__twinlane_bind")?.offset;
        let origin = symbols.get("_ZL9threadIdx")?.offset as isize;
        let mut shared = Vec::new();
        for symbol in symbols.all.iter().filter(|symbol| symbols.is_static_shared(symbol)) {
            let start = symbol.offset as isize - origin;
            shared.push((symbol.name, start..start + symbol.size as isize));
        }

        let mut entries = Vec::new();
        for kernel in symbols.kernels() {
            // SAFETY: the symbol is a `Descriptor` in the loaded library.
            let descriptor = unsafe { &*((base + kernel.descriptor.offset) as *const Descriptor) };
            // SAFETY: a descriptor's layout has a row for each parameter.
            let layout = unsafe { slice::from_raw_parts(descriptor.layout, descriptor.parameters as usize) };
            let own = shared.extract_if(.., |(name, _)| name.starts_with(kernel.scope));
            entries.push(KernelEntry {
                name: kernel.function.name.to_owned(),
                function: base + kernel.function.offset,
                run: descriptor.run,
                sizes: layout.iter().map(|&[size, _]| size as usize).collect(),
                alignments: layout.iter().map(|&[_, alignment]| alignment as usize).collect(),
                max_threads: match descriptor.max_threads {
                    0 => MAX_THREADS,
                    bound => bound.min(MAX_THREADS),
                },
                lanes: descriptor.lanes,
                shared: own.map(|(_, range)| range).collect(),
            });
        }
        let globals = (symbols.all.iter())
            .filter(|symbol| {
                matches!(symbol.kind, Kind::Variable | Kind::Constant) && symbol.is_user_defined()
            })
            .map(|symbol| (symbol.name.to_owned(), ((base + symbol.offset) as Address, symbol.size)))
            .collect();
        let common_shared = shared.into_iter().map(|(_, range)| range).collect();
        let constants = symbols.all.iter().filter(|symbol| symbol.kind == Kind::Constant);
        let constant_bytes = constants.map(|symbol| symbol.size).sum();
        let checked = CheckedImage::new(elf, symbols, base, origin).map(Arc::new);
        Some(Self { bind, common_shared, entries, globals, constant_bytes, checked, _library: library })
    }
}
