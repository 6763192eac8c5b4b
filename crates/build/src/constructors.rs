//! Keeps the loader from running a program's constructors, and runs them once the program is loaded.
//!
//! The loader runs constructors under a lock that new threads need, so a constructor that waited for a device would hang.

use std::collections::BTreeSet;
use std::fmt::Write;

/// Followed by a priority, the name of a section. The linker gives such a section symbols for its start and end.
const SECTION: &str = "twinlane_constructors_";
/// The priority of a constructor that names none.
const LAST: u16 = u16::MAX;

/// Moves the constructors of an assembly file to one section for each priority. Returns those priorities.
pub fn take_from_loader(assembly: &mut Vec<u8>) -> BTreeSet<u16> {
    let mut priorities = BTreeSet::new();
    let mut text = String::new();
    for line in String::from_utf8_lossy(assembly).lines() {
        let directive = line.trim_start().strip_prefix(".section\t.init_array");
        if let Some((suffix, flags)) = directive.and_then(|rest| rest.split_once(',')) {
            let priority = suffix.trim_start_matches('.').parse().unwrap_or(LAST);
            priorities.insert(priority);
            let _ = writeln!(text, ".section {SECTION}{priority},{flags}");
        } else {
            let _ = writeln!(text, "{line}");
        }
    }
    *assembly = text.into_bytes();
    priorities
}

/// The C++ of `twinlane_construct`, which runs the constructors, and of `twinlane_call_main`.
///
/// With `noexcept`, the C++ library reports an exception that the program does not catch, and none reaches Rust.
pub fn start_functions(priorities: &BTreeSet<u16>) -> String {
    let mut text = String::from("extern \"C\" {\nvoid twinlane_construct() noexcept {\n");
    for priority in priorities {
        let start = format!("__start_{SECTION}{priority}");
        let stop = format!("__stop_{SECTION}{priority}");
        let _ = writeln!(text, "extern void (*{start}[])(), (*{stop}[])();");
        let _ = writeln!(text, "for (auto next = {start}; next != {stop}; ++next) (*next)();");
    }
    text + "}
int twinlane_call_main(int (*main)(int, char**, char**), int argc, char** argv, char** environment) noexcept {
    return main(argc, argv, environment);
}
}
"
}
