//! The simulator's build of a code object's source.

use std::ffi::c_void;

use anyhow::{Context, Result, anyhow, ensure};
use twinlane_compile::{Program, Target};
use twinlane_sim::kernel::{self, Kernel, Module};

use crate::code_object;
use crate::compile_inputs::CompileInputs;
use crate::machine;
use crate::packet::Dispatch;

pub struct SimBuild {
    inputs: CompileInputs,
    original: Program,
    program: Program,
    /// Whether half of the lanes of each dispatch are idle, under `TWINLANE_WARP_PER_WAVEFRONT`.
    has_doubled_blocks: bool,
    /// The module's variables replace the code object's variables, so each load of a code object has its own module.
    pub module: Module,
}

impl SimBuild {
    pub fn build(file: &[u8], attachment: Option<&[u8]>) -> Result<Self> {
        let attachment = attachment.context("its code object was not compiled through the stand-in")?;
        let inputs: CompileInputs = rmp_serde::from_slice(attachment)?;
        let target = Target { warp_size: machine::wavefront(), ..Target::parse("sim")? };
        let program =
            twinlane_compile::build(&*kernel::compiler()?, &target, &inputs.source, &inputs.options())?;
        Ok(Self {
            inputs,
            original: Program::from_bytes(file)?,
            module: Module::load(&program.image)?,
            program,
            has_doubled_blocks: twinlane_compile::has_a_wavefront_for_each_warp(file),
        })
    }

    /// The counterpart of a kernel of the code object.
    pub fn kernel(&self, original: &code_object::Kernel) -> Result<SimKernel> {
        let kernel = self.module.kernel(&original.name).or_else(|| self.kernel_by_name(&original.name));
        let kernel = kernel.context("the simulator's build of its source has no such kernel")?;
        let sizes: Vec<_> = original.arguments().map(|argument| argument.bytes).collect();
        let sim_sizes = kernel.parameter_sizes();
        ensure!(
            sizes == sim_sizes,
            "its parameters have sizes {sizes:?} on AMD but {sim_sizes:?} on the simulator"
        );
        Ok(SimKernel { kernel, has_doubled_blocks: self.has_doubled_blocks })
    }

    /// Symbols differ where a signature has a type that HIP spells its own way, such as `float4`.
    fn kernel_by_name(&self, symbol: &str) -> Option<Kernel> {
        let original = self.original.kernel(symbol).ok()??;
        let names = [self.inputs.instance(symbol).unwrap_or(&original.name), &original.to_string()];
        let sim_build = names.into_iter().find_map(|name| self.program.kernel(name).ok()?)?;
        self.module.kernel(&sim_build.symbol)
    }
}

pub struct SimKernel {
    kernel: Kernel,
    has_doubled_blocks: bool,
}

impl SimKernel {
    /// Runs in the place of the kernel `original`.
    ///
    /// # Safety
    /// The packet's arguments match the kernel's parameters, and the kernel stays inside the memory that they name.
    pub unsafe fn run(
        &self,
        original: &code_object::Kernel,
        packet: &Dispatch,
        is_cooperative: bool,
    ) -> Result<()> {
        let grid = packet.grid()?;
        let mut block = packet.block.map(u32::from);
        if self.has_doubled_blocks {
            block[0] /= 2;
        }
        let shared_bytes = packet.shared_bytes.saturating_sub(original.static_shared_bytes);
        let values: Vec<*const c_void> = original.argument_addresses(packet).map(<*const u8>::cast).collect();
        let run = if is_cooperative { Kernel::run_cooperative } else { Kernel::run };
        // SAFETY: the caller keeps this function's contract, and the simulator's kernel has parameters of the same sizes.
        unsafe { run(&self.kernel, grid, block, shared_bytes, &values) }.map_err(|fault| anyhow!("{fault}"))
    }
}
