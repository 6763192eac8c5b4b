//! Turns an error into one of this crate's, which are result codes.
//!
//! This is not `From`. Programs let the compiler infer an error's type from `?`, which works only while the types have no
//! conversions.

pub trait FromError<E> {
    fn from_error(error: E) -> Self;
}

pub trait Coded<T, E> {
    fn coded<Code: FromError<E>>(self) -> Result<T, Code>;
}

impl<T, E> Coded<T, E> for Result<T, E> {
    #[inline]
    fn coded<Code: FromError<E>>(self) -> Result<T, Code> {
        self.map_err(Code::from_error)
    }
}
