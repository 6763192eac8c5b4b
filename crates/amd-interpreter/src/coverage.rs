//! Checks all of a function's instructions, including those that no test reaches.

use anyhow::{Context, Result};

use crate::descriptor::Descriptor;
use crate::{Disassembler, instructions};

impl Disassembler {
    /// Fails at the first instruction of `code` that the interpreter could not execute.
    pub fn check(&self, mut code: &[u8]) -> Result<()> {
        let descriptor = Descriptor::with_all_registers(self.processor);
        while !code.is_empty() {
            let disassembly = self.first(code)?;
            drop(
                instructions::translate(&disassembly.text, &descriptor)
                    .with_context(|| format!("`{}`", disassembly.text))?,
            );
            code = &code[disassembly.bytes as usize..];
        }
        Ok(())
    }
}
