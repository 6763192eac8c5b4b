//! The switches of NVIDIA's profilers, which have no effect here.

use crate::driver::result::Result;

/// Has no effect.
#[derive(Default)]
pub struct Profiler;

impl Profiler {
    /// Has no effect.
    pub fn new() -> Result<Self> {
        Ok(Self)
    }
}

/// Has no effect.
pub fn profiler_start() -> Result {
    Ok(())
}

/// Has no effect.
pub fn profiler_stop() -> Result {
    Ok(())
}
