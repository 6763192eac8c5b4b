//! The disk cache of compiled programs.
//!
//! An entry is named by a hash of all its inputs, so an entry can become unused but never stale.
//! Processes share the folder with no lock: an entry appears by an atomic rename and is checked when
//! read. The worst that a race can cost is a second compile.

mod folder;

use std::collections::BTreeMap;
use std::env;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use twinlane_backend::{Result, bail, error};

use self::folder::Folder;
pub(crate) use self::folder::Key;
use crate::includes::Includes;
use crate::source::Source;
use crate::{Program, probe};

/// Increase this whenever the same inputs would give another [`Program`] within one version of this crate.
const REVISION: u32 = 3;
const DEFAULT_LIMIT: u64 = 1 << 30;

type SharedBuild = Arc<OnceLock<Result<Program>>>;

/// Builds in progress, by key and cache folder. A thread that needs the same program waits for the running build.
static IN_PROGRESS: Mutex<BTreeMap<(Key, Option<PathBuf>), SharedBuild>> = Mutex::new(BTreeMap::new());

/// Where compiled programs are kept.
#[derive(Clone, Debug)]
pub struct Cache {
    dir: Option<PathBuf>,
    limit: u64,
}

pub(crate) struct Built {
    pub program: Program,
    /// False if a transient failure degraded the program, so that another build might do better.
    pub cacheable: bool,
}

impl Cache {
    /// A cache of at most `limit` bytes in `dir`. A limit of 0 turns the cache off.
    pub fn new(dir: impl Into<PathBuf>, limit: u64) -> Self {
        Self { dir: Some(dir.into()).filter(|_| limit > 0), limit }
    }

    /// The cache that `TWINLANE_CACHE_DIR` and `TWINLANE_CACHE_SIZE` describe.
    pub fn from_environment() -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let limit = match variable("TWINLANE_CACHE_SIZE") {
            None => DEFAULT_LIMIT,
            Some(text) => text.to_str().and_then(parse_size).ok_or_else(|| {
                error!(
                    InvalidArgument,
                    "TWINLANE_CACHE_SIZE is {text:?}; give a size such as 500M or 2G, or 0 for no cache"
                )
            })?,
        };
        let absolute = |name| variable(name).map(PathBuf::from).filter(|dir| dir.is_absolute());
        let user_cache = || match cfg!(windows) {
            true => absolute("LOCALAPPDATA"),
            false => absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache"))),
        };
        let dir = variable("TWINLANE_CACHE_DIR")
            .map(PathBuf::from)
            .or_else(|| Some(user_cache()?.join("twinlane")));
        if dir.is_none() && limit > 0 {
            tracing::warn!("the kernel cache is off, as there is no home folder; set TWINLANE_CACHE_DIR");
        }
        Ok(Self { dir: dir.filter(|_| limit > 0), limit })
    }

    /// Returns the cache's folder, creating it if needed. The error says why the cache is off.
    pub fn folder(&self) -> Result<&Path> {
        match &self.dir {
            Some(dir) => match Folder::open(dir, self.limit) {
                Ok(_) => Ok(dir),
                Err(cause) => bail!(Io, "{} cannot be used: {cause}", dir.display()),
            },
            None if self.limit == 0 => bail!(Unsupported, "TWINLANE_CACHE_SIZE is 0"),
            None => bail!(Io, "there is no home folder; set TWINLANE_CACHE_DIR"),
        }
    }

    /// With no key, nothing is cached. `unchanged` says whether the key's files are still as they were.
    pub(crate) fn get_or_build(
        &self,
        key: Option<Key>,
        build: impl FnOnce() -> Result<Built>,
        unchanged: impl FnOnce() -> bool,
    ) -> Result<Program> {
        let Some(key) = key else { return Ok(build()?.program) };
        let id = (key, self.dir.clone());
        let shared = IN_PROGRESS.lock().entry(id.clone()).or_default().clone();
        shared.get_or_init(|| {
            let result = self.load_or_build(&key, build, unchanged);
            IN_PROGRESS.lock().remove(&id);
            result
        });
        shared.wait().clone()
    }

    fn load_or_build(
        &self,
        key: &Key,
        build: impl FnOnce() -> Result<Built>,
        unchanged: impl FnOnce() -> bool,
    ) -> Result<Program> {
        let Some(dir) = &self.dir else { return Ok(build()?.program) };
        let folder = match Folder::open(dir, self.limit) {
            Ok(folder) => folder,
            Err(cause) => {
                tracing::warn!(dir = %dir.display(), %cause, "the kernel cache is off");
                return Ok(build()?.program);
            }
        };
        if let Some(program) = folder.load(key) {
            return Ok(program);
        }
        let Built { program, cacheable } = build()?;
        // If a header was edited during the compile, either version may be in the program.
        if cacheable
            && unchanged()
            && let Err(cause) = folder.store(key, &program)
        {
            tracing::warn!(dir = ?self.dir, %cause, "the kernel cache cannot be written");
        }
        Ok(program)
    }
}

/// `None` if the files that the source includes cannot be determined.
pub(crate) fn key_of(compiler: &str, source: &Source) -> Option<Key> {
    let includes = Includes::of(source);
    if let Some(operand) = &includes.unknown {
        tracing::info!(operand, "not cached, as macros compute the name of an included file");
        return None;
    }
    Some(digest((env!("CARGO_PKG_VERSION"), REVISION, probe::HEADER, compiler, source, includes)))
}

pub(crate) fn digest(inputs: impl Hash) -> Key {
    let mut hasher = Sha256(hmac_sha256::Hash::new());
    inputs.hash(&mut hasher);
    hasher.0.finalize()
}

/// Lets `derive(Hash)` feed the key, so that a new option cannot be left out of it.
struct Sha256(hmac_sha256::Hash);

impl Hasher for Sha256 {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.finalize().iter().take(8).fold(0, |number, &byte| number << 8 | u64::from(byte))
    }
}

fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_uppercase();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim_start() {
        "" | "B" => 0,
        "K" | "KB" | "KIB" => 10,
        "M" | "MB" | "MIB" => 20,
        "G" | "GB" | "GIB" => 30,
        _ => return None,
    };
    number.parse::<u64>().ok()?.checked_mul(1 << shift)
}

#[test]
fn sizes_take_binary_units_and_nothing_else() {
    let sizes =
        ["0", "4096", "2k", "500 MiB", "1G", "", "-1", "1.5G", "lots", "99999999999G"].map(parse_size);
    assert_eq!(sizes[..5], [0, 4096, 2048, 500 << 20, 1 << 30].map(Some));
    assert_eq!(sizes[5..], [None; 5]);
}
