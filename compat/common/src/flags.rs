//! The arguments of nvcc and NVRTC that change what a source means.

use std::path::PathBuf;

/// What a list of the compiler's arguments asks for. Any other argument only tunes or describes NVIDIA's own build.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Flags {
    /// Macros and their values.
    pub defines: Vec<(String, String)>,
    /// Folders to search for included files.
    pub include_dirs: Vec<PathBuf>,
    /// Arguments for the host's compiler.
    pub host_flags: Vec<String>,
    /// Whether faster, less exact floating-point code is allowed.
    pub fast_math: bool,
}

impl Flags {
    /// Reads the arguments. A value may follow its option directly, after `=` or a space, or as the next argument.
    pub fn parse(arguments: &[String]) -> Self {
        let mut flags = Self::default();
        let mut arguments = arguments.iter().map(|argument| argument.trim());
        while let Some(argument) = arguments.next() {
            let mut value_of = |names: [&str; 2]| {
                let rest = names.into_iter().find_map(|name| argument.strip_prefix(name))?;
                if rest.is_empty() {
                    arguments.next()
                } else {
                    Some(rest.strip_prefix('=').unwrap_or(rest).trim())
                }
            };
            if let Some(definition) = value_of(["--define-macro", "-D"]) {
                let (name, value) = definition.split_once('=').unwrap_or((definition, "1"));
                flags.defines.push((name.into(), value.into()));
            } else if let Some(name) = value_of(["--undefine-macro", "-U"]) {
                flags.defines.retain(|(defined, _)| defined != name);
            } else if let Some(dir) = value_of(["--include-path", "-I"]) {
                flags.include_dirs.push(dir.into());
            } else if let Some(list) = value_of(["--compiler-options", "-Xcompiler"]) {
                flags
                    .host_flags
                    .extend(list.split([',', ' ']).filter(|flag| !flag.is_empty()).map(String::from));
            } else if matches!(argument, "--use_fast_math" | "-use_fast_math") {
                flags.fast_math = true;
            }
        }
        // Build scripts name the toolkit's folder whether it exists or not, and its headers would hide Twinlane's.
        flags.include_dirs.retain(|dir| dir.is_dir() && !dir.join("cuda_fp16.hpp").is_file());
        flags
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_option_is_read() {
        let arguments = [
            "-DA",
            "-D",
            "B=2",
            "--define-macro=C=x=y",
            "-D GONE",
            "-UGONE",
            "-O3",
            "-Isrc",
            "--include-path=.",
            "-I/no/such/folder",
            "-Xcompiler",
            "-fPIC,-Wall",
            "-gencode",
            "arch=compute_90,code=sm_90",
            "--use_fast_math",
        ];
        let define = |name: &str, value: &str| (name.to_owned(), value.to_owned());
        let expected = Flags {
            defines: vec![define("A", "1"), define("B", "2"), define("C", "x=y")],
            include_dirs: vec!["src".into(), ".".into()],
            host_flags: vec!["-fPIC".into(), "-Wall".into()],
            fast_math: true,
        };
        assert_eq!(Flags::parse(&arguments.map(String::from)), expected);
    }
}
