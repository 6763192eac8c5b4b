//! AMD's disassembler, which is part of the library comgr.

use std::ffi::{CStr, CString, c_char, c_uint, c_void};

use anyhow::{Result, anyhow, ensure};
use parking_lot::Mutex;
use twinlane_loader::Library;

use crate::Processor;

type Status = c_uint;
const SUCCESS: Status = 0;

twinlane_loader::table! {
    struct Comgr;
    required {
        pub fn amd_comgr_create_disassembly_info(
            isa: *const c_char,
            read: unsafe extern "C" fn(u64, *mut u8, u64, *mut c_void) -> u64,
            print: unsafe extern "C" fn(*const c_char, *mut c_void),
            annotate: extern "C" fn(u64, *mut c_void),
            info: *mut u64,
        ) -> Status;
        pub fn amd_comgr_disassemble_instruction(
            info: u64,
            address: u64,
            request: *mut c_void,
            bytes: *mut u64,
        ) -> Status;
    }
    optional {}
}

/// Turns one processor's machine code into text.
pub struct Disassembler {
    comgr: Comgr,
    /// An `amd_comgr_disassembly_info_t`, which one thread at a time may use.
    info: Mutex<u64>,
    pub(crate) processor: Processor,
}

pub(crate) struct Disassembly {
    pub text: String,
    pub bytes: u64,
}

/// What comgr passes to the callbacks.
struct Request<'a> {
    code: &'a [u8],
    text: String,
}

impl Disassembler {
    /// # Safety
    /// `comgr` is AMD's `libamd_comgr`.
    pub unsafe fn new(comgr: Library, processor: Processor) -> Result<Self> {
        // SAFETY: the signatures are those of `amd_comgr.h`.
        let comgr = unsafe { Comgr::bind(comgr) }.map_err(|symbol| anyhow!("comgr has no `{symbol}`"))?;
        let isa = CString::new(format!("amdgcn-amd-amdhsa--{}", processor.name()))?;
        let mut info = 0;
        // SAFETY: the name is a C string, and `info` is a place for the result.
        let status = unsafe {
            (comgr.amd_comgr_create_disassembly_info)(isa.as_ptr(), read, print, annotate, &mut info)
        };
        ensure!(status == SUCCESS, "comgr cannot disassemble {}", processor.name());
        Ok(Self { comgr, info: Mutex::new(info), processor })
    }

    /// Disassembles the first instruction of `code`.
    pub(crate) fn first(&self, code: &[u8]) -> Result<Disassembly> {
        let mut request = Request { code, text: String::new() };
        let mut bytes = 0;
        let info = self.info.lock();
        // SAFETY: the callbacks expect a `Request`, and `bytes` is a place for the result.
        let status = unsafe {
            (self.comgr.amd_comgr_disassemble_instruction)(*info, 0, (&raw mut request).cast(), &mut bytes)
        };
        ensure!(status == SUCCESS, "the bytes {:02x?} are no instruction", &code[..code.len().min(8)]);
        Ok(Disassembly { text: request.text, bytes })
    }
}

unsafe extern "C" fn read(offset: u64, to: *mut u8, bytes: u64, request: *mut c_void) -> u64 {
    // SAFETY: `first` passes a `Request`, and comgr passes room for `bytes` bytes.
    unsafe {
        let request = &*request.cast::<Request<'_>>();
        let code = request.code.get(offset as usize..).unwrap_or_default();
        let count = code.len().min(bytes as usize);
        to.copy_from_nonoverlapping(code.as_ptr(), count);
        count as u64
    }
}

unsafe extern "C" fn print(text: *const c_char, request: *mut c_void) {
    // SAFETY: `first` passes a `Request`, and comgr passes a C string.
    unsafe { (*request.cast::<Request<'_>>()).text = CStr::from_ptr(text).to_string_lossy().trim().into() };
}

extern "C" fn annotate(_target: u64, _request: *mut c_void) {}
