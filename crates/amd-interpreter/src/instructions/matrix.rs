//! Matrix instructions, `D = A * B + C`: MFMA on gfx942 and WMMA on gfx1100. Both ignore EXEC.
//!
//! AMD does not say in which order products are summed. Here each is added to a double, in the order of `k`, and
//! the sum is rounded once.

use anyhow::{Result, bail, ensure};
use half::{bf16, f16};

use super::{Translation, on_registers};
use crate::number::{Float, Number};
use crate::operand::Place;
use crate::syntax::Syntax;
use crate::wave::Wave;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Element {
    F16,
    Bf16,
    F32,
    F64,
}

impl Element {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "f16" => Self::F16,
            "bf16" => Self::Bf16,
            "f32" => Self::F32,
            "f64" => Self::F64,
            _ => return None,
        })
    }

    /// Reads the element number `item` of those that a lane holds in the registers from `first`.
    fn read(self, wave: &Wave, first: usize, position: Position) -> f64 {
        let Position { lane, item } = position;
        let word = |index: usize| wave.vectors[first + index][lane];
        let half = || (word(item / 2) >> (item % 2 * 16)) as u16;
        match self {
            Self::F16 => f16::from_bits(half()).wide(),
            Self::Bf16 => bf16::from_bits(half()).to_f32().into(),
            Self::F32 => f32::from_bits(word(item)).into(),
            Self::F64 => f64::from_bits(u64::from(word(2 * item + 1)) << 32 | u64::from(word(2 * item))),
        }
    }

    fn write(self, wave: &mut Wave, first: usize, position: Position, value: f64) {
        let Position { lane, item } = position;
        let mut write_half = |bits: u16| {
            let word = &mut wave.vectors[first + item / 2][lane];
            let shift = item % 2 * 16;
            *word = *word & !(0xffff << shift) | u32::from(bits) << shift;
        };
        match self {
            Self::F16 => write_half(f16::nearest(value).to_bits()),
            Self::Bf16 => write_half(bf16::from_f32(value as f32).to_bits()),
            Self::F32 => wave.vectors[first + item][lane] = (value as f32).to_bits(),
            Self::F64 => {
                wave.vectors[first + 2 * item][lane] = value.to_bits() as u32;
                wave.vectors[first + 2 * item + 1][lane] = (value.encode() >> 32) as u32;
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Position {
    lane: usize,
    item: usize,
}

/// Where the elements of `blocks` independent products of `size` by `size` by `depth` are.
struct Layout {
    size: usize,
    depth: usize,
    /// By block, then row of A or column of B, then `k`.
    inputs: Vec<Position>,
    /// By block, then row, then column.
    outputs: Vec<Position>,
}

impl Layout {
    /// A lane holds a run of `k` for one row of A. The lane holds `group` adjacent rows of one column of D at a time.
    fn mfma(size: usize, depth: usize, blocks: usize, group: usize) -> Self {
        let run = depth * size * blocks / 64;
        let blocks_side_by_side = 64usize.div_ceil(size * size / group);
        let groups_side_by_side = 64 / blocks_side_by_side / size;
        let groups_in_a_lane = size / (group * groups_side_by_side);
        let mut layout = Self { size, depth, inputs: Vec::new(), outputs: Vec::new() };
        for block in 0..blocks {
            for row in 0..size {
                for k in 0..depth {
                    let lane = row + size * (block + blocks * (k / run));
                    layout.inputs.push(Position { lane, item: k % run });
                }
                let across =
                    row / group % groups_side_by_side + groups_side_by_side * (block % blocks_side_by_side);
                let down =
                    row / group / groups_side_by_side + groups_in_a_lane * (block / blocks_side_by_side);
                for column in 0..size {
                    layout
                        .outputs
                        .push(Position { lane: column + size * across, item: row % group + group * down });
                }
            }
        }
        layout
    }

    /// Each of the first 16 lanes holds a whole row of A. A 16-bit result takes the given half of its own register.
    fn wmma(result_half: Option<usize>) -> Self {
        let mut layout = Self { size: 16, depth: 16, inputs: Vec::new(), outputs: Vec::new() };
        for row in 0..16 {
            let item = result_half.map_or(row / 2, |half| row / 2 * 2 + half);
            for index in 0..16 {
                layout.inputs.push(Position { lane: row, item: index });
                layout.outputs.push(Position { lane: row % 2 * 16 + index, item });
            }
        }
        layout
    }
}

pub fn translate(syntax: &mut Syntax<'_>) -> Translation {
    let parts: Vec<_> = syntax.name.split('_').collect();
    let (family, output, shape, blocks, input) = match parts[..] {
        ["v", family @ ("mfma" | "wmma"), output, shape, input] => (family, output, shape, "1b", input),
        ["v", family @ "mfma", output, shape, blocks, input] => (family, output, shape, blocks, input),
        _ => return Ok(None),
    };
    let Some(output) = Element::named(output) else { return Ok(None) };
    let Some(input) = Element::named(input) else { return Ok(None) };
    let layout = if family == "wmma" {
        let [_, _, is_high, _] = syntax.bits("op_sel", false)?;
        Layout::wmma((output != Element::F32).then_some(usize::from(is_high)))
    } else {
        let shape: Vec<usize> = shape.split('x').map(str::parse).collect::<Result<_, _>>()?;
        let blocks = blocks.trim_end_matches('b').parse()?;
        ensure!(output != Element::F64 || blocks == 1, "several blocks of doubles are not implemented");
        Layout::mfma(shape[0], shape[2], blocks, if output == Element::F64 { 1 } else { 4 })
    };
    let d = syntax.operand()?.vector()?.first;
    let a = syntax.operand()?.vector()?.first;
    let b = syntax.operand()?.vector()?.first;
    let c = match syntax.operand()?.plain()? {
        Place::Vector(registers) => Some(registers.first),
        Place::Integer(0) => None,
        other => bail!("the addend {other:?} is not implemented"),
    };
    on_registers(move |wave| {
        let Layout { size, depth, ref inputs, ref outputs } = layout;
        let [a, b] = [a, b].map(|first| Vec::from_iter(inputs.iter().map(|&at| input.read(wave, first, at))));
        let mut sums: Vec<_> =
            outputs.iter().map(|&at| c.map_or(0.0, |c| output.read(wave, c, at))).collect();
        for (row, sums) in sums.chunks_mut(size).enumerate() {
            let left = &a[row * depth..][..depth];
            let columns = b[row / size * size * depth..].chunks(depth);
            for (sum, right) in sums.iter_mut().zip(columns) {
                for (&x, &y) in left.iter().zip(right) {
                    // The product of two narrower numbers is exact.
                    *sum = if input == Element::F64 { x.mul_add(y, *sum) } else { x * y + *sum };
                }
            }
        }
        for (&at, sum) in outputs.iter().zip(sums) {
            output.write(wave, d, at, sum);
        }
    })
}
