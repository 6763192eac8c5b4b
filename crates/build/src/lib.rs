//! Builds `.cu` files into a Rust program, from a build script, with a C++ compiler and no CUDA toolkit.
//!
//! The host side of each file becomes ordinary machine code that calls the crate `twinlane-cudart`. The device side is
//! embedded, and each kernel is compiled for the device that first launches it.
//!
//! ```no_run
//! // In build.rs:
//! twinlane_build::Build::new().file("src/softmax.cu").include("include").compile("kernels");
//! ```

#[doc(hidden)]
pub mod command;
#[doc(hidden)]
pub mod compat;
mod constructors;
mod embed;
mod headers;
mod rewrite;
mod symbols;
mod table;
mod toolchain;
mod unit;

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use twinlane::Result;
use twinlane_backend::{bail, error};

use self::toolchain::Toolchain;

/// The `__CUDA_ARCH__` that Twinlane claims on AMD and the simulator, unless told another.
const DEFAULT_CUDA_ARCH: u32 = 890;

/// A static library to be built from CUDA C++ files.
#[derive(Clone, Debug, Default)]
pub struct Build {
    files: Vec<PathBuf>,
    include_dirs: Vec<PathBuf>,
    defines: Vec<(String, String)>,
    host_flags: Vec<String>,
    fast_math: bool,
    targets: Vec<String>,
    /// Whether a file whose kernels do not compile for a target is only a warning. Such a file keeps its source.
    may_lack_binaries: bool,
}

impl Build {
    /// A library with no files.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a `.cu` file. A `.cpp`, `.cc` or `.cxx` file is host code that may call the runtime API, and a `.c` file is C.
    pub fn file(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.files.push(path.as_ref().into());
        self
    }

    /// Adds several files.
    pub fn files(&mut self, paths: impl IntoIterator<Item: AsRef<Path>>) -> &mut Self {
        for path in paths {
            self.file(path);
        }
        self
    }

    /// Adds a folder to search for included files.
    pub fn include(&mut self, dir: impl AsRef<Path>) -> &mut Self {
        self.include_dirs.push(dir.as_ref().into());
        self
    }

    /// Defines a macro for host and device code.
    pub fn define(&mut self, name: impl Into<String>, value: impl ToString) -> &mut Self {
        self.defines.push((name.into(), value.to_string()));
        self
    }

    /// Adds an argument for the C++ compiler that builds the host side.
    pub fn host_flag(&mut self, flag: impl Into<String>) -> &mut Self {
        self.host_flags.push(flag.into());
        self
    }

    /// Allows faster, less exact floating-point code in kernels.
    pub fn fast_math(&mut self, on: bool) -> &mut Self {
        self.fast_math = on;
        self
    }

    /// Sets the `__CUDA_ARCH__` of kernels on AMD and the simulator, such as 610. The default is 890.
    ///
    /// Launchers see the same compute capability in the device's properties.
    pub fn cuda_arch(&mut self, arch: u32) -> &mut Self {
        self.define("__CUDA_ARCH__", arch)
    }

    /// Compiles the kernels now for a target such as `sm_90`, `gfx942` or `sim`, which needs that target's compiler.
    /// The program then needs none on such a device.
    ///
    /// The variable `TWINLANE_PRECOMPILE` adds more targets, separated by commas.
    pub fn precompile(&mut self, target: impl Into<String>) -> &mut Self {
        self.targets.push(target.into());
        self
    }

    /// Builds the library `name`, and tells cargo to link it and when to build it again.
    /// A failure is printed, and ends the build script.
    pub fn compile(&self, name: &str) {
        if let Err(error) = self.try_compile(name) {
            eprintln!("error: {error}");
            std::process::exit(1);
        }
    }

    fn try_compile(&self, name: &str) -> Result<()> {
        let objects = self.compile_objects(name)?;
        let mut archive = cc::Build::new();
        archive.cpp(true).objects(objects);
        archive.try_compile(name).map_err(|cause| error!(Io, "cannot make the library `{name}`: {cause}"))
    }

    /// Compiles the files of the library `name`, and tells cargo the warnings and when to build again.
    fn compile_objects(&self, name: &str) -> Result<Vec<PathBuf>> {
        let Some(out_dir) = env::var_os("OUT_DIR") else {
            bail!(InvalidArgument, "OUT_DIR is not set; call `Build::compile` from a build script");
        };
        let system = env::var("CARGO_CFG_TARGET_OS").unwrap_or_default();
        let pointer_bits = env::var("CARGO_CFG_TARGET_POINTER_WIDTH").unwrap_or_default();
        if system != "linux" || pointer_bits != "64" {
            bail!(
                Unsupported,
                "host code builds only for 64-bit Linux, and not for {pointer_bits}-bit {system}"
            );
        }
        let mut build = self.clone();
        build.targets.extend(compat::targets_from_environment());

        let folder = Path::new(&out_dir).join(format!("twinlane-{name}"));
        let toolchain = Toolchain::for_build_script(&build, &folder)?;
        let objects = unit::compile_all(&build, &toolchain)?;
        let inputs: BTreeSet<_> = objects.iter().flat_map(|object| &object.inputs).collect();
        for input in inputs {
            println!("cargo:rerun-if-changed={}", input.display());
        }
        for line in objects.iter().flat_map(|object| object.warnings.lines()) {
            println!("cargo:warning={line}");
        }
        Ok(objects.into_iter().map(|object| object.path).collect())
    }

    /// The include folders, except for a CUDA toolkit's, whose headers would hide Twinlane's.
    fn user_dirs(&self) -> impl Iterator<Item = &PathBuf> {
        self.include_dirs.iter().filter(|dir| !dir.join("cuda_fp16.hpp").is_file())
    }

    /// The macros but for `__CUDA_ARCH__`, which host code never sees and NVIDIA's compiler defines.
    fn shared_defines(&self) -> impl Iterator<Item = &(String, String)> {
        self.defines.iter().filter(|(name, _)| name != "__CUDA_ARCH__")
    }

    fn claimed_arch(&self) -> Result<u32> {
        match self.defines.iter().rfind(|(name, _)| name == "__CUDA_ARCH__") {
            None => Ok(DEFAULT_CUDA_ARCH),
            Some((_, value)) => match value.parse::<u32>() {
                Ok(arch @ 100..10_000) if arch.is_multiple_of(10) => Ok(arch),
                _ => bail!(
                    InvalidArgument,
                    "`{value}` is no `__CUDA_ARCH__`; give 610 for compute capability 6.1"
                ),
            },
        }
    }
}
