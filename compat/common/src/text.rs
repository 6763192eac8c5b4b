//! The text that takes the place of PTX: a module's source, and the binaries that were compiled from it.
//!
//! Programs embed PTX with `include_str!`, so the form is text: one line that names the format, then JSON.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value, json};
use twinlane::{Binary, CompileOptions, Error, ErrorKind, Result};

const MARK: &str = "// Twinlane module, not PTX. Format";
const VERSION: &str = "1";

/// A module that any device can load.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ModuleText {
    /// The name that messages give the source.
    pub file_name: String,
    /// CUDA C++.
    pub source: String,
    /// Included files, by name.
    pub headers: BTreeMap<String, String>,
    /// Macros and their values, in order.
    pub defines: Vec<(String, String)>,
    /// Folders to search for the files that are not among `headers`.
    pub include_dirs: Vec<String>,
    /// Whether faster, less exact floating-point code is allowed.
    pub fast_math: bool,
    /// The output of `Binary::to_bytes`, by target.
    pub binaries: BTreeMap<String, Vec<u8>>,
}

impl ModuleText {
    /// The options with which the source compiles.
    pub fn options(&self) -> CompileOptions {
        let mut options = CompileOptions::new().file_name(&self.file_name).fast_math(self.fast_math);
        for (name, value) in &self.defines {
            options = options.define(name, value);
        }
        for (name, text) in &self.headers {
            options = options.header(name, text);
        }
        for dir in &self.include_dirs {
            options = options.include_dir(dir);
        }
        options
    }

    /// Compiles the source for a target, and keeps the binary.
    pub fn precompile(&mut self, target: &str) -> Result<()> {
        let binary = Binary::compile(&self.source, target, &self.options())?;
        self.binaries.insert(target.into(), binary.to_bytes());
        Ok(())
    }

    /// The module as text.
    pub fn to_text(&self) -> String {
        let binaries: BTreeMap<_, _> =
            self.binaries.iter().map(|(target, bytes)| (target, BASE64.encode(bytes))).collect();
        let fields = json!({
            "file_name": self.file_name,
            "source": self.source,
            "headers": self.headers,
            "defines": self.defines,
            "include_dirs": self.include_dirs,
            "fast_math": self.fast_math,
            "binaries": binaries,
        });
        format!("{MARK} {VERSION}\n{fields}\n")
    }

    /// Reads what [`to_text`](Self::to_text) wrote. `None` for anything else, such as real PTX or a cubin.
    pub fn parse(bytes: &[u8]) -> Option<Result<Self>> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let rest = bytes.trim_ascii_start().strip_prefix(MARK.as_bytes())?;
        let damaged = |cause| {
            Error::new(
                ErrorKind::InvalidBinary,
                format!("a module that Twinlane wrote in place of PTX cannot be read: {cause}"),
            )
        };
        Some(Self::parse_after_mark(rest).map_err(damaged))
    }

    fn parse_after_mark(bytes: &[u8]) -> Result<Self, Box<dyn std::error::Error>> {
        // Programs that hand PTX to the driver end it with a zero byte.
        let text = str::from_utf8(bytes)?.trim_end_matches('\0');
        let (version, fields) = text.split_once('\n').ok_or("it is cut short")?;
        if version.trim() != VERSION {
            return Err(format!("its format is {}, and this release reads {VERSION}", version.trim()).into());
        }
        let mut fields: BTreeMap<String, Value> = serde_json::from_str(fields)?;
        let mut take = |name: &str| fields.remove(name).ok_or_else(|| format!("it has no `{name}`"));
        let mut binaries = BTreeMap::new();
        for (target, text) in serde_json::from_value::<BTreeMap<String, String>>(take("binaries")?)? {
            binaries.insert(target, BASE64.decode(text)?);
        }
        Ok(Self {
            file_name: serde_json::from_value(take("file_name")?)?,
            source: serde_json::from_value(take("source")?)?,
            headers: serde_json::from_value(take("headers")?)?,
            defines: serde_json::from_value(take("defines")?)?,
            include_dirs: serde_json::from_value(take("include_dirs")?)?,
            fast_math: serde_json::from_value(take("fast_math")?)?,
            binaries,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> ModuleText {
        ModuleText {
            file_name: "a.cu".into(),
            source: "#include \"b.h\"\r\n// é\n".into(),
            headers: [("b.h".into(), "int b;".into())].into(),
            defines: vec![("N".into(), "1".into())],
            include_dirs: vec!["include".into()],
            fast_math: true,
            binaries: [("sm_90".into(), vec![0, 255, 10])].into(),
        }
    }

    #[test]
    fn a_module_is_read_back_however_its_file_was_saved() {
        let text = sample().to_text();
        for saved in
            [text.clone(), text.replace('\n', "\r\n"), format!("\u{feff}{text}"), format!("\n{text}\0")]
        {
            assert_eq!(ModuleText::parse(saved.as_bytes()).unwrap().unwrap(), sample());
        }
    }

    #[test]
    fn the_first_format_is_read() {
        let text = concat!(
            "// Twinlane module, not PTX. Format 1\n",
            r##"{"binaries":{"sm_90":"AP8K"},"defines":[["N","1"]],"fast_math":true,"file_name":"a.cu","##,
            r##""headers":{"b.h":"int b;"},"include_dirs":["include"],"source":"#include \"b.h\"\r\n// é\n"}"##,
        );
        assert_eq!(ModuleText::parse(text.as_bytes()).unwrap().unwrap(), sample());
    }

    #[test]
    fn a_module_that_is_cut_short_or_newer_is_an_error_and_ptx_is_no_module() {
        let text = sample().to_text();
        for end in MARK.len()..text.len() - 1 {
            assert!(ModuleText::parse(&text.as_bytes()[..end]).unwrap().is_err(), "cut at {end}");
        }
        let newer = ModuleText::parse(text.replace("Format 1", "Format 2").as_bytes()).unwrap().unwrap_err();
        assert!(newer.to_string().contains("its format is 2"), "{newer}");
        assert!(ModuleText::parse(b"//\n// Generated\n.version 8.0\n").is_none());
    }
}
