//! Macros that several modules use.

/// Declares enums as C has them. Each gets `c_name`, which is the name of a value.
macro_rules! c_enums {
    ($($name:ident: $repr:ident { $($variant:ident = $value:expr,)+ })+) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr($repr)]
        pub enum $name {
            $($variant = $value,)+
        }

        impl $name {
            #[allow(dead_code)]
            pub(crate) fn c_name(self) -> &'static std::ffi::CStr {
                let name = match self {
                    $(Self::$variant => concat!(stringify!($variant), "\0"),)+
                };
                std::ffi::CStr::from_bytes_with_nul(name.as_bytes()).expect("the name ends with a zero")
            }
        }
    )+};
}

/// Makes `$error`, a struct of one result code, an error that prints its [cause](crate::cause).
macro_rules! error_with_cause {
    ($error:ident) => {
        impl $error {
            /// The error with this code. `cause` is printed with it.
            #[cold]
            pub(crate) fn because(self, cause: impl ToString) -> Self {
                $crate::cause::set(self.0.c_name(), cause.to_string());
                self
            }

            pub(crate) fn cause(&self) -> String {
                $crate::cause::latest(self.0.c_name())
            }
        }

        impl std::fmt::Debug for $error {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self.cause() {
                    cause if cause.is_empty() => write!(f, "{}({:?})", stringify!($error), self.0),
                    cause => write!(f, "{}({:?}, \"{cause}\")", stringify!($error), self.0),
                }
            }
        }

        impl std::fmt::Display for $error {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Debug::fmt(self, f)
            }
        }

        impl std::error::Error for $error {}
    };
}
