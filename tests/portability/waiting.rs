//! Block-wide votes, the clock, and warps that wait for each other.

use twinlane::{CompileOptions, Grid, Module};

use crate::support::Rig;

fn compile(rig: &Rig, options: &CompileOptions) -> Module {
    rig.gpu().compile_with(include_str!("../kernels/portability/waiting.cu"), options).unwrap()
}

fn warp_per_wavefront() -> CompileOptions {
    CompileOptions::new().define("TWINLANE_WARP_PER_WAVEFRONT", 1)
}

#[test]
fn block_votes_leave_out_the_threads_that_have_returned() {
    let rig = Rig::new();
    let stream = rig.gpu().current_stream();
    let kernel = compile(&rig, &CompileOptions::new()).kernel("votes_after_returns").unwrap();
    for returned in [0..0, 0..1, 0..64, 30..130, 64..65, 192..256, 0..255] {
        let mut out = stream.zeros::<i32>(6 * 256).unwrap();
        let grid = Grid::blocks(1, 1, 1).threads(256, 1, 1);
        // SAFETY: each thread writes its own six numbers.
        unsafe { stream.launch(&kernel, grid, (&mut out, returned.start, returned.end)) }.unwrap();
        let voters = || (0..256).filter(|thread| !returned.contains(thread));
        let count = |divisor: i32| voters().filter(|thread| thread % divisor != 0).count() as i32;
        let has_200 = i32::from(!returned.contains(&200));
        let out = stream.download(&out).unwrap();
        for thread in voters() {
            let expected = [count(2), has_200, 1, count(3), 0, 1 - has_200];
            assert_eq!(out[6 * thread as usize..][..6], expected, "thread {thread}, without {returned:?}");
        }
    }
}

#[test]
fn the_clock_never_goes_back() {
    const TICKS: i64 = 1 << 24;
    let rig = Rig::new();
    let stream = rig.gpu().current_stream();
    let kernel = compile(&rig, &CompileOptions::new()).kernel("wait_for_clock").unwrap();
    let mut passed = stream.zeros::<i64>(1).unwrap();
    // SAFETY: the one thread writes the one number.
    unsafe { stream.launch(&kernel, Grid::blocks(1, 1, 1).threads(1, 1, 1), (&mut passed, TICKS)) }.unwrap();
    let passed = stream.download(&passed).unwrap()[0];
    assert!(passed >= TICKS, "the clock moved by {passed}");
}

#[test]
fn warps_can_share_a_lock_when_each_has_a_wavefront() {
    let rig = Rig::new();
    let stream = rig.gpu().current_stream();
    let kernel = compile(&rig, &warp_per_wavefront()).kernel("lock_by_warp").unwrap();
    let mut lock = stream.zeros::<i32>(1).unwrap();
    let mut count = stream.zeros::<i32>(1).unwrap();
    let grid = Grid::blocks(3, 1, 1).threads(160, 1, 1);
    // SAFETY: the kernel touches the two numbers.
    unsafe { stream.launch(&kernel, grid, (&mut lock, &mut count, 1_000_000)) }.unwrap();
    assert_eq!(stream.download(&count).unwrap(), [15]);
}

#[test]
fn threads_keep_their_indices_and_warps_when_each_warp_has_a_wavefront() {
    let rig = Rig::new();
    let stream = rig.gpu().current_stream();
    let kernel = compile(&rig, &warp_per_wavefront()).kernel("describe_threads").unwrap();
    assert!(kernel.max_threads_per_block() >= 300);
    for [width, height, depth] in [[1, 1, 1], [17, 1, 1], [300, 1, 1], [7, 5, 3], [32, 4, 2]] {
        let threads = width * height * depth;
        let row = |t: usize| {
            [1, t % width + 1000 * (t / width % height) + 1_000_000 * (t / width / height), threads, t & !31]
        };
        let expected: Vec<_> =
            (0..2 * threads).flat_map(|t| row(t % threads)).map(|word| word as u32).collect();
        let describe = |stream: &twinlane::Stream| {
            let mut out = stream.zeros::<u32>(expected.len())?;
            // SAFETY: each thread writes its own four numbers.
            unsafe {
                stream.launch(&kernel, Grid::blocks(2, 1, 1).threads(width, height, depth), (&mut out,))
            }?;
            Ok(out)
        };
        assert_eq!(stream.download(&describe(&stream).unwrap()).unwrap(), expected);
        let (mut graph, _) = rig.gpu().capture(describe).unwrap();
        let (_, out) = graph.update(describe).unwrap();
        stream.replay(&graph).unwrap();
        assert_eq!(stream.download(&out).unwrap(), expected);
    }
}
