//! Compiles a source with the system's C++ compiler.

mod checked;
mod search;
mod temp_dir;

use std::fmt::Write as _;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Component, Path};
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};
use std::{env, fs};

use twinlane_backend::{Capabilities, LibraryInfo, Result, bail, error};
use twinlane_compile::{Codegen, Compiler, Output, Unit};

use self::search::{ADVICE, Cxx};
use self::temp_dir::{TempDir, temp_dir_error};
use super::image;
use super::rewrite::{self, rewrite};
use super::symbols::{Kind, Symbols};
use super::{anonymous, limits, overlap};

const BUILT_INS: &[(&str, &str)] = &[
    ("core.h", include_str!("../../../../include/core.h")),
    ("check.h", include_str!("../../../../include/check.h")),
    ("sync.h", include_str!("../../../../include/sync.h")),
    ("math.h", include_str!("../../../../include/math.h")),
    ("intrinsics.h", include_str!("../../../../include/intrinsics.h")),
    ("hooks.h", include_str!("../../../../include/hooks.h")),
];

/// Flags for both the preprocessor and the compiler.
const LANGUAGE_FLAGS: &str =
    "-std=c++17 -fsigned-char -fno-exceptions -fno-rtti -fPIC -fdiagnostics-color=never";

/// Kernels pun types and overflow integers freely. Multiplies and adds are never fused, so results are the same on
/// every host. Stack probes make a large frame hit the guard page rather than jump over it.
const CODEGEN_FLAGS: &str = "-fno-strict-aliasing -fwrapv -ffp-contract=off -fno-math-errno -fno-builtin-printf \
    -fno-delete-null-pointer-checks -fstack-clash-protection -fno-stack-protector -fvisibility=hidden \
    -fno-asynchronous-unwind-tables -fno-threadsafe-statics -Wno-attributes -Wno-narrowing -Wno-psabi -pipe";

const LINK_FLAGS: &str = "-shared -nostdlib -Wl,-z,defs -Wl,-z,noexecstack";
const LINK_OUTPUT: [&str; 5] = ["-o", "unit.so", "-lm", "-lc", "-lgcc"];

/// Identical functions must not be merged, or two kernels would share an address and so a name. g++ drops a
/// variable's empty destructor only if destructors are not registered at run time.
const GCC_CODEGEN_FLAGS: &str = "-fno-ipa-icf -fno-use-cxa-atexit -fno-gnu-unique -fmax-errors=20";

/// Makes the compiler call the hooks in `hooks.h`. The hooks slow every access, so they are used only in a checked build,
/// and for a source that has `volatile`.
const GCC_VOLATILE_HOOKS: &str =
    "-fsanitize=thread --param=tsan-distinguish-volatile=1 --param=tsan-instrument-func-entry-exit=0";
const CLANG_VOLATILE_HOOKS: &str = "-fsanitize=thread -fno-sanitize-link-runtime -fno-sanitize-thread-func-entry-exit -mllvm -tsan-distinguish-volatile";

struct Toolchain {
    cxx: Cxx,
    identity: String,
}

/// The result of the search for a compiler, which is made once.
fn toolchain() -> &'static Result<Arc<Toolchain>, Vec<String>> {
    static FOUND: OnceLock<Result<Arc<Toolchain>, Vec<String>>> = OnceLock::new();
    FOUND.get_or_init(|| search::find().map(|cxx| Arc::new(Toolchain::new(cxx))))
}

/// The simulator's compiler: `TWINLANE_CXX`, else `CXX`, else the first of `g++`, `clang++` and `c++`.
pub fn compiler() -> Result<Arc<dyn Compiler>> {
    match toolchain() {
        Ok(toolchain) => Ok(toolchain.clone()),
        Err(tried) => {
            bail!(
                MissingLibrary,
                "the simulator found no C++ compiler (tried {}); {ADVICE}",
                tried.join("; ")
            )
        }
    }
}

/// The outcome of looking for the C++ compiler.
pub fn libraries() -> Vec<LibraryInfo> {
    let mut info = LibraryInfo::default();
    info.name = "C++ compiler".into();
    match toolchain() {
        Ok(found) => {
            info.path = Some(found.cxx.path.clone());
            info.version = Some(found.cxx.version.clone());
        }
        Err(tried) => {
            info.tried = tried.clone();
            info.advice = Some(ADVICE.into());
        }
    }
    vec![info]
}

impl Toolchain {
    fn new(cxx: Cxx) -> Self {
        // The identity keys the kernel cache, so it covers the flags, the built-ins and the code that edits or
        // checks a source.
        let flags = [
            LANGUAGE_FLAGS,
            CODEGEN_FLAGS,
            LINK_FLAGS,
            GCC_CODEGEN_FLAGS,
            GCC_VOLATILE_HOOKS,
            CLANG_VOLATILE_HOOKS,
        ];
        let passes = [
            include_str!("../anonymous.rs"),
            include_str!("checked.rs"),
            include_str!("../limits.rs"),
            include_str!("../overlap.rs"),
            include_str!("../rewrite.rs"),
        ];
        let mut hasher = DefaultHasher::new();
        (BUILT_INS, flags, passes, super::abi::VERSION).hash(&mut hasher);
        let identity =
            format!("{:?} {} {} {:016x}", cxx.command, cxx.version, env::consts::ARCH, hasher.finish());
        Self { cxx, identity }
    }

    fn command(&self, folder: &Path, codegen: &Codegen) -> Command {
        let mut command = Command::new(&self.cxx.path);
        command.args(&self.cxx.command[1..]).args(LANGUAGE_FLAGS.split_whitespace());
        command.args(codegen.cpp20.then_some("-std=c++20"));
        command.current_dir(folder).env("LC_ALL", "C").stdin(Stdio::null());
        command
    }

    /// Returns the compiler's standard output, and appends its warnings to `log`.
    fn run(&self, command: &mut Command, log: &mut String) -> Result<Vec<u8>> {
        let output = command.output().map_err(|why| {
            error!(MissingLibrary, "could not run {}: {why}; {ADVICE}", self.cxx.path.display())
        })?;
        log.push_str(&String::from_utf8_lossy(&output.stderr));
        if !output.status.success() {
            if log.is_empty() {
                *log = format!("{} ended with {}", self.cxx.path.display(), output.status);
            }
            bail!(Compile, "the source does not compile for the simulator:\n{}", log.trim_end());
        }
        Ok(output.stdout)
    }

    /// Returns the preprocessed text, and whether it needs the hooks for volatile accesses.
    fn preprocess(
        &self,
        unit: &Unit<'_>,
        codegen: &Codegen,
        temp_dir: &TempDir,
        log: &mut String,
    ) -> Result<(String, bool)> {
        let mut text = String::new();
        let lanes = if unit.settings.native_warp { unit.target.warp_size } else { 32 };
        if !matches!(lanes, 32 | 64) {
            bail!(InvalidArgument, "the simulator has warps of 32 or 64 lanes, not {lanes}");
        }
        for (name, built_in) in BUILT_INS {
            let _ = write!(text, "#line 1 \"<built-in {name}>\"\n{built_in}");
        }
        let _ = write!(text, "{}\n#line 1 \"kernel.cu\"\n{}\n\n", rewrite::START, unit.source);
        for (index, expression) in unit.expressions.iter().enumerate() {
            let _ = writeln!(
                text,
                "#line 1 {expression:?}\nextern \"C\" {{ __attribute__((used)) auto {} = {expression}; }}",
                expression_variable(index)
            );
        }
        temp_dir.write("source/.unit.cpp", &text)?;
        for (name, text) in unit.headers {
            if !stays_inside(name) {
                bail!(InvalidArgument, "the header name `{name}` must be a relative path without `..`");
            }
            temp_dir.write(&format!("include/{name}"), text)?;
        }

        let mut command = self.command(&temp_dir.path, codegen);
        // As under NVRTC, the system's headers cannot be included.
        command.args(["-E", "-nostdinc", "-Iinclude"]).arg(format!("-D__TWINLANE_LANES={lanes}"));
        for folder in &unit.settings.include_dirs {
            command.arg("-I").arg(std::path::absolute(folder).as_ref().unwrap_or(folder));
        }
        command.args(unit.settings.defines.iter().map(|(name, value)| format!("-D{name}={value}")));
        if !checked::is_wanted(unit) {
            command.arg(format!("-U{}", Capabilities::CHECKED_MACRO));
        }
        let mut text = self.run(command.arg("source/.unit.cpp"), log)?;
        let hook_volatile =
            !unit.settings.symbols_only && rewrite::uses_volatile(&String::from_utf8_lossy(&text));
        if hook_volatile {
            text = self.run(command.arg("-D__TWINLANE_WATCH_VOLATILE"), &mut String::new())?;
        }
        Ok((String::from_utf8_lossy(&text).into_owned(), hook_volatile))
    }

    /// Makes `unit.so` of a checked build's assembly.
    fn link_checked(&self, temp_dir: &TempDir, log: &mut String) -> Result<()> {
        let assembly = fs::read(temp_dir.path.join("unit.s")).map_err(temp_dir_error)?;
        temp_dir.write("unit.s", &checked::separate_shared_variables(&String::from_utf8_lossy(&assembly)))?;
        let mut command = self.command(&temp_dir.path, &Codegen::default());
        if self.cxx.clang {
            command.arg("-Qunused-arguments");
        }
        command.args(checked::LINK_FLAGS.split_whitespace()).arg("unit.s").args(LINK_OUTPUT);
        self.run(&mut command, log).map(drop)
    }
}

impl Compiler for Toolchain {
    fn identity(&self) -> &str {
        &self.identity
    }

    fn macros(&self) -> String {
        String::from(if self.cxx.clang { "#define __clang__ 1\n#define __GNUC__ 4\n" } else { "" })
    }

    fn compile(&self, unit: &Unit<'_>) -> Result<Output> {
        self.compile_with(unit, &Codegen::default())
    }

    fn compile_with(&self, unit: &Unit<'_>, codegen: &Codegen) -> Result<Output> {
        let temp_dir = TempDir::new()?;
        let mut log = String::new();
        let (text, hook_volatile) = self.preprocess(unit, codegen, &temp_dir, &mut log)?;
        let is_checked = checked::is_wanted(unit);
        let text = rewrite(&text, unit.settings.symbols_only, is_checked);
        temp_dir.write("unit.ii", &text)?;

        let mut command = self.command(&temp_dir.path, codegen);
        command
            .arg(if unit.settings.symbols_only { "-O0" } else { "-O2" })
            .args(CODEGEN_FLAGS.split_whitespace());
        if !self.cxx.clang {
            command.args(GCC_CODEGEN_FLAGS.split_whitespace());
        }
        if hook_volatile || is_checked {
            command.args(
                if self.cxx.clang { CLANG_VOLATILE_HOOKS } else { GCC_VOLATILE_HOOKS }.split_whitespace(),
            );
        }
        if is_checked {
            command.args(checked::FLAGS.split_whitespace());
            command.args(
                if self.cxx.clang { checked::CLANG_FLAGS } else { checked::GCC_FLAGS }.split_whitespace(),
            );
            // Messages then have the names that the source gives its files.
            command
                .env("PWD", &temp_dir.path)
                .arg(format!("-fdebug-prefix-map={}=.", temp_dir.path.display()));
            command.args(["-S", "unit.ii", "-o", "unit.s"]);
        } else {
            command.args(LINK_FLAGS.split_whitespace()).arg("unit.ii").args(LINK_OUTPUT);
        }
        let before = log.len();
        let mut compiled = self.run(&mut command, &mut log);
        if compiled.is_err() && log.contains(anonymous::GCC_ERROR) {
            log.truncate(before);
            temp_dir.write("unit.ii", &anonymous::rewrite(&text))?;
            compiled = self.run(&mut command, &mut log);
        }
        compiled?;
        if is_checked {
            self.link_checked(&temp_dir, &mut log)?;
        }

        let elf = fs::read(temp_dir.path.join("unit.so")).map_err(temp_dir_error)?;
        let Some(table) = Symbols::read(&elf) else {
            bail!(Compile, "{} did not make a 64-bit ELF shared object; {ADVICE}", self.cxx.path.display());
        };
        if is_checked && limits::runs_code_at_load(&table) {
            // A checked build keeps empty constructors, so the plain build decides.
            let mut settings = unit.settings.clone();
            settings.defines.retain(|(name, _)| name != Capabilities::CHECKED_MACRO);
            self.compile_with(&Unit { settings: &settings, ..*unit }, codegen)?;
        } else if !unit.settings.symbols_only {
            // Without the optimizer, empty constructors and unused variables remain and would fail the check.
            limits::check(&table)?;
        }
        let symbols = unit.expressions.iter().enumerate().map(|(index, expression)| {
            let symbol = table.pointee(&expression_variable(index));
            let symbol =
                symbol.ok_or_else(|| error!(Compile, "`{expression}` names no kernel or variable"))?;
            Ok(symbol.name.to_owned())
        });
        let symbols = symbols.collect::<Result<_>>()?;
        let kernels = table.kernels().iter().map(|kernel| kernel.function.name.to_owned()).collect();
        let variables =
            table.all.iter().filter(|symbol| symbol.kind == Kind::Variable && symbol.is_user_defined());
        let mutable_globals = variables.map(|symbol| symbol.name.to_owned()).collect();
        let can_overlap = overlap::is_safe(&table);
        let image = image::append_trailer(elf);
        // The simulator's "PTX" is the image itself, which `load_overlapped` loads a second time.
        let ptx = can_overlap.then(|| image.clone());
        Ok(Output { image, ptx, symbols, kernels, mutable_globals, log })
    }
}

fn expression_variable(index: usize) -> String {
    format!("__twinlane_expression_{index}")
}

fn stays_inside(name: &str) -> bool {
    Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}
