use super::{HEAD, with_compiler_output};
use crate::assemble::assemble;
use crate::overlap::low_latency::{LowLatencyPtx, rewrite};

/// Loads the parameters into registers of the same names in capitals. With the barrier, no block is split.
const START: &str = ".entry k(.param .b64 n, .param .b64 table, .param .b64 x) {\
                     ld.param.u64 N, [n]; ld.param.u64 TABLE, [table]; ld.param.u64 X, [x];";

fn form(body: &str) -> Result<LowLatencyPtx, String> {
    rewrite(&format!("{HEAD}{START}{body}}}"), "k")
}

/// Checks the places of the waits, which `<>` marks, and returns the early parameters.
#[track_caller]
fn assert_waits(marked: &str) -> u64 {
    let marked = format!("bar.sync 0; {marked}");
    let form = form(&marked.replace("<>", "")).unwrap();
    let start = START.replace('{', "{\tgriddepcontrol.launch_dependents;\n\t");
    assert_eq!(form.text, format!("{HEAD}{start}{}}}", marked.replace("<>", "griddepcontrol.wait;\n\t")));
    form.early_parameters
}

#[test]
fn a_loop_over_a_table_comes_before_the_wait() {
    let early = assert_waits(
        "mov.u64 d, N; mov.u64 i, %tid.x;
         top: add.s64 at, TABLE, d; ld.global.u64 size, [at+8]; div.u64 i, i, size; sub.s64 d, d, 8; @p bra top;
         add.s64 at2, X, i; <>ld.global.f32 v, [at2]; ld.global.u64 size, [TABLE]; st.global.f32 [at2], v; ret;",
    );
    assert_eq!(early, 0b011);
}

#[test]
fn every_path_waits_before_it_writes_or_ends() {
    assert_waits(
        "ld.global.u64 v, [TABLE]; @p bra store; @q bra end; <>@r ret; ld.global.u64 v, [X];
         store: <>st.global.u64 [X], v; end: mov.u64 v, 0; <>",
    );
}

#[test]
fn any_other_access_and_any_unknown_instruction_waits() {
    for statement in [
        "ld.global.u64 w, [v];",
        "ld.global.u64 w, [variable];",
        "ld.u64 w, [TABLE2];",
        "ld.volatile.global.u64 w, [X];",
        "ld.acquire.gpu.global.u64 w, [X];",
        "atom.global.add.u64 w, [X], 1;",
        "mov.u64 w, %clock64;",
        "call f;",
        "brx.idx v, targets;",
    ] {
        assert_waits(&format!("ld.global.u64 v, [TABLE]; <>{statement} ret;"));
    }
}

#[test]
fn memory_that_is_also_indexed_or_written_is_no_table() {
    for body in [
        "ld.global.u64 v, [X]; add.s64 at, X, %tid.x; ld.global.u64 v, [at];",
        "ld.global.u64 v, [X]; st.global.u64 [X+8], v;",
        "top: ld.global.u64 v, [X]; mov.u64 X, v; bra top;",
        "mov.b64 {low, high}, X; shfl.sync.idx.b32 low|p, low, 0, 31, -1; mov.b64 at, {low, high}; ld.global.u64 v, [at];",
        "st.global.u64 [X], 0; ld.global.u64 v, [TABLE];",
    ] {
        assert_eq!(form(body).unwrap().early_parameters, 0, "{body}");
    }
}

#[test]
fn a_load_that_may_go_through_either_of_two_parameters_names_both() {
    assert_eq!(assert_waits("mov.u64 at, TABLE; @p mov.u64 at, X; ld.global.u64 v, [at]; <>"), 0b110);
}

#[test]
fn a_split_kernel_reads_the_whole_block_s_indices() {
    let form = form("mov.u32 a, %tid.x; mov.u32 b, %ntid.x; mov.u32 c, %ctaid.z; mov.u32 d, %nctaid.z; mov.u32 e, %tid.y;").unwrap();
    assert!(form.splits_blocks);
    let expected = "a, %tl_thread; mov.u32 b, %tl_threads; mov.u32 c, %tl_block; mov.u32 d, %tl_blocks; mov.u32 e, %tid.y;";
    assert!(form.text.contains(expected), "{}", form.text);
}

#[test]
fn whatever_connects_the_warps_of_a_block_keeps_it_whole() {
    for statement in [
        "bar.sync 0;",
        "st.shared.u32 [tile], r;",
        "cvta.shared::cta.u64 at, tile;",
        "atom.global.add.u32 r, [X], 1;",
        "ld.volatile.global.u32 r, [X];",
        "st.release.cta.global.u32 [X], r;",
        "membar.cta;",
        "call f;",
        "mov.u32 r, %smid;",
        "mov.u32 r, %cluster_ctarank;",
        "mov.v4.u32 {a, b, c, d}, %tid;",
    ] {
        assert!(
            !form(&format!("ld.global.u64 v, [TABLE]; {statement}")).unwrap().splits_blocks,
            "{statement}"
        );
    }
    let fixed = format!("{HEAD}.entry k() .reqntid 1024 {{ ret; }}");
    assert!(rewrite(&fixed, "k").is_err_and(|why| why.contains("cannot be split")));
}

#[test]
fn a_kernel_with_its_own_wait_or_trigger_has_no_form() {
    for body in ["griddepcontrol.wait;", "griddepcontrol.launch_dependents;"] {
        assert!(form(body).is_err_and(|why| why.contains("its own wait")));
    }
}

#[test]
fn each_form_of_compiler_output_has_one_kernel_and_assembles() {
    const SOURCE: &str = r#"
        __device__ size_t strided(size_t i, size_t axes, const size_t* sizes_and_strides) {
            size_t offset = 0;
            for (size_t axis = axes; axis-- > 0; i /= sizes_and_strides[axis]) {
                offset += i % sizes_and_strides[axis] * sizes_and_strides[axes + axis];
            }
            return offset;
        }
        extern "C" __global__ void gather(size_t axes, const size_t* __restrict__ layout, const float* x, float* y) {
            const size_t i = blockIdx.x * blockDim.x + threadIdx.x;
            y[i] = x[strided(i, axes, layout)];
        }
        extern "C" __global__ void reverse(size_t axes, const size_t* layout, const float* x, float* y) {
            __shared__ float tile[256];
            tile[threadIdx.x] = x[strided(threadIdx.x, axes, layout)];
            __syncthreads();
            y[threadIdx.x] = tile[255 - threadIdx.x];
        }
        extern "C" __global__ void wave(float* x) { x[threadIdx.x] = __shfl_xor_sync(~0u, sinf(x[threadIdx.x]), 1); }"#;
    with_compiler_output(SOURCE, |original| {
        for (kernel, early_parameters, splits_blocks) in
            [("gather", 0b11, true), ("reverse", 0b11, false), ("wave", 0, true)]
        {
            let form = rewrite(original, kernel).unwrap();
            assert_eq!(
                (form.early_parameters, form.splits_blocks),
                (early_parameters, splits_blocks),
                "{kernel}"
            );
            assert!(form.text.matches(".entry").count() == 1 && !form.text.contains(".nc."), "{}", form.text);
            assemble(&form.text, "sm_90")?;
        }
        Ok(())
    });
}
