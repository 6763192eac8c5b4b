//! The device pass: takes from a CUDA source the code that some kernels can reach, as nvcc's does.
//!
//! | Step | Module | Result |
//! |---|---|---|
//! | Preprocess | `preprocess` | The user's files as one text, and the tokens that the text expands to |
//! | Split | `parse` | The declarations and class members among the tokens |
//! | Reach | `reach` | The declarations that a [`Selection`] of kernels names, directly or through others |
//! | Lower | `assembly` | Off NVIDIA, C++ in the place of inline PTX |
//! | Render | `render` | The text with all other declarations blanked, on the same lines |
//! | Correct | `correct` | If the compiler fails, the [`Corrections`] for another attempt |
//!
//! Names are compared as words, with no scopes or types, so `reach` keeps too much rather than too little. Run-time
//! compilers also take functions with no `__device__` as device code. What is kept in doubt may thus be host code after
//! all. The compiler decides: a declaration with no device specifier that it rejects is left out of the next attempt.

mod assembly;
mod correct;
mod doubt;
mod fixups;
mod host;
mod implicit;
mod kernel_entry;
mod log;
mod parse;
mod preprocess;
mod reach;
mod render;
mod stand_ins;
mod state;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use twinlane_backend::Result;

pub(crate) use self::correct::{Attempts, Corrections};
use self::parse::{Declaration, Kind, Template};
use self::preprocess::Preprocessed;
pub(crate) use self::preprocess::quote;
pub(crate) use self::reach::Selection;
use crate::source::Source;

/// A source that has been preprocessed and split into declarations.
pub(crate) struct Analysis {
    preprocessed: Preprocessed,
    /// Empty if the source is too malformed to split. Nothing is then left out, and the compiler gives the error.
    declarations: Vec<Declaration>,
    /// For each token, the index of the innermost declaration that holds the token.
    owners: Vec<Option<u32>>,
    /// For each declaration, whether it uses something that only host code can.
    uses_host: Vec<bool>,
    /// The names of the user's classes.
    classes: FxHashSet<Arc<str>>,
    /// Whether the source shows any sign of host code. If not, every error in it is the user's.
    has_host_code: bool,
    is_split: bool,
}

/// What the compiler is given in place of the user's files.
pub(crate) struct DeviceCode {
    /// Declarations that nvcc has implicitly, and that `body` needs.
    pub implicit: String,
    pub body: String,
    /// The names of headers to supply with no contents.
    pub empty_headers: BTreeSet<String>,
    /// The namespaces that hold `extern "C"` kernels, whose symbols show no namespace.
    pub namespaces: BTreeSet<String>,
    /// For each declaration, whether `body` has it.
    kept: Vec<bool>,
}

/// A definition or explicit instantiation of a kernel.
pub(crate) struct KernelDefinition {
    /// The last word of the name, without template arguments.
    pub word: Arc<str>,
    /// The name as users write it.
    pub name: String,
    /// Whether the definition is a template, and so no kernel by itself.
    pub is_template: bool,
    /// As `file:line`.
    pub place: String,
}

impl Analysis {
    /// With `checks_branches`, the code fails to compile if a conditional was predicted wrongly.
    pub fn new(source: &Source, corrections: &Corrections, checks_branches: bool) -> Result<Self> {
        let preprocessed = preprocess::preprocess(source, corrections, checks_branches)?;
        let declarations = parse::declarations(&preprocessed.tokens).filter(|_| preprocessed.is_complete);
        let is_split = declarations.is_some();
        let declarations = declarations.unwrap_or_default();
        let mut owners = vec![None; preprocessed.tokens.len()];
        let mut classes = FxHashSet::default();
        for (index, declaration) in declarations.iter().enumerate() {
            owners[declaration.tokens.clone()].fill(Some(index as u32));
            if declaration.kind == Kind::Type
                && !declaration.is_enum
                && declaration.template != Template::Specialization
            {
                classes.extend(declaration.names.iter().map(|&name| preprocessed.tokens[name].text.clone()));
            }
        }
        let mut analysis = Self {
            preprocessed,
            declarations,
            owners,
            uses_host: Vec::new(),
            classes,
            has_host_code: false,
            is_split,
        };
        analysis.uses_host =
            (0..analysis.declarations.len()).map(|index| analysis.finds_host_use(index)).collect();
        analysis.has_host_code = analysis.finds_host_code();
        Ok(analysis)
    }

    /// Whether the source's kernels are known.
    pub fn is_split(&self) -> bool {
        self.is_split
    }

    pub fn device_code(
        &self,
        source: &Source,
        selection: &Selection,
        corrections: &Corrections,
    ) -> DeviceCode {
        let kept = self.reach(selection, corrections);
        let mut edits = self.fixups(&kept, source.target.backend);
        self.add_kernel_entries(source, &kept, &mut edits);
        self.add_stand_ins(&kept, corrections, &mut edits);
        self.lower_assembly(source, &kept, &mut edits);
        let is_extern_kernel = |declaration: &&Declaration| {
            declaration.kind == Kind::Kernel
                && declaration.specifiers.extern_c
                && !declaration.namespace.is_empty()
        };
        let in_namespaces = self.declarations.iter().filter(is_extern_kernel);
        let body = self.render(&kept, &edits);
        DeviceCode {
            implicit: assembly::include_for(source, &body).to_owned()
                + &self.implicit_declarations(&kept, selection),
            body,
            empty_headers: self.preprocessed.empty_headers.clone(),
            namespaces: in_namespaces
                .map(|kernel| kernel.namespace.trim_end_matches(':').to_owned())
                .collect(),
            kept,
        }
    }

    pub fn kernels(&self) -> Vec<KernelDefinition> {
        let mut kernels = Vec::new();
        for declaration in self.declarations.iter().filter(|declaration| declaration.kind == Kind::Kernel) {
            let is_instantiation = declaration.template == Template::Instantiation
                && self.text(declaration.tokens.start) != "extern";
            let Some(parameters) =
                declaration.inner.as_ref().filter(|_| is_instantiation || self.has_body(declaration))
            else {
                continue;
            };
            let token = declaration.names[0];
            let mut name = String::new();
            if !declaration.specifiers.extern_c || declaration.template != Template::No {
                name += &declaration.namespace;
                name.extend(declaration.qualifier.iter().map(|qualifier| format!("{qualifier}::")));
            }
            name += preprocess::spell(&self.preprocessed.tokens[token..parameters.start - 1])
                .trim_end_matches(')');
            let site = self.preprocessed.site_of(token);
            kernels.push(KernelDefinition {
                word: self.preprocessed.tokens[token].text.clone(),
                name,
                is_template: declaration.template == Template::Primary,
                place: format!("{}:{}", self.preprocessed.files[site.file], site.lines.start()),
            });
        }
        kernels
    }

    /// The text of a token, which is empty outside the source.
    fn text(&self, token: usize) -> &str {
        self.preprocessed.tokens.get(token).map_or("", |token| &token.text)
    }

    fn names<'a>(&'a self, declaration: &'a Declaration) -> impl Iterator<Item = &'a str> {
        declaration.names.iter().map(|&token| self.text(token))
    }

    fn has_body(&self, declaration: &Declaration) -> bool {
        self.text(declaration.head_end) == "{"
    }

    /// The tokens of a declaration, without those of its members.
    fn own_tokens(&self, index: usize) -> impl Iterator<Item = usize> {
        self.declarations[index].tokens.clone().filter(move |&token| self.owners[token] == Some(index as u32))
    }

    fn is_token_kept(&self, token: usize, kept: &[bool]) -> bool {
        self.owners[token].is_none_or(|owner| kept[owner as usize])
    }

    /// Whether a member function has its class's name.
    fn is_constructor_or_destructor(&self, member: &Declaration) -> bool {
        let Some(class) = member.parent.filter(|_| member.kind == Kind::Function) else { return false };
        self.names(&self.declarations[class]).next() == self.names(member).next()
    }
}
