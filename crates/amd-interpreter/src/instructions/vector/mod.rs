//! Vector arithmetic. `table` gives the function of one lane, and this file binds the function to its operands.

mod compare;
mod convert;
mod destination;
mod division;
mod dpp;
mod float;
mod function;
mod integer;
mod packed;
mod source;
mod step;
mod table;

use anyhow::{Context, Result, bail, ensure};

use self::destination::{Destination, Rest};
use self::dpp::Dpp;
use self::function::Function;
use self::source::{Field, Source};
pub use self::step::Workspace;
use self::step::{Step, together};
use super::{Translation, operation};
use crate::Processor;
use crate::number::Kind;
use crate::operand::Value;
use crate::syntax::Syntax;
use crate::wave::{EXEC, Indexing, M0, VCC};

pub fn translate(syntax: &mut Syntax<'_>) -> Translation {
    let Some(name) = syntax.name.strip_prefix("v_") else { return Ok(None) };
    if let Some(name) = name.strip_prefix("pk_") {
        return packed::packed(syntax, name);
    }
    match name {
        "fma_mix_f32" | "fma_mixlo_f16" | "fma_mixhi_f16" => packed::mixed(syntax, name),
        "movrels_b32" | "movreld_b32" | "movrelsd_b32" => relative_move(syntax, name),
        _ => step(syntax, name)?.map_or(Ok(None), |step| together([step])),
    }
}

/// Two instructions that gfx1100 issues as one.
pub fn dual(halves: [Syntax<'_>; 2]) -> Translation {
    let [first, second] = halves.map(|mut syntax| {
        let name = syntax.name.trim_start_matches("v_dual_");
        let step = step(&mut syntax, name)?.context("the instruction is not implemented")?;
        syntax.finish().map(|()| step)
    });
    together([first?, second?])
}

/// A move in which M0 is added to the number of the source, of the destination, or of both.
fn relative_move(syntax: &mut Syntax<'_>, name: &str) -> Translation {
    let indexes_source = name != "movreld_b32";
    let indexes_destination = name != "movrels_b32";
    let Some(step) = step(syntax, "mov_b32")? else { return Ok(None) };
    let Some(plain_move) = together([step])? else { return Ok(None) };
    operation(move |wave, context| {
        let offset = |is_indexed| if is_indexed { wave.scalars[M0] as usize } else { 0 };
        wave.indexing =
            Indexing { sources: [offset(indexes_source); 4], destination: offset(indexes_destination) };
        let moved = plain_move(wave, context);
        wave.indexing = Indexing::default();
        moved
    })
}

/// The function of a name, and whether its destination must clamp a float. An integer function saturates by itself.
fn clamped_function(name: &str, has_clamp: bool) -> Result<Option<(Function, bool)>> {
    let Some(function) = table::function(name) else { return Ok(None) };
    if !has_clamp || function.result.is_some_and(|result| result.kind == Kind::Float) {
        return Ok(Some((function, has_clamp)));
    }
    Ok(Some((integer::saturating(name).context("the modifier `clamp` is not implemented")?, false)))
}

fn step(syntax: &mut Syntax<'_>, spelling: &str) -> Result<Option<Step>> {
    let name = spelling.replace("_nc_", "_").replace("cmpx_", "cmp_");
    let name = if name.ends_with("16") { name.replace("_legacy_", "_") } else { name };
    let found = if name == "dot4_i32_iu8" {
        let [first_is_signed, second_is_signed, ..] = syntax.bits("neg_lo", false)?;
        Some((integer::dot4([first_is_signed, second_is_signed]), false))
    } else {
        clamped_function(&name, syntax.flag("clamp"))?
    };
    let Some((function, is_clamped)) = found else { return Ok(None) };

    let mut to = None;
    let mut destination = None;
    if let Some(of) = function.result {
        let operand = syntax.operand()?;
        to = Some(operand);
        destination = Some(Destination { is_clamped, ..Destination::new(operand, of)? });
    }
    let writes_exec = spelling.starts_with("cmpx_");
    let mut masks = Vec::from_iter(writes_exec.then_some(EXEC));
    if function.has_flag && !(writes_exec && syntax.processor() == Processor::Gfx1100) {
        masks.extend(syntax.operand()?.scalar()?.map(|registers| registers.first));
    }
    let mut sources = Vec::new();
    for &of in &function.sources {
        sources.push(match (of.kind, to) {
            (Kind::LaneNumber, _) => Source::plain(Value::Constant(0), of),
            _ if syntax.operands_left() > 0 => Source::new(syntax.operand()?, of)?,
            (Kind::Mask, _) => {
                Source::plain(Value::Scalar { index: VCC, is_pair: syntax.processor().lanes() == 64 }, of)
            }
            (_, Some(to)) if function.accumulates => Source::new(to, of)?,
            _ => bail!("a source is missing"),
        });
    }

    // On gfx942, only the 16-bit instructions that have `op_sel` keep the other half of their destination.
    let has_op_sel =
        (sources.len() == 3 && !spelling.contains("_legacy_")) || matches!(spelling, "add_i16" | "sub_i16");
    if let Some(destination) = &mut destination
        && syntax.processor() == Processor::Gfx942
        && !has_op_sel
    {
        destination.rest = Rest::Cleared;
    }
    let mut step = Step { function, sources, dpp: Dpp::take(syntax)?, destination, masks };
    select_halves(syntax, &mut step)?;
    select_fields(syntax, &mut step)?;
    Ok(Some(step))
}

/// Applies `op_sel`, which has a bit for each source and then a bit for the destination.
fn select_halves(syntax: &mut Syntax<'_>, step: &mut Step) -> Result<()> {
    let Some(bits) = syntax.list("op_sel")? else { return Ok(()) };
    let (&destination_bit, source_bits) = bits.split_last().context("`op_sel` is empty")?;
    for (source, _) in step.sources.iter_mut().zip(source_bits).filter(|(_, bit)| **bit == 1) {
        ensure!(source.of.bits == 16, "`op_sel` is not implemented for a source of {} bits", source.of.bits);
        source.field = Some(Field::half(true));
    }
    if destination_bit == 1 {
        let destination = step.destination.as_mut().filter(|destination| destination.of.bits == 16);
        let destination = destination.context("`op_sel` is not implemented for this destination")?;
        destination.field = Some(Field::half(true));
        destination.rest = Rest::Kept;
        if let Some(accumulator) = step.sources.last_mut().filter(|_| step.function.accumulates) {
            accumulator.field = destination.field;
        }
    }
    Ok(())
}

/// Applies the selectors of the SDWA encoding.
fn select_fields(syntax: &mut Syntax<'_>, step: &mut Step) -> Result<()> {
    for (source, modifier) in step.sources.iter_mut().zip(["src0_sel", "src1_sel"]) {
        if let Some(name) = syntax.value(modifier) {
            source.field = Some(Field::named(name)?);
        }
    }
    if let Some(destination) = &mut step.destination
        && let Some(name) = syntax.value("dst_sel")
    {
        destination.field = Some(Field::named(name)?);
        destination.rest = match syntax.value("dst_unused") {
            Some("UNUSED_PAD") => Rest::Cleared,
            Some("UNUSED_PRESERVE") => Rest::Kept,
            Some("UNUSED_SEXT") => Rest::SignExtended,
            other => bail!("`dst_unused` of {other:?} is not implemented"),
        };
    }
    Ok(())
}
