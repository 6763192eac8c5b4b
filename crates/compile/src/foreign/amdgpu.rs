//! AMD's code objects, whose metadata LLVM's AMDGPU guide specifies.

use super::contents::{Contents, Entry, is_generated};
use super::elf;
use super::msgpack::Value;
use super::parse::{Parsed, le, slice};
use crate::Target;

pub const MACHINE: u64 = 224;

const METADATA_NOTE: u64 = 32;
const DAMAGED: &str = "its metadata is damaged";

pub fn read(file: &[u8]) -> Parsed<Contents> {
    let sections = elf::sections(file)?;
    let variables = elf::symbols(&sections)?.map(|symbols| {
        let mutable = |symbol: &&elf::Symbol<'_>| {
            symbol.is_variable
                && symbol.section.writable
                && !symbol.section.name.starts_with(".data.rel.ro")
                && !is_generated(symbol.name)
        };
        symbols.iter().filter(mutable).map(|symbol| symbol.name.to_owned()).collect()
    });
    let mut contents = Contents { variables, ..Contents::default() };
    for section in sections.iter().filter(|section| section.kind == elf::NOTE) {
        let mut notes = section.data;
        while !notes.is_empty() {
            let (name_length, length) = (le::<4>(notes, 0)?, le::<4>(notes, 4)?);
            let start = 12 + name_length.next_multiple_of(4);
            let note = slice(notes, start, length)?;
            if le::<4>(notes, 8)? == METADATA_NOTE && slice(notes, 12, name_length)? == b"AMDGPU\0" {
                add_metadata(&mut contents, &Value::parse(note).ok_or(DAMAGED)?).ok_or(DAMAGED)?;
            }
            notes = notes.get((start + length).next_multiple_of(4) as usize..).unwrap_or_default();
        }
    }
    Ok(contents)
}

fn add_metadata(contents: &mut Contents, metadata: &Value<'_>) -> Option<()> {
    if let Some(triple) = metadata.get("amdhsa.target") {
        contents.target = triple.text()?.split_once("--").and_then(|(_, name)| Target::parse(name).ok());
    }
    let kernels = contents.kernels.get_or_insert_default();
    for kernel in metadata.get("amdhsa.kernels").map_or(Some(&[][..]), Value::items)? {
        let mut sizes = Vec::new();
        for argument in kernel.get(".args").map_or(Some(&[][..]), Value::items)? {
            if !argument.get(".value_kind")?.text()?.starts_with("hidden_") {
                sizes.push(argument.get(".size")?.number()?.try_into().ok()?);
            }
        }
        kernels.push(Entry { symbol: kernel.get(".name")?.text()?.to_owned(), sizes: Some(sizes) });
    }
    kernels.sort();
    Some(())
}
