//! AMD's code objects: ELF files whose kernels are described in a note.

use anyhow::{Context, Result, bail};
use object::elf::{self, FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, ProgramHeader, Rela, SectionHeader, Sym, SymbolTable};
use object::{LittleEndian as Le, SymbolIndex, U32, U64, pod};
use serde::Deserialize;

use crate::packet::Dispatch;

/// The type of the section that [`attach`] adds, from the range that ELF leaves to applications.
const ATTACHMENT: u32 = elf::SHT_LOUSER + 0x7477;
const METADATA_NOTE: u32 = 32;
/// `R_AMDGPU_ABS64` and `R_AMDGPU_RELATIVE64`.
const ABSOLUTE_64: u32 = 3;
const RELATIVE_64: u32 = 13;

pub struct CodeObject<'a> {
    /// The segments, laid out as in a card's memory.
    pub image: Vec<u8>,
    pub relocations: Vec<Relocation>,
    pub symbols: Vec<Symbol>,
    /// The code of the kernels, and of the functions that the kernels call.
    pub functions: Vec<Symbol>,
    pub kernels: Vec<Kernel>,
    pub attachment: Option<&'a [u8]>,
}

/// An address that is stored in the image, as in a table of virtual functions.
pub struct Relocation {
    /// Where in the image the address is stored.
    pub offset: usize,
    /// The offset in the image that the address names.
    pub target: u64,
}

pub struct Symbol {
    pub name: String,
    /// The symbol's offset in the image.
    pub offset: usize,
    pub bytes: usize,
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.kernels")]
    kernels: Vec<Kernel>,
}

#[derive(Deserialize)]
pub struct Kernel {
    #[serde(rename = ".name")]
    pub name: String,
    /// The symbol of the kernel's descriptor. A dispatch packet names the kernel by the descriptor's address.
    #[serde(rename = ".symbol")]
    pub descriptor: String,
    #[serde(rename = ".group_segment_fixed_size")]
    pub static_shared_bytes: u32,
    #[serde(rename = ".uses_dynamic_stack", default)]
    pub uses_dynamic_stack: bool,
    #[serde(rename = ".args", default)]
    arguments: Vec<Argument>,
}

#[derive(Deserialize)]
pub struct Argument {
    #[serde(rename = ".offset")]
    pub offset: usize,
    #[serde(rename = ".size")]
    pub bytes: usize,
    #[serde(rename = ".value_kind")]
    kind: String,
}

impl Symbol {
    fn all_of_type(table: &SymbolTable<'_, FileHeader64<Le>>, symbol_type: u8) -> Result<Vec<Self>> {
        let mut symbols = Vec::new();
        for symbol in table.iter().filter(|symbol| symbol.st_type() == symbol_type) {
            symbols.push(Self {
                name: String::from_utf8_lossy(table.symbol_name(Le, symbol)?).into_owned(),
                offset: symbol.st_value(Le) as usize,
                bytes: symbol.st_size(Le) as usize,
            });
        }
        Ok(symbols)
    }
}

impl Kernel {
    /// The arguments that the source declares.
    pub fn arguments(&self) -> impl Iterator<Item = &Argument> {
        self.arguments.iter().filter(|argument| !argument.kind.starts_with("hidden_"))
    }

    /// Where a dispatch has each of [`arguments`](Self::arguments).
    pub fn argument_addresses(&self, packet: &Dispatch) -> impl Iterator<Item = *const u8> {
        let start = packet.arguments as *const u8;
        self.arguments().map(move |argument| start.wrapping_add(argument.offset))
    }
}

impl<'a> CodeObject<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self> {
        let header = FileHeader64::<Le>::parse(file)?;
        let mut parsed = Self {
            image: Vec::new(),
            relocations: Vec::new(),
            symbols: Vec::new(),
            functions: Vec::new(),
            kernels: Vec::new(),
            attachment: None,
        };

        let segments = header.program_headers(Le, file)?;
        for segment in segments.iter().filter(|segment| segment.p_type(Le) == elf::PT_LOAD) {
            let data = segment.data(Le, file).ok().context("a segment is outside the file")?;
            let start = segment.p_vaddr(Le) as usize;
            let end = start + data.len().max(segment.p_memsz(Le) as usize);
            parsed.image.resize(end.max(parsed.image.len()), 0);
            parsed.image[start..][..data.len()].copy_from_slice(data);
        }

        let sections = header.sections(Le, file)?;
        let symbols = sections.symbols(Le, file, elf::SHT_DYNSYM)?;
        parsed.symbols = Symbol::all_of_type(&symbols, elf::STT_OBJECT)?;
        parsed.functions = Symbol::all_of_type(&sections.symbols(Le, file, elf::SHT_SYMTAB)?, elf::STT_FUNC)?;

        let is_for_amd = header.e_machine(Le) == elf::EM_AMDGPU;
        for section in sections.iter() {
            if section.sh_type(Le) == ATTACHMENT {
                parsed.attachment = Some(section.data(Le, file)?);
            }
            if let Some((relocations, _)) = section.rela(Le, file)?.filter(|_| is_for_amd) {
                for relocation in relocations {
                    let symbol = match relocation.r_type(Le, false) {
                        RELATIVE_64 => 0,
                        ABSOLUTE_64 => {
                            symbols.symbol(SymbolIndex(relocation.r_sym(Le, false) as usize))?.st_value(Le)
                        }
                        other => bail!("a relocation of type {other} is not implemented"),
                    };
                    parsed.relocations.push(Relocation {
                        offset: relocation.r_offset(Le) as usize,
                        target: symbol.wrapping_add_signed(relocation.r_addend(Le)),
                    });
                }
            }
            for note in section.notes(Le, file)?.into_iter().flatten() {
                let note = note?;
                if note.name() == b"AMDGPU" && note.n_type(Le) == METADATA_NOTE {
                    parsed.kernels.extend(rmp_serde::from_slice::<Metadata>(note.desc())?.kernels);
                }
            }
        }
        Ok(parsed)
    }
}

/// Adds a section that is not loaded, leaving the code and everything else where it is.
pub fn attach(mut file: Vec<u8>, attachment: &[u8]) -> Result<Vec<u8>> {
    let mut header = *FileHeader64::<Le>::parse(&*file)?;
    let mut sections = header.section_headers(Le, &*file)?.to_vec();
    sections.push(SectionHeader64 {
        sh_type: U32::new(Le, ATTACHMENT),
        sh_offset: U64::new(Le, file.len() as u64),
        sh_size: U64::new(Le, attachment.len() as u64),
        ..*sections.first().context("the file has no sections")?
    });
    file.extend(attachment);
    // HIP is given no length, and takes the end of the section table for the end of the file.
    file.resize(file.len().next_multiple_of(8), 0);
    header.e_shoff.set(Le, file.len() as u64);
    header.e_shnum.set(Le, sections.len().try_into()?);
    file.extend(pod::bytes_of_slice(&sections));
    file[..size_of_val(&header)].copy_from_slice(pod::bytes_of(&header));
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attachment_is_found_again_and_changes_nothing_that_is_loaded() {
        let plain = std::fs::read("/bin/sh").unwrap();
        let attached = attach(plain.clone(), b"source").unwrap();
        let before = CodeObject::parse(&plain).unwrap();
        let after = CodeObject::parse(&attached).unwrap();
        assert_eq!(before.attachment, None);
        assert_eq!(after.attachment, Some(&b"source"[..]));
        let header = size_of::<FileHeader64<Le>>();
        assert!(before.image[header..] == after.image[header..]);
    }
}
