//! The 64-byte packets that HIP writes into a queue.

pub use amd_interpreter::Dispatch;

use crate::signal::{Condition, Signal};

/// The type of a slot that holds no packet.
pub const EMPTY: u16 = 1;

/// `hsa_barrier_and_packet_t`: waits for each signal to be zero.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Barrier {
    _header: u64,
    pub signals: [Option<&'static Signal>; 5],
}

/// `hsa_amd_barrier_value_packet_t`: waits for some bits of a signal to meet a condition.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct BarrierValue {
    _header: u64,
    pub signal: Option<&'static Signal>,
    pub operand: i64,
    pub mask: i64,
    pub condition: Condition,
}

pub enum Work {
    Dispatch(Dispatch),
    Barrier(Barrier),
    BarrierValue(BarrierValue),
}

pub struct Packet {
    pub work: Work,
    pub completion: Option<&'static Signal>,
}

impl Packet {
    /// # Safety
    /// `slot` is aligned to 64 bytes and holds a whole packet, and its signals are the stand-in's.
    pub unsafe fn read(slot: *const u8) -> Self {
        const VENDOR: u8 = 0;
        const DISPATCH: u8 = 2;
        const BARRIER_AND: u8 = 3;
        const VENDOR_BARRIER_VALUE: u8 = 2;

        // SAFETY: the header says which layout the slot has, and every layout ends with the completion signal.
        unsafe {
            let work = match slot.cast::<[u8; 3]>().read() {
                [DISPATCH, ..] => Work::Dispatch(slot.cast::<Dispatch>().read()),
                [BARRIER_AND, ..] => Work::Barrier(slot.cast::<Barrier>().read()),
                [VENDOR, _, VENDOR_BARRIER_VALUE] => Work::BarrierValue(slot.cast::<BarrierValue>().read()),
                header => panic!("hsa-standin: a packet with header {header:?} is not implemented"),
            };
            Self { work, completion: slot.add(56).cast::<Option<&Signal>>().read() }
        }
    }
}
