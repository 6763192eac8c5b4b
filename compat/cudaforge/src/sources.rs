//! Which files a build takes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use glob::Pattern;

use crate::{Error, Result};

#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub dirs: Vec<PathBuf>,
    pub files: Vec<PathBuf>,
    pub globs: Vec<String>,
    pub exclusions: Vec<String>,
}

impl Sources {
    /// The chosen files, sorted. With no choice at all, those are the `.cu` files under `src`.
    pub fn list(&self) -> Result<Vec<PathBuf>> {
        if let Some(missing) = self.dirs.iter().chain(&self.files).find(|path| !path.exists()) {
            return Err(Error::SourcePathNotFound(missing.clone()));
        }
        let mut globs = self.globs.clone();
        globs.extend(
            self.dirs.iter().map(|dir| format!("{}/**/*.cu", Pattern::escape(&dir.to_string_lossy()))),
        );
        if globs.is_empty() && self.files.is_empty() {
            globs.push("src/**/*.cu".into());
        }
        let mut found = BTreeSet::from_iter(self.files.iter().cloned());
        for pattern in &globs {
            for path in glob::glob(pattern).map_err(|cause| bad_pattern(pattern, cause))? {
                found.insert(path.map_err(std::io::Error::from)?);
            }
        }
        for text in &self.exclusions {
            let pattern = Pattern::new(text).map_err(|cause| bad_pattern(text, cause))?;
            found.retain(|path| !is_excluded(path, &pattern));
        }
        Ok(found.into_iter().collect())
    }
}

/// A pattern with a slash is matched against the path from each of its folders, and any other against the file's name.
fn is_excluded(path: &Path, pattern: &Pattern) -> bool {
    let parts: Vec<_> = path.iter().collect();
    let first = if pattern.as_str().contains('/') { 0 } else { parts.len().saturating_sub(1) };
    (first..parts.len()).any(|start| pattern.matches_path(&PathBuf::from_iter(&parts[start..])))
}

fn bad_pattern(pattern: &str, cause: glob::PatternError) -> Error {
    Error::InvalidConfig(format!("`{pattern}` is no pattern of files: {cause}"))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn folders_are_searched_in_depth_and_exclusions_match_names_or_folders() {
        let folder = tempfile::Builder::new().prefix("a [b] ").tempdir().unwrap();
        for name in ["a.cu", "a.cuh", "old/b.cu", "old/deep/c.cu", "new/slow_d.cu", "slow_dir/e.cu"] {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        let exclusions = vec!["old/*".into(), "slow_*.cu".into()];
        let sources = Sources { dirs: vec![folder.path().into()], exclusions, ..Sources::default() };
        assert_eq!(sources.list().unwrap(), ["a.cu", "slow_dir/e.cu"].map(|name| folder.path().join(name)));
    }

    #[test]
    fn a_missing_file_is_named() {
        let sources = Sources { files: vec!["missing.cu".into()], ..Sources::default() };
        assert_eq!(sources.list().unwrap_err().to_string(), "there is no source missing.cu");
    }
}
