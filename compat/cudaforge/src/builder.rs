//! The settings of a build.

use std::env;
use std::path::{Path, PathBuf};

use twinlane_build::Build;
use twinlane_compat_common::Flags;

use crate::sources::Sources;
use crate::{Error, GpuArch, Result, detect_compute_cap};

/// CUDA files, to be built into [modules](Self::build_ptx) or a [library of launchers](Self::build_lib).
#[derive(Clone, Debug, Default)]
pub struct KernelBuilder {
    sources: Sources,
    watched: Vec<PathBuf>,
    arguments: Vec<String>,
    compute_cap: Option<usize>,
    out_dir: Option<PathBuf>,
    git_dependencies: Vec<String>,
}

/// Methods that tune nvcc's own work, and so change nothing here.
macro_rules! without_effect {
    ($($name:ident $(<$generic:ident: $bound:path>)? ($($type:ty),*);)+) => {$(
        /// Has no effect, since nvcc is not used.
        pub fn $name $(<$generic: $bound>)? (self, $(_: $type),*) -> Self {
            self
        }
    )+};
}

impl KernelBuilder {
    /// A build of the `.cu` files under `src`, unless others are chosen.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the `.cu` files under a folder, at any depth.
    pub fn source_dir<P: AsRef<Path>>(mut self, dir: P) -> Self {
        self.sources.dirs.push(dir.as_ref().into());
        self
    }

    /// Adds files.
    pub fn source_files<I: IntoIterator<Item = P>, P: AsRef<Path>>(mut self, files: I) -> Self {
        self.sources.files.extend(files.into_iter().map(|file| file.as_ref().into()));
        self
    }

    /// Adds the files that match a pattern.
    pub fn source_glob(mut self, pattern: &str) -> Self {
        self.sources.globs.push(pattern.into());
        self
    }

    /// Leaves out the files that match a pattern, such as `*_test.cu` or `old/*`.
    pub fn exclude(mut self, patterns: &[&str]) -> Self {
        self.sources.exclusions.extend(patterns.iter().copied().map(String::from));
        self
    }

    /// Has cargo build again when these paths change. Sources and their headers are watched anyway.
    pub fn watch<I: IntoIterator<Item = P>, P: AsRef<Path>>(mut self, paths: I) -> Self {
        self.watched.extend(paths.into_iter().map(|path| path.as_ref().into()));
        self
    }

    /// Adds a folder to search for included files.
    pub fn include_path<P: Into<PathBuf>>(self, path: P) -> Self {
        self.arg("-I").arg(&path.into().to_string_lossy())
    }

    /// Adds one of nvcc's arguments. Only `-D`, `-U`, `-I`, `-Xcompiler` and `--use_fast_math` have an effect.
    pub fn arg(mut self, arg: &str) -> Self {
        self.arguments.push(arg.into());
        self
    }

    /// Adds several of nvcc's arguments.
    pub fn args<I: IntoIterator<Item = S>, S: AsRef<str>>(mut self, args: I) -> Self {
        self.arguments.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Sets the folder for the modules' files. The default is `OUT_DIR`.
    pub fn out_dir<P: Into<PathBuf>>(mut self, dir: P) -> Self {
        self.out_dir = Some(dir.into());
        self
    }

    /// Sets what [`get_compute_cap`](Self::get_compute_cap) returns.
    pub fn set_compute_cap(&mut self, cap: usize) {
        self.compute_cap = Some(cap);
    }

    /// Like [`set_compute_cap`](Self::set_compute_cap).
    pub fn compute_cap(mut self, cap: usize) -> Self {
        self.set_compute_cap(cap);
        self
    }

    /// Like [`compute_cap`](Self::compute_cap), from a name such as `90a`. Any other text is ignored.
    pub fn compute_cap_arch(self, arch: &str) -> Self {
        match GpuArch::parse(arch) {
            Ok(arch) => self.compute_cap(arch.base),
            Err(_) => self,
        }
    }

    /// The compute capability that was set, else that of [`detect_compute_cap`].
    pub fn get_compute_cap(&self) -> Option<usize> {
        self.compute_cap.or_else(|| Some(detect_compute_cap().ok()?.base))
    }

    /// Always succeeds, since no compute capability is needed.
    pub fn require_explicit_compute_cap(self) -> Result<Self> {
        Ok(self)
    }

    /// Makes the build fail with an error that names CUTLASS, since nothing is downloaded.
    pub fn with_cutlass(mut self, _commit: Option<&str>) -> Self {
        self.git_dependencies.push("CUTLASS".into());
        self
    }

    /// Makes the build fail with an error that names the dependency, since nothing is downloaded.
    pub fn with_git_dependency(
        mut self,
        name: &str,
        _repo: &str,
        _commit: &str,
        _include_paths: Vec<&str>,
        _extra_paths: Vec<&str>,
        _recurse_submodules: bool,
    ) -> Self {
        self.git_dependencies.push(name.into());
        self
    }

    /// Fails with an error that names the dependency, since nothing is downloaded.
    pub fn fetch_git_dependency(&self, name: &str) -> Result<PathBuf> {
        Err(no_download(name))
    }

    without_effect! {
        with_compute_override(&str, usize);
        with_compute_override_arch(&str, &str);
        thread_percentage(f32);
        max_threads(usize);
        nvcc_thread_patterns<S: AsRef<str>>(&[S], usize);
        no_incremental();
        cuda_root<P: AsRef<Path>>(P);
    }

    /// Lists the sources, and tells cargo what to watch beside them.
    pub(crate) fn begin(&self) -> Result<Vec<PathBuf>> {
        if let Some(name) = self.git_dependencies.first() {
            return Err(no_download(name));
        }
        for path in self.watched.iter().chain(&self.sources.dirs) {
            println!("cargo:rerun-if-changed={}", path.display());
        }
        self.sources.list()
    }

    pub(crate) fn flags(&self) -> Flags {
        Flags::parse(&self.arguments)
    }

    /// Twinlane's build with these settings, and with no files.
    pub(crate) fn twinlane_build(&self) -> Build {
        let flags = self.flags();
        let mut build = Build::new();
        build.fast_math(flags.fast_math);
        for (name, value) in flags.defines {
            build.define(name, value);
        }
        for dir in flags.include_dirs {
            build.include(dir);
        }
        for flag in flags.host_flags {
            build.host_flag(flag);
        }
        build
    }

    pub(crate) fn output_folder(&self) -> Result<PathBuf> {
        let folder = self.out_dir.clone().or_else(|| Some(env::var_os("OUT_DIR")?.into()));
        folder.ok_or_else(|| {
            Error::InvalidConfig("OUT_DIR is not set; build from a build script, or call `out_dir`".into())
        })
    }
}

fn no_download(name: &str) -> Error {
    Error::GitOperationFailed(format!(
        "Twinlane's stand-in for cudaforge downloads nothing, so it cannot fetch {name}; give a copy with `include_path`"
    ))
}
