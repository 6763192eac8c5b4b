//! As much of 64-bit little-endian ELF as cubins and code objects need.

use super::parse::{Parsed, le, slice};

pub const MAGIC: &[u8] = b"\x7fELF";

pub const SYMTAB: u64 = 2;
pub const NOTE: u64 = 7;
const NOBITS: u64 = 8;
/// NVIDIA's kinds for global, local, shared and reserved shared memory, which take no room in the file.
const CUDA_NOBITS: [u64; 4] = [0x7000_0007, 0x7000_0009, 0x7000_000a, 0x7000_0015];

pub struct Section<'a> {
    pub name: &'a str,
    pub kind: u64,
    pub writable: bool,
    pub data: &'a [u8],
    link: u64,
}

pub struct Symbol<'a> {
    pub name: &'a str,
    pub is_variable: bool,
    pub other: u8,
    pub section: &'a Section<'a>,
}

/// The sections, once every table, section and segment is known to lie inside the file.
pub fn sections(file: &[u8]) -> Parsed<Vec<Section<'_>>> {
    if slice(file, 0, 64)?[4..6] != [2, 1] {
        return Err("it is not 64-bit and little-endian");
    }
    let table = |offset_at, size_at, size: u64| {
        let count = le::<2>(file, size_at + 2)?;
        if count > 0 && le::<2>(file, size_at)? != size {
            return Err("its header is damaged");
        }
        Ok(slice(file, le::<8>(file, offset_at)?, count * size)?.chunks_exact(size as usize))
    };
    for segment in table(32, 54, 56)? {
        slice(file, le::<8>(segment, 8)?, le::<8>(segment, 32)?)?;
    }
    let headers = table(40, 58, 64)?;
    let data = |header| slice(file, le::<8>(header, 24)?, le::<8>(header, 32)?);
    let names = data(headers.clone().nth(le::<2>(file, 62)? as usize).ok_or("it has no table of sections")?)?;
    let section = |header| {
        let kind = le::<4>(header, 4)?;
        Ok(Section {
            name: text(names, le::<4>(header, 0)?)?,
            kind,
            writable: le::<8>(header, 8)? & 1 != 0,
            data: if kind == NOBITS || CUDA_NOBITS.contains(&kind) { &[] } else { data(header)? },
            link: le::<4>(header, 40)?,
        })
    };
    headers.map(section).collect()
}

/// The symbols that the file defines, unless it is stripped.
pub fn symbols<'a>(sections: &'a [Section<'a>]) -> Parsed<Option<Vec<Symbol<'a>>>> {
    let Some(table) = sections.iter().find(|section| section.kind == SYMTAB) else { return Ok(None) };
    let names = sections.get(table.link as usize).ok_or("its symbols have no names")?.data;
    let mut symbols = Vec::new();
    for entry in table.data.chunks_exact(24) {
        let index = le::<2>(entry, 6)? as usize;
        if let Some(section) = sections.get(index).filter(|_| index != 0) {
            let name = text(names, le::<4>(entry, 0)?)?;
            // 13 is the kind of a variable in a relocatable cubin.
            symbols.push(Symbol {
                name,
                is_variable: matches!(entry[4] & 15, 1 | 13),
                other: entry[5],
                section,
            });
        }
    }
    Ok(Some(symbols))
}

fn text(table: &[u8], at: u64) -> Parsed<&str> {
    let text = table.get(at as usize..).and_then(|rest| std::ffi::CStr::from_bytes_until_nul(rest).ok());
    text.and_then(|text| text.to_str().ok()).ok_or("a name in it is damaged")
}
