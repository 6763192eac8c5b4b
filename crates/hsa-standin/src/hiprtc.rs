//! hipRTC's interface, forwarded to the real library that `HSA_STANDIN_HIPRTC` names. The only difference is
//! that a code object comes back with its [`CompileInputs`] attached.
//!
//! Every function has the contract of the real hipRTC function, and each `unsafe` block here relies on that contract.
#![allow(non_snake_case)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use twinlane_hip_sys::hiprtc::{HIPRTC_SUCCESS, Hiprtc, hiprtcProgram, hiprtcResult};
use twinlane_loader::Library;

use crate::compile_inputs::CompileInputs;
use crate::{abi, code_object};

const INTERNAL_ERROR: hiprtcResult = 11;

pub static REAL: LazyLock<Hiprtc> = LazyLock::new(|| {
    let file =
        std::env::var_os("HSA_STANDIN_HIPRTC").expect("HSA_STANDIN_HIPRTC is not set; see `cargo xtask env`");
    // SAFETY: the variable names a hipRTC.
    unsafe { Hiprtc::bind(Library::open("hipRTC", Path::new(&file)).expect("cannot open the real hipRTC")) }
        .expect("the real hipRTC lacks a function")
});

/// The inputs of each live program, by its handle.
static INPUTS: Mutex<BTreeMap<usize, CompileInputs>> = Mutex::new(BTreeMap::new());

fn update_inputs(program: hiprtcProgram, change: impl FnOnce(&mut CompileInputs)) {
    if let Some(inputs) = INPUTS.lock().get_mut(&(program as usize)) {
        change(inputs);
    }
}

unsafe fn text(text: *const c_char) -> String {
    // SAFETY: hipRTC's contract.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

unsafe fn texts(list: *const *const c_char, count: c_int) -> Vec<String> {
    // SAFETY: hipRTC's contract.
    unsafe { abi::array(list, count as usize).iter().map(|&one| text(one)).collect() }
}

fn internal_error(error: &anyhow::Error) -> hiprtcResult {
    log_error!("{error:#}");
    INTERNAL_ERROR
}

macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            // SAFETY: hipRTC's contract.
            unsafe { (REAL.$name)($($argument),*) }
        }
    )*};
}

forward! {
    hiprtcVersion(major: *mut c_int, minor: *mut c_int) -> hiprtcResult;
    hiprtcGetErrorString(status: hiprtcResult) -> *const c_char;
    hiprtcGetProgramLogSize(program: hiprtcProgram, bytes: *mut usize) -> hiprtcResult;
    hiprtcGetProgramLog(program: hiprtcProgram, log: *mut c_char) -> hiprtcResult;
    hiprtcGetLoweredName(program: hiprtcProgram, name: *const c_char, symbol: *mut *const c_char) -> hiprtcResult;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hiprtcCreateProgram(
    program: *mut hiprtcProgram,
    source: *const c_char,
    file: *const c_char,
    count: c_int,
    headers: *const *const c_char,
    names: *const *const c_char,
) -> hiprtcResult {
    // SAFETY: hipRTC's contract.
    unsafe {
        let status = (REAL.hiprtcCreateProgram)(program, source, file, count, headers, names);
        if status != HIPRTC_SUCCESS {
            return status;
        }
        let headers = texts(names, count).into_iter().zip(texts(headers, count)).collect();
        match CompileInputs::new(&text(source), headers) {
            Ok(inputs) => {
                INPUTS.lock().insert(*program as usize, inputs);
                HIPRTC_SUCCESS
            }
            Err(error) => internal_error(&error),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hiprtcDestroyProgram(program: *mut hiprtcProgram) -> hiprtcResult {
    // SAFETY: hipRTC's contract.
    unsafe {
        INPUTS.lock().remove(&(*program as usize));
        (REAL.hiprtcDestroyProgram)(program)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hiprtcAddNameExpression(
    program: hiprtcProgram,
    expression: *const c_char,
) -> hiprtcResult {
    // SAFETY: hipRTC's contract.
    unsafe {
        update_inputs(program, |inputs| inputs.expressions.push((text(expression), String::new())));
        (REAL.hiprtcAddNameExpression)(program, expression)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hiprtcCompileProgram(
    program: hiprtcProgram,
    count: c_int,
    flags: *const *const c_char,
) -> hiprtcResult {
    // SAFETY: hipRTC's contract.
    unsafe {
        update_inputs(program, |inputs| inputs.flags = texts(flags, count));
        (REAL.hiprtcCompileProgram)(program, count, flags)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hiprtcGetCodeSize(program: hiprtcProgram, bytes: *mut usize) -> hiprtcResult {
    // SAFETY: hipRTC's contract.
    unsafe {
        match code(program) {
            Ok(code) => bytes.write(code.len()),
            Err(error) => return internal_error(&error),
        }
    }
    HIPRTC_SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hiprtcGetCode(program: hiprtcProgram, out: *mut u8) -> hiprtcResult {
    // SAFETY: hipRTC's contract.
    unsafe {
        match code(program) {
            Ok(code) => out.copy_from_nonoverlapping(code.as_ptr(), code.len()),
            Err(error) => return internal_error(&error),
        }
    }
    HIPRTC_SUCCESS
}

/// The real code object of a compiled program, with the compile inputs attached.
unsafe fn code(program: hiprtcProgram) -> Result<Vec<u8>> {
    let check = |status| {
        ensure!(status == HIPRTC_SUCCESS, "hipRTC gave status {status} for a compiled program");
        Ok(())
    };
    let mut inputs = INPUTS.lock().get(&(program as usize)).cloned().unwrap_or_default();
    // SAFETY: the program is live, and the code's buffer has the size that hipRTC asked for.
    unsafe {
        for (expression, symbol) in &mut inputs.expressions {
            let expression = CString::new(&**expression)?;
            let mut lowered = std::ptr::null();
            if (REAL.hiprtcGetLoweredName)(program, expression.as_ptr(), &mut lowered) == HIPRTC_SUCCESS {
                *symbol = text(lowered);
            }
        }
        let mut bytes = 0;
        check((REAL.hiprtcGetCodeSize)(program, &mut bytes))?;
        let mut code = vec![0u8; bytes];
        check((REAL.hiprtcGetCode)(program, code.as_mut_ptr().cast()))?;
        code_object::attach(code, &rmp_serde::to_vec(&inputs)?)
    }
}
