//! Fetches vendors' libraries and tools into the downloads folder, from the registries that the machine is
//! set up for. Nothing is installed on the system.

mod debian;
pub mod packages;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{cargo, process};

/// Packages that are unpacked into one folder.
#[derive(Debug)]
pub struct Download {
    pub folder: &'static str,
    pub source: Source,
    pub packages: &'static [&'static str],
}

#[derive(Debug)]
pub enum Source {
    /// conda-forge, with dependencies.
    Conda,
    /// PyPI, without dependencies.
    Pip,
    /// crates.io: the files of one `NAME@VERSION`.
    Crate,
    /// One of Debian's moving suites, with dependencies down to the C library.
    Debian { suite: &'static str },
    /// Debian's moving suites, without dependencies. Each package is `NAME/SUITE`.
    DebianFiles,
    /// Like [`DebianFiles`](Self::DebianFiles), with rocBLAS's kernels for the processors that the stand-in executes.
    DebianFilesWithKernels,
}

/// Marks the lack of something that may rightly be missing, such as a package that its registry has dropped.
/// A job that gets this error is skipped.
#[derive(Debug)]
pub struct Unavailable(pub String);

impl std::fmt::Display for Unavailable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// Where downloads go. Several checkouts may share the folder.
pub fn downloads() -> Result<PathBuf> {
    let chosen = std::env::var_os("TWINLANE_DOWNLOADS").filter(|folder| !folder.is_empty());
    let folder = match chosen {
        Some(folder) => PathBuf::from(folder),
        None => cargo::target_dir().join("downloads"),
    };
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    Ok(folder.canonicalize()?)
}

impl Download {
    /// Returns the packages' folder. Fetches them first, unless an earlier run finished fetching the same list.
    pub fn get(&self) -> Result<PathBuf> {
        let folder = downloads()?.join(self.folder);
        let _lock = lock(self.folder)?;
        let stamp = folder.join("fetched.txt");
        let contents = format!("{:?} {:?}", self.source, self.packages);
        if fs::read_to_string(&stamp).is_ok_and(|fetched| fetched == contents) {
            return Ok(folder);
        }
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        eprintln!("fetching {}", self.packages.join(" "));
        let failure = || format!("cannot get {}", self.packages.join(" "));
        match self.source {
            Source::Conda => conda(&folder, self.packages).with_context(failure),
            Source::Pip => pip(&folder, self.packages).with_context(failure),
            Source::Crate => unpack_crate(&folder, self.packages[0]).with_context(failure),
            Source::Debian { suite } => {
                debian::with_dependencies(&folder, suite, self.packages).context(Unavailable(failure()))
            }
            Source::DebianFiles => debian::without_dependencies(&folder, self.packages, debian::ALL_KERNELS)
                .context(Unavailable(failure())),
            Source::DebianFilesWithKernels => {
                debian::without_dependencies(&folder, self.packages, debian::OTHER_KERNELS)
                    .context(Unavailable(failure()))
            }
        }?;
        fs::write(stamp, contents)?;
        Ok(folder)
    }
}

/// Keeps other jobs and other checkouts out of one of the downloads' folders, until the file is dropped.
fn lock(folder: &str) -> Result<File> {
    let file = File::create(downloads()?.join(format!("{folder}.lock")))?;
    file.lock()?;
    Ok(file)
}

fn conda(folder: &Path, packages: &[&str]) -> Result<()> {
    let client = ["micromamba", "mamba", "conda"]
        .into_iter()
        .find(|client| Command::new(client).arg("--version").output().is_ok())
        .context("none of micromamba, mamba and conda is on PATH; install one")?;
    let mut create = Command::new(client);
    create.args(["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge", "--prefix"]);
    create.arg(folder).args(packages).env("CONDA_PKGS_DIRS", downloads()?.join("conda-cache"));
    let _lock = lock("conda-cache")?;
    process::run(&mut create)
}

fn pip(folder: &Path, packages: &[&str]) -> Result<()> {
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "install", "--quiet", "--no-deps", "--no-cache-dir", "--target"]);
    pip.env("PIP_ROOT_USER_ACTION", "ignore").env("PIP_DISABLE_PIP_VERSION_CHECK", "1");
    process::run(pip.arg(folder).args(packages))
}

/// `cargo info` downloads and unpacks one crate, without the crates that it depends on. Nothing is built.
fn unpack_crate(folder: &Path, package: &str) -> Result<()> {
    let (name, version) = package.split_once('@').context("a crate is named as NAME@VERSION")?;
    fs::create_dir_all(folder)?;
    process::output(cargo::command().args(["info", "--quiet", package]))?;
    let home = std::env::var_os("CARGO_HOME").map(PathBuf::from);
    let home =
        home.or_else(|| Some(std::env::home_dir()?.join(".cargo"))).context("cargo has no home folder")?;
    let registries = fs::read_dir(home.join("registry/src"))?.flatten();
    let mut candidates = registries.map(|registry| registry.path().join(format!("{name}-{version}")));
    let sources = candidates.find(|sources| sources.is_dir()).context("cargo did not unpack the crate")?;
    process::run(Command::new("cp").arg("-R").arg(sources).arg(folder.join(name)))
}
