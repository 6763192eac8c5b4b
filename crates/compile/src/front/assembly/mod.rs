//! Lowers inline PTX to C++, for AMD and the simulator.
//!
//! | Step | Module | Result |
//! |---|---|---|
//! | Read the `asm` statement | `statement` | Its template, and its operands with their constraints |
//! | Split the template | `syntax` | Braces, declarations, labels and instructions |
//! | Resolve names | `registers`, `operand` | A C++ variable for each register |
//! | Lower | `lower` | C++ for each instruction, which calls the headers in `include/twinlane/ptx` |
//!
//! The operands' expressions stay on their lines, and the instructions take the place of the closing parenthesis.
//! The user's macros apply to the result, so every name in it starts with [`PREFIX`].
//!
//! A statement that cannot be lowered becomes a call that is an error only if code is generated for it. Shared headers
//! are full of helpers that most kernels never call.

mod instruction;
mod lower;
mod operand;
mod registers;
mod statement;
mod syntax;
mod types;

use std::collections::BTreeMap;

use twinlane_backend::BackendKind;

use self::lower::Lowerer;
use self::registers::Registers;
use self::statement::Statement;
use super::Analysis;
use super::preprocess::quote;
use super::render::Edits;
use crate::source::Source;

/// Starts each name that lowered code takes from `<twinlane/ptx/ptx.h>` or declares.
const PREFIX: &str = "__ptx_";

/// On AMD, this macro leaves a statement that is no PTX to AMD's assembler.
const KEEP_OPTION: &str = "TWINLANE_KEEP_ASM";

const ADVICE: &str = "put it under `#ifdef TWINLANE_CUDA`, with plain C++ for the other targets; if the source has such a \
                      branch for older GPUs, choose it with a macro such as `-D __CUDA_ARCH__=700`";

/// An error says why a statement cannot be lowered.
type Lowered<T = String> = Result<T, String>;

/// The line that declares what the lowered code in `body` calls, if there is such code.
pub fn include_for(source: &Source, body: &str) -> &'static str {
    if source.target.backend != BackendKind::Cuda && body.contains(PREFIX) {
        "#include <twinlane/ptx/ptx.h>\n"
    } else {
        ""
    }
}

impl Analysis {
    pub(super) fn lower_assembly(&self, source: &Source, kept: &[bool], edits: &mut Edits) {
        if source.target.backend == BackendKind::Cuda {
            return;
        }
        let mut by_function: BTreeMap<Option<u32>, Vec<Statement>> = BTreeMap::new();
        for at in (0..self.owners.len()).filter(|&at| self.is_token_kept(at, kept)) {
            if matches!(self.text(at), "asm" | "__asm" | "__asm__") && self.is_in_body(at) {
                let statement = Statement::read(&self.preprocessed.tokens, at);
                by_function.entry(self.owners[at]).or_default().extend(statement);
            }
        }
        for (function, statements) in by_function {
            let head_end = function.map(|function| self.declarations[function as usize].head_end);
            let body = head_end.filter(|&at| self.text(at) == "{");
            lower_function(source, &statements, body, edits);
        }
    }

    /// An `asm` before a function's body only names the function's symbol.
    fn is_in_body(&self, token: usize) -> bool {
        self.owners[token].is_none_or(|owner| token > self.declarations[owner as usize].head_end)
    }
}

/// `body` is the function's opening brace. The registers that several statements share are declared there.
fn lower_function(source: &Source, statements: &[Statement], body: Option<usize>, edits: &mut Edits) {
    let keeps_others = source.target.backend == BackendKind::Hip
        && source.settings.defines.iter().any(|(name, _)| name == KEEP_OPTION);
    let has_32_lanes = !source.settings.native_warp || source.target.warp_size == 32;
    let mut registers = Registers::new(body.is_some());
    let mut results = Vec::new();
    for statement in statements {
        registers.start_statement(statement.tokens.start);
        results.push(Lowerer::new(statement, &mut registers, has_32_lanes).instructions());
    }

    for (statement, result) in statements.iter().zip(results) {
        let first = statement.tokens.start;
        match result {
            Err(_) if keeps_others => {}
            Ok(_) if keeps_others && statement.is_only_barrier() => {}
            Ok(_) if statement.is_only_barrier() => {
                statement.replace("__ptx_compiler_barrier()".into(), edits)
            }
            Ok(code) => statement.wrap_operands(&(registers.declarations(Some(first)) + &code), edits),
            Err(why) => {
                let message = quote(&format!("inline PTX: {why}; {ADVICE}"));
                let name = format!("__twinlane_refused_{first}");
                let declaration = format!("__device__ void {name}() __attribute__((error({message})));");
                statement.replace(format!("do {{ {declaration} {name}(); }} while (0)"), edits);
            }
        }
    }
    let shared = registers.declarations(None);
    if let Some(brace) = body.filter(|_| !shared.is_empty()) {
        *edits.entry(brace).or_insert_with(|| "{".into()) += &shared;
    }
}
