//! Grids, shared memory and barriers.

use std::sync::LazyLock;

use super::*;

static MODULE: LazyLock<Module> = LazyLock::new(|| {
    load(
        r#"
__device__ unsigned thread() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }
__device__ unsigned first() {
    return (blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z)) * blockDim.x * blockDim.y * blockDim.z;
}
KERNEL number(unsigned* out) { out[first() + thread()] += first() + thread(); }
KERNEL reverse(unsigned* out) {
    __shared__ alignas(16) unsigned tile[24];
    tile[thread()] = first() + thread();
    __syncthreads();
    out[first() + thread()] = tile[23 - thread()];
}
extern __shared__ unsigned char bytes[];
extern __shared__ unsigned char bytes[];
template <class T> __device__ T* area() {
    extern __shared__ __align__(sizeof(T)) T memory[];
    return memory;
}
KERNEL aliases(unsigned* out) {
    extern const __shared__ unsigned rows[][2];
    area<unsigned>()[threadIdx.x] = threadIdx.x + blockIdx.x;
    __syncthreads();
    out[first() + thread()] = rows[1][1] + 10 * bytes[8] + 100 * area<short>()[2];
}
KERNEL leave_early(unsigned* out) {
    if (threadIdx.x < 3 || threadIdx.x >= 70) return;
    out[threadIdx.x] = __syncthreads_count(threadIdx.x % 2);
    if (threadIdx.x >= 10) return;
    out[threadIdx.x] += 100 * __syncthreads_and(threadIdx.x < 10) + 200 * __syncthreads_and(threadIdx.x < 9);
    out[threadIdx.x] += 1000 * __syncthreads_or(threadIdx.x == 9) + 2000 * __syncthreads_or(threadIdx.x == 10);
}
__device__ float& helper() { __shared__ float cell; return cell; }
KERNEL read_first(float* out) {
    __attribute__((shared)) float own;
    extern __attribute__((shared)) float dynamic[];
    out += 3 * blockIdx.x;
    out[0] = own, out[1] = dynamic[0], out[2] = helper();
    own = dynamic[0] = helper() = 1;
}
KERNEL wait_for_last(unsigned* out) {
    if (threadIdx.x == blockDim.x - 1) atomicExch(out, 7);
    else if (threadIdx.x) while (!(out[threadIdx.x] = atomicAdd(out, 0))) {}
}
"#,
    )
});

const CUBE: ([u32; 3], [u32; 3], u32) = ([3, 2, 2], [4, 3, 2], 0);

#[test]
fn every_thread_of_a_3d_grid_runs_once() {
    assert_eq!(launch(&MODULE, "number", CUBE, 288), Ok(each(288, |i| i)));
}

#[test]
fn a_barrier_publishes_shared_memory_on_many_host_threads_at_once() {
    let expected = Ok(each(288, |i| i / 24 * 24 + 23 - i % 24));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..200 {
                    assert_eq!(launch(&MODULE, "reverse", CUBE, 288), expected);
                }
            });
        }
    });
    assert_eq!(MODULE.kernel("reverse").unwrap().static_shared_bytes(), 96);
}

#[test]
fn dynamic_shared_arrays_alias_whatever_their_name_and_type() {
    let out = launch(&MODULE, "aliases", ([2, 1, 1], [4, 1, 1], 16), 8);
    assert_eq!(out, Ok(each(8, |i| 123 + i / 4 * 111)));
}

#[test]
fn a_write_past_dynamic_shared_memory_is_a_fault() {
    let fault = launch::<u32>(&MODULE, "aliases", ([1; 3], [4, 1, 1], 12), 4).unwrap_err();
    assert!(fault.to_string().contains("wrote past its 12 bytes"), "{fault}");
}

#[test]
fn barriers_count_only_the_threads_that_have_not_exited() {
    let expected = each(1024, |i| match i {
        3..10 => 1134u32,
        10..70 => 34,
        _ => 0,
    });
    assert_eq!(block(&MODULE, "leave_early", 1024), Ok(expected));
}

#[test]
fn each_block_finds_shared_memory_poisoned() {
    let out = launch::<f32>(&MODULE, "read_first", ([2, 1, 1], [1; 3], 4), 6).unwrap();
    assert!(out.iter().all(|value| value.is_nan()), "{out:?}");
}

#[test]
fn a_thread_can_spin_on_an_atomic_that_a_later_thread_sets() {
    assert_eq!(block(&MODULE, "wait_for_last", 40), Ok(each(40, |i| if i < 39 { 7u32 } else { 0 })));
}
