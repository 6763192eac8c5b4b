//! The forms of an `asm` statement, and what is refused.

use twinlane::{BackendKind, CompileOptions, Grid};

use crate::portability::answer;
use crate::support::{self, Rig};

fn kernel(body: &str) -> String {
    format!("extern \"C\" __global__ void answer(int* out) {{\n{body}\n}}")
}

#[test]
fn every_spelling_of_a_statement_keeps_its_meaning() {
    assert_eq!(answer(include_str!("../../kernels/ptx/statements.cu"), &CompileOptions::new()).unwrap(), 0);
}

#[test]
fn a_file_with_windows_line_ends_gives_the_same_result() {
    let source = format!("\u{feff}{}", include_str!("../../kernels/ptx/statements.cu").replace('\n', "\r\n"));
    assert_eq!(answer(&source, &CompileOptions::new()).unwrap(), 0);
}

#[test]
fn what_cannot_be_lowered_is_an_error_at_its_line_that_names_it() {
    if support::backend() == BackendKind::Cuda {
        skip!("NVIDIA's compiler takes PTX as it is");
    }
    for (statement, named) in [
        (r#"asm volatile("wgmma.fence.sync.aligned;");"#, "`wgmma.fence.sync.aligned`"),
        (
            r#"asm("cp.async.bulk.tensor.1d.shared::cluster.global [%0], [%0];" :: "l"(out));"#,
            "`cp.async.bulk.tensor",
        ),
        (r#"asm volatile("bar.sync 1, 64;");"#, "a count of threads"),
        (r#"asm("ld.shared::cluster.u32 %0, [%0];" : "+r"(*out));"#, "`.shared::cluster`"),
        (r#"asm("mov.u32 %0, %%clusterid.x;" : "=r"(*out));"#, "`%clusterid.x`"),
        (r#"asm("addc.u32 %0, 0, 0;" : "=r"(*out));"#, "the carry flag"),
        (r#"asm("add.s32 %0, %0;" : "+r"(*out));"#, "an operand is missing"),
        (r#"asm("add.s32 %0, %0, %1;" : "+r"(*out));"#, "`%1`"),
        (r#"asm("v_mov_b32 %0, 1" : "=v"(*out));"#, "the constraint `=v`"),
    ] {
        let message = answer(&kernel(statement), &CompileOptions::new()).unwrap_err().to_string();
        let parts = ["kernel.cu:2:", "inline PTX", named, "-D __CUDA_ARCH__=700"];
        assert!(parts.iter().all(|part| message.contains(part)), "{message}");
    }
}

#[test]
fn an_unsupported_instruction_that_no_kernel_reaches_is_no_error() {
    let helper = r#"template <bool Fences> __device__ int seven() { if (Fences) asm("wgmma.fence.sync.aligned;"); return 7; }"#;
    assert_eq!(
        answer(&format!("{helper}\n{}", kernel("*out = seven<false>();")), &CompileOptions::new()).unwrap(),
        7
    );
}

#[test]
fn an_error_in_an_operand_is_at_the_operands_line() {
    let source = kernel("asm(\"mov.u32 %0, %1;\"\n: \"=r\"(*out)\n: \"r\"(missing));");
    let message = answer(&source, &CompileOptions::new()).unwrap_err().to_string();
    assert!(message.contains("kernel.cu:4:") || message.contains("kernel.cu(4)"), "{message}");
}

#[test]
fn on_the_simulator_a_copy_lands_only_at_the_wait_for_its_group() {
    if support::backend() != BackendKind::Sim {
        skip!("a GPU may land a copy at any time");
    }
    let body = r#"__shared__ int cells[3];
        const unsigned first = __cvta_generic_to_shared(cells);
        *out = 1;
        for (int i = 0; i < 3; ++i) {
            cells[i] = 0;
            asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(first + 4 * i), "l"(out));
            if (i < 2) asm volatile("cp.async.commit_group;");
        }
        asm volatile(WAIT ::: "memory");
        __syncthreads();
        *out = 100 * cells[0] + 10 * cells[1] + cells[2];"#;
    for (wait, landed) in
        [("", 0), ("wait_group 2;", 0), ("wait_group 1;", 100), ("wait_group 0;", 110), ("wait_all;", 111)]
    {
        let statement = if wait.is_empty() { String::new() } else { format!("cp.async.{wait}") };
        let options = CompileOptions::new().define("WAIT", format!("{statement:?}"));
        assert_eq!(answer(&kernel(body), &options).unwrap(), landed, "after `{statement}`");
    }
}

#[test]
fn a_block_can_wait_for_a_later_block() {
    let source = r#"extern "C" __global__ void count_down(int* turn) {
        if (threadIdx.x == 0) {
            int seen;
            do asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(seen) : "l"(turn));
            while (seen != gridDim.x - 1 - blockIdx.x);
            asm volatile("red.release.gpu.global.add.s32 [%0], 1;" :: "l"(turn));
        }
        __syncthreads();
    }"#;
    let rig = Rig::new();
    let stream = rig.gpu().current_stream();
    let kernel = rig.gpu().compile(source).unwrap().kernel("count_down").unwrap();
    let mut turn = stream.zeros::<i32>(1).unwrap();
    // SAFETY: every device has room for four such blocks, and the one number is accessed atomically.
    unsafe { stream.launch(&kernel, Grid::blocks(4, 1, 1).threads(64, 1, 1), (&mut turn,)) }.unwrap();
    assert_eq!(stream.download(&turn).unwrap(), [4]);
}
