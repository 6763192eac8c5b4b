//! Kernels in their low-latency form, which reads tables before its wait and runs a block in parts.
//!
//! Only NVIDIA has that form, so only there can a fault in it change a result.

use twinlane::Kernel;

use super::*;

/// Enough rounds for a segment's graph to be built with every form, and then replayed.
const ROUNDS: u32 = 8;

fn kernel(rig: &Rig, name: &str) -> Kernel {
    rig.gpu().compile(include_str!("low_latency.cu")).unwrap().kernel(name).unwrap()
}

fn one_thread() -> Grid {
    Grid::blocks(1, 1, 1).threads(1, 1, 1)
}

/// In each round a slow kernel writes the round's number to `x`, and to the table if `writes_table` says so. Then
/// `readers` kernels in a chain each multiply by a table, of which only the last one's is ever written.
fn multiply_by_table(readers: usize, writes_table: impl Fn(u32) -> bool) {
    let rig = Rig::new();
    let stream = deferring(&rig);
    let [slowly_set, scale] = ["slowly_set", "scale"].map(|name| kernel(&rig, name));
    let [mut x, mut y, mut other, mut table, one] = [(); 5].map(|()| stream.upload(&[1u32]).unwrap());
    stream.synchronize().unwrap();
    let mut factor = 1;
    let stats = stats_of(rig.gpu(), || {
        for round in 1..=2 * ROUNDS {
            let also = if writes_table(round) { &mut table } else { &mut other };
            // SAFETY: each kernel uses one element of each argument.
            unsafe { stream.launch(&slowly_set, one_thread(), (&mut x, also, round)) }.unwrap();
            for reader in 1..=readers {
                let table = if reader == readers { &table } else { &one };
                // SAFETY: as above.
                unsafe { stream.launch(&scale, one_thread(), (&mut y, table, &x)) }.unwrap();
                std::mem::swap(&mut x, &mut y);
            }
            if writes_table(round) {
                factor = round;
            }
            assert_all(&stream, &x, factor * round);
            stream.synchronize().unwrap();
        }
    });
    assert!(stats.replayed >= u64::from(ROUNDS) * (readers as u64 + 1), "{stats:?}");
}

#[test]
fn a_kernel_that_reads_a_constant_table_still_follows_its_parent() {
    multiply_by_table(3, |_| false);
}

#[test]
fn a_table_that_a_parent_or_an_earlier_kernel_writes_is_read_after_that_kernel() {
    multiply_by_table(1, |_| true);
    multiply_by_table(3, |_| true);
}

#[test]
fn a_table_that_is_written_only_after_the_graph_was_built_is_read_after_its_writer() {
    multiply_by_table(1, |round| round > ROUNDS);
}

#[test]
fn every_thread_sees_the_block_and_the_grid_that_were_asked_for() {
    let rig = Rig::new();
    let stream = deferring(&rig);
    let locate = kernel(&rig, "locate");
    // Blocks along x and z, and threads along x and y. The later shapes are patched into the first one's graph.
    let first = [[1, 1, 1024, 1]; ROUNDS as usize];
    let later =
        [[3, 1, 1024, 1], [1, 1, 576, 1], [2, 1, 256, 4], [1, 1, 96, 2], [1, 2, 512, 1], [1, 1, 1024, 1]];
    for [across, deep, width, height] in first.into_iter().chain(later) {
        let mut expected = Vec::new();
        for block in 0..across * deep {
            for thread in 0..width * height {
                expected.extend([thread % width, width, block / across, deep, thread / width, thread ^ 31]);
            }
        }
        let mut outputs = [(); 2].map(|()| stream.upload(&vec![0u32; expected.len()]).unwrap());
        stream.synchronize().unwrap();
        let grid =
            Grid::blocks(across as usize, 1, deep as usize).threads(width as usize, height as usize, 1);
        for out in &mut outputs {
            // SAFETY: the buffer has six elements for each thread.
            unsafe { stream.launch(&locate, grid, (out,)) }.unwrap();
        }
        for out in &outputs {
            assert_eq!(stream.download(out).unwrap(), expected, "{grid:?}");
        }
    }
    assert!(rig.gpu().deferral_stats().replayed >= 2 * u64::from(ROUNDS));
}

#[test]
fn a_block_that_shares_memory_stays_whole() {
    let rig = Rig::new();
    let stream = deferring(&rig);
    let reverse = kernel(&rig, "reverse");
    for _ in 0..ROUNDS {
        let mut out = stream.upload(&[0u32; 1024]).unwrap();
        stream.synchronize().unwrap();
        for _ in 0..2 {
            // SAFETY: there is an element for each thread.
            unsafe { stream.launch(&reverse, Grid::blocks(1, 1, 1).threads(1024, 1, 1), (&mut out,)) }
                .unwrap();
        }
        assert!(stream.download(&out).unwrap().into_iter().eq((0..1024).rev()));
    }
    assert!(rig.gpu().deferral_stats().replayed >= u64::from(ROUNDS));
}
