//! NVRTC's front end accepts every other file of the crates, with every instance that its launchers use.
//!
//! Generating the code of these files would take hours.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use twinlane::{CompileOptions, Error, Result};
use twinlane_compile::{Cache, Compiler, Output, Settings, Target, Unit, build_in};

use super::Crate;
use super::table::CRATES;
use crate::command::printed;

const FILES: usize = 276;

#[test]
#[ignore = "needs the crates"]
fn each_file_passes_the_front_end_with_all_its_instances() {
    let mut passed = 0;
    let mut failed = 0;
    for package in CRATES {
        for file in unlisted_files(package) {
            match check_file(package, &file) {
                Ok(instances) => {
                    passed += 1;
                    println!("{}: {instances} instances", file.display());
                }
                Err(error) => {
                    failed += 1;
                    println!("{}: FAILED: {error}", file.display());
                }
            }
        }
    }
    assert_eq!([passed, failed], [FILES, 0]);
}

#[test]
#[ignore = "needs NVRTC"]
fn the_front_end_checks_the_body_of_each_instance() {
    let source = "template <class T> __device__ int low(T x) { return x & 1; }
        template <class T> __global__ void parity(T* y) { *y = low(*y); }";
    let options = CompileOptions::new().instantiate("parity<int>");
    check(source, &options).unwrap();
    let error = check(source, &options.instantiate("parity<float>")).unwrap_err();
    assert!(error.to_string().contains("kernel.cu(1)"), "{error}");
}

fn unlisted_files(package: &Crate) -> Vec<PathBuf> {
    let mut find = Command::new("find");
    find.arg(package.path(package.folder)).args(["-name", "*.cu"]);
    let mut files: Vec<_> = printed(find.output().unwrap()).lines().map(PathBuf::from).collect();
    files.retain(|path| package.listed.iter().all(|(file, ..)| package.listed_path(file) != *path));
    files.sort();
    files
}

/// Returns the number of instances.
fn check_file(package: &Crate, file: &Path) -> Result<usize> {
    let instances = package.instances(file)?;
    check(&fs::read_to_string(file).unwrap(), &package.options(file, &instances))?;
    Ok(instances.len())
}

fn check(source: &str, options: &CompileOptions) -> Result<()> {
    let front_end = FrontEnd { nvrtc: twinlane_cuda::compiler()?, has_accepted: AtomicBool::new(false) };
    let built = build_in(&Cache::new("", 0), &front_end, &Target::parse("sm_90")?, source, options);
    if front_end.has_accepted.load(Relaxed) { Ok(()) } else { Err(built.unwrap_err()) }
}

/// NVRTC with no code generation. Once NVRTC has accepted a source, an error ends the build.
struct FrontEnd {
    nvrtc: Arc<dyn Compiler>,
    has_accepted: AtomicBool,
}

impl Compiler for FrontEnd {
    fn identity(&self) -> &str {
        self.nvrtc.identity()
    }

    fn library(&self) -> Option<&Path> {
        self.nvrtc.library()
    }

    fn macros(&self) -> String {
        self.nvrtc.macros()
    }

    fn compile(&self, unit: &Unit<'_>) -> Result<Output> {
        let settings = Settings { symbols_only: true, ..unit.settings.clone() };
        self.nvrtc.compile(&Unit { settings: &settings, ..*unit })?;
        self.has_accepted.store(true, Relaxed);
        Err(Error::other("no code was generated"))
    }
}
