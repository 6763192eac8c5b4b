//! From one source file to one object file.

use std::collections::BTreeSet;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{env, panic, thread};

use twinlane::{BackendKind, Binary, ErrorKind, Result};
use twinlane_backend::bail;
use twinlane_compile::Target;

use crate::embed::DeviceSide;
use crate::rewrite::{self, HostSide};
use crate::symbols::{self, Stub};
use crate::table::{Precompiled, Table};
use crate::toolchain::{Printed, Toolchain, read, run, write};
use crate::{Build, constructors};

pub struct Object {
    pub path: PathBuf,
    /// The user's files that the object was made from.
    pub inputs: Vec<PathBuf>,
    pub warnings: String,
    pub uses_openmp: bool,
    /// The priorities of the constructors that the loader does not run.
    pub constructor_priorities: BTreeSet<u16>,
}

#[derive(Clone, Copy, PartialEq)]
enum Language {
    C,
    Cpp,
    Cuda,
}

impl Language {
    fn of(file: &Path) -> Self {
        match file.extension().and_then(|extension| extension.to_str()) {
            Some("c") => Self::C,
            Some("cc" | "cpp" | "cxx") => Self::Cpp,
            _ => Self::Cuda,
        }
    }
}

/// Compiles the build's files side by side. The error is that of the first file that fails.
pub fn compile_all(build: &Build, toolchain: &Toolchain) -> Result<Vec<Object>> {
    if build.files.is_empty() {
        bail!(InvalidArgument, "there is no file to build; add one with `Build::file`");
    }
    side_by_side(&build.files, |index, file| Unit { build, toolchain, file, index }.compile())
        .into_iter()
        .collect()
}

/// Calls `job` with each file and its index, on as many threads as cargo allows. The results are in the files' order.
pub fn side_by_side<R: Send>(files: &[PathBuf], job: impl Fn(usize, &Path) -> R + Sync) -> Vec<R> {
    let jobs = env::var("NUM_JOBS").ok().and_then(|jobs| jobs.parse().ok());
    let jobs = jobs.or(thread::available_parallelism().ok()).map_or(1, NonZero::get);
    let next = AtomicUsize::new(0);
    let work = || {
        let mut results = Vec::new();
        loop {
            let index = next.fetch_add(1, Relaxed);
            let Some(file) = files.get(index) else { return results };
            results.push((index, job(index, file)));
        }
    };
    let mut results = Vec::new();
    thread::scope(|scope| {
        let workers: Vec<_> = (0..jobs.min(files.len())).map(|_| scope.spawn(work)).collect();
        for worker in workers {
            results.extend(worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload)));
        }
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

pub struct Unit<'a> {
    pub build: &'a Build,
    pub toolchain: &'a Toolchain,
    pub file: &'a Path,
    /// Keeps apart the intermediate files of sources that have the same name.
    pub index: usize,
}

impl Unit<'_> {
    fn intermediate(&self, extension: &str) -> PathBuf {
        self.toolchain.folder.join(format!("{}.{extension}", self.index))
    }

    fn preprocess(&self, language: Language) -> Result<Printed> {
        // The compiler's own messages for a missing file and for UTF-16 are less plain.
        check_encoding(self.file)?;
        let mut command = self.toolchain.for_language(if language == Language::C { "c" } else { "c++" });
        if language == Language::Cuda {
            command.args(["-include", "twinlane/host/prelude.h"]);
        }
        let printed = run(command.arg("-E").arg(operand(self.file)), self.file)?;
        for header in users_files(&printed.output) {
            check_encoding(&header)?;
        }
        Ok(printed)
    }

    /// The host side of a CUDA file.
    pub fn host_side(&self) -> Result<HostSide> {
        rewrite::host_side(&self.preprocess(Language::Cuda)?.output)
    }

    /// The kernels that the host side has stubs for.
    pub fn list_stubs(&self, host_side: &HostSide) -> Result<Vec<Stub>> {
        self.compile_text(&host_side.text, "c++-cpp-output", "-c", "o")?;
        symbols::stubs(&read(&self.intermediate("o"))?)
    }

    /// Compiles preprocessed text as far as `stage` says, and returns the warnings.
    fn compile_text(&self, text: &str, language: &str, stage: &str, extension: &str) -> Result<String> {
        let input = self.intermediate("i");
        write(&input, text)?;
        let mut command = self.toolchain.for_language(language);
        if uses_openmp(text) {
            command.arg("-fopenmp");
        }
        command.arg(stage).arg(input).arg("-o").arg(self.intermediate(extension));
        let warnings = run(&mut command, self.file)?.warnings;
        // Old programs have functions that lack their `return`. Those work under nvcc, which does not optimize host code.
        if warnings.contains("[-Wreturn-type]") {
            command.arg("-O0").args(self.toolchain.flag_for_missing_return());
            run(&mut command, self.file)?;
        }
        Ok(warnings)
    }

    fn assemble(&self) -> Result<PathBuf> {
        let object = self.intermediate("o");
        run(self.toolchain.bare().arg("-c").arg(self.intermediate("s")).arg("-o").arg(&object), self.file)?;
        Ok(object)
    }

    fn compile(&self) -> Result<Object> {
        let language = Language::of(self.file);
        let Printed { output: text, mut warnings } = self.preprocess(language)?;
        let mut inputs = users_files(&text);
        let uses_openmp = uses_openmp(&text);
        if language == Language::C {
            warnings += &self.compile_text(&text, "cpp-output", "-c", "o")?;
            let path = self.intermediate("o");
            return Ok(Object {
                path,
                inputs,
                warnings,
                uses_openmp,
                constructor_priorities: BTreeSet::new(),
            });
        }

        let host_side = match language {
            Language::Cuda => rewrite::host_side(&text)?,
            _ => HostSide { text, ..HostSide::default() },
        };
        if let Some(location) = &host_side.managed_variable {
            bail!(Unsupported, "{location}: Twinlane lacks `__managed__` variables; use cudaMallocManaged");
        }
        warnings += &self.compile_text(&host_side.text, "c++-cpp-output", "-S", "s")?;
        let stubs = symbols::stubs(&read(&self.assemble()?)?)?;
        if let Some(stub) = stubs.iter().find(|stub| stub.takes_lambda()) {
            let location =
                host_side.device_lambda.map_or(self.file.display().to_string(), |at| at.to_string());
            bail!(
                Unsupported,
                "{location}: host code passes a lambda to the kernel `{}`, which Twinlane cannot compile; \
                 pass a struct with an `operator()`",
                stub.name()
            );
        }

        let has_device_side = !stubs.is_empty() || !host_side.variables.is_empty();
        let device_side = if has_device_side {
            DeviceSide::gather(self.build, self.file, &inputs, &host_side.static_variables)?
        } else {
            DeviceSide {
                file_name: self.file.to_string_lossy().into(),
                source: String::new(),
                headers: Vec::new(),
            }
        };
        inputs.extend(device_side.headers.iter().map(|header| header.path.clone()));
        let mut binaries = Vec::new();
        for target in self.build.targets.iter().collect::<BTreeSet<_>>() {
            let target = Target::parse(target)?;
            // A file with no device side still lists the targets, since they decide the device's properties.
            let mut bytes = Vec::new();
            if has_device_side {
                let binary = match self.precompile(&device_side, &stubs, &target) {
                    Err(error) if self.build.may_lack_binaries && error.kind() == ErrorKind::Compile => {
                        warnings +=
                            &format!("{} is not precompiled for {target}: {error}\n", self.file.display());
                        continue;
                    }
                    binary => binary?,
                };
                warnings += binary.warnings();
                bytes = binary.to_bytes();
            }
            binaries.push(Precompiled { target: target.to_string(), bytes });
        }

        let variables = &host_side.variables;
        let table = Table {
            build: self.build,
            device_side: &device_side,
            binaries: &binaries,
            stubs: &stubs,
            variables,
        };
        let mut assembly = read(&self.intermediate("s"))?;
        let mut constructor_priorities = BTreeSet::new();
        if self.toolchain.defers_constructors {
            constructor_priorities = constructors::take_from_loader(&mut assembly);
        }
        assembly.extend(table.assembly(&self.intermediate("data"))?.bytes());
        write(&self.intermediate("s"), assembly)?;
        Ok(Object { path: self.assemble()?, inputs, warnings, uses_openmp, constructor_priorities })
    }

    fn precompile(&self, device_side: &DeviceSide, stubs: &[Stub], target: &Target) -> Result<Binary> {
        let mut options = device_side.options(self.build);
        if target.backend != BackendKind::Cuda {
            options = options.define("__CUDA_ARCH__", self.build.claimed_arch()?);
        }
        for stub in stubs {
            options = options.instantiate(&stub.symbol);
        }
        Binary::compile(&device_side.source, &target.to_string(), &options)
    }
}

fn check_encoding(file: &Path) -> Result<()> {
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] = read(file)?[..] {
        bail!(Compile, "{} is UTF-16, which the C++ compiler cannot read; save it as UTF-8", file.display());
    }
    Ok(())
}

/// `file` in a form that the compiler cannot take for an option.
fn operand(file: &Path) -> PathBuf {
    let looks_like_option =
        file.as_os_str().as_encoded_bytes().first().is_some_and(|first| b"-@".contains(first));
    if looks_like_option { Path::new(".").join(file) } else { file.into() }
}

fn uses_openmp(preprocessed: &str) -> bool {
    preprocessed.contains("/omp.h\" 1")
}

/// The files that a preprocessor's line markers name, but for the system's headers and Twinlane's.
fn users_files(preprocessed: &str) -> Vec<PathBuf> {
    let mut names = BTreeSet::new();
    for line in preprocessed.lines().filter(|line| line.starts_with("# ")) {
        if let Some((name, flags)) = line.split_once('"').and_then(|(_, rest)| rest.rsplit_once('"'))
            && !flags.contains('3')
        {
            names.insert(name);
        }
    }
    let paths = names.into_iter().map(|name| PathBuf::from(name.replace("\\\"", "\"").replace("\\\\", "\\")));
    paths.filter(|path| path.is_file()).collect()
}
