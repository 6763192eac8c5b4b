//! Twinlane's messages for the errors of this crate.
//!
//! An error is only a code, since programs copy, compare and build errors. So the latest message for each code is kept here.

use std::collections::BTreeMap;
use std::ffi::CStr;

use parking_lot::Mutex;

static LATEST: Mutex<BTreeMap<&CStr, String>> = Mutex::new(BTreeMap::new());

pub fn set(code: &'static CStr, cause: String) {
    LATEST.lock().insert(code, cause);
}

/// Empty if no error of this crate has had the code.
pub fn latest(code: &CStr) -> String {
    LATEST.lock().get(code).cloned().unwrap_or_default()
}
