//! `twinlane run`.

use std::ffi::{CString, OsString, c_char, c_int};
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use twinlane::Device;
use twinlane_cudart::command as runtime;

use crate::compile::host_build;

#[derive(clap::Args)]
pub struct Arguments {
    /// The program's .cu, .cpp and .c files
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Search this folder for included files
    #[arg(short = 'I', value_name = "DIR")]
    include_dirs: Vec<PathBuf>,
    /// Define a macro; with no value it is 1
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    defines: Vec<String>,
    /// Allow faster, less exact floating-point code in kernels
    #[arg(long)]
    fast_math: bool,
    /// Run on the simulator with its checks on, and end with status 1 if they find a bug
    #[arg(long, value_name = "WHICH", num_args = 0..=1, require_equals = true, default_missing_value = "default")]
    check: Option<Checks>,
    /// The program's own arguments
    #[arg(last = true, value_name = "ARGS")]
    program_arguments: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Checks {
    /// Addresses, alignment, races, barriers and warp calls
    Default,
    /// Those, and reads of memory that was never written
    All,
}

type Main = unsafe extern "C" fn(c_int, *mut *mut c_char, *mut *mut c_char) -> c_int;
type CallMain = unsafe extern "C" fn(Main, c_int, *mut *mut c_char, *mut *mut c_char) -> c_int;

/// Builds the program, loads it into this process and runs it. Returns only if the program cannot be started.
pub fn run(arguments: &Arguments) -> Result<String> {
    if let Some(word) = arguments.files.iter().find(|file| file.extension().is_none() && !file.exists()) {
        bail!(
            "cannot read {}; the program's own arguments go after `--`, and all checks are `--check=all`",
            word.display()
        );
    }
    if let Some(checks) = arguments.check {
        // SAFETY: the process has no other thread yet.
        unsafe {
            std::env::set_var("TWINLANE_BACKEND", "sim");
            std::env::set_var("TWINLANE_SIM_CHECK", if matches!(checks, Checks::All) { "all" } else { "1" });
        }
    }
    let mut build = host_build(&arguments.include_dirs, &arguments.defines)?;
    // Compiling the kernels now reports their errors before the program has done anything.
    build.files(&arguments.files).fast_math(arguments.fast_math).precompile(Device::open_default()?.target());
    let program = twinlane_build::command::program(&build, &runtime::entry_points())?;
    if !program.warnings.trim().is_empty() {
        let _ = writeln!(io::stderr(), "{}", program.warnings.trim_end());
    }

    let name = arguments.files[0].with_extension("").into_os_string();
    let mut argv = Vec::new();
    for argument in [&name].into_iter().chain(&arguments.program_arguments) {
        argv.push(CString::new(argument.as_encoded_bytes())?.into_raw());
    }
    let argc = c_int::try_from(argv.len())?;
    argv.push(std::ptr::null_mut());

    runtime::print_failures();
    if arguments.check.is_some() {
        fail_at_exit_after_findings();
    }
    let environment = act_as_a_c_program();
    // SAFETY: the user has asked for this code to be run.
    let library = unsafe { libloading::Library::new(&program.path) };
    let library = library.context(
        "cannot load the program from the temporary folder; set TMPDIR to one that allows execution",
    )?;
    drop(program);
    // SAFETY: `main` may take fewer of these arguments, which C's calling convention allows.
    let main = unsafe { library.get::<Main>("main") }.ok().context("the program has no `main`")?;
    // SAFETY: as for loading it.
    unsafe { library.get::<unsafe extern "C" fn()>("twinlane_construct")?() };
    // SAFETY: as for loading it.
    let mut status = unsafe {
        library.get::<CallMain>("twinlane_call_main")?(*main, argc, argv.as_mut_ptr(), environment)
    };
    // Kernels that are still running may have something to print.
    if arguments.check.is_none()
        && let Err(error) = runtime::synchronize_all()
    {
        let _ = writeln!(io::stderr(), "twinlane: {error}");
        status = if status == 0 { 1 } else { status };
    }
    std::process::exit(status)
}

/// Makes the exit status 1 if the checks have found a bug, even if the program ignores errors or calls `exit(0)`.
#[cfg(target_os = "linux")]
fn fail_at_exit_after_findings() {
    static PROCESS: std::sync::OnceLock<u32> = std::sync::OnceLock::new();
    extern "C" fn at_exit() {
        // A forked child cannot use a device.
        if PROCESS.get() != Some(&std::process::id()) {
            return;
        }
        // The exiting thread's thread-local variables are gone, so another thread waits for the devices.
        let unseen = std::thread::spawn(runtime::synchronize_all).join().ok().and_then(Result::err);
        if let Some(error) = &unseen {
            let _ = writeln!(io::stderr(), "twinlane: {error}");
        }
        if unseen.is_some() || runtime::has_seen_fault_or_race() {
            // SAFETY: a null pointer stands for all of C's streams, and an exit handler may call `_exit`.
            unsafe {
                libc::fflush(std::ptr::null_mut());
                libc::_exit(1);
            }
        }
    }
    PROCESS.get_or_init(std::process::id);
    // SAFETY: the handler uses only statics that are never destroyed.
    unsafe { libc::atexit(at_exit) };
}

/// Never reached, since host code builds only on Linux.
#[cfg(not(target_os = "linux"))]
fn fail_at_exit_after_findings() {}

/// Undoes what differs in a Rust process, and returns the environment for `main`.
#[cfg(target_os = "linux")]
fn act_as_a_c_program() -> *mut *mut c_char {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
        static environ: *mut *mut c_char;
    }
    // SAFETY: nothing has used C's standard output yet, and no thread changes the environment.
    unsafe {
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        // The simulator's kernels print past C's buffer, so lines would otherwise be out of order in a pipe.
        libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0);
        environ
    }
}

/// Never reached, since host code builds only on Linux.
#[cfg(not(target_os = "linux"))]
fn act_as_a_c_program() -> *mut *mut c_char {
    std::ptr::null_mut()
}
