//! `twinlane run`, on the default device.

use std::process::{Command, Output};

use crate::command::{Folder, assert_fails, printed};

const CHECK: (&str, &[u8]) = ("check.h", include_bytes!("programs/check.h"));

/// On the simulator, a missing wait fails every time.
fn run(folder: &Folder, line: &str) -> Command {
    let mut command = folder.command(&format!("run {line}"));
    command.env("TWINLANE_SIM_CHECK", "1").env("TWINLANE_SIM_SEED", "1");
    command
}

fn both_outputs(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into_owned() + &String::from_utf8_lossy(&output.stderr)
}

#[test]
fn a_program_gets_its_arguments_and_gives_its_output_and_status() {
    let folder = Folder::with(&[CHECK, ("language.cu", include_bytes!("programs/language.cu"))]);
    let output = run(&folder, "language.cu -D __CUDA_ARCH__=750 -- one -I").output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert_eq!(stdout, "arguments one -I\ncounter 64 on 0\n", "{}", both_outputs(&output));
    assert_eq!(output.status.code(), Some(3));
}

#[test]
fn the_runtime_api_behaves_as_cudas() {
    let folder = Folder::with(&[CHECK, ("runtime.cu", include_bytes!("programs/runtime.cu"))]);
    let output = run(&folder, "runtime.cu").output().unwrap();
    let text = both_outputs(&output);
    assert!(output.status.success() && output.stdout == b"passed\n", "{text}");
    assert!(
        text.contains("twinlane: kernel `step` was given") && text.contains("which is in no buffer"),
        "{text}"
    );
}

#[test]
fn host_code_has_math_functions_products_random_numbers_and_vectors() {
    let folder = Folder::with(&[CHECK, ("libraries.cu", include_bytes!("programs/libraries.cu"))]);
    let output = run(&folder, "libraries.cu").output().unwrap();
    assert!(output.status.success() && output.stdout == b"passed\n", "{}", both_outputs(&output));
}

#[test]
fn a_launch_that_asks_for_too_much_shared_memory_runs_only_with_the_macro_that_its_error_names() {
    let source = "__global__ void use_little(int* out) { extern __shared__ int cells[]; cells[9] = 7; *out = cells[9]; }
        int main() {
            int *out, value = 0;
            cudaMalloc(&out, 4);
            int status = cudaFuncSetAttribute(use_little, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 20);
            use_little<<<1, 1, 1 << 20>>>(out);
            cudaMemcpy(&value, out, 4, cudaMemcpyDeviceToHost);
            printf(\"%d %d %d\", status, cudaGetLastError(), value == 7);
        }";
    let folder = Folder::with(&[("greedy.cu", source.as_bytes())]);
    let refused = both_outputs(&run(&folder, "greedy.cu").output().unwrap());
    assert!(refused.starts_with("1 1 0") && refused.contains("TWINLANE_CLAMP_SHARED_MEMORY"), "{refused}");
    assert_eq!(printed(run(&folder, "greedy.cu -D TWINLANE_CLAMP_SHARED_MEMORY").output().unwrap()), "0 0 1");
}

#[test]
fn an_uncaught_exception_is_reported_with_its_message() {
    let source = "#include <stdexcept>\nint main() { throw std::runtime_error(\"no input\"); }";
    let output = run(&Folder::with(&[("throws.cu", source.as_bytes())]), "throws.cu").output().unwrap();
    assert!(
        !output.status.success() && both_outputs(&output).contains("no input"),
        "{}",
        both_outputs(&output)
    );
}

#[test]
fn a_function_that_lacks_its_return_still_returns() {
    let source = "int greet() { printf(\"hello \"); }\nint main() { greet(); printf(\"again\"); }";
    let folder = Folder::with(&[("old.cu", source.as_bytes())]);
    assert_eq!(printed(run(&folder, "old.cu").output().unwrap()), "hello again");
}

#[test]
fn files_in_three_languages_link_and_keep_their_own_device_variables() {
    let shared = "#include \"../common/factor.h\"
        __constant__ int own = OWN;
        static __global__ void read_own(int* y) { *y = own * FACTOR; }
        int NAME(int* y) { read_own<<<1, 1>>>(y); return read_back(y); }";
    let main = "#include <check.h>
        int first(int*), second(int*);
        extern \"C\" int plain(void);
        int main() { int* y; OK(cudaMalloc(&y, 4)); printf(\"%d %d %d\", first(y), second(y), plain()); }";
    let folder = Folder::with(&[
        ("include/check.h", CHECK.1),
        ("common/factor.h", b"#include <check.h>\n#ifdef __CUDA_ARCH__\n#include \"only_device.h\"\n#endif"),
        ("common/only_device.h", b"#define FACTOR (TEN)"),
        ("src/shared.cuh", shared.as_bytes()),
        ("src/a.cu", b"#define OWN 1\n#define NAME first\n#include \"shared.cuh\""),
        ("src/b.cu", b"#define OWN 2\n#define NAME second\n#include \"shared.cuh\""),
        ("main.cpp", main.as_bytes()),
        ("plain.c", b"int plain(void) { int new = TEN; return new; }"),
    ]);
    let output = run(&folder, "src/a.cu src/b.cu main.cpp plain.c -I include -D TEN=10").output().unwrap();
    assert_eq!(printed(output), "10 20 10");
}

#[test]
fn a_kernels_fault_stays_the_last_error() {
    let source = "#include \"check.h\"
        __global__ void check(int x) { assert(x == 1); }
        int main() {
            check<<<1, 1>>>(0);
            int* y;
            EXPECT(cudaDeviceSynchronize() == cudaErrorAssert && cudaMalloc(&y, 4) == cudaErrorAssert);
            EXPECT(cudaGetLastError() == cudaErrorAssert && cudaGetLastError() == cudaErrorAssert);
        }";
    let folder = Folder::with(&[CHECK, ("fault.cu", source.as_bytes())]);
    // HIP 6 aborts the process at a fault.
    let output = run(&folder, "fault.cu").env("TWINLANE_BACKEND", "sim").output().unwrap();
    assert!(output.status.success(), "{}", both_outputs(&output));
}

#[test]
fn bad_input_is_reported_at_its_line_or_by_its_name() {
    let cases = [
        ("__global__ void k() {\n  undeclared = 1;\n}\nint main() { puts(\"ran\"); }", "bad.cu:2"),
        ("__global__ void k(int) {\n}\nint main() {\n  k<<<1,\n1>>>();\n}", "bad.cu:5"),
        ("int main() { cudaCreateTextureObject(); }", "cudaCreateTextureObject"),
        (
            "#include <cublas_v2.h>\nint main() { cublasSgemv(nullptr); }",
            "Twinlane lacks this function of cuBLAS",
        ),
        ("void elsewhere();\nint main() { elsewhere(); }", "elsewhere"),
        ("\n__managed__ int x;\nint main() {}", "bad.cu:2: Twinlane lacks `__managed__`"),
        (
            "template <class F> __global__ void k(F f) { f(); }\nint main() { k<<<1, 1>>>([] __device__ () {}); }",
            "bad.cu:2: host code passes a lambda",
        ),
        ("__global__ void k(int n) {}\nint main() { int n; k<<<1, 1>>>(&n); }", "bad.cu:2"),
        ("__global__ void k() {}\nint main() { k<<<1, 1>>>; }", "error: bad.cu:2: a launch has the form"),
        ("int not_main;", "no `main`"),
    ];
    for (source, cause) in cases {
        let folder = Folder::with(&[("bad.cu", source.as_bytes())]);
        assert_fails(run(&folder, "bad.cu").env("TWINLANE_BACKEND", "sim"), cause);
    }
    let wide: &[u8] = b"\xff\xfe;\0\n\0";
    let folder = Folder::with(&[
        ("good.cu", b"int main() {}"),
        ("wide.cu", wide),
        ("includer.cu", b"#include \"wide.cu\""),
    ]);
    assert_fails(&mut run(&folder, "wide.cu"), "wide.cu is UTF-16");
    assert_fails(&mut run(&folder, "includer.cu"), "wide.cu is UTF-16");
    assert_fails(&mut run(&folder, "absent.cu"), "cannot read absent.cu");
    assert_fails(run(&folder, "good.cu").arg("70"), "the program's own arguments go after `--`");
    assert_fails(run(&folder, "good.cu").env("TWINLANE_CXX", "./absent"), "install g++ or clang++");
}

#[test]
fn a_finding_names_its_kernel_as_the_source_does() {
    let source = b"template <class T> __global__ void set(T* x) { x[1] = 1; }
        int main() { int* x; cudaMalloc(&x, 4); set<<<1, 1>>>(x); }";
    let folder = Folder::with(&[("overrun.cu", source)]);
    assert_fails(run(&folder, "overrun.cu").arg("--check"), "kernel `set<int>` faulted");
}

#[test]
fn check_fails_a_program_with_a_bug_whatever_it_does_about_errors() {
    let folder = Folder::with(&[("bugs.cu", include_bytes!("programs/bugs.cu"))]);
    for (line, finding) in [
        ("--check bugs.cu -- none", None),
        (
            "--check bugs.cu -- overrun",
            Some("bugs.cu:5: it writes 4 bytes at offset 512 of argument 0 (512 bytes)"),
        ),
        ("--check bugs.cu -- exit", Some("block (0, 0, 0), thread (128, 0, 0) at bugs.cu:5")),
        ("--check bugs.cu -- freed", Some("that has been freed")),
        ("--check bugs.cu -- unwritten", None),
        ("--check=all bugs.cu -- unwritten", Some("which was never written")),
    ] {
        let output = folder.command(&format!("run {line}")).output().unwrap();
        let text = both_outputs(&output);
        assert_eq!(output.status.code(), Some(finding.is_some().into()), "{line}: {text}");
        assert!(text.starts_with("done") && text.contains(finding.unwrap_or_default()), "{line}: {text}");
    }
}
