//! Choosing a device, and loading code.

use cudarc::driver::CudaContext;
use cudarc::driver::sys::CUresult::*;
use cudarc::nvrtc::{CompileOptions, Ptx, compile_ptx, compile_ptx_with_opts};
use twinlane::BackendKind;

use crate::{KERNELS, LEN, Result, add, is_child, skip, stream, twinlane_device};

#[test]
fn the_simulator_is_taken_only_when_asked_for() {
    if twinlane_device().backend() != BackendKind::Sim {
        return skip("it needs a machine with no GPU");
    }
    if is_child(|child| child.env_remove("TWINLANE_BACKEND")) {
        let error = CudaContext::new(0).unwrap_err();
        assert_eq!(error.0, CUDA_ERROR_NO_DEVICE);
        assert!(error.to_string().contains("no GPU found"), "{error}");
        assert!(error.to_string().contains("TWINLANE_BACKEND=sim"), "{error}");
    }
}

#[test]
fn a_device_that_is_not_there_is_named() {
    let error = CudaContext::new(99).unwrap_err();
    assert_eq!(error.0, CUDA_ERROR_INVALID_DEVICE);
    assert!(error.to_string().contains(":99"), "{error}");
}

#[test]
fn compiled_text_loads_from_a_file_however_that_was_saved() -> Result {
    let stream = stream();
    let text = compile_ptx(KERNELS)?.to_src();
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("kernels.ptx");
    assert_eq!(stream.context().load_module(Ptx::from_file(&path)).unwrap_err().0, CUDA_ERROR_FILE_NOT_FOUND);
    let x = stream.alloc_zeros::<i32>(LEN)?;
    for saved in [text.clone(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
        std::fs::write(&path, saved)?;
        add(&stream, &stream.context().load_module(Ptx::from_file(&path))?.load_function("add")?, &x, &x, 1)?;
    }
    assert_eq!(stream.clone_dtoh(&x)?, [2; LEN]);
    Ok(())
}

#[test]
fn real_ptx_runs_on_nvidia_and_is_a_clear_error_elsewhere() -> Result {
    const PTX: &str = "
        .version 7.0
        .target sm_75
        .address_size 64
        .visible .entry add(.param .u64 sum, .param .u64 x, .param .u32 by) {
            .reg .u64 %address;
            .reg .u32 %value;
            ld.param.u64 %address, [sum];
            ld.param.u32 %value, [by];
            st.u32 [%address], %value;
            ret;
        }";
    let stream = stream();
    let loaded = stream.context().load_module(PTX.into());
    if twinlane_device().backend() != BackendKind::Cuda {
        let error = loaded.unwrap_err();
        assert!(
            error.0 == CUDA_ERROR_NO_BINARY_FOR_GPU && error.to_string().contains("only on NVIDIA"),
            "{error}"
        );
        return Ok(());
    }
    let kernel = loaded?.load_function("add")?;
    let x = stream.clone_htod(&[0; LEN])?;
    for value in 0..200 {
        add(&stream, &kernel, &x, &stream.clone_htod(&[0; LEN])?, value)?;
    }
    assert_eq!(stream.clone_dtoh(&x)?, [199, 0, 0, 0]);
    Ok(())
}

#[test]
fn an_error_in_a_source_names_its_file_and_line() {
    let options = CompileOptions {
        name: Some("broken.cu".into()),
        options: vec!["-DVALUE=missing".into()],
        ..Default::default()
    };
    let error = compile_ptx_with_opts("\n__global__ void set(int* x) { *x = VALUE; }", options)
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("missing") && (error.contains("broken.cu:2") || error.contains("broken.cu(2")),
        "{error}"
    );
}
