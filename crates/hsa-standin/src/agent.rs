//! The attributes that HIP reads of each agent.

use std::ffi::c_void;

use crate::abi::{Attribute, InfoOut, Status, Visitor, visit};
use crate::machine::{self, AGENTS, Agent};
use crate::{memory, system};

impl Agent {
    fn attribute(&self, attribute: u32) -> Option<Attribute> {
        use attributes::*;
        Some(match attribute {
            NAME => Attribute::text(if self.is_gpu() { machine::architecture() } else { "host" }),
            PRODUCT_NAME => Attribute::text("HSA stand-in"),
            UUID => Attribute::text(&format!("GPU-{:016x}", self.node)),
            DEVICE => Attribute::of(u32::from(self.is_gpu())),
            NODE | DRIVER_NODE_ID => Attribute::of(self.node),
            BDFID => Attribute::of(self.node << 8),
            NEAREST_CPU => Attribute::of(&raw const AGENTS[0] as usize),
            MEMORY_AVAIL => Attribute::of(memory::available(self)),
            CHIP_ID => Attribute::of(machine::chip_id()),
            VERSION_MAJOR | VERSION_MINOR => Attribute::of(1u16),
            PROFILE | DOMAIN | ASIC_REVISION | NUM_SDMA_XGMI_ENG => Attribute::of(0u32),

            WAVEFRONT_SIZE => Attribute::of(machine::wavefront()),
            WORKGROUP_MAX_SIZE => Attribute::of(1024u32),
            WORKGROUP_MAX_DIM => Attribute::of([1024u16; 3]),
            GRID_MAX_DIM => Attribute::of([i32::MAX, 65535, 65535]),
            QUEUE_MAX_SIZE => Attribute::of(1u32 << 17),
            COMPUTE_UNIT_COUNT | COOPERATIVE_COMPUTE_UNIT_COUNT => Attribute::of(4u32),
            NUM_SIMDS_PER_CU => Attribute::of(if machine::wavefront() == 32 { 2u32 } else { 4 }),
            MAX_WAVES_PER_CU => Attribute::of(32u32),
            NUM_SDMA_ENG => Attribute::of(2u32),
            NUM_XCC => Attribute::of(1u32),
            CACHE_SIZE => Attribute::of([16u32 << 10, 8 << 20, 0, 0]),
            CACHELINE_SIZE => Attribute::of(64u32),
            MAX_CLOCK_FREQUENCY | MEMORY_MAX_FREQUENCY | MEMORY_WIDTH => Attribute::of(1024u32),
            TIMESTAMP_FREQUENCY => Attribute::of(system::TICKS_PER_SECOND),
            SCRATCH_LIMIT_MAX | SCRATCH_LIMIT_CURRENT => Attribute::of(256u64 << 20),

            EXTENSIONS => Attribute::of([0u8; 128]),
            MEMORY_PROPERTIES | AQL_EXTENSIONS => Attribute::of([0u8; 8]),
            HDP_FLUSH => Attribute::of([0usize; 2]),
            COOPERATIVE_QUEUES => Attribute::of(true),
            SVM_DIRECT_HOST_ACCESS => Attribute::of(false),
            _ => return None,
        })
    }
}

/// `hsa_agent_info_t` and `hsa_amd_agent_info_t`.
mod attributes {
    pub const NAME: u32 = 0;
    pub const PROFILE: u32 = 4;
    pub const WAVEFRONT_SIZE: u32 = 6;
    pub const WORKGROUP_MAX_DIM: u32 = 7;
    pub const WORKGROUP_MAX_SIZE: u32 = 8;
    pub const GRID_MAX_DIM: u32 = 9;
    pub const QUEUE_MAX_SIZE: u32 = 14;
    pub const NODE: u32 = 16;
    pub const DEVICE: u32 = 17;
    pub const CACHE_SIZE: u32 = 18;
    pub const EXTENSIONS: u32 = 20;
    pub const VERSION_MAJOR: u32 = 21;
    pub const VERSION_MINOR: u32 = 22;
    pub const CHIP_ID: u32 = 0xa000;
    pub const CACHELINE_SIZE: u32 = 0xa001;
    pub const COMPUTE_UNIT_COUNT: u32 = 0xa002;
    pub const MAX_CLOCK_FREQUENCY: u32 = 0xa003;
    pub const DRIVER_NODE_ID: u32 = 0xa004;
    pub const BDFID: u32 = 0xa006;
    pub const MEMORY_WIDTH: u32 = 0xa007;
    pub const MEMORY_MAX_FREQUENCY: u32 = 0xa008;
    pub const PRODUCT_NAME: u32 = 0xa009;
    pub const MAX_WAVES_PER_CU: u32 = 0xa00a;
    pub const NUM_SIMDS_PER_CU: u32 = 0xa00b;
    pub const HDP_FLUSH: u32 = 0xa00e;
    pub const DOMAIN: u32 = 0xa00f;
    pub const COOPERATIVE_QUEUES: u32 = 0xa010;
    pub const UUID: u32 = 0xa011;
    pub const ASIC_REVISION: u32 = 0xa012;
    pub const SVM_DIRECT_HOST_ACCESS: u32 = 0xa013;
    pub const COOPERATIVE_COMPUTE_UNIT_COUNT: u32 = 0xa014;
    pub const MEMORY_AVAIL: u32 = 0xa015;
    pub const TIMESTAMP_FREQUENCY: u32 = 0xa016;
    pub const NUM_SDMA_ENG: u32 = 0xa10a;
    pub const NUM_SDMA_XGMI_ENG: u32 = 0xa10b;
    pub const NUM_XCC: u32 = 0xa111;
    pub const NEAREST_CPU: u32 = 0xa113;
    pub const MEMORY_PROPERTIES: u32 = 0xa114;
    pub const AQL_EXTENSIONS: u32 = 0xa115;
    pub const SCRATCH_LIMIT_MAX: u32 = 0xa116;
    pub const SCRATCH_LIMIT_CURRENT: u32 = 0xa117;
}

#[unsafe(no_mangle)]
extern "C" fn hsa_iterate_agents(visitor: Visitor<&'static Agent>, data: *mut c_void) -> Status {
    visit(&AGENTS, visitor, data)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_agent_get_info(agent: &Agent, attribute: u32, out: InfoOut) -> Status {
    out.write("agent", attribute, agent.attribute(attribute))
}

/// There is one instruction set, so its handle is never looked at.
#[unsafe(no_mangle)]
extern "C" fn hsa_agent_iterate_isas(_: &Agent, visitor: Visitor<u64>, data: *mut c_void) -> Status {
    visitor(1, data)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_isa_get_info_alt(_isa: u64, attribute: u32, out: InfoOut) -> Status {
    const NAME_LENGTH: u32 = 0;
    const NAME: u32 = 1;

    let name = format!("amdgcn-amd-amdhsa--{}{}", machine::architecture(), machine::features());
    let value = match attribute {
        NAME_LENGTH => Some(Attribute::of(name.len() as u32 + 1)),
        NAME => Some(Attribute::text(&name)),
        _ => None,
    };
    out.write("instruction set", attribute, value)
}
