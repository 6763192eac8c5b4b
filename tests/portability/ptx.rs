//! Inline PTX and `wmma` give the results that a real NVIDIA GPU gave.

mod form;
mod numbers;
mod statements;
mod table;

use twinlane::{Binary, CompileOptions, Grid};

use super::nvidia::stored;
use crate::support::Rig;

macro_rules! tables {
    ($($test:ident: $name:literal,)*) => {$(
        #[test]
        fn $test() {
            table::check(include_str!(concat!("../kernels/ptx/", $name, ".txt")), &stored!(concat!("ptx_", $name, ".bin")));
        }
    )*};
}

tables! {
    integer_and_bit_instructions_agree_with_nvidias: "integers",
    float_instructions_agree_with_nvidias: "floats",
    comparisons_agree_with_nvidias: "comparisons",
    conversions_agree_with_nvidias: "conversions",
    memory_instructions_agree_with_nvidias: "memory",
    warp_instructions_and_special_registers_agree_with_nvidias: "warps",
    matrix_instructions_agree_with_nvidias: "matrices",
}

#[test]
fn wmma_fragments_have_nvidias_layout_and_products() {
    let rig = Rig::new();
    let module =
        rig.gpu().compile(include_str!("../kernels/ptx/wmma.cu")).unwrap_or_else(|error| panic!("{error}"));
    let stream = rig.gpu().current_stream();
    let mut out = stream.zeros::<i32>(1 << 16).unwrap();
    let grid = Grid::blocks(1, 1, 1).threads(32, 1, 1);
    // SAFETY: the kernel writes fewer words than the buffer has.
    unsafe { stream.launch(&module.kernel("fragments").unwrap(), grid, (&mut out,)) }.unwrap();
    let out = stream.download(&out).unwrap();
    let found: &[u32] = bytemuck::cast_slice(&out[1..out[0] as usize]);
    let expected = stored!("wmma.bin").expected_for(found);
    for (line, (found, expected)) in found.chunks(32).zip(expected.chunks(32)).enumerate() {
        assert_eq!(found, expected, "line {line} of the output");
    }
}

#[test]
fn on_amd_products_of_halves_and_bfloat16_use_the_matrix_instructions() {
    if crate::support::backend() != twinlane::BackendKind::Hip {
        skip!("it needs hipRTC");
    }
    let source = r#"extern "C" __global__ void product(float* d, const unsigned* x) {
        d += 4 * threadIdx.x, x += 3 * threadIdx.x;
        asm("mma.sync.aligned.m16n8k8.row.col.f32." TYPE "." TYPE ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(x[0]), "r"(x[1]), "r"(x[2]));
    }"#;
    // The last two bytes of an instruction's first word are its encoding and its opcode.
    for (target, type_name, opcode) in [
        ("gfx942", "f16", 0xd3cd_u16),
        ("gfx942", "bf16", 0xd3e1),
        ("gfx1100", "f16", 0xcc40),
        ("gfx1100", "bf16", 0xcc41),
    ] {
        let options = CompileOptions::new().define("TYPE", format!("{type_name:?}"));
        let bytes = Binary::compile(source, target, &options).unwrap().to_bytes();
        assert!(bytes.windows(2).any(|pair| pair == opcode.to_le_bytes()), "{type_name} on {target}");
    }
}
