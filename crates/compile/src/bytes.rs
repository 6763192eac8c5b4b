//! Programs as files hold them, in our format or a vendor's.

use twinlane_backend::Result;

use crate::{Program, container, foreign};

impl Program {
    /// The container that `twinlane compile` writes; see docs/binary-format.md.
    pub fn to_bytes(&self) -> Vec<u8> {
        container::write(self)
    }

    /// Reads our container, PTX text, a cubin, a fatbin, an AMD code object or an offload bundle.
    ///
    /// Drivers take a bare pointer and would read past the end of a truncated image, so this checks
    /// that it is whole.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let ours = !bytes.is_empty() && bytes.iter().zip(container::MAGIC).all(|(byte, magic)| byte == magic);
        if ours { container::read(bytes) } else { foreign::read(bytes) }
    }
}
