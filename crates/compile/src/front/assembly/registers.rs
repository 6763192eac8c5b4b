//! The registers that one function's statements declare.
//!
//! A PTX scope can span several statements, and so can the carry flag.

use std::fmt::Write;

use super::Lowered;

/// No `.reg` can declare this name.
const CARRY: &str = "the carry flag";

/// A C++ variable that holds a register's bits.
#[derive(Clone)]
pub struct Register {
    pub name: String,
    pub cpp_type: &'static str,
}

struct Declared {
    ptx_name: String,
    register: Register,
    /// The statement that declares the register. `None` once another statement has used it.
    statement: Option<usize>,
}

pub struct Registers {
    all: Vec<Declared>,
    /// The indices in `all` of each open scope's registers.
    scopes: Vec<Vec<usize>>,
    /// The first token of the statement that is being lowered.
    statement: usize,
    /// Whether there is a place to declare a register that statements share.
    can_share: bool,
}

impl Registers {
    pub fn new(can_share: bool) -> Self {
        Self { all: Vec::new(), scopes: vec![Vec::new()], statement: 0, can_share }
    }

    pub fn start_statement(&mut self, first_token: usize) {
        self.statement = first_token;
    }

    pub fn open_scope(&mut self) {
        self.scopes.push(Vec::new());
    }

    pub fn close_scope(&mut self) {
        self.scopes.truncate(self.scopes.len().saturating_sub(1).max(1));
    }

    pub fn declare(&mut self, ptx_name: &str, cpp_type: &'static str) {
        self.declare_in(self.scopes.len() - 1, ptx_name, cpp_type);
    }

    fn declare_in(&mut self, scope: usize, ptx_name: &str, cpp_type: &'static str) {
        let register = Register { name: format!("__ptx_register_{}", self.all.len()), cpp_type };
        self.scopes[scope].push(self.all.len());
        self.all.push(Declared { ptx_name: ptx_name.into(), register, statement: Some(self.statement) });
    }

    pub fn find(&mut self, ptx_name: &str) -> Option<Register> {
        let index = *self.scopes.iter().flatten().rfind(|&&index| self.all[index].ptx_name == ptx_name)?;
        let declared = &mut self.all[index];
        if declared.statement != Some(self.statement) {
            if !self.can_share {
                return None;
            }
            declared.statement = None;
        }
        Some(declared.register.clone())
    }

    pub fn carry_to_read(&mut self) -> Lowered {
        let carry = self
            .find(CARRY)
            .ok_or("it reads the carry flag, which nothing before it in its function sets")?;
        Ok(carry.name)
    }

    pub fn carry_to_write(&mut self) -> Lowered {
        if self.find(CARRY).is_none() {
            self.declare_in(0, CARRY, "bool");
        }
        self.carry_to_read()
    }

    /// Declares the registers of one statement, or with `None` those that statements share.
    pub fn declarations(&self, statement: Option<usize>) -> String {
        let mut text = String::new();
        for Declared { register, .. } in self.all.iter().filter(|declared| declared.statement == statement) {
            let _ = write!(text, " {} {} = 0;", register.cpp_type, register.name);
        }
        text
    }
}
