//! Functions of one lane's values, applied to many lanes. A closure's signature gives the types of its operands.

use crate::number::{Kind, Number, Type};
use crate::wave::MAX_LANES;

pub const MAX_SOURCES: usize = 4;

/// A value for each lane.
pub type Lanes = [u64; MAX_LANES];

/// Fills the results of the first lanes, and returns their flags as a mask.
type Apply = Box<dyn Fn(&[Lanes; MAX_SOURCES], &mut [u64]) -> u64 + Send + Sync>;

pub struct Function {
    pub sources: Vec<Type>,
    /// The type that goes to a vector register.
    pub result: Option<Type>,
    /// Whether a carry or the outcome of a comparison goes to a scalar mask.
    pub has_flag: bool,
    /// Whether the destination is also the last source.
    pub accumulates: bool,
    pub apply: Apply,
}

impl Function {
    pub fn accumulating(self) -> Self {
        Self { accumulates: true, ..self }
    }
}

/// What a closure returns: a number, a flag, or both.
pub trait Output {
    const RESULT: Option<Type>;
    const HAS_FLAG: bool;
    fn split(self) -> (u64, bool);
}

impl<T: Number> Output for T {
    const HAS_FLAG: bool = matches!(T::TYPE.kind, Kind::Mask);
    const RESULT: Option<Type> = if Self::HAS_FLAG { None } else { Some(T::TYPE) };
    fn split(self) -> (u64, bool) {
        (self.encode(), Self::HAS_FLAG && self.encode() == 1)
    }
}

impl<T: Number> Output for (T, bool) {
    const HAS_FLAG: bool = true;
    const RESULT: Option<Type> = Some(T::TYPE);
    fn split(self) -> (u64, bool) {
        let (value, flag) = self;
        (value.encode(), flag)
    }
}

pub trait IntoFunction<Sources> {
    fn into_function(self) -> Function;
}

macro_rules! arities {
    ($($($source:ident $index:literal),+;)*) => {$(
        impl<$($source: Number,)+ R: Output, F> IntoFunction<($($source,)+)> for F
        where
            F: Fn($($source),+) -> R + Send + Sync + 'static,
        {
            fn into_function(self) -> Function {
                let apply = move |sources: &[Lanes; MAX_SOURCES], results: &mut [u64]| {
                    let mut flags = 0;
                    for (lane, result) in results.iter_mut().enumerate().take(MAX_LANES) {
                        let (value, flag) = self($($source::decode(sources[$index][lane])),+).split();
                        *result = value;
                        flags |= u64::from(flag) << lane;
                    }
                    flags
                };
                Function {
                    sources: vec![$($source::TYPE),+],
                    result: R::RESULT,
                    has_flag: R::HAS_FLAG,
                    accumulates: false,
                    apply: Box::new(apply),
                }
            }
        }
    )*};
}

arities! {
    A 0;
    A 0, B 1;
    A 0, B 1, C 2;
    A 0, B 1, C 2, D 3;
}

/// The closure also runs for inactive lanes, so the closure must accept any values.
pub fn each<Sources>(closure: impl IntoFunction<Sources>) -> Function {
    closure.into_function()
}
