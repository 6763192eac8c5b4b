//! The `.cu` files of published crates compile unchanged, launchers and all.
//!
//! `TWINLANE_TEST_CRATES` is a folder that holds each crate as `NAME-VERSION`. The matrix jobs `real-files-*` fetch them.

mod listed;
mod others;
mod table;

use std::env;
use std::path::{Path, PathBuf};

use twinlane::{CompileOptions, Result};
use twinlane_build::Build;

struct Crate {
    name: &'static str,
    /// The folder within the crate that holds its CUDA files.
    folder: &'static str,
    /// The include folders of the crate's own build.
    include_dirs: &'static [&'static str],
    /// The macros of the crate's own build.
    defines: fn() -> Vec<(String, &'static str)>,
    /// Each file, with the number of kernels that the file defines or its launchers instantiate.
    listed: &'static [(&'static str, usize)],
}

impl Crate {
    fn path(&self, inside: &str) -> PathBuf {
        let crates = env::var_os("TWINLANE_TEST_CRATES").expect("set TWINLANE_TEST_CRATES");
        Path::new(&crates).join(self.name).join(inside)
    }

    fn listed_path(&self, file: &str) -> PathBuf {
        self.path(self.folder).join(file)
    }

    /// The symbols of the template instances that the launchers of `file` use.
    fn instances(&self, file: &Path) -> Result<Vec<String>> {
        let mut build = Build::new();
        for dir in self.include_dirs {
            build.include(self.path(dir));
        }
        for (name, value) in (self.defines)() {
            build.define(name, value);
        }
        twinlane_build::command::instances(&build, file)
    }

    fn options<'a>(&self, file: &Path, instances: impl IntoIterator<Item = &'a String>) -> CompileOptions {
        let mut options =
            CompileOptions::new().file_name(file.to_string_lossy()).include_dir(file.parent().unwrap());
        for dir in self.include_dirs {
            options = options.include_dir(self.path(dir));
        }
        for (name, value) in (self.defines)() {
            options = options.define(name, value);
        }
        for instance in instances {
            options = options.instantiate(instance);
        }
        options
    }
}
