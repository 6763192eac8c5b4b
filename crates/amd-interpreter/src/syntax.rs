//! An instruction's text, from which a translation takes each part that it understands.

use std::collections::VecDeque;

use anyhow::{Context, Result, bail};

use crate::Processor;
use crate::descriptor::Descriptor;
use crate::operand::{Operand, integer};

pub struct Syntax<'a> {
    /// The mnemonic, without the suffixes that name an encoding.
    pub name: &'a str,
    descriptor: &'a Descriptor,
    operands: VecDeque<&'a str>,
    modifiers: Vec<&'a str>,
}

impl<'a> Syntax<'a> {
    /// Splits `name operand, operand modifier modifier:value`.
    pub fn parse(text: &'a str, descriptor: &'a Descriptor) -> Self {
        let mut depth = 0;
        let ends_word = |character| {
            depth += i32::from(matches!(character, '[' | '(')) - i32::from(matches!(character, ']' | ')'));
            character == ' ' && depth == 0
        };
        let mut words = text.split(ends_word).filter(|word| !word.is_empty());
        let mut name = words.next().unwrap_or_default();
        for encoding in ["_dpp", "_sdwa", "_e32", "_e64"] {
            name = name.strip_suffix(encoding).unwrap_or(name);
        }
        let mut operands = VecDeque::new();
        for word in words.by_ref() {
            operands.push_back(word.trim_end_matches(','));
            if !word.ends_with(',') {
                break;
            }
        }
        Self { name, descriptor, operands, modifiers: words.collect() }
    }

    pub fn processor(&self) -> Processor {
        self.descriptor.processor
    }

    pub fn operands_left(&self) -> usize {
        self.operands.len()
    }

    /// Takes the next operand, as text.
    pub fn word(&mut self) -> Result<&'a str> {
        self.operands.pop_front().context("an operand is missing")
    }

    /// Takes the next operand.
    pub fn operand(&mut self) -> Result<Operand> {
        Operand::parse(self.word()?, self.descriptor)
    }

    /// Takes the modifier `name`, and returns whether it was there.
    pub fn flag(&mut self, name: &str) -> bool {
        let index = self.modifiers.iter().position(|modifier| *modifier == name);
        index.map(|index| self.modifiers.remove(index)).is_some()
    }

    /// Takes the modifier `name:value`.
    pub fn value(&mut self, name: &str) -> Option<&'a str> {
        let value_of = |modifier: &'a str| modifier.strip_prefix(name)?.strip_prefix(':');
        let index = self.modifiers.iter().position(|modifier| value_of(modifier).is_some())?;
        value_of(self.modifiers.remove(index))
    }

    /// Takes the modifier `name:number`.
    pub fn number(&mut self, name: &str) -> Result<Option<i64>> {
        self.value(name).map(integer).transpose()
    }

    /// Takes the modifier `name:[number,...]`.
    pub fn list(&mut self, name: &str) -> Result<Option<Vec<usize>>> {
        let Some(list) = self.value(name) else { return Ok(None) };
        Ok(Some(list.trim_matches(['[', ']']).split(',').map(str::parse).collect::<Result<_, _>>()?))
    }

    /// Takes a list that has a bit for each operand. The result is padded with `default`.
    pub fn bits(&mut self, name: &str, default: bool) -> Result<[bool; 4]> {
        let list = self.list(name)?.unwrap_or_default();
        Ok(std::array::from_fn(|index| list.get(index).map_or(default, |&bit| bit == 1)))
    }

    /// Fails if the translation has left a part of the text.
    pub fn finish(self) -> Result<()> {
        if let Some(operand) = self.operands.front() {
            bail!("the operand `{operand}` is not implemented");
        }
        if let Some(modifier) = self.modifiers.first() {
            bail!("the modifier `{modifier}` is not implemented");
        }
        Ok(())
    }
}
