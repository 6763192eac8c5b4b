//! What cudarc's own tests leave out of cuBLAS, cuRAND and NCCL.

use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
use cudarc::cublas::sys::cublasStatus_t::CUBLAS_STATUS_INVALID_VALUE;
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig, Gemv, GemvConfig, StridedBatchedConfig};
use cudarc::cublaslt::{Activation, CudaBlasLT, Matmul, MatmulConfig};
use cudarc::curand::CudaRng;
use cudarc::driver::{CudaContext, CudaSlice};
use cudarc::nccl::{Comm, ReduceOp, group_end, group_start};
use twinlane::BackendKind;

use crate::{Result, skip, stream, twinlane_device};

fn numbers(count: usize) -> Vec<f32> {
    (0..count).map(|index| (index * 7 % 11) as f32 - 5.0).collect()
}

#[test]
fn batches_with_gaps_and_every_transposition_match_plain_loops() -> Result {
    const LEADING: usize = 7;
    const STRIDE: usize = 50;
    let [m, n, k] = [3, 4, 5];
    let stream = stream();
    let blas = CudaBlas::new(stream.clone())?;
    let host = numbers(2 * STRIDE);
    let input = stream.clone_htod(&host)?;
    for [transa, transb] in
        [[CUBLAS_OP_N; 2], [CUBLAS_OP_N, CUBLAS_OP_T], [CUBLAS_OP_T, CUBLAS_OP_N], [CUBLAS_OP_T; 2]]
    {
        let at = |operation, row, column| {
            if operation == CUBLAS_OP_N { column * LEADING + row } else { row * LEADING + column }
        };
        let mut expected = host.clone();
        for (matrix, row, column) in (0..2 * m * n).map(|index| (index / m / n, index % m, index / m % n)) {
            let terms = (0..k).map(|depth| {
                host[matrix * STRIDE + at(transa, row, depth)] * host[1 + at(transb, depth, column)]
            });
            let element = &mut expected[matrix * STRIDE + column * LEADING + row];
            *element = 2.0 * terms.sum::<f32>() - *element;
        }
        let [m, n, k, lda, ldb, ldc] = [m, n, k, LEADING, LEADING, LEADING].map(|size| size as i32);
        let gemm = GemmConfig { transa, transb, m, n, k, alpha: 2.0, lda, ldb, beta: -1.0, ldc };
        let stride = STRIDE as i64;
        let config =
            StridedBatchedConfig { gemm, batch_size: 2, stride_a: stride, stride_b: 0, stride_c: stride };
        let mut output = input.clone();
        // SAFETY: the matrices lie within the slices.
        unsafe { blas.gemm_strided_batched(config, &input, &input.slice(1..), &mut output) }?;
        assert_eq!(stream.clone_dtoh(&output)?, expected);

        // SAFETY: the product is refused.
        let too_deep = unsafe { blas.gemm(GemmConfig { k: 1000, ..gemm }, &input, &input, &mut output) };
        assert_eq!(too_deep.unwrap_err().0, CUBLAS_STATUS_INVALID_VALUE);
    }
    Ok(())
}

#[test]
fn a_product_with_no_depth_scales_its_output_and_vectors_have_increments() -> Result {
    let stream = stream();
    let blas = CudaBlas::new(stream.clone())?;
    let mut y = stream.clone_htod(&[1.0f32, 2.0, 3.0, 4.0])?;
    let none = stream.null::<f32>()?;
    let config = GemmConfig {
        transa: CUBLAS_OP_N,
        transb: CUBLAS_OP_N,
        m: 2,
        n: 2,
        k: 0,
        alpha: 1.0,
        lda: 2,
        ldb: 1,
        beta: 10.0,
        ldc: 2,
    };
    // SAFETY: the inputs have no elements.
    unsafe { blas.gemm(config, &none, &none, &mut y) }?;

    let a = stream.clone_htod(&[1.0f32, 2.0, 3.0, 4.0])?;
    let x = stream.clone_htod(&[1.0f32, 0.0, 100.0])?;
    let config =
        GemvConfig { trans: CUBLAS_OP_N, m: 2, n: 2, alpha: 1.0, lda: 2, incx: 2, beta: 1.0, incy: 3 };
    // SAFETY: the matrix and the vectors lie within the slices.
    unsafe { blas.gemv(config, &a, &x, &mut y) }?;
    assert_eq!(stream.clone_dtoh(&y)?, [311.0, 20.0, 30.0, 442.0]);
    Ok(())
}

#[test]
fn a_bias_and_an_activation_follow_the_product() -> Result {
    let stream = stream();
    let blas = CudaBlasLT::new(stream.clone())?;
    let a = stream.clone_htod(&[1.0f32, -1.0])?;
    let b = stream.clone_htod(&[1.0f32, 2.0])?;
    let bias = stream.clone_htod(&[0.0f32, 1.5])?;
    let config = MatmulConfig {
        transa: false,
        transb: false,
        transc: false,
        m: 2,
        n: 2,
        k: 1,
        alpha: 1.0,
        lda: 2,
        ldb: 1,
        beta: 0.0,
        ldc: 3,
        stride_a: None,
        stride_b: None,
        stride_c: None,
        stride_bias: None,
        batch_size: None,
    };
    for (activation, expected) in [
        (None, [1.0, 0.5, 9.0, 2.0, -0.5]),
        (Some(Activation::Relu), [1.0, 0.5, 9.0, 2.0, 0.0]),
        (Some(Activation::Gelu), [0.8412, 0.3457, 9.0, 1.9546, -0.1543]),
    ] {
        let mut c = stream.clone_htod(&[9.0f32; 5])?;
        // SAFETY: the matrices and the bias lie within the slices.
        unsafe { blas.matmul(config, &a, &b, &mut c, Some(&bias), activation.as_ref()) }?;
        let found = stream.clone_dtoh(&c)?;
        assert!(
            found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-3),
            "{found:?}"
        );
    }
    Ok(())
}

#[test]
fn uniform_numbers_are_one_minus_twinlanes_and_so_never_zero() -> Result {
    let stream = stream();
    let mut found = stream.alloc_zeros::<f32>(101)?;
    CudaRng::new(3, stream.clone())?.fill_with_uniform(&mut found)?;

    let own = twinlane_device().current_stream();
    let mut below_one = own.alloc::<f32>(101)?;
    own.fill_uniform(&mut below_one, &mut twinlane::Generator::new(&own, 3)?, 0.0..1.0)?;
    let expected: Vec<_> = own.download(&below_one)?.iter().map(|number| 1.0 - number).collect();
    assert_eq!(stream.clone_dtoh(&found)?, expected);
    Ok(())
}

#[test]
fn one_thread_runs_every_collective_of_two_ranks_in_groups() -> Result {
    if twinlane_device().backend() == BackendKind::Hip || CudaContext::device_count()? < 2 {
        skip("it needs two devices that run collectives");
        return Ok(());
    }
    let comms = Comm::from_devices(vec![stream(), CudaContext::new(1)?.default_stream()])?;
    // Each rank has an input of two elements, and an output of four that start as zeros.
    type Collective = fn(&Comm, &CudaSlice<i32>, &mut CudaSlice<i32>) -> Result;
    let cases: [(Collective, [[i32; 4]; 2]); 6] = [
        (|comm, x, y| Ok(comm.all_reduce(x, y, &ReduceOp::Sum).map(drop)?), [[11, 22, 0, 0]; 2]),
        (|comm, x, y| Ok(comm.all_gather(x, y).map(drop)?), [[1, 2, 10, 20]; 2]),
        (|comm, x, y| Ok(comm.broadcast(Some(x), &mut y.slice_mut(1..3), 1).map(drop)?), [[0, 10, 20, 0]; 2]),
        (|comm, x, y| Ok(comm.reduce(x, Some(y), &ReduceOp::Prod, 0).map(drop)?), [[10, 40, 0, 0], [0; 4]]),
        (
            |comm, x, y| Ok(comm.reduce_scatter(x, &mut y.slice_mut(..1), &ReduceOp::Max).map(drop)?),
            [[10, 0, 0, 0], [20, 0, 0, 0]],
        ),
        (
            |comm, x, y| {
                let peer = 1 - comm.rank() as i32;
                let mut group = comm.group();
                group.send(x.as_view(), peer)?;
                Ok(group.recv(y.slice_mut(2..), peer).map(drop)?)
            },
            [[0, 0, 10, 20], [0, 0, 1, 2]],
        ),
    ];
    for (collective, expected) in cases {
        let mut outputs = Vec::new();
        group_start()?;
        for (comm, input) in comms.iter().zip([[1, 2], [10, 20]]) {
            let mut output = comm.stream().alloc_zeros(4)?;
            collective(comm, &comm.stream().clone_htod(&input)?, &mut output)?;
            outputs.push(output);
        }
        group_end()?;
        for (output, expected) in outputs.into_iter().zip(expected) {
            assert_eq!(Vec::try_from(output)?, expected);
        }
    }
    assert!(group_end().unwrap_err().to_string().contains("no matching"));
    Ok(())
}
