//! Finds and runs the system's C++ compiler.

use std::env;
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use twinlane::Result;
use twinlane_backend::{bail, error};

use crate::{Build, headers};

const ADVICE: &str = "install g++ or clang++, or set CXX to a C++17 compiler";

/// nvcc accepts the code that these diagnostics reject or warn of, or the host pass causes them.
const LENIENT_FLAGS: [&str; 5] =
    ["-fpermissive", "-Wno-attributes", "-Wno-narrowing", "-Wno-register", "-Wno-write-strings"];

/// What a run of the compiler printed.
pub struct Printed {
    pub output: String,
    pub warnings: String,
}

pub struct Toolchain {
    compiler: cc::Tool,
    /// Holds Twinlane's headers and every intermediate file.
    pub folder: PathBuf,
    /// Whether the loader is not to run the constructors of the program's variables.
    pub defers_constructors: bool,
    /// The arguments of every run that preprocesses or compiles.
    flags: Vec<String>,
    include_dirs: Vec<PathBuf>,
}

impl Toolchain {
    /// The compiler and the options that cargo's variables choose.
    pub fn for_build_script(build: &Build, folder: &Path) -> Result<Self> {
        let mut search = cc::Build::new();
        // With no optimization, g++ compiles unused `static` functions, whose calls of what Twinlane lacks are errors.
        if env::var("OPT_LEVEL").is_ok_and(|level| level == "0") {
            search.opt_level(1);
        }
        Self::new(search, build, folder)
    }

    /// The compiler for this machine, outside any build script.
    pub fn for_this_machine(build: &Build, folder: &Path, optimization: u32) -> Result<Self> {
        if !cfg!(all(target_os = "linux", target_pointer_width = "64")) {
            bail!(Unsupported, "host code builds only on 64-bit Linux");
        }
        let triple = format!("{}-unknown-linux-gnu", env::consts::ARCH);
        let mut search = cc::Build::new();
        search.target(&triple).host(&triple).opt_level(optimization).debug(false).out_dir(folder);
        search.cargo_metadata(false);
        // The simulator's variable, which may hold arguments too.
        let chosen = env::var("TWINLANE_CXX").unwrap_or_default();
        let mut words: Vec<_> = if Path::new(&chosen).is_file() {
            vec![chosen.as_str()]
        } else {
            chosen.split_whitespace().collect()
        };
        if !words.is_empty() {
            search.compiler(words.remove(0));
        }
        let mut toolchain = Self::new(search, build, folder)?;
        toolchain.flags.splice(..0, words.into_iter().map(String::from));
        Ok(toolchain)
    }

    fn new(mut search: cc::Build, build: &Build, folder: &Path) -> Result<Self> {
        for dir in &build.include_dirs {
            if !dir.is_dir() {
                bail!(InvalidArgument, "there is no include folder {}", dir.display());
            }
        }
        headers::install(&folder.join("include"))?;
        let compiler = search.cpp(true).cargo_warnings(false).extra_warnings(false).try_get_compiler();
        let compiler =
            compiler.map_err(|cause| error!(MissingLibrary, "found no C++ compiler ({cause}); {ADVICE}"))?;
        let mut flags = build.host_flags.clone();
        flags.extend(build.shared_defines().map(|(name, value)| format!("-D{name}={value}")));
        Ok(Self {
            compiler,
            folder: folder.into(),
            defers_constructors: false,
            flags,
            include_dirs: build.user_dirs().cloned().collect(),
        })
    }

    /// Adds an argument to every later run.
    pub fn add_flag(&mut self, flag: &str) {
        self.flags.push(flag.into());
    }

    /// The compiler, to assemble or link.
    pub fn bare(&self) -> Command {
        self.compiler.to_command()
    }

    /// The flag that keeps g++ 13 or clang++ from trapping where a function lacks its `return`. Older g++ needs none.
    pub fn flag_for_missing_return(&self) -> Option<&'static str> {
        let is_known =
            |flag: &&str| run(self.bare().args([flag, "-fsyntax-only", "-xc++", "-"]), flag).is_ok();
        ["-fno-strict-return", "-fno-unreachable-traps"].into_iter().find(is_known)
    }

    /// The compiler with the user's options, for a source in `language`, as `-x` names it.
    pub fn for_language(&self, language: &str) -> Command {
        let mut command = self.bare();
        command.args(["-Wno-all", "-Wreturn-type"]);
        if language.starts_with("c++") {
            command.arg("-std=gnu++17").args(LENIENT_FLAGS);
        }
        // Link-time optimization would put off the code that the table of kernels refers to.
        command.args(&self.flags).arg("-fno-lto");
        for dir in &self.include_dirs {
            command.arg("-I").arg(dir);
        }
        command.arg("-isystem").arg(self.folder.join("include")).args(["-x", language]);
        command
    }
}

/// Runs the compiler. `subject` says what is being built.
pub fn run(command: &mut Command, subject: impl AsRef<OsStr>) -> Result<Printed> {
    let program = command.get_program().display().to_string();
    let result = command.output().map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound => {
            error!(MissingLibrary, "host code needs a C++ compiler, and `{program}` was not found; {ADVICE}")
        }
        _ => error!(MissingLibrary, "cannot start the C++ compiler `{program}` ({cause}); {ADVICE}"),
    })?;
    let log = String::from_utf8_lossy(&result.stderr).into_owned();
    // `-fpermissive` also lets g++ pass a pointer for a number, which nvcc refuses.
    let is_ill_typed =
        |line: &str| line.contains("invalid conversion from") && line.ends_with("[-fpermissive]");
    if !result.status.success() || log.lines().any(is_ill_typed) {
        let log =
            if log.trim().is_empty() { format!("`{program}` ended with {}", result.status) } else { log };
        bail!(Compile, "the host code of {} did not build:\n{}", subject.as_ref().display(), log.trim_end());
    }
    Ok(Printed { output: String::from_utf8_lossy(&result.stdout).into_owned(), warnings: log })
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|cause| error!(Io, "cannot read {}: {cause}", path.display()))
}

/// Writes a file, and makes its folder if there is none.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let written = fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| fs::write(path, contents));
    written.map_err(|cause| error!(Io, "cannot write {}: {cause}", path.display()))
}
