//! Results that a real NVIDIA GPU gave. `docs/testing.md` has the command that records them again.
//!
//! Each file holds little-endian words, in the order that its test computes them.

use std::path::Path;

use twinlane::BackendKind;

use crate::support;

/// Names the folder into which a run on an NVIDIA GPU writes its results.
const RECORD: &str = "TWINLANE_TEST_RECORD";

pub struct Stored {
    pub name: &'static str,
    pub bytes: &'static [u8],
}

macro_rules! stored {
    ($name:expr) => {
        $crate::portability::nvidia::Stored {
            name: $name,
            bytes: include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/portability/nvidia/", $name)),
        }
    };
}
pub(super) use stored;

pub const FLOATS: Stored = stored!("floats.bin");
pub const DOUBLES: Stored = stored!("doubles.bin");
pub const RANDOM_KERNELS: Stored = stored!("random_kernels.bin");

impl Stored {
    pub fn words(&self) -> Vec<u32> {
        self.bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
    }

    /// What NVIDIA's GPU gave in the place of `found`.
    pub fn expected_for(&self, found: &[u32]) -> Vec<u32> {
        if let Some(folder) = std::env::var_os(RECORD) {
            assert_eq!(support::backend(), BackendKind::Cuda, "{RECORD} needs an NVIDIA GPU");
            std::fs::write(Path::new(&folder).join(self.name), bytemuck::cast_slice(found)).unwrap();
        }
        let words = self.words();
        assert_eq!(words.len(), found.len(), "{} is of other inputs; record it again and rebuild", self.name);
        words
    }
}
