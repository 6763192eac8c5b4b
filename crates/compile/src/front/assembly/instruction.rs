//! One instruction while it is lowered.
//!
//! The code for an opcode takes each modifier and operand that it understands. Any that remain refuse the instruction.

use super::Lowered;
use super::operand::Operand;
use super::registers::Registers;
use super::types::Type;

pub struct Instruction<'a> {
    pub opcode: &'a str,
    modifiers: Vec<&'a str>,
    operands: std::vec::IntoIter<Operand>,
    pub registers: &'a mut Registers,
}

impl<'a> Instruction<'a> {
    pub fn new(
        opcode: &'a str,
        modifiers: &[&'a str],
        operands: Vec<Operand>,
        registers: &'a mut Registers,
    ) -> Self {
        Self { opcode, modifiers: modifiers.to_vec(), operands: operands.into_iter(), registers }
    }

    /// Takes the first modifier for which `parse` gives something.
    pub fn take_with<T>(&mut self, parse: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let (index, found) =
            self.modifiers.iter().enumerate().find_map(|(index, word)| Some((index, parse(word)?)))?;
        self.modifiers.remove(index);
        Some(found)
    }

    pub fn take_any(&mut self, choices: &[&str]) -> Option<&'a str> {
        self.take_with(|word| choices.contains(&word).then_some(word))
    }

    pub fn take(&mut self, modifier: &str) -> bool {
        self.take_any(&[modifier]).is_some()
    }

    pub fn require(&mut self, choices: &[&str]) -> Lowered<&'a str> {
        self.take_any(choices)
            .ok_or_else(|| format!("it is supported only with `.{}`", choices.join("` or `.")))
    }

    pub fn take_type(&mut self) -> Lowered<Type> {
        self.take_with(Type::named).ok_or_else(|| "its type is not supported".into())
    }

    /// Takes `.ftz`, and returns the function that flushes a denormal. Without the modifier the name is empty.
    pub fn take_flush(&mut self) -> &'static str {
        if self.take("ftz") { "__ptx_ftz" } else { "" }
    }

    pub fn has_float_type(&self) -> bool {
        self.modifiers.iter().filter_map(|word| Type::named(word)).any(Type::is_float)
    }

    pub fn next_operand(&self) -> Option<&Operand> {
        self.operands.as_slice().first()
    }

    pub fn operand(&mut self) -> Lowered<Operand> {
        self.operands.next().ok_or_else(|| "an operand is missing".into())
    }

    /// The next operand's value.
    pub fn read(&mut self, of: Type) -> Lowered {
        self.operand()?.read(of)
    }

    /// Computes each element of the result from the same element of the next `count` operands.
    pub fn elementwise(&mut self, of: Type, count: usize, compute: impl Fn(&[String]) -> String) -> Lowered {
        let sources = (0..count).map(|_| self.operand()).collect::<Lowered<Vec<_>>>()?;
        let mut elements = Vec::new();
        for index in 0..of.count {
            let values = sources.iter().map(|source| source.read_element(of, index));
            elements.push(compute(&values.collect::<Lowered<Vec<_>>>()?));
        }
        Ok(pack(of, &elements))
    }

    pub fn finish(self) -> Lowered<()> {
        match (self.modifiers.first(), self.next_operand()) {
            (Some(modifier), _) => Err(format!("`.{modifier}` is not supported there")),
            (None, Some(_)) => Err("it has more operands than the supported form".into()),
            (None, None) => Ok(()),
        }
    }
}

/// The value of type `of` that has these elements, the lowest first.
pub fn pack(of: Type, elements: &[String]) -> String {
    let cast = |element: &String| format!("static_cast<{}>({element})", of.cpp);
    match elements {
        [only] => cast(only),
        _ => format!("__ptx_pack({})", elements.iter().map(cast).collect::<Vec<_>>().join(", ")),
    }
}

impl Operand {
    /// A value of a packed type is read as its bits.
    pub fn read(&self, of: Type) -> Lowered {
        let cpp = of.whole_cpp();
        match self {
            Self::Register(register) => Ok(format!("__ptx_as<{cpp}>({})", register.name)),
            Self::Value(value) => Ok(format!("__ptx_as<{cpp}>{value}")),
            _ => Err("an operand is neither a register nor a number".into()),
        }
    }

    pub fn read_element(&self, of: Type, index: u32) -> Lowered {
        let whole = self.read(of)?;
        Ok(if of.count == 1 {
            whole
        } else {
            format!("__ptx_as<{}>({whole} >> {})", of.cpp, index * of.bits)
        })
    }

    /// The statement that stores `value`. A signed value is extended to the register's size.
    pub fn write(&self, value: &str) -> Lowered {
        match self {
            Self::Register(register) => Ok(format!(" __ptx_set({}, {value});", register.name)),
            Self::Sink => Ok(format!(" (void)({value});")),
            _ => Err("its result goes to no register".into()),
        }
    }

    /// The `count` elements of a vector. One element needs no braces.
    pub fn elements(self, count: usize) -> Lowered<Vec<Self>> {
        let elements = if let Self::Vector(elements) = self { elements } else { vec![self] };
        if elements.len() == count {
            Ok(elements)
        } else {
            Err(format!("a vector does not have {count} elements"))
        }
    }

    /// The elements of a vector as a `__ptx_vector`.
    pub fn read_vector(self, of: Type, count: usize) -> Lowered {
        let values =
            self.elements(count)?.iter().map(|element| element.read(of)).collect::<Lowered<Vec<_>>>()?;
        let cpp = of.whole_cpp();
        Ok(format!("(__ptx_vector<{cpp}, {count}>{{{{{}}}}})", values.join(", ")))
    }

    /// The statement that stores a `__ptx_vector` in the elements of a vector.
    pub fn write_vector(self, count: usize, value: &str) -> Lowered {
        let mut text = format!(" {{ const auto __ptx_result = {value};");
        for (index, element) in self.elements(count)?.iter().enumerate() {
            text += &element.write(&format!("__ptx_result[{index}]"))?;
        }
        Ok(text + " }")
    }

    /// The statement that stores the two elements of a `__ptx_vector` in `d|p`, or the first in `d`.
    pub fn write_pair(self, value: &str) -> Lowered {
        let elements = if let Self::Pair(pair) = self { pair.to_vec() } else { vec![self, Self::Sink] };
        Self::Vector(elements).write_vector(2, value)
    }
}
