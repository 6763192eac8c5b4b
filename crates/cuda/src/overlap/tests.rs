use std::io::Write;

use twinlane_backend::{ErrorKind, Result};
use twinlane_compile::{CompileOptions, Target, build};

use super::rewrite;
use crate::assemble::assemble;

const HEAD: &str = ".version 8.0\n.target sm_90\n.address_size 64\n";

const PROLOGUE: &str = "\n\tgriddepcontrol.wait;\n";

fn module(declarations: &str, body: &str) -> String {
    format!("{HEAD}{declarations}\n.visible .entry k(.param .u64 .ptr .global p)\n{{\n{body}\nret;\n}}\n")
}

#[test]
fn every_kernel_and_no_function_starts_with_the_prologue() {
    let text = |at: &str| {
        format!(
            "{HEAD}.file 1 \"a{{.entry;.cu\"\n// .entry x() {{\n.func f() {{ ret; }}\n\
             .visible.entry a() /* {{ */ .maxntid 128, 1, 1 {{{at}top: bra top; }}\n\
             .weak .entry b(.param .align 8 .b8 p[16]){{{at}{{ .reg .b32 r; }} ret; }}"
        )
    };
    assert_eq!(rewrite(&text("")).unwrap(), text(PROLOGUE));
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
        let rewritten = rewrite(&module("", before)).unwrap();
        assert_eq!(
            rewritten.split_once("griddepcontrol.wait;\n").unwrap().1,
            format!("\n{after}\nret;\n}}\n")
        );
    }
}

#[test]
fn what_cannot_be_shown_safe_is_refused_with_the_reason() {
    for (text, reason) in [
        (module("", "griddepcontrol.wait;"), "its own overlap"),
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
        extern "C" __global__ void report(const float* x, const float4* v) {
            assert(x);
            printf("%f\n", twice(x) + __ldg(v).w);
        }"#;
    let run = || -> Result<()> {
        let output =
            build(&*crate::compiler()?, &Target::parse("sm_90")?, SOURCE, &CompileOptions::default())?;
        let original = crate::ptx::text(output.ptx.as_ref().unwrap()).unwrap();
        let rewritten = rewrite(original).unwrap();
        assert!(original.contains(".nc.") && !rewritten.contains(".nc."));
        assert_eq!(rewritten.matches("griddepcontrol.wait;").count(), 3);
        let cubin = assemble(&rewritten, "sm_90")?;
        for kernel in ["report", "_Z4waveIfEvPT_PKS0_", "_Z4waveIdEvPT_PKS0_"] {
            let section = format!(".text.{kernel}\0");
            assert!(cubin.windows(section.len()).any(|bytes| bytes == section.as_bytes()), "{kernel}");
        }
        let error = assemble(&module("", "frobnicate.u32 %r1;"), "sm_90").unwrap_err();
        assert!(error.to_string().contains("frobnicate"), "{error}");
        Ok(())
    };
    match run() {
        Err(error) if error.kind() == ErrorKind::MissingLibrary => {
            let line = "skipped: rewritten_compiler_output_assembles: it needs NVRTC and nvJitLink\n";
            std::io::stderr().write_all(line.as_bytes()).unwrap();
        }
        result => result.unwrap(),
    }
}
