//! Gathers a file's device side: its text, and the user's headers that the text may include.
//!
//! Conditionals are ignored, since the device takes other branches than the host, and each backend its own.

#![allow(missing_docs)]

use std::collections::HashMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use twinlane::{CompileOptions, Result};
use twinlane_compile::decode;
use twinlane_compile::lex::{self, Token};

use crate::Build;
use crate::rewrite::Location;
use crate::toolchain::read;

pub struct Header {
    /// The name under which the other texts include this one.
    pub name: String,
    pub text: String,
    pub path: PathBuf,
}

pub struct DeviceSide {
    pub file_name: String,
    pub source: String,
    pub headers: Vec<Header>,
}

impl DeviceSide {
    /// `seen_by_host` are the files that the host's preprocessor read, which include those with computed names.
    /// The word `static` is removed at `static_variables`, so that the runtime can look these variables up.
    pub fn gather(
        build: &Build,
        file: &Path,
        seen_by_host: &[PathBuf],
        static_variables: &[Location],
    ) -> Result<Self> {
        let folder = file.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut gatherer = Gatherer {
            dirs: std::iter::once(folder).chain(build.user_dirs().map(PathBuf::as_path)).collect(),
            static_variables,
            headers: Vec::new(),
            names: HashMap::new(),
        };
        let source = gatherer.text_of(file)?;
        for path in seen_by_host.iter().filter(|path| *path != file) {
            gatherer.name_of(path);
        }
        let mut next = 0;
        while let Some(path) = gatherer.headers.get(next).map(|header| header.path.clone()) {
            let shown =
                path.to_string_lossy().replace(|c: char| c == '"' || c == '\\' || c.is_control(), "_");
            gatherer.headers[next].text = format!("#line 1 \"{shown}\"\n{}\n", gatherer.text_of(&path)?);
            next += 1;
        }
        Ok(Self { file_name: file.to_string_lossy().into(), source, headers: gatherer.headers })
    }

    /// The options with which the source compiles anywhere.
    pub fn options(&self, build: &Build) -> CompileOptions {
        let mut options = CompileOptions::new().file_name(&self.file_name).fast_math(build.fast_math);
        for (name, value) in build.shared_defines() {
            options = options.define(name, value);
        }
        for header in &self.headers {
            options = options.header(&header.name, &header.text);
        }
        options
    }
}

struct Gatherer<'a> {
    dirs: Vec<&'a Path>,
    static_variables: &'a [Location],
    headers: Vec<Header>,
    /// Each header's name, by its canonical path.
    names: HashMap<PathBuf, String>,
}

impl Gatherer<'_> {
    /// A file's text, in which each `#include` of a user's header has that header's name.
    fn text_of(&mut self, path: &Path) -> Result<String> {
        let mut text = decode(&read(path)?).to_string();
        let tokens: Vec<_> = lex::tokens(&text).collect();
        let mut edits = Vec::new();
        for (index, token) in tokens.iter().enumerate() {
            if let Some(operand) = include_operand(&text, &tokens[index..]) {
                let name = &operand[1..operand.len() - 1];
                let beside = path.parent().filter(|_| operand.starts_with('"'));
                let found = beside
                    .into_iter()
                    .chain(self.search_dirs(operand))
                    .map(|dir| dir.join(name))
                    .find(|path| path.is_file());
                if let Some(found) = found {
                    let start = tokens[index + 2].start;
                    edits.push((start..start + operand.len(), format!("<{}>", self.name_of(&found))));
                }
            } else if token.text == "static" && self.declares_static_variable(path, &text[..token.start]) {
                edits.push((token.span(), " ".repeat(token.text.len())));
            }
        }
        for (span, replacement) in edits.into_iter().rev() {
            text.replace_range(span, &replacement);
        }
        Ok(text)
    }

    /// The folders to search. As for any compiler, the source's own folder does not count for `<name>`.
    fn search_dirs(&self, operand: &str) -> impl Iterator<Item = &Path> {
        self.dirs.iter().copied().skip(usize::from(operand.starts_with('<')))
    }

    fn declares_static_variable(&self, path: &Path, text_before: &str) -> bool {
        let is_here = |location: &Location| {
            canonical(Path::new(&location.file)) == canonical(path)
                && location.line == text_before.split('\n').count()
        };
        self.static_variables.iter().any(is_here)
    }

    /// Names a header, which is read later. Where possible the name is the path from an include folder, so that a
    /// computed `#include` and `__has_include` find the header too.
    fn name_of(&mut self, path: &Path) -> String {
        let real = canonical(path);
        if let Some(name) = self.names.get(&real) {
            return name.clone();
        }
        let relative = |dir: &&Path| {
            let inside = real.strip_prefix(canonical(dir)).ok()?;
            let is_plain = inside.components().all(|part| matches!(part, Component::Normal(_)));
            let name = inside.to_str().filter(|name| is_plain && !name.contains('>'))?;
            self.headers.iter().all(|header| header.name != name).then(|| name.to_owned())
        };
        let name = self
            .dirs
            .iter()
            .find_map(relative)
            .unwrap_or_else(|| format!("embedded/{}.h", self.headers.len()));
        self.headers.push(Header { name: name.clone(), text: String::new(), path: path.into() });
        self.names.insert(real, name.clone());
        name
    }
}

fn canonical(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.into())
}

/// The operand with its quotes or angle brackets, if `tokens` start with an `#include` of a literal name.
fn include_operand<'a>(text: &'a str, tokens: &[Token<'_>]) -> Option<&'a str> {
    let [hash, directive, first, ..] = tokens else { return None };
    if !hash.starts_directive() || directive.text != "include" {
        return None;
    }
    let line = text[first.start..].lines().next()?;
    let close = match line.chars().next()? {
        '"' => '"',
        '<' => '>',
        _ => return None,
    };
    Some(&line[..line[1..].find(close)? + 2])
}
