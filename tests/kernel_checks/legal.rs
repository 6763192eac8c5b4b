//! What must give no finding. The job `sim-checked` adds the rest of the suite.

use twinlane::{AnyView, Binary, CompileOptions, Grid};

use super::{Checked, block};

fn legal() -> Checked {
    Checked::new("legal.cu", include_str!("legal.cu"))
}

#[test]
fn correct_kernels_that_are_near_to_a_finding() {
    let checked = legal();
    for name in checked.kernels.keys().filter(|&name| name != "copy_at") {
        let mut out = checked.stream.alloc::<i32>(64).unwrap();
        let grid = match name.as_str() {
            "across_the_grid" => Grid::blocks(2, 1, 1).threads(32, 1, 1).cooperative(),
            _ => block(64).shared_memory(256),
        };
        checked.launch(name, grid, (&mut out,));
        assert_eq!(checked.stream.download(&out).unwrap(), [1; 64], "{name}");
    }
}

#[test]
fn unordered_and_pinned_arguments() {
    let checked = legal();
    let at = checked.stream.upload(&[3]).unwrap();
    let mut pinned = checked.gpu.pinned::<i32>(4).unwrap();
    pinned.write().unwrap().fill(-1);
    let mut pages = checked.stream.alloc::<i32>(4).unwrap();
    // SAFETY: one stream makes every use.
    checked.launch("copy_at", block(1), (unsafe { AnyView::from(&mut pages).unordered() }, &pinned, &at));
    checked.launch("copy_at", block(1), (&mut pinned, &pages, &at));
    assert_eq!(checked.stream.download(&pages).unwrap()[3], -1);
}

#[test]
fn a_deferred_copy_may_move_unwritten_memory() {
    let checked = legal();
    checked.stream.set_deferred(true).unwrap();
    let at = checked.stream.upload(&[0]).unwrap();
    let [mut a, mut b, mut c] = [(); 3].map(|()| checked.stream.alloc::<i32>(5).unwrap());
    checked.stream.fill(&mut a.slice_mut(..1).unwrap(), 7).unwrap();
    twinlane::internals::stop_flush_timer(&checked.gpu);
    // Copies become kernels once they have cut some segments short.
    let is_deferred = (0..1000).any(|_| {
        let at_once = checked.gpu.deferral_stats().issued_at_once;
        checked.launch("copy_at", block(1), (&mut c, &a, &at));
        checked.stream.copy(&mut b, &a).unwrap();
        checked.stream.synchronize().unwrap();
        checked.gpu.deferral_stats().issued_at_once == at_once
    });
    assert!(is_deferred);
    assert_eq!(checked.stream.download(&b).unwrap()[0], 7);
}

#[test]
fn a_stored_binary_runs_unchecked_and_counts_as_writing_its_outputs() {
    let checked = legal();
    let source = r#"extern "C" __global__ void set(int* x) { *x = -1; }"#;
    let binary = Binary::compile(source, "sim", &CompileOptions::new()).unwrap();
    let set = checked.gpu.load(&binary.to_bytes()).unwrap().kernel("set").unwrap();
    let [mut x, mut y] = [(); 2].map(|()| checked.stream.alloc::<i32>(1).unwrap());
    // SAFETY: one thread writes the one element.
    unsafe { checked.stream.launch(&set, block(1), (&mut x,)) }.unwrap();
    checked.launch("copy_at", block(1), (&mut y, &x, &checked.stream.zeros::<i32>(1).unwrap()));
    assert_eq!(checked.stream.download(&y).unwrap(), [-1]);
}

/// A checked build keeps empty constructors, so the source is compiled a second time to see that they are empty.
#[test]
fn an_empty_constructor_in_a_cpp20_source() {
    let checked = legal();
    let source = r#"
        struct Counter { int count; __device__ Counter() {} };
        __device__ Counter counters[4];
        template <class T> requires (sizeof(T) == 4) __device__ T next(T& x) { return ++x; }
        extern "C" __global__ void count(int* out) { *out = next(counters[threadIdx.x].count); }"#;
    let module = checked.gpu.compile_with(source, &CompileOptions::new().cpp20(true)).unwrap();
    let mut out = checked.stream.alloc::<i32>(1).unwrap();
    // SAFETY: one thread writes the one element.
    unsafe { checked.stream.launch(&module.kernel("count").unwrap(), block(1), (&mut out,)) }.unwrap();
    assert_eq!(checked.stream.download(&out).unwrap(), [1]);
}
