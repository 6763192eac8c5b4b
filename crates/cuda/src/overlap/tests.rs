mod low_latency;
mod own_wait;

use std::io::Write;

use twinlane_backend::{ErrorKind, Result};
use twinlane_compile::{CompileOptions, Target, build};

use super::rewrite;
use crate::assemble::assemble;

const HEAD: &str = ".version 8.0\n.target sm_90\n.address_size 64\n";

fn module(declarations: &str, body: &str) -> String {
    format!("{HEAD}{declarations}\n.visible .entry k(.param .u64 .ptr .global p)\n{{\n{body}\nret;\n}}\n")
}

/// Checks the places of the waits. In `marked`, `<>` marks a wait and `<@p >` a guarded one.
#[track_caller]
fn assert_waits(marked: &str) {
    let mut original = HEAD.to_owned();
    let mut expected = HEAD.to_owned();
    for (index, part) in marked.split(['<', '>']).enumerate() {
        if index % 2 == 0 {
            original += part;
            expected += part;
        } else {
            expected += &format!("{part}griddepcontrol.wait;\n\t{part}griddepcontrol.launch_dependents;\n\t");
        }
    }
    assert_eq!(rewrite(&original).unwrap(), expected);
}

#[track_caller]
fn assert_waits_in_body(marked: &str) {
    assert_waits(&format!(".entry k(.param .u32 n) {{{marked}}}"));
}

#[test]
fn every_kernel_and_no_function_waits() {
    assert_waits(
        ".file 1 \"a{.entry;.cu\"\n// .entry x() {\n.func f() { ret; }\n\
         .visible.entry a() /* { */ .maxntid 128, 1, 1 {<>top: bra top; }\n\
         .weak .entry b(.param .align 8 .b8 p[16]){<>} .entry c() { mov.u32 r, 1; <>} .func g() { ret; }",
    );
}

#[test]
fn declarations_parameters_and_arithmetic_come_before_the_wait() {
    assert_waits_in_body(
        ".reg .b32 r, s; .shared .b8 tile[4]; .local .b8 depot[8];\n.loc 1 2 3\nld.param.u32 r, [n];
         mov.u32 s, %tid.x; mov.b64 d, {r, s}; // ld.global.u32 r, [d];
         @p mad.lo.s32 r, r, s, 1; cvta.to.global.u64 d, d; <>ld.global.u32 r, [d]; st.global.u32 [d], r; ret;",
    );
}

#[test]
fn whatever_is_not_known_to_be_harmless_comes_after_the_wait() {
    for statement in [
        "ld.global.u32 r, [d];",
        "ld.u32 r, [d];",
        "ld.volatile.shared.u32 r, [d];",
        "@p ld.global.u32 r, [d];",
        "@!p st.u32 [d], r;",
        "atom.add.u32 r, [d], 1;",
        "red.global.add.u32 [d], 1;",
        "prefetch.global.L1 [d];",
        "cp.async.ca.shared.global [s], [d], 4;",
        "wmma.load.a.sync.aligned.row.m16n16k16.f16 {r, s}, [d];",
        "call.uni f, ();",
        "@p trap;",
        "bar.sync 0;",
        "fence.sc.gpu;",
        "mov.u64 d, %clock64;",
        "cvt.u32.u64 r, %globaltimer;",
        "@p brx.idx r, targets;",
        "an_instruction_of_the_future.b32 r;",
        ".loc 1 2 3, function_name f, inlined_at 1 2 3\nld.u32 r, [d];",
    ] {
        assert_waits_in_body(&format!("mov.u32 r, 1; <>{statement} mov.u32 r, 2; @p ret; ret;"));
    }
    assert_waits_in_body(".loc 1 2 3 <>ld.u32 r, [d]; ret;");
}

#[test]
fn a_thread_that_leaves_early_waits_first() {
    assert_waits_in_body(
        "<@p >@p ret; <@!q >@ ! q exit; <@%p1 >@%p1 bra.uni end; <>st.u32 [d], r; end: ret;",
    );
    assert_waits_in_body("<@p >@p bra other; <>ret; other: st.u32 [d], r; ret;");
    for unguarded in ["ret;", "exit;", "bra end; end: ret;"] {
        assert_waits_in_body(&format!("mov.u32 r, 1; <>{unguarded}"));
    }
}

#[test]
fn the_wait_is_before_the_first_label_and_outside_every_block() {
    assert_waits_in_body("mov.u32 r, 1; <>again: add.u32 r, r, 1; @p bra again; ld.u32 r, [d];");
    assert_waits_in_body("<@p >@p bra add; <>add: ld.u32 r, [d]; ret;");
    assert_waits_in_body("<@p >@p bra ret; <>ret: ld.u32 r, [d];");
    assert_waits_in_body(
        "// begin inline asm\n<>{ .reg .pred p; setp.eq.u32 p, r, 0; @p exit; } ld.u32 r, [d];",
    );
    assert_waits_in_body("<>{ .param .b32 a; st.param.b32 [a], r; call f, (a); } ret;");
}

#[test]
fn only_whole_64_bit_parameters_are_read_before_the_wait() {
    let parameters = ".param .u64 .ptr .align 8 a, .param .u32 b, .param .u64 c[2], .param .u64 d";
    let rewritten = rewrite(&format!("{HEAD}.entry k({parameters}) {{ ld.global.u8 %r, [%p]; }}")).unwrap();
    let early = rewritten.split_once("griddepcontrol.wait").unwrap().0;
    let loads: Vec<_> = early.lines().filter_map(|line| line.trim().strip_prefix("ld.")).collect();
    assert_eq!(loads, ["param.u64 %tl_next, [a];", "param.u64 %tl_next, [d];"]);
}

#[test]
fn non_coherent_loads_become_plain_in_every_spelling() {
    for (before, after) in [
        ("ld.global.nc.f32 %f1, [%rd1];", "ld.global.f32 %f1, [%rd1];"),
        ("@%p1 ld.global.cg.nc.v2.u32 {%r1, %r2}, [%rd1];", "@%p1 ld.global.cg.v2.u32 {%r1, %r2}, [%rd1];"),
        ("ld.nc.global.u8 %rs1, [%rd1];", "ld.global.u8 %rs1, [%rd1];"),
        ("ld .global /**/ .nc .b32 %r1, [%rd1];", "ld .global /**/  .b32 %r1, [%rd1];"),
        ("ld.global.nc.L2::128B.b32 %r1, [%rd1];", "ld.global.L2::128B.b32 %r1, [%rd1];"),
        (
            "again:ldu.global.f32 %f1, [%rd1];ldu.u32 %r1, [%rd1];",
            "again:ld.global.f32 %f1, [%rd1];ld.u32 %r1, [%rd1];",
        ),
        ("mov.u32 ldu, %nctaid.x; // ld.global.nc", "mov.u32 ldu, %nctaid.x; // ld.global.nc"),
    ] {
        let rewritten = rewrite(&module("", &format!("bar.sync 0;{before}"))).unwrap();
        assert_eq!(rewritten.split_once("bar.sync 0;").unwrap().1, format!("{after}\nret;\n}}\n"));
    }
}

#[test]
fn what_cannot_be_shown_safe_is_refused_with_the_reason() {
    for (text, reason) in [
        (module("", "bra nowhere;"), "`nowhere`"),
        (module(".visible .global .align 4 .u32 total;", "mov.u64 %rd1, total;"), "`total`"),
        (module(".global .u32 unused, total = 1;", "mov.u64 %rd1, total;"), "`total`"),
        (module(".global .attribute(.managed) .s32 shared;", "mov.u64 %rd1, shared;"), "`shared`"),
        (module(".const .b8 weights[2] = {1, 2};", "ld.const.u8 %rs1, [weights];"), "`weights`"),
        (module(".global .b8 __cudart_state[4];", "mov.u64 %rd1, __cudart_state;"), "`__cudart_state`"),
        (module("", ".loc 1 2 3\n.global .u32 inner; mov.u64 %rd1, inner;"), "`inner`"),
        (module("", "tex.1d.v4.f32.s32 {%f1, %f2, %f3, %f4}, [%rd1, {%r1}];"), "textures"),
        (module("", "suld.b.1d.b32.trap {%r1}, [%rd1, {%r2}];"), "surfaces"),
        (module("", "cp.async.bulk.tensor.1d.shared::cluster.global [a], [b, {c}], [d];"), "tensor maps"),
        (module("", "prototype: .callprototype _ ();"), "function pointers"),
        (module(".extern .func (.param .b64 result) malloc(.param .b64 size);", ""), "`malloc`"),
        (module(".entry other(.param .u64 .ptr .const p) { ret; }", ""), "constant memory"),
        (module(".entry other() .pragma \"nounroll\"; { ret; }", ""), "apart from its body"),
        (module("#define ld ldu", ""), "preprocessor"),
        (module("", "").replace("sm_90", "sm_89"), "below sm_90"),
        (HEAD.to_owned(), "no kernel"),
        (format!("{HEAD}.entry k() {{ mov.u32 r, 1;"), "no end"),
        ("\"é /* .target".to_owned(), "below sm_90"),
    ] {
        let why = rewrite(&text).expect_err(&text);
        assert!(why.contains(reason), "{why}\n{text}");
    }
}

#[test]
fn data_that_nothing_can_write_is_allowed() {
    let declarations = ".global .align 1 .b8 never_named[1];\n.global .align 1 .b8 $str$1[2] = {65, 0};\n\
                        .extern .shared .align 16 .b8 tile[];\n\
                        .extern .func (.param .b32 result) vprintf(.param .b64 a, .param .b64 b);";
    let body = "cvta.global.u64 %rd1, $str$1; cp.async.ca.shared::cta.global [tile], [%rd1], 4;";
    assert!(rewrite(&module(declarations, body)).unwrap().contains("$str$1[2] = {65, 0};"));
}

#[test]
fn rewritten_compiler_output_assembles() {
    const SOURCE: &str = r#"
        __device__ __noinline__ float twice(const float* __restrict__ p) { return 2 * __ldg(p); }
        template <class T> __global__ void __launch_bounds__(128) wave(T* y, const T* __restrict__ x) {
            extern __shared__ float tile[];
            const int table[] = {3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3, 2, 3, 8, 4};
            tile[threadIdx.x] = sin(x[threadIdx.x]) + table[blockIdx.x];
            __syncthreads();
            y[threadIdx.x] = tile[127 - threadIdx.x];
        }
        template __global__ void wave(float*, const float*);
        template __global__ void wave(double*, const double*);
        extern "C" __global__ void bounded(float* y, unsigned n) {
            if (threadIdx.x < n) y[threadIdx.x] = 1;
        }
        extern "C" __global__ void report(const float* x, const float4* v) {
            assert(x);
            printf("%f\n", twice(x) + __ldg(v).w);
        }"#;
    with_compiler_output(SOURCE, |original| {
        let rewritten = rewrite(original).unwrap();
        assert!(original.contains(".nc.") && !rewritten.contains(".nc."));
        assert_eq!(rewritten.matches("\tgriddepcontrol.wait;").count(), 4);
        let bounded = rewritten.split_once(".entry bounded").unwrap().1;
        let before_wait = bounded.split_once("\tgriddepcontrol.wait;").unwrap().0;
        assert!(before_wait.contains("@%p1 griddepcontrol.wait;") && !before_wait.contains("st.global"));
        let cubin = assemble(&rewritten, "sm_90")?;
        for kernel in ["report", "bounded", "_Z4waveIfEvPT_PKS0_", "_Z4waveIdEvPT_PKS0_"] {
            let section = format!(".text.{kernel}\0");
            assert!(cubin.windows(section.len()).any(|bytes| bytes == section.as_bytes()), "{kernel}");
        }
        let error = assemble(&module("", "frobnicate.u32 %r1;"), "sm_90").unwrap_err();
        assert!(error.to_string().contains("frobnicate"), "{error}");
        Ok(())
    });
}

/// Calls `check` with NVRTC's PTX for `source`, or skips the test.
fn with_compiler_output(source: &str, check: impl FnOnce(&str) -> Result<()>) {
    with_output_for(&CompileOptions::default(), source, check);
}

fn with_output_for(options: &CompileOptions, source: &str, check: impl FnOnce(&str) -> Result<()>) {
    let run = || {
        let output = build(&*crate::compiler()?, &Target::parse("sm_90")?, source, options)?;
        check(crate::ptx::text(output.ptx.as_ref().unwrap()).unwrap())
    };
    match run() {
        Err(error) if error.kind() == ErrorKind::MissingLibrary => {
            let test = std::thread::current().name().unwrap().to_owned();
            let line = format!("skipped: {test}: it needs NVRTC and nvJitLink\n");
            std::io::stderr().write_all(line.as_bytes()).unwrap();
        }
        result => result.unwrap(),
    }
}

#[test]
fn line_information_and_a_limit_on_registers_survive_the_rewrite() {
    const SOURCE: &str = r#"
        __device__ float twice(float x) { return x + x; }
        extern "C" __global__ void plain(float* y, const float* x) { y[threadIdx.x] = twice(x[threadIdx.x]); }
        extern "C" __global__ void early(float* y, const float* x) {
            float held = twice(x[threadIdx.x]);
            cudaGridDependencySynchronize();
            y[threadIdx.x] = held;
        }"#;
    with_output_for(&CompileOptions::new().line_info(true).max_registers(40), SOURCE, |original| {
        let rewritten = rewrite(original).unwrap();
        assert_eq!(rewritten.matches("griddepcontrol.wait").count(), 2, "{rewritten}");
        assert_eq!(rewritten.matches(".maxnreg 40").count(), 2, "{rewritten}");
        crate::assemble::assemble(&rewritten, "sm_90").map(drop)
    });
    with_output_for(&CompileOptions::new().debug(true), SOURCE, |original| {
        let rewritten = rewrite(original).unwrap();
        for kernel in rewritten.split(".entry").skip(1) {
            assert!(kernel.contains("griddepcontrol.wait"), "{kernel}");
        }
        crate::assemble::assemble(&rewritten, "sm_90").map(drop)
    });
}
