//! The parts of one kernel's definition.

use crate::ptx::{Edit, Token};

pub(super) struct Kernel<'t, 'a> {
    /// From `.entry` up to the opening brace.
    pub head: &'t [Token<'a>],
    /// Starts after the opening brace, and may run on past the kernel's end.
    pub body: &'t [Token<'a>],
    /// The offset after the opening brace.
    pub body_start: usize,
}

impl<'t, 'a> Kernel<'t, 'a> {
    /// `tokens` starts with the kernel's `.entry`.
    pub fn parse(tokens: &'t [Token<'a>]) -> Result<Self, String> {
        let head_end = tokens.iter().position(|token| matches!(token.text, "{" | ";"));
        let Some(brace) = head_end.filter(|&index| tokens[index].text == "{") else {
            return Err("a kernel is declared apart from its body".to_owned());
        };
        Ok(Self { head: &tokens[..brace], body: &tokens[brace + 1..], body_start: tokens[brace].end() })
    }

    /// The declaration of each parameter.
    pub fn parameters(&self) -> impl Iterator<Item = &'t [Token<'a>]> {
        let list = self.head.split(|token| matches!(token.text, "(" | ")")).nth(1).unwrap_or_default();
        list.split(|token| token.text == ",")
    }

    /// Inserts code that reads the pointer parameters, and has no effect.
    ///
    /// The first read of a parameter misses the constant caches, and the assembler leaves that read until after the
    /// wait. So each pointer is first used for something harmless that cannot be optimized away.
    pub fn preload(&self) -> Edit {
        let mut code = String::new();
        for parameter in self.parameters() {
            if let Some(name) = parameter.iter().rfind(|token| token.is_name())
                && parameter.iter().any(|token| token.text == ".u64")
                && parameter.iter().all(|token| token.text != "[")
            {
                code += &format!("\tld.param.u64 %tl_next, [{}];\n", name.text);
                code += "\txor.b64 %tl_all, %tl_all, %tl_next;\n";
            }
        }
        if !code.is_empty() {
            code = format!(
                "\n\t{{\n\t.reg .b64 %tl_all, %tl_next;\n\t.reg .pred %tl_rare;\n\tcvt.u64.u32 %tl_all, %tid.x;\n{code}\
                 \tsetp.eq.u64 %tl_rare, %tl_all, 0x7477696e6c616e65;\n\t@%tl_rare nanosleep.u32 1;\n\t}}\n"
            );
        }
        Edit::insert(self.body_start, code)
    }
}
