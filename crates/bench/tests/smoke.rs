//! The benchmark's logic, on the simulator. No time is judged.

use std::fs;
use std::process::{Command, Output};

use serde_json::Value;

/// In a bundle on another machine, the program is on the PATH.
fn program() -> &'static str {
    let built = env!("CARGO_BIN_EXE_twinlane-bench");
    if fs::exists(built).unwrap_or(false) { built } else { "twinlane-bench" }
}

fn command() -> Command {
    let mut command = Command::new(program());
    command.env("TWINLANE_BACKEND", "sim");
    command
}

fn bench(arguments: &[&str]) -> Output {
    command().args(arguments).output().unwrap()
}

#[test]
fn every_row_gets_right_results_and_is_drawn() {
    let output = bench(&["--quick", "--verbose", "--json"]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let figures: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    for figure in &figures {
        let [ours, baseline, speedup] =
            ["ours", "baseline", "speedup"].map(|key| figure[key].as_f64().unwrap());
        // A figure that nothing measured is zero, and so gives no finite speedup.
        assert!([ours, baseline, speedup].iter().all(|value| value.is_finite() && *value > 0.0), "{figure}");
        assert!(["us", "s", "KiB"].contains(&figure["unit"].as_str().unwrap()), "{figure}");
        assert!(
            figure["met"].is_null() && figure["cudarc"].is_null(),
            "the simulator was taken for CUDA: {figure}"
        );
    }

    let folder = tempfile::tempdir().unwrap();
    let [saved, chart] =
        ["saved.json", "chart.svg"].map(|name| folder.path().join(name).display().to_string());
    fs::write(&saved, &output.stdout).unwrap();
    assert!(bench(&["--chart", &chart, "--from", &saved]).status.success());
    let chart = fs::read_to_string(chart).unwrap();
    let list = String::from_utf8(bench(&["--list"]).stdout).unwrap();
    assert!(list.contains("solver"), "{list}");
    for row in
        list.lines().filter_map(|line| line.split(' ').next()).filter(|row| !row.starts_with("candle_"))
    {
        let is_named = |figure: &&Value| figure["name"] == row || figure["name"] == format!("{row}_time");
        let figure = figures.iter().find(is_named).unwrap_or_else(|| panic!("no figure for `{row}`"));
        // Without PyTorch, `encoder` has no target, and so no bar.
        let is_drawn = chart.contains(&format!(">{}<", figure["name"].as_str().unwrap()));
        assert_eq!(is_drawn, row != "encoder", "`{row}` in {chart}");
    }
}

#[test]
fn the_manual_s_table_and_chart_are_those_of_its_saved_figures() {
    const PAGE: &str = include_str!("../../../docs/benchmark.md");
    const CHART: &str = include_str!("../../../docs/benchmark.svg");
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("benchmark.md");
    fs::write(page.with_extension("json"), include_str!("../../../docs/benchmark.json")).unwrap();
    // The copy gets a wrong row, so that a program that wrote nothing would fail.
    let stale = PAGE.replace("| `launch` |", "| `stale` |");
    assert_ne!(stale, PAGE);
    fs::write(&page, stale).unwrap();

    let output = bench(&["--page", page.to_str().unwrap()]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let advice = "is out of date; run `cargo run -p twinlane-bench -- --page docs/benchmark.md`";
    assert!(fs::read_to_string(&page).unwrap() == PAGE, "the table {advice}");
    assert!(fs::read_to_string(page.with_extension("svg")).unwrap() == CHART, "the chart {advice}");
}

#[cfg(unix)]
#[test]
fn a_candle_row_compares_two_programs_and_fails_if_their_outputs_differ() {
    let folder = tempfile::tempdir().unwrap();
    let write_program = |name: &str, microseconds: u32, last_value: f32| {
        let figures = format!(
            r#"{{"us": {microseconds}, "queueing_us": 1, "device_us": 1, "first_seconds": 2, "peak_bytes": 1024, "values": [1, {last_value}]}}"#
        );
        // Another process writes the file. A child that another test starts could otherwise hold it open for writing.
        let script = format!("#!/bin/sh\necho '{figures}'");
        let mut shell = Command::new("sh");
        shell
            .args(["-c", r#"echo "$1" > "$2" && chmod +x "$2""#, "sh", &script])
            .arg(folder.path().join(name));
        assert!(shell.status().unwrap().success());
    };
    let run = || {
        command()
            .env("TWINLANE_BENCH_CANDLE", folder.path())
            .args(["--json", "candle_135m"])
            .output()
            .unwrap()
    };
    write_program("candle-speed", 100, 2.0);
    write_program("candle-speed-stock", 300, 2.01);
    let figures: Vec<Value> = serde_json::from_slice(&run().stdout).unwrap();
    let speedups: Vec<_> =
        figures.iter().map(|figure| format!("{} {}", figure["name"], figure["speedup"])).collect();
    assert_eq!(
        speedups,
        [r#""candle_135m" 3.0"#, r#""candle_135m_memory" 1.0"#, r#""candle_135m_first_token" 5.0"#]
    );

    write_program("candle-speed-stock", 300, 3.0);
    assert!(String::from_utf8_lossy(&run().stderr).contains("FAILED: the outputs differ"));
}

#[cfg(unix)]
#[test]
fn a_bundle_s_candle_rows_are_left_out_without_cuda() {
    let bundle = tempfile::tempdir().unwrap();
    // The empty file cannot be started, so a row that tried to would fail.
    let script = r#"mkdir bin candle && touch candle/candle-speed && cp "$(command -v "$0")" bin &&
        bin/twinlane-bench --json candle_bert"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script, program()]).current_dir(bundle.path()).env("TWINLANE_BACKEND", "sim");
    let output = shell.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(serde_json::from_slice::<Vec<Value>>(&output.stdout).unwrap().is_empty());
}

#[test]
fn the_saved_figures_have_every_row() {
    let figures: Vec<Value> = serde_json::from_str(include_str!("../../../docs/benchmark.json")).unwrap();
    let list = String::from_utf8(bench(&["--list"]).stdout).unwrap();
    assert!(list.contains("solver"), "{list}");
    for row in list.lines().filter_map(|line| line.split(' ').next()) {
        let is_named = |figure: &Value| figure["name"] == row || figure["name"] == format!("{row}_time");
        assert!(figures.iter().any(is_named), "docs/benchmark.json has no figure for `{row}`");
    }
}

#[test]
fn an_unknown_row_is_refused_with_the_known_ones() {
    let output = bench(&["lunch"]);
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("no row `lunch`; there are: launch, "));
}
