//! Turns preprocessed CUDA C++ into the plain C++ of its host side. Every token keeps its file and line.
//!
//! | CUDA C++ | Becomes |
//! |---|---|
//! | A kernel | A stub with the same name and parameters, which launches the kernel |
//! | `kernel<<<grid, block>>>(x)` | A call of the stub, while an object holds the configuration |
//! | A function that is only `__device__` | One that aborts, unless it is `constexpr` or empty |
//! | A `__device__` or `__constant__` variable | A host variable, whose address names the device's |

mod declaration;
mod launch;
mod stub;
#[cfg(test)]
mod tests;
mod variable;

use std::collections::HashSet;
use std::fmt;
use std::ops::Range;

use twinlane::Result;
use twinlane_backend::bail;
use twinlane_compile::lex::{self, Token};

use self::declaration::Declaration;
pub use self::stub::SLOT;
pub use self::variable::Variable;

const MARKS: [&str; 6] =
    ["__host__", "__device__", "__global__", "__shared__", "__constant__", "__managed__"];

/// A line of one of the user's files.
#[derive(Debug, Default)]
pub struct Location {
    pub file: String,
    pub line: usize,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

#[derive(Default)]
pub struct HostSide {
    pub text: String,
    pub has_template_kernel: bool,
    pub variables: Vec<Variable>,
    /// Where the word `static` is, for each of the `variables` that has it.
    pub static_variables: Vec<Location>,
    /// The first `__managed__` variable.
    pub managed_variable: Option<Location>,
    /// The first `__device__` lambda in host code.
    pub device_lambda: Option<Location>,
}

/// What a pair of braces encloses.
enum Scope {
    /// The names of `namespace a::b`. An unnamed namespace has none.
    Namespace(Vec<String>),
    /// `extern "C"` or `extern "C++"`.
    Linkage {
        is_c: bool,
    },
    Other,
}

struct Edit {
    span: Range<usize>,
    replacement: String,
}

struct Rewriter<'a> {
    text: &'a str,
    tokens: &'a [Token<'a>],
    edits: Vec<Edit>,
    scopes: Vec<Scope>,
    /// The device variables that have been declared `extern`.
    extern_variables: HashSet<&'a str>,
    result: HostSide,
}

pub fn host_side(preprocessed: &str) -> Result<HostSide> {
    let tokens = lex::code(preprocessed, 0);
    let mut rewriter = Rewriter {
        text: preprocessed,
        tokens: &tokens,
        edits: Vec::new(),
        scopes: Vec::new(),
        extern_variables: HashSet::new(),
        result: HostSide::default(),
    };
    rewriter.walk()?;
    Ok(rewriter.finish())
}

impl<'a> Rewriter<'a> {
    fn walk(&mut self) -> Result<()> {
        let mut statement_start = 0;
        // The declaration of the last mark, if that declaration's body is to be skipped or has more marks before it.
        let mut declaration_end = 0;
        let mut removed_body = 0..0;
        let mut at = 0;
        while let Some(token) = self.tokens.get(at) {
            if removed_body.contains(&at) {
                at = removed_body.end;
                statement_start = at;
                continue;
            }
            match token.text {
                "{" => self.scopes.push(scope_after(&self.tokens[statement_start..at])),
                "}" => _ = self.scopes.pop(),
                "<" if launch::starts_at(self.tokens, at) => {
                    let Some(after) = self.rewrite_launch(at) else {
                        bail!(
                            Compile,
                            "{}: a launch has the form `kernel<<<grid, block>>>(arguments)`",
                            self.location(at)
                        );
                    };
                    at = after;
                    continue;
                }
                // The C++ library has an attribute of this name, so it cannot be a macro.
                "__noinline__" if !matches!(self.before(at), "(" | "," | ":" | "[") => {
                    self.replace(at..at + 1, "")
                }
                mark if MARKS.contains(&mark) => {
                    let is_first_mark = at >= declaration_end;
                    let declaration =
                        Declaration::around(self.tokens, statement_start, at).filter(|_| is_first_mark);
                    let mut replacement = "";
                    if let Some(declaration) = declaration {
                        declaration_end = declaration.head.end;
                        match &declaration.body {
                            Some(body) if self.rewrite_function(&declaration, body) => {
                                removed_body = body.clone()
                            }
                            None if declaration.is_variable => {
                                replacement = self.rewrite_variable(&declaration)
                            }
                            _ => {}
                        }
                        if declaration.body.is_some() && declaration.has("__global__") {
                            replacement = "__attribute__((used))";
                        }
                    }
                    self.replace(at..at + 1, replacement);
                }
                _ => {}
            }
            at += 1;
            if matches!(token.text, "{" | "}" | ";") {
                statement_start = at;
            }
        }
        Ok(())
    }

    /// Returns whether the body was replaced.
    fn rewrite_function(&mut self, declaration: &Declaration<'_>, body: &Range<usize>) -> bool {
        if declaration.has("__global__") {
            self.result.has_template_kernel |= declaration.has("template");
            self.write_stub(declaration, body);
            return true;
        }
        if declaration.is_lambda && self.result.device_lambda.is_none() {
            self.result.device_lambda = Some(self.location(body.start));
        }
        // Host code may need a `constexpr` function's value, as in a template argument.
        if declaration.has("__host__") || declaration.has("constexpr") {
            return false;
        }
        // A device variable's stand-in runs its class's constructor and destructor, which CUDA requires to be empty.
        let is_empty = body.len() == 2 && declaration.member_initializers.is_none();
        if is_empty {
            return false;
        }
        // The host lacks most intrinsics, so a constructor whose initializers may call one is only declared.
        if let Some(colon) = declaration.member_initializers
            && matches!(self.scopes.last(), Some(Scope::Other))
            && self.tokens[colon..body.start].iter().any(|token| token.text.starts_with("__"))
        {
            self.replace(colon..body.end, ";");
            return true;
        }
        self.replace(body.clone(), "{ ::__tl::device_only(__func__); }");
        true
    }

    /// The text of the token before `at`.
    fn before(&self, at: usize) -> &'a str {
        at.checked_sub(1).map_or("", |index| self.tokens[index].text)
    }

    fn location(&self, at: usize) -> Location {
        lex::location(self.text, self.tokens[at].start)
            .map(|(file, line)| Location { file, line })
            .unwrap_or_default()
    }

    /// Replaces tokens, and keeps the line breaks and line markers between them.
    fn replace(&mut self, tokens: Range<usize>, replacement: &str) {
        let span = self.tokens[tokens.start].start..self.tokens[tokens.end - 1].end();
        let mut replacement = format!("{replacement} ");
        for line in self.text[span.clone()].split('\n').skip(1) {
            replacement.push('\n');
            if line.starts_with("# ") {
                replacement.push_str(line);
            }
        }
        self.edits.push(Edit { span, replacement });
    }

    fn insert(&mut self, offset: usize, text: String) {
        self.edits.push(Edit { span: offset..offset, replacement: text });
    }

    fn finish(mut self) -> HostSide {
        self.edits.sort_by_key(|edit| (edit.span.start, edit.span.end));
        let mut text = String::with_capacity(self.text.len());
        let mut done = 0;
        for edit in &self.edits {
            // Only text that is no C++ gives edits that overlap, and the compiler reports that text.
            if let Some(kept) = self.text.get(done..edit.span.start) {
                text += kept;
                text += &edit.replacement;
                done = edit.span.end;
            }
        }
        text += &self.text[done..];
        HostSide { text, ..self.result }
    }
}

/// The scope that a brace opens, from the tokens of its statement.
fn scope_after(head: &[Token<'_>]) -> Scope {
    if let [.., keyword, language] = head
        && keyword.text == "extern"
    {
        return Scope::Linkage { is_c: language.text == "\"C\"" };
    }
    match head.iter().take(2).position(|token| token.text == "namespace") {
        Some(keyword) => {
            let path = head[keyword + 1..].iter().take_while(|token| token.text != "__attribute__");
            Scope::Namespace(path.filter(|token| token.is_word()).map(|token| token.text.into()).collect())
        }
        None => Scope::Other,
    }
}
