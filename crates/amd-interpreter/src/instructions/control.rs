//! Jumps, barriers, messages, clocks and the MODE register.

use std::sync::LazyLock;
use std::time::Instant;

use anyhow::{Context as _, Result, bail, ensure};

use super::{Translation, on_registers, operation};
use crate::number::{Number, low_bits, sign_extend};
use crate::operand::integer;
use crate::syntax::Syntax;
use crate::wave::{Indexing, M0, State, VCC, Wave};

/// Whether an instruction only waits, or manages a cache or the issuing of instructions.
pub fn has_no_effect(name: &str) -> bool {
    name.starts_with("s_waitcnt")
        || matches!(
            name,
            "s_nop"
                | "v_nop"
                | "s_delay_alu"
                | "s_clause"
                | "s_setprio"
                | "s_set_inst_prefetch_distance"
                | "s_icache_inv"
                | "s_dcache_inv"
                | "s_dcache_wb"
                | "s_gl1_inv"
                | "buffer_inv"
                | "buffer_wbl2"
                | "buffer_gl0_inv"
                | "buffer_gl1_inv"
        )
}

/// Whether the instruction after this text may not be the next to execute.
pub fn can_jump_or_stop(text: &str) -> bool {
    ["s_branch", "s_cbranch", "s_setpc", "s_swappc", "s_endpgm", "s_barrier", "s_sleep", "s_trap"]
        .iter()
        .any(|name| text.starts_with(name))
}

pub fn translate(syntax: &mut Syntax<'_>) -> Translation {
    match syntax.name {
        "s_branch" => branch(syntax, |_| true),
        "s_cbranch_scc0" => branch(syntax, |wave| !wave.scc),
        "s_cbranch_scc1" => branch(syntax, |wave| wave.scc),
        "s_cbranch_vccz" => branch(syntax, |wave| wave.mask(VCC) == 0),
        "s_cbranch_vccnz" => branch(syntax, |wave| wave.mask(VCC) != 0),
        "s_cbranch_execz" => branch(syntax, |wave| wave.exec() == 0),
        "s_cbranch_execnz" => branch(syntax, |wave| wave.exec() != 0),
        "s_getpc_b64" => read_into(syntax, |wave| wave.pc),
        "s_setpc_b64" => {
            let target = syntax.operand()?.uniform(u64::TYPE)?;
            on_registers(move |wave| wave.pc = target.get(wave))
        }
        "s_swappc_b64" => {
            let link = syntax.operand()?.scalar()?.context("a call has no return address")?;
            let target = syntax.operand()?.uniform(u64::TYPE)?;
            on_registers(move |wave| {
                let target = target.get(wave);
                wave.set_scalar(link.first, true, wave.pc);
                wave.pc = target;
            })
        }
        "s_endpgm" => on_registers(|wave| wave.state = State::Ended),
        "s_barrier" => on_registers(|wave| wave.state = State::AtBarrier),
        "s_sleep" => {
            syntax.word()?;
            on_registers(|wave| wave.state = State::Sleeping)
        }
        "s_trap" => match syntax.word()? {
            // A breakpoint does nothing when there is no debugger.
            "3" => on_registers(|_| ()),
            _ => operation(|_, _| bail!("the kernel trapped")),
        },
        "s_sethalt" => {
            let halts = syntax.word()? != "0";
            operation(move |_, _| if halts { bail!("the wavefront halted") } else { Ok(()) })
        }
        "s_sendmsg" => match syntax.word()? {
            "sendmsg(MSG_DEALLOC_VGPRS)" => on_registers(|_| ()),
            "sendmsg(MSG_INTERRUPT)" => operation(|_, context| {
                context.host.interrupt();
                Ok(())
            }),
            _ => Ok(None),
        },
        "s_memtime" => read_into(syntax, |_| cycles()),
        "s_memrealtime" => read_into(syntax, |_| real_time()),
        "s_sendmsg_rtn_b64" => {
            let read = read_into(syntax, |_| real_time());
            if syntax.word()? == "sendmsg(MSG_RTN_GET_REALTIME)" { read } else { Ok(None) }
        }
        "s_sendmsg_rtn_b32" => {
            let to = syntax.operand()?.scalar()?.context("the result is discarded")?;
            // The doorbell names the queue in the interrupt of a trap. The host ignores the name.
            let read = on_registers(move |wave| wave.scalars[to.first] = 0);
            if syntax.word()? == "sendmsg(MSG_RTN_GET_DOORBELL)" { read } else { Ok(None) }
        }
        "s_getreg_b32" => get_hardware_register(syntax),
        "s_setreg_b32" | "s_setreg_imm32_b32" => set_hardware_register(syntax),
        "s_denorm_mode" => {
            let denormals = integer(syntax.word()?)? as u32;
            operation(move |wave, _| wave.set_mode(wave.mode() & 0xf | denormals << 4))
        }
        "s_set_gpr_idx_on" => start_indexing(syntax),
        "s_set_gpr_idx_off" => on_registers(|wave| wave.indexing = Indexing::default()),
        _ => Ok(None),
    }
}

fn branch(syntax: &mut Syntax<'_>, is_taken: fn(&Wave) -> bool) -> Translation {
    let distance = 4 * sign_extend(integer(syntax.word()?)? as u64, 16);
    on_registers(move |wave| {
        if is_taken(wave) {
            wave.pc = wave.pc.wrapping_add_signed(distance);
        }
    })
}

fn read_into(syntax: &mut Syntax<'_>, read: fn(&Wave) -> u64) -> Translation {
    let to = syntax.operand()?.scalar()?.context("the result is discarded")?;
    on_registers(move |wave| wave.set_scalar(to.first, true, read(wave)))
}

/// The shader clock, at 1 GHz.
fn cycles() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

/// The constant clock, at 100 MHz.
fn real_time() -> u64 {
    cycles() / 10
}

/// Some bits of a hardware register.
struct Field<'a> {
    register: &'a str,
    first: u32,
    bits: u32,
}

impl<'a> Field<'a> {
    /// Reads `hwreg(NAME)` or `hwreg(NAME, first, bits)`.
    fn parse(text: &'a str) -> Result<Self> {
        let parts: Vec<_> = text.trim_start_matches("hwreg(").trim_end_matches(')').split(", ").collect();
        Ok(match parts[..] {
            [register, first, bits] => Self { register, first: first.parse()?, bits: bits.parse()? },
            [register] => Self { register, first: 0, bits: 32 },
            _ => bail!("`{text}` is no hardware register"),
        })
    }

    /// Whether the bits are among the rounding and denormal modes.
    fn is_float_mode(&self) -> bool {
        self.register == "HW_REG_MODE" && self.first + self.bits <= 8
    }
}

fn get_hardware_register(syntax: &mut Syntax<'_>) -> Translation {
    let to = syntax.operand()?.scalar()?.context("the result is discarded")?;
    let field = Field::parse(syntax.word()?)?;
    let read: fn(&Wave) -> u64 = match field.register {
        "HW_REG_SHADER_CYCLES" => |_| cycles() & low_bits(20),
        _ if field.is_float_mode() => |wave| wave.mode().into(),
        // Every wavefront runs in the first slot of the first compute unit.
        "HW_REG_HW_ID" | "HW_REG_HW_ID1" | "HW_REG_XCC_ID" => |_| 0,
        other => bail!("reading these bits of {other} is not implemented"),
    };
    let Field { first, bits, .. } = field;
    on_registers(move |wave| wave.set_scalar(to.first, false, read(wave) >> first & low_bits(bits)))
}

fn set_hardware_register(syntax: &mut Syntax<'_>) -> Translation {
    let field = Field::parse(syntax.word()?)?;
    ensure!(field.is_float_mode(), "writing these bits of {} is not implemented", field.register);
    let value = syntax.operand()?.uniform(u32::TYPE)?;
    let first = field.first;
    let mask = (low_bits(field.bits) << first) as u32;
    operation(move |wave, _| wave.set_mode(wave.mode() & !mask | (value.get(wave) as u32) << first & mask))
}

fn start_indexing(syntax: &mut Syntax<'_>) -> Translation {
    let index = syntax.operand()?.uniform(u32::TYPE)?;
    let operands = syntax.word()?;
    let is_indexed = ["SRC0", "SRC1", "SRC2", "DST"].map(|operand| operands.contains(operand));
    on_registers(move |wave| {
        let index = index.get(wave) as u32 & 0xff;
        let enabled: u32 = (0..4).map(|bit| u32::from(is_indexed[bit]) << bit).sum();
        wave.scalars[M0] = wave.scalars[M0] & !0xf0ff | enabled << 12 | index;
        let [first, second, third, destination] = is_indexed.map(|is| if is { index as usize } else { 0 });
        wave.indexing = Indexing { sources: [first, second, third, 0], destination };
    })
}
