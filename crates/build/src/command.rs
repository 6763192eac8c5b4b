//! What the `twinlane` command needs of this crate. It is no part of the API, and changes without notice.

use std::fmt::Write;
use std::path::{Component, Path, PathBuf};

use tempfile::TempDir;
use twinlane::Result;
use twinlane_backend::error;

use crate::toolchain::{Toolchain, run, write};
use crate::unit::{self, Unit};
use crate::{Build, constructors};

fn temporary_folder() -> Result<TempDir> {
    tempfile::Builder::new()
        .prefix("twinlane-")
        .tempdir()
        .map_err(|cause| error!(Io, "cannot make a temporary folder for host code: {cause}"))
}

/// The symbols of the template kernels' instances that the host code of `file` uses.
pub fn instances(build: &Build, file: &Path) -> Result<Vec<String>> {
    let folder = temporary_folder()?;
    let mut toolchain = Toolchain::for_this_machine(build, folder.path(), 0)?;
    toolchain.add_flag("-D__TL_ONLY_LISTS_KERNELS");
    let unit = Unit { build, toolchain: &toolchain, file, index: 0 };
    // A header that is missing may be one that no launcher needs, so it is tried as an empty one.
    let host_side = loop {
        let error = match unit.host_side() {
            Ok(host_side) => break host_side,
            Err(error) => error,
        };
        match missing_header(&error.to_string()).map(|name| folder.path().join("include").join(name)) {
            Some(path) if !path.exists() => write(&path, "")?,
            _ => return Err(error),
        }
    };
    if !host_side.has_template_kernel {
        return Ok(Vec::new());
    }
    let stubs = unit.list_stubs(&host_side)?;
    Ok(stubs
        .into_iter()
        .filter(|stub| stub.is_instance() && !stub.takes_lambda())
        .map(|stub| stub.symbol)
        .collect())
}

/// The name of the header that the log of g++ or clang++ says is missing, if that name stays inside a folder.
fn missing_header(log: &str) -> Option<&Path> {
    let message = log.split_once("fatal error: ")?.1.lines().next()?;
    let name = match message.strip_suffix("' file not found") {
        Some(quoted) => quoted.strip_prefix('\'')?,
        None => message.rsplit_once(": ")?.0,
    };
    Some(Path::new(name)).filter(|path| path.components().all(|part| matches!(part, Component::Normal(_))))
}

/// A program as a shared library for this process. Dropping the struct deletes the file.
///
/// Once the library is loaded, its function `twinlane_construct` runs the constructors of its variables.
pub struct Program {
    /// The library.
    pub path: PathBuf,
    /// The compilers' warnings.
    pub warnings: String,
    _folder: TempDir,
}

/// Builds a program that calls the runtime at `entry_points`, which are symbols with their addresses in this process.
pub fn program(build: &Build, entry_points: &[(&str, usize)]) -> Result<Program> {
    let folder = temporary_folder()?;
    let mut toolchain = Toolchain::for_this_machine(build, folder.path(), 2)?;
    toolchain.add_flag("-D__TL_CALLS_THROUGH_POINTERS");
    toolchain.defers_constructors = true;
    let objects = unit::compile_all(build, &toolchain)?;

    let priorities = objects.iter().flat_map(|object| &object.constructor_priorities).copied().collect();
    let mut pointers = constructors::start_functions(&priorities);
    for (name, address) in entry_points {
        let _ = writeln!(pointers, "unsigned long {name} = {address:#x};");
    }
    let pointers_path = folder.path().join("entry_points.cpp");
    write(&pointers_path, pointers)?;

    let path = folder.path().join("program.so");
    let mut link = toolchain.bare();
    // As in an executable, the program's own symbols come before the C library's, and a missing one is an error.
    link.args(["-shared", "-pthread", "-Wl,-Bsymbolic", "-Wl,--no-undefined"]);
    if objects.iter().any(|object| object.uses_openmp) {
        link.arg("-fopenmp");
    }
    link.arg(pointers_path).args(objects.iter().map(|object| &object.path)).arg("-o").arg(&path);
    let linked = run(&mut link, "the program")?;
    let warnings =
        objects.iter().map(|object| object.warnings.as_str()).collect::<String>() + &linked.warnings;
    Ok(Program { path, warnings, _folder: folder })
}
