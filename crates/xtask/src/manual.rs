//! Checks of the manual in docs/.

use std::fs;

use crate::cargo;

/// This page's blocks need a build script, so they are files of the example, which the `install` job builds.
const PAGE_OF_THE_LAUNCHER_EXAMPLE: &str = "launchers.md";
/// This page's block needs candle, so the `candle-install` job builds it.
const PAGE_OF_CANDLE: &str = "candle.md";

#[test]
fn the_rust_blocks_on_launchers_are_the_examples_files() {
    let read = |path: &str| fs::read_to_string(cargo::root().join(path)).unwrap();
    let page = read(&format!("docs/{PAGE_OF_THE_LAUNCHER_EXAMPLE}"));
    let blocks: Vec<_> = page.split("```rust").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    let files = ["build.rs", "src/softmax.rs"]
        .map(|file| format!("\n{}", read(&format!("examples/launcher/{file}"))));
    assert_eq!(blocks, files);
}

#[test]
fn every_rust_block_of_the_manual_is_a_doc_test() {
    let listed = fs::read_to_string(cargo::root().join("src/lib.rs")).unwrap();
    let mut blocks = 0;
    for entry in fs::read_dir(cargo::root().join("docs")).unwrap() {
        let page = entry.unwrap();
        let name = page.file_name().into_string().unwrap();
        if name == PAGE_OF_THE_LAUNCHER_EXAMPLE || name == PAGE_OF_CANDLE {
            continue;
        }
        for fence in
            fs::read_to_string(page.path()).unwrap().lines().filter(|line| line.starts_with("```rust"))
        {
            assert_eq!(
                fence, "```rust",
                "a block of {name} has options, which may keep it from being compiled"
            );
            assert!(listed.contains(&format!("\"{name}\"")), "add {name} to the pages in src/lib.rs");
            blocks += 1;
        }
    }
    assert!(blocks > 0);
}
