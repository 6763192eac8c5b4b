//! PTX's types, and the C++ types that lowered code computes in.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// Untyped bits too.
    Unsigned,
    Signed,
    Float,
    Predicate,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Type {
    pub class: Class,
    /// The size of one element.
    pub bits: u32,
    /// The elements in a register: 2 for a type such as `f16x2`.
    pub count: u32,
    /// The type of one element.
    pub cpp: &'static str,
}

pub const PREDICATE: Type = Type { class: Class::Predicate, bits: 1, count: 1, cpp: "bool" };
pub const U32: Type = Type::integer(false, 32);
pub const S32: Type = Type::integer(true, 32);
pub const U64: Type = Type::integer(false, 64);
pub const F32: Type = Type::float(32, "float");
pub const F64: Type = Type::float(64, "double");
pub const F16: Type = Type::float(16, "__ptx_f16");
pub const BF16: Type = Type::float(16, "__ptx_bf16");
pub const TF32: Type = Type::float(32, "__ptx_tf32");

impl Type {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "pred" => PREDICATE,
            "f32" => F32,
            "f64" => F64,
            "f16" => F16,
            "bf16" => BF16,
            "tf32" => TF32,
            "e4m3" => Self::float(8, "__ptx_e4m3"),
            "e5m2" => Self::float(8, "__ptx_e5m2"),
            "f16x2" | "bf16x2" | "e4m3x2" | "e5m2x2" | "u16x2" | "s16x2" => {
                Self { count: 2, ..Self::named(name.strip_suffix("x2")?)? }
            }
            _ => match name.split_at_checked(1)? {
                (class @ ("b" | "u" | "s"), bits @ ("8" | "16" | "32" | "64")) => {
                    Self::integer(class == "s", bits.parse().ok()?)
                }
                _ => return None,
            },
        })
    }

    pub const fn integer(is_signed: bool, bits: u32) -> Self {
        let cpp = match (is_signed, bits) {
            (true, 8) => "signed char",
            (true, 16) => "short",
            (true, 32) => "int",
            (true, 64) => "long long",
            (true, _) => "__int128",
            (false, 8) => "unsigned char",
            (false, 16) => "unsigned short",
            (false, 32) => "unsigned",
            (false, 64) => "unsigned long long",
            (false, _) => "unsigned __int128",
        };
        Self { class: if is_signed { Class::Signed } else { Class::Unsigned }, bits, count: 1, cpp }
    }

    const fn float(bits: u32, cpp: &'static str) -> Self {
        Self { class: Class::Float, bits, count: 1, cpp }
    }

    pub fn is_float(self) -> bool {
        self.class == Class::Float
    }

    pub fn is_signed(self) -> bool {
        self.class == Class::Signed
    }

    /// The type that holds a whole register's bits.
    pub fn raw(self) -> Self {
        if self == PREDICATE { self } else { Self::integer(false, self.bits * self.count) }
    }

    /// The C++ type of a whole value. That of a packed value holds its bits.
    pub fn whole_cpp(self) -> &'static str {
        if self.count == 1 { self.cpp } else { self.raw().cpp }
    }

    pub fn element(self) -> Self {
        Self { count: 1, ..self }
    }

    /// The integer of twice the size.
    pub fn wide(self) -> Self {
        Self::integer(self.is_signed(), 2 * self.bits)
    }
}
