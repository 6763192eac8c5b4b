//! The simulator's build of a code object's source.

use anyhow::{Context, Result, ensure};
use twinlane_compile::{Program, Target};
use twinlane_sim::kernel::{self, Kernel, Module};

use crate::code_object;
use crate::machine::WAVEFRONT;
use crate::recipe::Recipe;

pub struct Twin {
    recipe: Recipe,
    original: Program,
    program: Program,
    /// Its variables stand for the code object's, so each load of a code object has a module of its own.
    pub module: Module,
}

impl Twin {
    pub fn build(file: &[u8], attachment: Option<&[u8]>) -> Result<Self> {
        let attachment = attachment.context("its code object was not compiled through the stand-in")?;
        let recipe: Recipe = rmp_serde::from_slice(attachment)?;
        let target = Target { warp_size: WAVEFRONT, ..Target::parse("sim")? };
        let program =
            twinlane_compile::build(&*kernel::compiler()?, &target, &recipe.source, &recipe.options())?;
        Ok(Self {
            recipe,
            original: Program::from_bytes(file)?,
            module: Module::load(&program.image)?,
            program,
        })
    }

    /// The counterpart of a kernel of the code object.
    pub fn kernel(&self, original: &code_object::Kernel) -> Result<Kernel> {
        let kernel = self.module.kernel(&original.name).or_else(|| self.kernel_by_name(&original.name));
        let kernel = kernel.context("the simulator's build of its source has no such kernel")?;
        let sizes: Vec<_> = original.arguments().map(|argument| argument.bytes).collect();
        let twins = kernel.parameter_sizes();
        ensure!(sizes == twins, "its parameters have sizes {sizes:?} on AMD but {twins:?} on the simulator");
        Ok(kernel)
    }

    /// Symbols differ where a signature has a type that HIP spells its own way, such as `float4`.
    fn kernel_by_name(&self, symbol: &str) -> Option<Kernel> {
        let original = self.original.kernel(symbol).ok()??;
        let names = [self.recipe.instance(symbol).unwrap_or(&original.name), &original.to_string()];
        let twin = names.into_iter().find_map(|name| self.program.kernel(name).ok()?)?;
        self.module.kernel(&twin.symbol)
    }
}
