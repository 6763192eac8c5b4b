//! Learns from a compiler's errors what the device pass got wrong.

use std::collections::BTreeSet;
use std::sync::Arc;

use twinlane_backend::{Error, ErrorKind, Result};

use super::doubt::Doubt;
use super::log::{Message, quoted_words};
use super::preprocess::{BRANCH_CHECK, Branches, branches_in_log};
use super::{Analysis, DeviceCode};
use crate::headers::files;
use crate::source::Source;

/// NVRTC stops at the first branch that was predicted wrongly, so each such branch may take an attempt.
const MAX_ATTEMPTS: usize = 100;

/// What earlier attempts to compile a source have shown.
#[derive(Clone, Debug, Default)]
pub struct Corrections {
    pub(super) branches: Branches,
    /// The vendor's headers that do not compile as device code.
    pub(super) host_headers: BTreeSet<String>,
    /// The indices of the declarations that are host code.
    pub(super) rejected: BTreeSet<usize>,
    /// The indices of the declarations that device code needs, though they looked like host code or were not named.
    pub(super) needed: BTreeSet<usize>,
}

/// An analysis, and the attempts to compile code from it.
#[derive(Clone)]
pub struct Attempts {
    pub analysis: Arc<Analysis>,
    pub corrections: Corrections,
    count: usize,
    /// The error that best explains a failure so far.
    error: Option<Error>,
    /// Whether code was left out that no error pointed to. A later error may then be a result of that.
    has_guessed: bool,
}

impl Attempts {
    pub fn new(source: &Source) -> Result<Self> {
        let corrections = Corrections::default();
        let analysis = Arc::new(Analysis::new(source, &corrections, true)?);
        Ok(Self { analysis, corrections, count: 0, error: None, has_guessed: false })
    }

    /// Forgets the failed attempts, and keeps their corrections.
    pub fn succeeded(&mut self) {
        self.count = 0;
        self.error = None;
        self.has_guessed = false;
    }

    /// Corrects what made `code` fail with `error`. If there is nothing to correct, returns the error to report.
    pub fn failed(&mut self, source: &Source, code: &DeviceCode, error: Error) -> Result<()> {
        self.count += 1;
        if error.kind() != ErrorKind::Compile || self.count > MAX_ATTEMPTS {
            return Err(error);
        }
        let log = error.to_string();
        if log.contains(BRANCH_CHECK) {
            let branches = branches_in_log(&log);
            if branches.iter().all(|(id, branch)| self.corrections.branches.get(id) == Some(branch)) {
                return Err(error);
            }
            tracing::debug!(log, "the compiler takes another branch of a conditional");
            self.corrections.branches.extend(branches);
            return self.analyze_again(source);
        }

        let analysis = self.analysis.clone();
        let messages = analysis.messages(&log);
        let quoted: BTreeSet<_> = messages.iter().flat_map(|message| quoted_words(message.line)).collect();
        let is_quoted =
            |index: &usize| analysis.names(&analysis.declarations[*index]).any(|name| quoted.contains(name));
        let misses_rejected_code = self.corrections.rejected.iter().any(is_quoted);
        if self.error.is_none() || !(self.has_guessed || misses_rejected_code) {
            self.error = Some(error.clone());
        }

        let host_headers = analysis.host_headers(source, &log, &messages);
        if !host_headers.is_empty() {
            tracing::debug!(?host_headers, "skipping headers that do not compile as device code");
            self.corrections.host_headers.extend(host_headers);
            self.has_guessed = true;
            return self.analyze_again(source);
        }
        let rejected = analysis.rejected_by(&messages, code);
        if !rejected.is_empty() {
            tracing::debug!(log, "skipping declarations that do not compile as device code");
            self.has_guessed |= rejected.iter().any(|&index| analysis.declarations[index].is_data_member());
            self.corrections.rejected.extend(rejected);
            return Ok(());
        }
        let is_new = |index: &usize| {
            !self.corrections.rejected.contains(index) && !self.corrections.needed.contains(index)
        };
        let dropped =
            (0..code.kept.len()).filter(|&index| !code.kept[index] && analysis.can_be_needed(index, code));
        let needed: Vec<_> = dropped.filter(is_new).filter(is_quoted).collect();
        if !needed.is_empty() {
            tracing::debug!(log, "keeping declarations that an error names");
            self.corrections.needed.extend(needed);
            return Ok(());
        }
        // Host code can also fail at link time, or make a call in device code ambiguous.
        let unmarked: Vec<_> = (0..code.kept.len())
            .filter(|&index| code.kept[index] && analysis.doubt(index) == Some(Doubt::HostUnderNvcc))
            .collect();
        if !unmarked.is_empty() && analysis.has_host_code && !misses_rejected_code {
            tracing::debug!(log, "skipping all that nvcc would compile for the host");
            self.corrections.rejected.extend(unmarked);
            self.has_guessed = true;
            return Ok(());
        }
        Err(analysis.with_absent_headers(self.error.take().unwrap_or(error)))
    }

    fn analyze_again(&mut self, source: &Source) -> Result<()> {
        // The declarations get other indices.
        self.corrections.rejected.clear();
        self.corrections.needed.clear();
        self.analysis = Arc::new(Analysis::new(source, &self.corrections, true)?);
        Ok(())
    }
}

impl Analysis {
    /// The vendor's headers to skip, if the first error is in one. Those that Twinlane has too are known to compile.
    fn host_headers(&self, source: &Source, log: &str, messages: &[Message<'_>]) -> Vec<String> {
        let Some(first) = messages.first().filter(|_| !log.contains("instantiation of")) else {
            return Vec::new();
        };
        let mut vendor_dirs =
            source.settings.include_dirs.iter().filter(|dir| !source.user_dirs.contains(dir));
        if !vendor_dirs.any(|dir| first.line.starts_with(&*dir.to_string_lossy())) {
            return Vec::new();
        }
        let unknown: Vec<_> = self
            .preprocessed
            .vendor_headers
            .iter()
            .filter(|name| files::forwarding_text(name).is_none())
            .cloned()
            .collect();
        let named: Vec<_> =
            unknown.iter().filter(|name| first.line.contains(name.as_str())).cloned().collect();
        if named.is_empty() { unknown } else { named }
    }

    fn with_absent_headers(&self, error: Error) -> Error {
        let names: Vec<_> = self.preprocessed.absent_headers.iter().map(|name| format!("<{name}>")).collect();
        if names.is_empty() {
            return error;
        }
        let note =
            "note: if a name is undeclared, it may be from a header that Twinlane lacks in device code";
        Error::new(error.kind(), format!("{error}\n{note}: {}", names.join(", ")))
    }
}
