//! Marks where each kernel starts, so that AMD's headers can end the idle lanes of `TWINLANE_WARP_PER_WAVEFRONT`.

use twinlane_backend::BackendKind;

use super::Analysis;
use super::parse::Kind;
use super::render::Edits;
use crate::source::Source;

const OPTION: &str = "TWINLANE_WARP_PER_WAVEFRONT";

impl Analysis {
    pub(super) fn add_kernel_entries(&self, source: &Source, kept: &[bool], edits: &mut Edits) {
        let is_wanted = source.settings.defines.iter().any(|(name, _)| name == OPTION);
        if !is_wanted || source.target.backend != BackendKind::Hip {
            return;
        }
        if !self.is_split && !self.preprocessed.tokens.is_empty() {
            let refusal =
                format!("static_assert(false, \"{OPTION} needs a source whose kernels can be found\");");
            edits.insert(0, format!("{refusal} {}", self.text(0)));
        }
        for (declaration, _) in self.declarations.iter().zip(kept).filter(|(_, is_kept)| **is_kept) {
            if declaration.kind == Kind::Kernel && self.has_body(declaration) {
                edits.insert(declaration.head_end, "{ __TL_KERNEL_ENTRY ".into());
            }
        }
    }
}
