//! A kernel's instructions, and the control flow between them.

use std::collections::HashMap;

use crate::ptx::Token;

/// One instruction. The brace that ends the kernel counts as a `ret`.
pub(super) struct Instruction<'a> {
    /// The offset of the first byte, which is the guard's if there is one.
    pub start: usize,
    /// The offset after the semicolon.
    pub end: usize,
    /// Like `@!%p1 `, or empty.
    pub guard: String,
    pub opcode: &'a str,
    pub modifiers: Vec<&'a str>,
    /// All that follows the modifiers.
    pub operands: Vec<Token<'a>>,
    /// The indices of the instructions that can come next. An indirect branch lists none of its targets.
    pub successors: Vec<usize>,
}

impl<'a> Instruction<'a> {
    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers.contains(&modifier)
    }

    pub fn ends_thread(&self) -> bool {
        matches!(self.opcode, "ret" | "exit")
    }

    /// Whether a load or a store is an ordinary one, which cannot be used to wait for another thread.
    pub fn is_weak(&self) -> bool {
        ![".volatile", ".relaxed", ".acquire", ".release", ".cv", ".async"]
            .iter()
            .any(|modifier| self.has(modifier))
    }

    /// The names that the instruction assigns. Those of a barrier, a branch or a call include some that it only reads.
    pub fn results(&self) -> impl Iterator<Item = &'a str> {
        names(&self.operands[..self.results_len()])
    }

    /// The names after the results.
    pub fn inputs(&self) -> impl Iterator<Item = &'a str> {
        names(&self.operands[self.results_len()..])
    }

    /// The names in square brackets.
    pub fn address(&self) -> impl Iterator<Item = &'a str> {
        self.operands.split(|token| matches!(token.text, "[" | "]")).skip(1).step_by(2).flat_map(names)
    }

    /// The results are the first operand, which may be a list, unless that is an address.
    fn results_len(&self) -> usize {
        let end = match self.operands.first().map(|token| token.text) {
            Some("[") => "[",
            Some("{") => "}",
            _ => ",",
        };
        self.operands.iter().position(|token| token.text == end).unwrap_or(0)
    }
}

fn names<'a>(tokens: &[Token<'a>]) -> impl Iterator<Item = &'a str> {
    tokens.iter().filter(|token| token.is_name()).map(|token| token.text)
}

/// A `bra`, with the blocks that were open there, outermost first. A label is known only inside its block.
struct Branch<'a> {
    index: usize,
    label: &'a str,
    blocks: Vec<usize>,
}

/// The instructions of one kernel. `body` starts after the kernel's opening brace, and may run on past its end.
pub(super) fn instructions<'a>(mut body: &[Token<'a>]) -> Result<Vec<Instruction<'a>>, String> {
    let mut instructions = Vec::new();
    let mut branches = Vec::new();
    // The instruction after each label. A block is named by the offset of its brace, and the kernel's by zero.
    let mut labels = HashMap::new();
    let mut blocks = vec![0];
    while let Some(&block) = blocks.last() {
        let first = body.first().ok_or("a kernel has no end")?;
        let mut length = 1;
        if first.text == "{" {
            blocks.push(first.start);
        } else if first.text == "}" {
            blocks.pop();
            if blocks.is_empty() {
                instructions.push(instruction(&[Token { text: "ret", start: first.start }]));
            }
        } else if body.get(1).is_some_and(|next| next.text == ":") {
            labels.insert((block, first.text), instructions.len());
            length = 2;
        } else if first.text == ".loc" {
            length = location_length(body);
        } else {
            length += body.iter().position(|token| token.text == ";").ok_or("a kernel has no end")?;
            if !first.is_dotted() {
                let instruction = instruction(&body[..length]);
                if instruction.opcode == "bra" {
                    let label = body[length - 2].text;
                    branches.push(Branch { index: instructions.len(), label, blocks: blocks.clone() });
                }
                instructions.push(instruction);
            }
        }
        body = body.get(length..).unwrap_or_default();
    }

    for (index, instruction) in instructions.iter_mut().enumerate() {
        let leaves = instruction.ends_thread() || matches!(instruction.opcode, "bra" | "brx" | "trap");
        if !leaves || !instruction.guard.is_empty() {
            instruction.successors.push(index + 1);
        }
    }
    for Branch { index, label, blocks } in branches {
        let target = blocks.iter().rev().find_map(|&block| labels.get(&(block, label)));
        let target = target.ok_or_else(|| format!("it branches to `{label}`, which is no label"))?;
        instructions[index].successors.push(*target);
    }
    Ok(instructions)
}

/// For each instruction, whether it is a goal or some path leads from it to one.
pub(super) fn reaches(instructions: &[Instruction<'_>], is_goal: fn(&Instruction<'_>) -> bool) -> Vec<bool> {
    let mut predecessors = vec![Vec::new(); instructions.len()];
    for (index, instruction) in instructions.iter().enumerate() {
        for &successor in &instruction.successors {
            predecessors[successor].push(index);
        }
    }
    let mut reaches = vec![false; instructions.len()];
    let mut unvisited: Vec<usize> =
        (0..instructions.len()).filter(|&index| is_goal(&instructions[index])).collect();
    while let Some(index) = unvisited.pop() {
        if !reaches[index] {
            reaches[index] = true;
            unvisited.extend(&predecessors[index]);
        }
    }
    reaches
}

fn instruction<'a>(tokens: &[Token<'a>]) -> Instruction<'a> {
    let words: Vec<&str> = tokens.iter().map(|token| token.text).collect();
    let (guard, rest) = match words[..] {
        ["@", "!", predicate, ref rest @ ..] => (format!("@!{predicate} "), rest),
        ["@", predicate, ref rest @ ..] => (format!("@{predicate} "), rest),
        _ => (String::new(), &words[..]),
    };
    let modifiers: Vec<_> = rest.iter().skip(1).take_while(|word| word.starts_with('.')).copied().collect();
    let operands = tokens.iter().skip(words.len() - rest.len() + 1 + modifiers.len()).copied().collect();
    Instruction {
        start: tokens[0].start,
        end: tokens[tokens.len() - 1].end(),
        guard,
        opcode: rest.first().unwrap_or(&""),
        modifiers,
        operands,
        successors: Vec::new(),
    }
}

/// The tokens of a `.loc FILE LINE COLUMN`, which has no semicolon.
///
/// Its longer form goes on with `, function_name NAME`, perhaps `+ OFFSET`, and `, inlined_at FILE LINE COLUMN`.
fn location_length(tokens: &[Token<'_>]) -> usize {
    match tokens.iter().position(|token| token.text == "inlined_at" || token.text == ";") {
        Some(index) if tokens.get(4).is_some_and(|token| token.text == ",") => index + 4,
        _ => 4,
    }
}
