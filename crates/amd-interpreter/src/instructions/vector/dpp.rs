//! Data-parallel primitives (DPP): the modifiers that take an instruction's first source from another lane.

use anyhow::{Result, ensure};

use super::function::Lanes;
use crate::syntax::Syntax;
use crate::wave::{MAX_LANES, has_lane, lanes_of};

/// The lane that each lane reads, if there is such a lane.
type Pattern = [Option<usize>; MAX_LANES];

pub struct Dpp {
    pattern: Pattern,
    /// The lanes that `row_mask` and `bank_mask` let write.
    writers: u64,
    /// Whether a lane with no source reads zero. Otherwise the lane keeps its destination.
    missing_is_zero: bool,
    fetches_inactive: bool,
}

impl Dpp {
    pub fn take(syntax: &mut Syntax<'_>) -> Result<Option<Self>> {
        let Some(pattern) = take_pattern(syntax)? else { return Ok(None) };
        let rows = syntax.number("row_mask")?;
        let banks = syntax.number("bank_mask")?.unwrap_or(0xf);
        let writes = |lane: &usize| rows.unwrap_or(0xf) >> (lane / 16) & banks >> (lane / 4 % 4) & 1 == 1;
        // DPP8 has no masks, and always reads zero from an inactive lane.
        let is_dpp8 = rows.is_none();
        Ok(Some(Self {
            pattern,
            writers: (0..MAX_LANES).filter(writes).map(|lane| 1 << lane).sum(),
            missing_is_zero: syntax.flag("bound_ctrl:1") || is_dpp8,
            fetches_inactive: syntax.flag("fi:1"),
        }))
    }

    /// Moves the values between lanes, and returns the lanes that write a result.
    pub fn apply(&self, exec: u64, lanes: &mut Lanes) -> u64 {
        let before = *lanes;
        let mut enabled = exec & self.writers;
        for lane in lanes_of(enabled) {
            match self.pattern[lane].filter(|&source| self.fetches_inactive || has_lane(exec, source)) {
                Some(source) => lanes[lane] = before[source],
                None if self.missing_is_zero => lanes[lane] = 0,
                None => enabled &= !(1 << lane),
            }
        }
        enabled
    }
}

fn take_pattern(syntax: &mut Syntax<'_>) -> Result<Option<Pattern>> {
    /// Gives a lane's source, from the lane and the modifier's number.
    type Rule = fn(usize, usize) -> Option<usize>;
    let numbered: [(&str, Rule); 11] = [
        ("row_shl", |lane, count| (lane % 16 + count < 16).then_some(lane + count)),
        ("row_shr", |lane, count| (lane % 16 >= count).then(|| lane - count)),
        ("row_ror", |lane, count| Some(lane & !15 | ((lane + 16 - count) % 16))),
        ("row_share", |lane, chosen| Some(lane & !15 | chosen)),
        ("row_newbcast", |lane, chosen| Some(lane & !15 | chosen)),
        ("row_xmask", |lane, flip| Some(lane ^ flip)),
        ("row_bcast", |lane, last| (lane & !last).checked_sub(1)),
        ("wave_shl", |lane, _| (lane < 63).then_some(lane + 1)),
        ("wave_shr", |lane, _| lane.checked_sub(1)),
        ("wave_rol", |lane, _| Some((lane + 1) % 64)),
        ("wave_ror", |lane, _| Some((lane + 63) % 64)),
    ];
    for (name, rule) in numbered {
        if let Some(number) = syntax.number(name)? {
            return Ok(Some(std::array::from_fn(|lane| rule(lane, number as usize))));
        }
    }
    for (name, flip) in [("row_mirror", 15), ("row_half_mirror", 7)] {
        if syntax.flag(name) {
            return Ok(Some(std::array::from_fn(|lane| Some(lane ^ flip))));
        }
    }
    for (name, size) in [("quad_perm", 4), ("dpp8", 8)] {
        if let Some(choices) = syntax.list(name)? {
            ensure!(choices.len() == size, "`{name}` does not list {size} lanes");
            return Ok(Some(std::array::from_fn(|lane| Some(lane / size * size + choices[lane % size]))));
        }
    }
    Ok(None)
}
