//! Scalar arithmetic.

use anyhow::{Context as _, Result};

use super::{Translation, on_registers};
use crate::number::{Kind, Number, Type, low_bits, sign_extend};
use crate::operand::{Value, integer};
use crate::syntax::Syntax;
use crate::wave::EXEC;

/// What an operation can read. A source is sign-extended if the mnemonic's type is signed.
#[derive(Clone, Copy)]
struct Inputs {
    a: i128,
    b: i128,
    /// What the destination holds.
    old: i128,
    scc: bool,
    /// The width of the mnemonic's type.
    bits: u32,
}

impl Inputs {
    /// A source as a shift count or the number of a bit.
    fn position(self, source: i128) -> u32 {
        source as u32 & (self.bits - 1)
    }
}

/// How an operation sets SCC.
#[derive(Clone, Copy)]
enum Scc {
    Unchanged,
    NonZero,
    /// The exact result does not fit the type.
    Overflow,
    Test(fn(Inputs) -> bool),
}

struct Function {
    compute: fn(Inputs) -> i128,
    scc: Scc,
}

/// The operations that have a destination, by their mnemonic without `s_` and the last type.
fn function(name: &str) -> Option<Function> {
    use Scc::{NonZero, Overflow, Test, Unchanged};
    let of = |scc, compute| Some(Function { compute, scc });
    match name {
        "mov" | "movk" => of(Unchanged, |x| x.a),
        "cmov" | "cmovk" => of(Unchanged, |x| if x.scc { x.a } else { x.old }),
        "cselect" => of(Unchanged, |x| if x.scc { x.a } else { x.b }),

        "add" => of(Overflow, |x| x.a + x.b),
        "addk" => of(Overflow, |x| x.old + x.a),
        "sub" => of(Overflow, |x| x.a - x.b),
        "addc" => of(Overflow, |x| x.a + x.b + i128::from(x.scc)),
        "subb" => of(Overflow, |x| x.a - x.b - i128::from(x.scc)),
        "lshl1_add" => of(Overflow, |x| (x.a << 1) + x.b),
        "lshl2_add" => of(Overflow, |x| (x.a << 2) + x.b),
        "lshl3_add" => of(Overflow, |x| (x.a << 3) + x.b),
        "lshl4_add" => of(Overflow, |x| (x.a << 4) + x.b),
        "mul" => of(Unchanged, |x| x.a * x.b),
        "mulk" => of(Unchanged, |x| x.old * x.a),
        "mul_hi" => of(Unchanged, |x| (x.a * x.b) >> 32),
        "min" => of(Test(|x| x.a < x.b), |x| x.a.min(x.b)),
        "max" => of(Test(|x| x.a >= x.b), |x| x.a.max(x.b)),
        "abs" => of(NonZero, |x| x.a.abs()),
        "absdiff" => of(NonZero, |x| ((x.a - x.b) as i32).unsigned_abs().into()),

        "not" => of(NonZero, |x| !x.a),
        "and" => of(NonZero, |x| x.a & x.b),
        "or" => of(NonZero, |x| x.a | x.b),
        "xor" => of(NonZero, |x| x.a ^ x.b),
        "nand" => of(NonZero, |x| !(x.a & x.b)),
        "nor" => of(NonZero, |x| !(x.a | x.b)),
        "xnor" => of(NonZero, |x| !(x.a ^ x.b)),
        "andn1" | "and_not0" => of(NonZero, |x| !x.a & x.b),
        "andn2" | "and_not1" => of(NonZero, |x| x.a & !x.b),
        "orn1" | "or_not0" => of(NonZero, |x| !x.a | x.b),
        "orn2" | "or_not1" => of(NonZero, |x| x.a | !x.b),

        "lshl" => of(NonZero, |x| x.a << x.position(x.b)),
        "lshr" | "ashr" => of(NonZero, |x| x.a >> x.position(x.b)),
        "bfm" => of(Unchanged, |x| ((1 << x.position(x.a)) - 1) << x.position(x.b)),
        "bitset0" => of(Unchanged, |x| x.old & !(1 << x.position(x.a))),
        "bitset1" => of(Unchanged, |x| x.old | 1 << x.position(x.a)),
        "brev" => of(Unchanged, |x| ((x.a as u64).reverse_bits() >> (64 - x.bits)).into()),
        "bcnt0_i32" => of(NonZero, |x| (x.bits - x.a.count_ones()).into()),
        "bcnt1_i32" => of(NonZero, |x| x.a.count_ones().into()),
        "ff1_i32" | "ctz_i32" => of(Unchanged, |x| if x.a == 0 { -1 } else { x.a.trailing_zeros().into() }),
        "flbit_i32" | "clz_i32" | "flbit" | "cls" | "cls_i32" => of(Unchanged, |x| {
            let magnitude = if x.a < 0 { !x.a } else { x.a };
            if magnitude == 0 { -1 } else { (magnitude.leading_zeros() + x.bits - 128).into() }
        }),
        "sext_i32" => of(Unchanged, |x| x.a),
        "pack_ll_b32" => of(Unchanged, |x| x.a & 0xffff | x.b << 16),
        "pack_lh_b32" => of(Unchanged, |x| x.a & 0xffff | x.b >> 16 << 16),
        "pack_hl_b32" => of(Unchanged, |x| x.a >> 16 | x.b << 16),
        "pack_hh_b32" => of(Unchanged, |x| x.a >> 16 | x.b >> 16 << 16),
        _ => None,
    }
}

/// `s_bfe`, whose second source holds the field's first bit and its width.
fn bit_field(is_signed: bool) -> Function {
    fn width(x: Inputs) -> u32 {
        (x.b >> 16) as u32 & 0x7f
    }
    let compute: fn(Inputs) -> i128 = if is_signed {
        |x| sign_extend((x.a >> x.position(x.b)) as u64, width(x)).into()
    } else {
        |x| ((x.a >> x.position(x.b)) as u64 & low_bits(width(x))).into()
    };
    Function { compute, scc: Scc::NonZero }
}

/// The operations that only set SCC.
fn test(name: &str) -> Option<fn(Inputs) -> bool> {
    Some(match name.trim_start_matches("cmpk_").trim_start_matches("cmp_") {
        "eq" => |x| x.a == x.b,
        "lg" => |x| x.a != x.b,
        "lt" => |x| x.a < x.b,
        "le" => |x| x.a <= x.b,
        "gt" => |x| x.a > x.b,
        "ge" => |x| x.a >= x.b,
        "bitcmp0" => |x| x.a >> x.position(x.b) & 1 == 0,
        "bitcmp1" => |x| x.a >> x.position(x.b) & 1 == 1,
        _ => return None,
    })
}

fn type_named(suffix: &str) -> Option<Type> {
    Some(match suffix {
        // The packing instructions end in `b16`, and read whole registers.
        "b32" | "u32" | "b16" => u32::TYPE,
        "b64" | "u64" => u64::TYPE,
        "i8" => Type { kind: Kind::Signed, bits: 8 },
        "i16" => i16::TYPE,
        "i32" => i32::TYPE,
        "i64" => i64::TYPE,
        _ => return None,
    })
}

fn widen(bits: u64, of: Type) -> i128 {
    match of.kind {
        Kind::Signed => sign_extend(bits, of.bits).into(),
        _ => (bits & low_bits(of.bits)).into(),
    }
}

/// Takes the sources. A missing source is zero.
fn sources(syntax: &mut Syntax<'_>, name: &str, of: Type) -> Result<[Value; 2]> {
    let has_immediate = name.starts_with("cmpk") || matches!(name, "movk" | "cmovk" | "addk" | "mulk");
    let mut sources = [Value::Constant(0); 2];
    for (index, source) in sources.iter_mut().enumerate().take(syntax.operands_left()) {
        let is_position = matches!(name, "bfm" | "bitset0" | "bitset1")
            || (index == 1 && matches!(name, "lshl" | "lshr" | "ashr" | "bfe" | "bitcmp0" | "bitcmp1"));
        *source = if has_immediate && syntax.operands_left() == 1 {
            Value::Constant(widen(integer(syntax.word()?)? as u64, Type { bits: 16, ..of }) as u64)
        } else {
            syntax.operand()?.uniform(if is_position { u32::TYPE } else { of })?
        };
    }
    Ok(sources)
}

pub fn translate(syntax: &mut Syntax<'_>) -> Translation {
    let Some((name, suffix)) = syntax.name.strip_prefix("s_").and_then(|name| name.rsplit_once('_')) else {
        return Ok(None);
    };
    let Some(of) = type_named(suffix) else { return Ok(None) };
    let bits = of.bits;

    if let Some(test) = test(name) {
        let [a, b] = sources(syntax, name, of)?;
        return on_registers(move |wave| {
            let inputs =
                Inputs { a: widen(a.get(wave), of), b: widen(b.get(wave), of), old: 0, scc: false, bits };
            wave.scc = test(inputs);
        });
    }

    // These two forms combine a source with EXEC. The destination gets the old or the new EXEC.
    let saves_exec = name.ends_with("_saveexec");
    let writes_exec = saves_exec || name.ends_with("_wrexec");
    let name = name.trim_end_matches("_saveexec").trim_end_matches("_wrexec");
    let found = if name == "bfe" { Some(bit_field(of.kind == Kind::Signed)) } else { function(name) };
    let Some(Function { compute, scc }) = found else { return Ok(None) };
    let to = syntax.operand().context("there is no destination")?.scalar()?;
    let [a, mut b] = sources(syntax, name, of)?;
    if writes_exec {
        b = Value::Scalar { index: EXEC, is_pair: bits == 64 };
    }
    on_registers(move |wave| {
        let old = to.map_or(0, |to| wave.scalar(to.first, to.count == 2));
        let inputs = Inputs {
            a: widen(a.get(wave), of),
            b: widen(b.get(wave), of),
            old: widen(old, of),
            scc: wave.scc,
            bits,
        };
        let exact = compute(inputs);
        let mut result = exact as u64 & low_bits(bits.max(32));
        match scc {
            Scc::Unchanged => {}
            Scc::NonZero => wave.scc = result != 0,
            Scc::Overflow => wave.scc = widen(result, of) != exact,
            Scc::Test(test) => wave.scc = test(inputs),
        }
        if writes_exec {
            wave.set_scalar(EXEC, bits == 64, result);
        }
        if saves_exec {
            result = inputs.b as u64;
        }
        if let Some(to) = to {
            wave.set_scalar(to.first, to.count == 2, result);
        }
    })
}
