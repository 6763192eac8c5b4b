//! Seeded random kernels give the bits that a real NVIDIA GPU gave.

mod generate;

use twinlane::Grid;

use super::nvidia;
use crate::support::Rig;

const SEEDS: u64 = 24;
const BLOCKS: usize = 2;
/// These two are also in the header.
const THREADS: usize = 96;
const COUNTERS: usize = 8;
const WORDS: usize = BLOCKS * THREADS + COUNTERS;

#[test]
fn random_kernels_give_nvidias_bits() {
    let rig = Rig::new();
    let kernels: Vec<String> = (0..SEEDS).map(generate::kernel).collect();
    let source = include_str!("../kernels/portability/random_kernels.cuh").to_owned() + &kernels.concat();
    let module = rig.gpu().compile(&source).unwrap();
    let stream = rig.gpu().current_stream();
    let mut found = Vec::new();
    for seed in 0..SEEDS {
        let kernel = module.kernel(&format!("kernel_{seed}")).unwrap();
        let mut out = stream.zeros::<u32>(WORDS).unwrap();
        let grid = Grid::blocks(BLOCKS, 1, 1).threads(THREADS, 1, 1);
        // SAFETY: each thread writes its own word, and changes the counters after those words with atomics.
        unsafe { stream.launch(&kernel, grid, (&mut out, seed as u32 * 1000)) }.unwrap();
        found.extend(stream.download(&out).unwrap());
    }

    let expected = nvidia::RANDOM_KERNELS.expected_for(&found);
    let mut faults = String::new();
    for (kernel, (found, expected)) in kernels.iter().zip(found.chunks(WORDS).zip(expected.chunks(WORDS))) {
        let differing: Vec<usize> = (0..WORDS).filter(|&word| found[word] != expected[word]).collect();
        if !differing.is_empty() {
            faults += &format!("the words {differing:?} differ in:\n{kernel}");
        }
    }
    assert!(faults.is_empty(), "{faults}");
}
