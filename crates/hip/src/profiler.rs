//! Finding the library that takes named ranges.

use std::sync::OnceLock;

use twinlane_hip_sys::roctx::Roctx;

/// ROCTx, if a profiler started this process or the user named the library.
pub(crate) fn profiler() -> Option<&'static Roctx> {
    static PROFILER: OnceLock<Option<&Roctx>> = OnceLock::new();
    *PROFILER.get_or_init(|| {
        let signs = ["ROCP_TOOL_LIBRARIES", "HSA_TOOLS_LIB", "TWINLANE_LIBROCTX"];
        signs.iter().find_map(std::env::var_os)?;
        Roctx::load()
            .inspect_err(|error| tracing::warn!(%error, "named ranges will not reach the profiler"))
            .ok()
    })
}
