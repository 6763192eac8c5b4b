//! Packages of Debian's sid and experimental suites, through an apt that has a state of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::process;

/// rocBLAS's kernels, which take up to 3 GB.
pub const ALL_KERNELS: &[&str] = &["*/rocblas/*/library"];
/// rocBLAS's kernels for the processors that nothing here can run.
pub const OTHER_KERNELS: &[&str] = &["*gfx8*", "*gfx90*", "*gfx10*", "*gfx110[1-9]*", "*gfx115*", "*gfx12*"];

pub fn with_dependencies(folder: &Path, suite: &str, packages: &[&str]) -> Result<()> {
    let apt = Apt::new(folder)?;
    let install =
        ["install", "--yes", "--download-only", "--no-install-recommends", "--target-release", suite];
    apt.run(&[&install, packages].concat())?;
    apt.unpack(folder, ALL_KERNELS)
}

/// Leaves out the files that match a pattern of `unwanted`.
pub fn without_dependencies(folder: &Path, packages: &[&str], unwanted: &[&str]) -> Result<()> {
    let apt = Apt::new(folder)?;
    apt.run(&[&["download"], packages].concat())?;
    apt.unpack(folder, unwanted)
}

/// An apt whose sources, package lists and cache are in the folder `state`.
struct Apt {
    state: PathBuf,
}

impl Apt {
    fn new(folder: &Path) -> Result<Self> {
        let state = folder.join("apt");
        for name in ["lists/partial", "archives/partial", "parts"] {
            fs::create_dir_all(state.join(name))?;
        }
        let list_mirrors = ["indextargets", "--no-release-info", "--format", "$(REPO_URI)"];
        let mirrors = process::output(Command::new("apt-get").args(list_mirrors))?;
        let mirror =
            mirrors.lines().find(|uri| uri.ends_with("/debian/")).context("apt has no Debian mirror")?;
        let key = "signed-by=/usr/share/keyrings/debian-archive-keyring.gpg";
        let sources = ["sid", "experimental"].map(|suite| format!("deb [{key}] {mirror} {suite} main\n"));
        fs::write(state.join("sources.list"), sources.concat())?;
        fs::write(state.join("status"), "")?;
        let apt = Self { state };
        apt.run(&["update", "--error-on=any"])?;
        Ok(apt)
    }

    fn run(&self, arguments: &[&str]) -> Result<()> {
        let mut apt = Command::new("apt-get");
        for (option, name) in [
            ("Etc::sourcelist", "sources.list"),
            ("Etc::sourceparts", "parts"),
            ("State::lists", "lists"),
            ("State::status", "status"),
            ("Cache", "."),
        ] {
            apt.arg(format!("-oDir::{option}={}", self.state.join(name).display()));
        }
        process::run(apt.current_dir(self.state.join("archives")).arg("-qq").args(arguments))
    }

    fn unpack(self, folder: &Path, unwanted: &[&str]) -> Result<()> {
        for entry in fs::read_dir(self.state.join("archives"))? {
            let file = entry?.path();
            if file.extension().is_some_and(|extension| extension == "deb") {
                let mut archive = Command::new("dpkg-deb")
                    .arg("--fsys-tarfile")
                    .arg(&file)
                    .stdout(Stdio::piped())
                    .spawn()?;
                let mut tar = Command::new("tar");
                tar.args(["--extract", "--directory"]).arg(folder);
                tar.args(unwanted.iter().flat_map(|pattern| ["--exclude", pattern]));
                process::run(tar.stdin(archive.stdout.take().context("dpkg-deb has no output")?))?;
                ensure!(archive.wait()?.success(), "{} is damaged", file.display());
            }
        }
        Ok(fs::remove_dir_all(self.state)?)
    }
}
