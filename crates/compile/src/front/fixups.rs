//! Rewrites common constructs that one of the compilers refuses and that no macro can fix.

use rustc_hash::FxHashSet;
use twinlane_backend::BackendKind;

use super::Analysis;
use super::parse::{Declaration, Kind, Template};
use super::render::Edits;

const MEMORY_SPACES: [&str; 4] = ["__shared__", "__constant__", "__device__", "__managed__"];

impl Analysis {
    pub(super) fn fixups(&self, kept: &[bool], backend: BackendKind) -> Edits {
        let mut edits = Edits::new();
        let member_templates = self.member_templates();
        for (index, declaration) in self.declarations.iter().enumerate().filter(|(index, _)| kept[*index]) {
            for at in self.own_tokens(index) {
                match self.text(at) {
                    "alignas" => self.move_alignas_first(at, &mut edits),
                    "__attribute__" if backend == BackendKind::Sim => self.spell_memory_space(at, &mut edits),
                    "]" if backend == BackendKind::Cuda => self.remove_lambda_specifiers(at, &mut edits),
                    // NVRTC lacks GNU's keyword, which only silences warnings.
                    "__extension__" if backend == BackendKind::Cuda => _ = edits.insert(at, String::new()),
                    // NVRTC also lacks these spellings, which nvcc has.
                    "__asm__" | "__asm" if backend == BackendKind::Cuda => _ = edits.insert(at, "asm".into()),
                    "__volatile__" if backend == BackendKind::Cuda => _ = edits.insert(at, "volatile".into()),
                    word if backend != BackendKind::Cuda
                        && declaration.inner.is_some()
                        && at > declaration.head_end
                        && member_templates.contains(word) =>
                    {
                        self.add_template_keyword(at, &mut edits);
                    }
                    _ => {}
                }
            }
            if backend == BackendKind::Sim && declaration.parent.is_some() {
                self.qualify_hidden_type(declaration, &mut edits);
            }
            // nvcc can let device code call the host's `constexpr` functions, and NVRTC has no host functions.
            if let Some(host) = declaration.specifiers.host.filter(|_| !declaration.is_marked()) {
                edits.insert(host, String::new());
            }
        }
        edits
    }

    /// The names that only member function templates have, among all members.
    fn member_templates(&self) -> FxHashSet<&str> {
        let members = || self.declarations.iter().filter(|member| member.parent.is_some());
        let is_template =
            |member: &&Declaration| member.kind == Kind::Function && member.template == Template::Primary;
        let mut names: FxHashSet<_> =
            members().filter(is_template).flat_map(|member| self.names(member)).collect();
        for other in members().filter(|member| member.kind != Kind::Function) {
            for name in self.names(other) {
                names.remove(name);
            }
        }
        names.remove("operator");
        names
    }

    /// Turns `Cast<T>::apply<4>` into `Cast<T>::template apply<4>`. C++ needs the keyword, and nvcc does not.
    fn add_template_keyword(&self, name: usize, edits: &mut Edits) {
        let before = [3, 2, 1].map(|distance| self.text(name.wrapping_sub(distance)));
        let is_member = matches!(before, [">", ":", ":"] | [_, "-", ">"] | [_, _, "."]) && before[1] != ".";
        if is_member && self.text(name + 1) == "<" && !matches!(self.text(name + 2), "<" | "=") {
            edits.insert(name, format!("template {}", self.text(name)));
        }
    }

    /// Turns the member `using Sync = Sync<N>` into `using Sync = ::ops::Sync<N>`. g++ refuses a member that hides a
    /// name which the member itself uses.
    fn qualify_hidden_type(&self, member: &Declaration, edits: &mut Edits) {
        let (Kind::Alias | Kind::Variable, &[name]) = (member.kind, &member.names[..]) else { return };
        let end = if member.kind == Kind::Alias { member.tokens.end } else { name };
        let is_use = |&at: &usize| {
            let is_qualified_or_qualifier = self.text(at - 1) == ":" || self.text(at + 1) == ":";
            at != name && self.text(at) == self.text(name) && !is_qualified_or_qualifier
        };
        let is_hidden_type = |outer: &&Declaration| {
            outer.parent.is_none()
                && matches!(outer.kind, Kind::Type | Kind::Alias)
                && member.namespace.starts_with(&*outer.namespace)
                && self.names(outer).any(|other| other == self.text(name))
        };
        for at in (member.tokens.start..end).filter(is_use) {
            let hidden = self.declarations.iter().filter(is_hidden_type);
            if let Some(nearest) = hidden.max_by_key(|outer| outer.namespace.len()) {
                edits.insert(at, format!(" ::{}{}", nearest.namespace, self.text(at)));
            }
        }
    }

    /// Removes `__device__` and `__host__` in `[&] __device__ (int i)`. NVRTC refuses them there, and needs neither.
    fn remove_lambda_specifiers(&self, bracket: usize, edits: &mut Edits) {
        let count =
            (bracket + 1..).take_while(|&at| matches!(self.text(at), "__host__" | "__device__")).count();
        let end = bracket + 1 + count;
        let ends_attribute = self.text(bracket - 1) == "]" && self.text(end) != "{";
        if !ends_attribute && matches!(self.text(end), "(" | "{") {
            edits.extend((bracket + 1..end).map(|at| (at, String::new())));
        }
    }

    /// Turns `__attribute__((shared))` into `__shared__`, and likewise for constant memory. g++ would ignore the attribute.
    fn spell_memory_space(&self, keyword: usize, edits: &mut Edits) {
        let tokens = [1, 2, 3, 4, 5].map(|distance| self.text(keyword + distance));
        if let ["(", "(", space @ ("shared" | "constant"), ")", ")"] = tokens {
            edits.extend((keyword + 1..=keyword + tokens.len()).map(|at| (at, String::new())));
            edits.insert(keyword, format!("__{space}__"));
        }
    }

    /// Moves `alignas` to the front of `extern __shared__ alignas(16) float`, the only place where C++ allows it.
    fn move_alignas_first(&self, keyword: usize, edits: &mut Edits) {
        let tokens = &self.preprocessed.tokens;
        let start = (0..keyword).rev().take_while(|&at| tokens[at].is_word()).last().unwrap_or(keyword);
        let specifiers = || (start..keyword).map(|at| self.text(at));
        if !specifiers().any(|word| MEMORY_SPACES.contains(&word))
            || specifiers().any(|word| ["struct", "class", "union", "enum"].contains(&word))
        {
            return;
        }
        let mut end = keyword;
        let mut depth = 0;
        while end < tokens.len() && (depth > 0 || matches!(self.text(end), "alignas" | "(")) {
            depth += i32::from(self.text(end) == "(") - i32::from(self.text(end) == ")");
            end += 1;
        }
        if tokens.get(end).is_some_and(|next| next.is_word()) {
            // The specifiers move behind, since they are single words and hold no macro of the user's.
            edits.extend((start..keyword).map(|at| (at, String::new())));
            edits.insert(end - 1, format!(") {} ", specifiers().collect::<Vec<_>>().join(" ")));
        }
    }
}
