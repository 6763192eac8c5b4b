//! The command as its users run it, and the compilers behind it.

mod child;
mod command;
mod compilers;
mod device_pass;
#[cfg(target_os = "linux")]
mod launchers;
mod machines;
#[cfg(target_os = "linux")]
mod real_files;
#[cfg(target_os = "linux")]
mod run;
