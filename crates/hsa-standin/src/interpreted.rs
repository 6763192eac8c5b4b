//! Kernels whose machine code is executed by the interpreter.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use amd_interpreter::{Disassembler, Host, Processor};
use anyhow::{Context, Result, anyhow};

use crate::code_object::Symbol;
use crate::image::Image;
use crate::machine::EXECUTED;
use crate::packet::Dispatch;
use crate::signal::Signal;
use crate::{blit, hiprtc, memory};

pub struct Kernel {
    kernel: amd_interpreter::Kernel,
    _image: Arc<Image>,
}

impl Kernel {
    /// `descriptor` is the address of the kernel's descriptor.
    pub fn new(processor: Processor, image: &Arc<Image>, descriptor: usize) -> Result<Self> {
        // SAFETY: the kernel keeps the image alive.
        let kernel = unsafe {
            amd_interpreter::Kernel::new(disassembler(processor)?, image.range(), descriptor as u64)
        }?;
        Ok(Self { kernel, _image: image.clone() })
    }

    /// # Safety
    /// Device memory is accessible, and no memory that the kernel uses is freed before the kernel ends.
    pub unsafe fn run(&self, packet: &Dispatch) -> Result<()> {
        self.kernel.run(packet, &Machine::default())
    }
}

/// With `HSA_STANDIN_CHECK_CODE=1`, requires that the interpreter knows every instruction of the functions.
pub fn check_if_asked(image: &[u8], functions: &[Symbol]) -> Result<()> {
    let is_asked = std::env::var_os("HSA_STANDIN_CHECK_CODE").is_some_and(|value| value == "1");
    let Some(processor) = EXECUTED.filter(|_| is_asked) else { return Ok(()) };
    // HIP's own code object has kernels for images, which Twinlane never uses.
    if functions.iter().any(|function| blit::is_own_kernel(&function.name)) {
        return Ok(());
    }
    for function in functions {
        let code = &image[function.offset..][..function.bytes];
        disassembler(processor)?.check(code).with_context(|| format!("in `{}`", function.name))?;
    }
    Ok(())
}

/// The disassembler of the release of ROCm that compiles the kernels.
fn disassembler(processor: Processor) -> Result<&'static Disassembler> {
    static DISASSEMBLER: OnceLock<Result<Disassembler>> = OnceLock::new();
    let load = || {
        let comgr = hiprtc::REAL.comgr().map_err(|why| anyhow!(why))?;
        // SAFETY: the library is comgr.
        unsafe { Disassembler::new(comgr, processor) }
    };
    DISASSEMBLER.get_or_init(load).as_ref().map_err(|error| anyhow!("{error:#}"))
}

#[derive(Default)]
struct Machine {
    /// The signals that the kernel has accessed. `printf` and `malloc` call the host through a signal.
    signals: RefCell<Vec<&'static Signal>>,
}

// SAFETY: signals are never freed, and the caller of `Kernel::run` vouches for the other memory.
unsafe impl Host for Machine {
    fn allocation(&self, address: u64) -> Option<Range<u64>> {
        let range = memory::range_for_kernels(address as usize).or_else(|| {
            let signal = Signal::containing(address as usize)?;
            self.signals.borrow_mut().push(signal);
            Some(signal.range_for_kernels())
        })?;
        Some(range.start as u64..range.end as u64)
    }

    fn interrupt(&self) {
        for signal in self.signals.borrow().iter() {
            signal.notify_listeners();
        }
    }
}
