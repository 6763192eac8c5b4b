//! What the stand-in reports when it executes AMD's machine code. See `docs/amd-interpreter.md`.

use std::time::Duration;

use twinlane::{CompileOptions, Grid};

use crate::support::{self, Rig, child};

/// Runs `statement` in one thread of a kernel called `suspect`, and returns `*out`.
fn run(statement: &str) -> twinlane::Result<u32> {
    let rig = Rig::new();
    let source = format!("extern \"C\" __global__ void suspect(unsigned* out) {{ {statement} }}");
    let module = rig.gpu().compile_with(&source, &CompileOptions::new().define("TWINLANE_KEEP_ASM", 1))?;
    let stream = rig.gpu().current_stream();
    let mut out = stream.zeros::<u32>(1)?;
    // SAFETY: the interpreter checks each access before making the access.
    unsafe {
        stream.launch(&module.kernel("suspect")?, Grid::blocks(1, 1, 1).threads(1, 1, 1), (&mut out,))
    }?;
    Ok(stream.download(&out)?[0])
}

/// Requires a fault whose message has each of the `parts`. HIP 6 aborts the process at a fault.
fn assert_fault(statement: &str, parts: &[&str]) {
    if support::interpreted_processor().is_none() {
        skip!("it needs the interpreter");
    }
    if child::role().is_some() {
        run(statement).unwrap();
        return;
    }
    let (status, output) = child::wait(child::command("faulting").spawn().unwrap(), Duration::from_secs(120));
    assert!(status.is_some_and(|status| !status.success()), "the child ended with {status:?}:\n{output}");
    for part in ["dispatch of `suspect`"].iter().chain(parts) {
        assert!(output.contains(part), "`{part}` is not in:\n{output}");
    }
}

#[test]
fn an_unknown_instruction_is_a_fault_that_names_the_kernel_and_the_instruction() {
    assert_fault(
        r#"asm("v_cubeid_f32 %0, 1.0, 2.0, 4.0" : "=v"(*out));"#,
        &["`v_cubeid_f32 v", "not implemented"],
    );
}

#[test]
fn an_unknown_modifier_is_a_fault() {
    let statement = r#"asm("v_add_f32_e64 %0, 1.0, 2.0 mul:4" : "=v"(*out));"#;
    assert_fault(statement, &["`v_add_f32_e64 v", "the modifier `mul:4` is not implemented"]);
}

#[test]
fn a_store_outside_allocated_memory_is_a_fault() {
    assert_fault("*(volatile unsigned*)((size_t)out >> 32) = 1;", &["_store_", "outside allocated memory"]);
}

#[test]
fn a_load_outside_shared_memory_is_a_fault() {
    let statement = "__shared__ volatile unsigned shared[4]; shared[0] = 1; *out = shared[*out + 4000];";
    assert_fault(statement, &["bytes of shared memory"]);
}

#[test]
fn checking_code_finds_an_unknown_instruction_that_no_thread_reaches() {
    if support::interpreted_processor().is_none() {
        skip!("it needs the interpreter");
    }
    if let Some(role) = child::role() {
        let result = run(r#"if (*out) asm volatile("v_cubeid_f32 %0, 1.0, 2.0, 4.0" : "=v"(*out));"#);
        return assert_eq!(result.is_err(), role == "1", "{result:?}");
    }
    for checks in ["0", "1"] {
        let output = child::pass(
            child::command(checks).env("HSA_STANDIN_CHECK_CODE", checks),
            Duration::from_secs(120),
        );
        assert_eq!(output.contains("in `suspect`: `v_cubeid_f32 v"), checks == "1", "{output}");
    }
}

#[test]
fn unset_registers_and_shared_memory_are_poisoned() {
    const POISON: u32 = 0x7ffb_7ffb;
    if support::interpreted_processor().is_none() {
        skip!("it needs the interpreter");
    }
    assert_eq!(run(r#"asm("v_mov_b32 %0, v20" : "=v"(*out) :: "v20");"#).unwrap(), POISON);
    assert_eq!(
        run("__shared__ volatile unsigned shared[4]; shared[0] = 1; *out = shared[*out + 2];").unwrap(),
        POISON
    );
}
