//! Code to load, and compiling it.

use std::borrow::Cow;
use std::ffi::CString;
use std::path::PathBuf;
use std::{fmt, fs};

use twinlane::ErrorKind;
use twinlane_compat_common::{Flags, ModuleText};

use super::result::NvrtcError;
use super::sys::nvrtcResult::{
    NVRTC_ERROR_COMPILATION, NVRTC_ERROR_INTERNAL_ERROR, NVRTC_ERROR_INVALID_OPTION,
};
use crate::driver::sys::CUresult::CUDA_ERROR_FILE_NOT_FOUND;
use crate::driver::{DriverError, OpenDevice};

/// What a machine with no GPU compiles for. Every NVRTC that Twinlane loads has this target.
const TARGET_WITHOUT_GPU: &str = "sm_75";

/// Code for [`CudaContext::load_module`](crate::driver::CudaContext::load_module).
#[derive(Clone, Debug)]
pub struct Ptx(Code);

#[derive(Clone, Debug)]
enum Code {
    Compiled(String),
    Text(String),
    File(PathBuf),
    Binary(Vec<u8>),
}

impl Ptx {
    /// The contents of a file, which is read when it is loaded.
    pub fn from_file<P: Into<PathBuf>>(path: P) -> Self {
        Self(Code::File(path.into()))
    }

    /// PTX, or the text that [`to_src`](Self::to_src) or `cudaforge` wrote in its place.
    pub fn from_src<S: Into<String>>(src: S) -> Self {
        Self(Code::Text(src.into()))
    }

    /// A cubin, a fatbin, an AMD code object or the output of `twinlane compile`.
    pub fn from_binary(data: Vec<u8>) -> Self {
        Self(Code::Binary(data))
    }

    /// The code as text. What [`compile_ptx`] made is not PTX: the text holds the source and a binary.
    ///
    /// Panics for a binary, and for a file that cannot be read.
    pub fn to_src(&self) -> String {
        match &self.0 {
            Code::Compiled(text) | Code::Text(text) => text.clone(),
            Code::File(path) => fs::read_to_string(path)
                .unwrap_or_else(|cause| panic!("cannot read {}: {cause}", path.display())),
            Code::Binary(_) => panic!("a binary has no text"),
        }
    }

    /// The bytes of a binary, or of what [`compile_ptx`] made.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match &self.0 {
            Code::Compiled(text) => Some(text.as_bytes()),
            Code::Binary(bytes) => Some(bytes),
            Code::Text(_) | Code::File(_) => None,
        }
    }

    pub(crate) fn contents(&self) -> Result<Cow<'_, [u8]>, DriverError> {
        match &self.0 {
            Code::Compiled(text) | Code::Text(text) => Ok(text.as_bytes().into()),
            Code::Binary(bytes) => Ok(bytes.into()),
            Code::File(path) => match fs::read(path) {
                Ok(bytes) => Ok(bytes.into()),
                Err(cause) => {
                    CUDA_ERROR_FILE_NOT_FOUND.fail(format!("cannot read {}: {cause}", path.display()))
                }
            },
        }
    }
}

impl<S: Into<String>> From<S> for Ptx {
    fn from(text: S) -> Self {
        Self::from_src(text)
    }
}

/// Options for [`compile_ptx_with_opts`]. Those that only allow less exact code, or limit registers, have no effect.
#[derive(Clone, Debug, Default, Hash, PartialEq, Eq)]
pub struct CompileOptions {
    /// Has no effect: subnormal numbers are kept.
    pub ftz: Option<bool>,
    /// Has no effect: square roots are exact.
    pub prec_sqrt: Option<bool>,
    /// Has no effect: divisions are exact.
    pub prec_div: Option<bool>,
    /// Has no effect: a compiler may fuse a multiplication and an addition.
    pub fmad: Option<bool>,
    /// NVRTC's arguments. `-D`, `-U`, `-I` and `--use_fast_math` have an effect.
    pub options: Vec<String>,
    /// Has no effect. In cudarc it only allows fusing.
    pub use_fast_math: Option<bool>,
    /// Has no effect.
    pub maxrregcount: Option<usize>,
    /// Folders to search for included files. A CUDA toolkit's is not needed.
    pub include_paths: Vec<String>,
    /// The NVIDIA architecture to compile for if there is no GPU, or if it has a suffix, as `sm_90a` does.
    pub arch: Option<&'static str>,
    /// The source's name in messages.
    pub name: Option<String>,
}

impl CompileOptions {
    fn target(&self) -> String {
        let named = self.arch.map(|arch| arch.replace("compute_", "sm_"));
        match (OpenDevice::any().map(|open| open.device.target()), named) {
            (Ok(own), Some(named)) if named.trim_end_matches(['a', 'f']) == own => named,
            (Ok(own), _) => own,
            (Err(_), named) => named.unwrap_or(TARGET_WITHOUT_GPU.into()),
        }
    }
}

/// Why a source did not compile. This crate gives only [`CompileError::CompileError`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, clippy::enum_variant_names)]
pub enum CompileError {
    CreationError(NvrtcError),
    CompileError { nvrtc: NvrtcError, options: Vec<String>, log: CString },
    GetLogError(NvrtcError),
    GetPtxError(NvrtcError),
    DestroyError(NvrtcError),
}

impl fmt::Display for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CompileError { log, .. } => f.write_str(&log.to_string_lossy()),
            _ => fmt::Debug::fmt(self, f),
        }
    }
}

impl std::error::Error for CompileError {}

/// Like [`compile_ptx_with_opts`], with the default options.
pub fn compile_ptx<S: AsRef<str>>(src: S) -> Result<Ptx, CompileError> {
    compile_ptx_with_opts(src, CompileOptions::default())
}

/// Compiles CUDA C++ for the first device that the program opened, or else for device 0. The result keeps the source, so
/// it loads on any other device too.
pub fn compile_ptx_with_opts<S: AsRef<str>>(src: S, opts: CompileOptions) -> Result<Ptx, CompileError> {
    let mut options: Vec<_> =
        opts.include_paths.iter().map(|path| format!("--include-path={path}")).collect();
    options.extend(opts.options.iter().cloned());
    let flags = Flags::parse(&options);
    let mut module = ModuleText {
        file_name: opts.name.clone().unwrap_or("default_program".into()),
        source: src.as_ref().into(),
        defines: flags.defines,
        include_dirs: flags.include_dirs.iter().map(|dir| dir.to_string_lossy().into()).collect(),
        fast_math: flags.fast_math,
        ..ModuleText::default()
    };
    match module.precompile(&opts.target()) {
        Ok(()) => Ok(Ptx(Code::Compiled(module.to_text()))),
        Err(error) => {
            let code = match error.kind() {
                ErrorKind::Compile => NVRTC_ERROR_COMPILATION,
                ErrorKind::InvalidArgument => NVRTC_ERROR_INVALID_OPTION,
                _ => NVRTC_ERROR_INTERNAL_ERROR,
            };
            let log = CString::new(error.to_string().replace('\0', "")).unwrap_or_default();
            Err(CompileError::CompileError { nvrtc: NvrtcError(code), options, log })
        }
    }
}
