//! Keeps the modules of every crate in layers: none imports one that imports it, however indirectly.

mod imports;

use std::collections::BTreeSet;
use std::fs;

use self::imports::{Imports, Name};
use crate::cargo;

/// The imports that lie on a cycle, as `a -> b`.
fn cycles(imports: &Imports) -> BTreeSet<String> {
    let reaches = |start: &Name, goal: &Name| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![start]);
        while let Some(module) = next.pop() {
            next.extend(imports.get(module).into_iter().flatten().filter(|other| seen.insert(*other)));
        }
        seen.contains(goal)
    };
    let all = imports.iter().flat_map(|(from, others)| others.iter().map(move |to| (from, to)));
    let show = |(from, to): (&Name, &Name)| format!("{} -> {}", from.join("::"), to.join("::"));
    all.filter(|(from, to)| reaches(to, from)).map(show).collect()
}

/// The same imports between the modules at one depth, each taken with all that is in it.
fn at_depth(imports: &Imports, depth: usize) -> Imports {
    let outer = |module: &Name| module.iter().take(depth).cloned().collect::<Name>();
    let mut merged = Imports::new();
    for (module, others) in imports {
        let others = others.iter().map(outer).filter(|other| *other != outer(module));
        merged.entry(outer(module)).or_default().extend(others);
    }
    merged
}

/// The cycles between files, and those between folders.
fn tangles(imports: &Imports) -> BTreeSet<String> {
    let deepest = imports.keys().map(Vec::len).max().unwrap();
    (2..=deepest).flat_map(|depth| cycles(&at_depth(imports, depth))).collect()
}

#[test]
fn no_modules_import_each_other_in_a_cycle() {
    let mut found = Vec::new();
    for target in cargo::targets().unwrap().iter().filter(|target| target.kind != "test") {
        let tangles = tangles(&imports::of_crate(&target.source));
        found.extend(tangles.iter().map(|import| format!("{}: {import}", target.name)));
    }
    assert!(found.is_empty(), "move what is shared down, or give the lower module a trait: {found:#?}");
}

#[test]
fn cycles_are_found_through_exports_lists_macros_and_folders() {
    let tangles_of = |files: &[(&str, &str)]| {
        let src = tempfile::tempdir().unwrap();
        fs::create_dir(src.path().join("a")).unwrap();
        files.iter().for_each(|(file, text)| fs::write(src.path().join(file), text).unwrap());
        Vec::from_iter(tangles(&imports::of_crate(&src.path().join("lib.rs"))))
    };
    let a_and_b = ["crate::a -> crate::b", "crate::b -> crate::a"];
    let through_an_export = [
        ("lib.rs", "mod a; mod b; mod low; mod top; pub use self::a::{Other, Thing as Renamed};"),
        ("a.rs", "use crate::{b::Item, low};"),
        ("b.rs", "fn f() { println!(\"{}\", crate::Renamed); }"),
        (
            "low.rs",
            "/// See [`crate::top`].\npub(crate) struct Low; #[cfg(test)] mod tests { use crate::top; }",
        ),
        ("top.rs", "use crate::a::Other;"),
    ];
    assert_eq!(tangles_of(&through_an_export), a_and_b);

    let folder = |parent, x, y, b| {
        tangles_of(&[
            ("lib.rs", "mod a; mod b;"),
            ("a/mod.rs", parent),
            ("a/x.rs", x),
            ("a/y.rs", y),
            ("b.rs", b),
        ])
    };
    assert_eq!(folder("mod x; mod y;", "use crate::b::B;", "", "use crate::a::y::Y;"), a_and_b);
    assert_eq!(folder("mod x; mod y; pub use x::X;", "use super::A;", "", ""), [""; 0]);
    assert_eq!(
        folder("mod x; mod y; pub use x::X; struct A(X);", "use super::A;", "", ""),
        ["crate::a -> crate::a::x", "crate::a::x -> crate::a"]
    );
}
