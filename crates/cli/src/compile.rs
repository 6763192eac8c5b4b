//! `twinlane compile`.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use twinlane::{Binary, CompileOptions};
use twinlane_build::Build;
use twinlane_compile::decode;

#[derive(clap::Args)]
pub struct Arguments {
    /// The CUDA C++ source
    file: PathBuf,
    /// The architecture: sm_90, sm_90a, gfx942, gfx90a:xnack-, sim, sim64, ...
    #[arg(long)]
    target: String,
    /// Search this folder for included files, after the file's own
    #[arg(short = 'I', value_name = "DIR")]
    include_dirs: Vec<PathBuf>,
    /// Define a macro; with no value it is 1
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    defines: Vec<String>,
    /// Instantiate a template kernel, such as 'scale<float, 4>'
    #[arg(long, value_name = "EXPR")]
    instantiate: Vec<String>,
    /// Allow faster, less exact floating-point code
    #[arg(long)]
    fast_math: bool,
    /// Give kernels the hardware's warp width, in place of logical warps of 32
    #[arg(long)]
    native_warp: bool,
    /// Never fuse a multiply and an add into one operation
    #[arg(long)]
    no_fma: bool,
    /// Compile the kernels as C++20
    #[arg(long)]
    cpp20: bool,
    /// Keep source lines for the vendors' profilers and sanitizers
    #[arg(long)]
    line_info: bool,
    /// Build for the vendors' debuggers
    #[arg(long)]
    debug: bool,
    /// Limit each thread's registers, on NVIDIA
    #[arg(long, value_name = "COUNT")]
    max_registers: Option<u32>,
    /// Pass an argument to NVRTC
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    nvrtc_flag: Vec<String>,
    /// Pass an argument to hipRTC
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    hiprtc_flag: Vec<String>,
    /// Write the binary here; without this the source is only checked
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
}

/// Compiles the file, and returns the list of kernels to print.
pub fn run(arguments: &Arguments) -> Result<String> {
    let Arguments { file, output, .. } = arguments;
    let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    if let Some(output) = output {
        let same =
            output.canonicalize().is_ok_and(|output| file.canonicalize().is_ok_and(|file| file == output));
        ensure!(!same, "{} is the source itself; give -o another name", output.display());
    }

    let source = decode(&bytes);
    let build = host_build(&arguments.include_dirs, &arguments.defines)?;
    let mut options = options(arguments);
    // Only a template needs the host pass, and an included file may hold one.
    let may_have_templates = source.contains("template") || source.contains("include");
    let instances =
        if may_have_templates { twinlane_build::command::instances(&build, file) } else { Ok(Vec::new()) };
    for symbol in instances.iter().flatten() {
        options = options.instantiate(symbol);
    }
    let binary = Binary::compile(&source, &arguments.target, &options)?;
    if let Err(error) = instances {
        let _ = writeln!(
            io::stderr(),
            "warning: the template kernels that launchers instantiate are left out; name them with --instantiate, or \
             mend this: {error}"
        );
    }
    if !binary.warnings().trim().is_empty() {
        let _ = writeln!(io::stderr(), "{}", binary.warnings().trim_end());
    }
    if let Some(output) = output {
        write_atomically(output, &binary.to_bytes())
            .with_context(|| format!("cannot write {}", output.display()))?;
    }
    let listing: String = binary.signatures().map(|signature| signature + "\n").collect();
    if listing.is_empty() {
        let _ = writeln!(
            io::stderr(),
            "warning: {} has no kernels; a template needs --instantiate",
            file.display()
        );
    }
    Ok(listing)
}

/// The options for host code, from `-I` and `-D`.
pub fn host_build(include_dirs: &[PathBuf], defines: &[String]) -> Result<Build> {
    let mut build = Build::new();
    for dir in include_dirs {
        ensure!(dir.is_dir(), "-I {}: there is no such folder", dir.display());
        build.include(dir);
    }
    for define in defines {
        let (name, value) = name_and_value(define);
        build.define(name, value);
    }
    Ok(build)
}

fn name_and_value(define: &str) -> (&str, &str) {
    define.split_once('=').unwrap_or((define, "1"))
}

fn options(arguments: &Arguments) -> CompileOptions {
    let mut options = CompileOptions::new()
        .file_name(arguments.file.to_string_lossy())
        .include_dir(folder_of(&arguments.file))
        .fast_math(arguments.fast_math)
        .native_warp(arguments.native_warp)
        .fused_multiply_add(!arguments.no_fma)
        .cpp20(arguments.cpp20)
        .line_info(arguments.line_info)
        .debug(arguments.debug);
    options = arguments.max_registers.into_iter().fold(options, CompileOptions::max_registers);
    options = arguments.nvrtc_flag.iter().fold(options, CompileOptions::nvrtc_flag);
    options = arguments.hiprtc_flag.iter().fold(options, CompileOptions::hiprtc_flag);
    for dir in &arguments.include_dirs {
        options = options.include_dir(dir);
    }
    for define in &arguments.defines {
        let (name, value) = name_and_value(define);
        options = options.define(name, value);
    }
    for expression in &arguments.instantiate {
        options = options.instantiate(expression);
    }
    options
}

/// Replaces `path` in one step, so that an interrupted build leaves no partial binary.
fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // A device or a pipe is written to, not replaced.
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return fs::write(path, bytes);
    }
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    // `tempfile` would make the file private. `create_new` gives the permissions of any new file.
    let create = |path: &Path| fs::File::create_new(path);
    let mut file = tempfile::Builder::new().make_in(folder_of(&path), create)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    Ok(())
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        arguments: Arguments,
    }

    /// `tests/cli/compilers.rs` checks what each option does.
    #[test]
    fn each_flag_for_the_compilers_sets_its_own_option() {
        let parse = |flags: &str| {
            let line = format!("compile k.cu --target sim {flags}");
            options(&Command::parse_from(line.split_whitespace()).arguments)
        };
        let plain = || CompileOptions::new().file_name("k.cu").include_dir(folder_of(Path::new("k.cu")));
        let cases = [
            ("", plain()),
            ("--no-fma", plain().fused_multiply_add(false)),
            ("--cpp20", plain().cpp20(true)),
            ("--line-info", plain().line_info(true)),
            ("--debug", plain().debug(true)),
            ("--max-registers 24", plain().max_registers(24)),
            ("--nvrtc-flag --ftz=true --nvrtc-flag -w", plain().nvrtc_flag("--ftz=true").nvrtc_flag("-w")),
            ("--hiprtc-flag -O2", plain().hiprtc_flag("-O2")),
        ];
        for (flags, expected) in cases {
            assert_eq!(parse(flags), expected, "`{flags}`");
        }
    }
}
