//! The machine that HIP is shown: one CPU and two small cards.

use std::sync::LazyLock;

use amd_interpreter::Processor;

/// The cards' processor, if their machine code is executed.
pub static EXECUTED: LazyLock<Option<Processor>> = LazyLock::new(|| {
    let name = std::env::var_os("HSA_STANDIN_EXECUTE").filter(|name| !name.is_empty())?;
    let processor = Processor::ALL.into_iter().find(|processor| name == processor.name());
    Some(processor.unwrap_or_else(|| panic!("HSA_STANDIN_EXECUTE is {name:?}, and not gfx942 or gfx1100")))
});

pub fn architecture() -> &'static str {
    EXECUTED.map_or("gfx90a", Processor::name)
}

pub fn wavefront() -> u32 {
    EXECUTED.map_or(64, |processor| processor.lanes() as u32)
}

/// What a real card adds to the name of its processor. A backend must cope with these suffixes.
pub fn features() -> &'static str {
    if *EXECUTED == Some(Processor::Gfx1100) { "" } else { ":sramecc+:xnack-" }
}

/// The card's PCI device, from which libraries tell the products of one processor apart.
pub fn chip_id() -> u32 {
    match *EXECUTED {
        None => 0x740f,
        Some(Processor::Gfx942) => 0x74a1,
        Some(Processor::Gfx1100) => 0x744c,
    }
}

/// What an `hsa_agent_t` points at.
#[derive(Debug, PartialEq, Eq)]
pub struct Agent {
    /// The agent's number in the kernel driver's topology. For a GPU, also the PCI bus.
    pub node: u32,
}

pub static AGENTS: [Agent; 3] = [Agent { node: 0 }, Agent { node: 1 }, Agent { node: 2 }];

impl Agent {
    pub fn is_gpu(&self) -> bool {
        self.node != 0
    }
}
