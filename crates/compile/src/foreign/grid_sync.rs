//! Finds the kernels of an AMD code object that synchronize their grid, or that need another special launch.
//!
//! A kernel that synchronizes its grid takes a hidden argument, which only a cooperative launch sets. The compiler also gives that argument
//! to a kernel whose callees it cannot see. So the argument counts only in a code object that has the symbol which
//! Twinlane's `grid_group::sync` defines.

use object::LittleEndian as Le;
use object::elf::{SHT_NOTE, SHT_STRTAB};
use object::read::elf::NoteIterator;

use super::amdgpu::{NOTE_ALIGNMENT, NT_AMDGPU_METADATA};
use super::elf;
use super::msgpack::Value;

const MARKER: &[u8] = b"__twinlane_grid_sync";
const HIDDEN_ARGUMENT: &str = "hidden_multigrid_sync_arg";

/// The symbols of the kernels that need a cooperative launch. Empty for anything but a code object that Twinlane
/// compiled.
pub fn grid_synchronizing_amd_kernels(image: &[u8]) -> Vec<String> {
    kernels(image).unwrap_or_default()
}

/// Whether Twinlane compiled a code object for 64 lanes under `TWINLANE_WARP_PER_WAVEFRONT`.
pub fn has_a_wavefront_for_each_warp(image: &[u8]) -> bool {
    elf::File::parse(image).is_ok_and(|file| has_symbol(&file, b"__twinlane_warp_per_wavefront"))
}

fn has_symbol(file: &elf::File<'_>, symbol: &[u8]) -> bool {
    let tables = file.sections.iter().filter(|section| section.kind == SHT_STRTAB);
    tables.flat_map(|section| section.data.split(|&byte| byte == 0)).any(|name| name == symbol)
}

fn kernels(image: &[u8]) -> Option<Vec<String>> {
    let file = elf::File::parse(image).ok()?;
    let sections = |kind| file.sections.iter().filter(move |section| section.kind == kind);
    if !has_symbol(&file, MARKER) {
        return None;
    }
    let is_hidden_argument =
        |argument: &Value<'_>| argument.get(".value_kind").and_then(Value::text) == Some(HIDDEN_ARGUMENT);
    let mut symbols = Vec::new();
    for section in sections(SHT_NOTE) {
        for note in NoteIterator::<elf::Header>::new(Le, NOTE_ALIGNMENT, section.data).ok()? {
            let note = note.ok()?;
            if note.n_type(Le) != NT_AMDGPU_METADATA {
                continue;
            }
            for kernel in Value::parse(note.desc())?.get("amdhsa.kernels")?.items()? {
                let arguments = kernel.get(".args").and_then(Value::items).unwrap_or_default();
                if arguments.iter().any(is_hidden_argument) {
                    symbols.push(kernel.get(".name")?.text()?.to_owned());
                }
            }
        }
    }
    Some(symbols)
}
