//! Launchers that Rust calls. They are built as `twinlane run` builds a program, so these tests need no build script.

mod real;
mod real_ptx;

use std::ffi::c_void;
use std::fs;
use std::ptr::null_mut;
use std::sync::LazyLock;

use libloading::Library;
use twinlane::{
    BackendKind, Buffer, Device, ErrorKind, Priority, Result, Simulator, SimulatorOptions, Stream, internals,
};
use twinlane_build::Build;
use twinlane_cudart::{StreamHandle, call};

/// Builds and loads launchers for good, since the runtime keeps their tables.
fn load(build: &Build) -> &'static Library {
    let program = twinlane_build::command::program(build, &twinlane_cudart::command::entry_points()).unwrap();
    // SAFETY: loading the library only registers its kernels.
    let library = Box::leak(Box::new(unsafe { Library::new(&program.path) }.unwrap()));
    // SAFETY: the function has this type, and is called once.
    unsafe { function::<unsafe extern "C" fn()>(library, "twinlane_construct")() };
    library
}

/// # Safety
///
/// `F` is the function's type.
unsafe fn function<F: Copy>(library: &Library, name: &str) -> F {
    // SAFETY: the caller's.
    *unsafe { library.get::<F>(name) }.unwrap()
}

/// A device that no other test uses. On the simulator, a missing wait fails every time.
fn own_device() -> Device {
    let device = if internals::preferred_backend().unwrap() == BackendKind::Sim {
        let options = SimulatorOptions::new().check_races(true).delay(Some(1));
        Box::leak(Box::new(Simulator::new(&options).unwrap())).device(0).unwrap()
    } else {
        internals::isolated_devices(1, None).unwrap().remove(0)
    };
    internals::stop_flush_timer(&device);
    device
}

/// Checks `run` eagerly, captured and deferred, each time on new buffers from `prepare`.
fn check_every_way<S>(
    prepare: impl Fn(&Stream) -> Result<S>,
    run: impl Fn(&Stream, &mut S) -> Result<()>,
    check: impl Fn(&Stream, &S) -> Result<()>,
) -> Result<()> {
    let device = own_device();
    let stream = device.dedicated_stream(Priority::Normal)?;
    // The results are read on another stream, which only the tracked accesses order after the launchers.
    let reader = device.dedicated_stream(Priority::Normal)?;
    stream.set_deferred(false)?;
    let mut buffers = prepare(&stream)?;
    run(&stream, &mut buffers)?;
    check(&reader, &buffers)?;

    let mut buffers = prepare(&stream)?;
    let (graph, ()) = device.capture(|stream| run(stream, &mut buffers))?;
    stream.replay(&graph)?;
    check(&reader, &buffers)?;

    stream.set_deferred(true)?;
    for _step in 0..6 {
        let mut sets = (0..8).map(|_| prepare(&stream)).collect::<Result<Vec<_>>>()?;
        device.synchronize()?;
        for buffers in &mut sets {
            run(&stream, buffers)?;
        }
        for buffers in &sets {
            check(&reader, buffers)?;
        }
    }
    let stats = device.deferral_stats();
    assert!(stats.replayed > 0, "{stats:?}");
    Ok(())
}

type FromXToY = unsafe extern "C" fn(*const i32, *mut i32, i32, *mut c_void);

struct Launchers {
    scale_by_two: FromXToY,
    scale_by_six: FromXToY,
    copy_in_struct: FromXToY,
    add_to_rows: unsafe extern "C" fn(*const u64, i32, i32, i32),
}

static LAUNCHERS: LazyLock<Launchers> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("launchers.cu");
    fs::write(&file, include_str!("launchers.cu")).unwrap();
    let library = load(Build::new().file(file));
    // SAFETY: the types are those of launchers.cu.
    unsafe {
        Launchers {
            scale_by_two: function(library, "scale_by_two"),
            scale_by_six: function(library, "scale_by_six"),
            copy_in_struct: function(library, "copy_in_struct"),
            add_to_rows: function(library, "add_to_rows"),
        }
    }
});

fn pointer<T>(buffer: &Buffer<i32>) -> Result<*mut T> {
    Ok(std::ptr::with_exposed_provenance_mut(buffer.address()? as usize))
}

#[test]
fn a_table_of_addresses_is_ordered_by_what_is_lent() -> Result<()> {
    struct Buffers {
        x: Buffer<i32>,
        y: Buffer<i32>,
        table: Buffer<u64>,
    }
    check_every_way(
        |stream| {
            let x = stream.upload(&[1, 2, 3])?;
            Ok(Buffers { table: stream.upload(&[x.address()?])?, x, y: stream.alloc(3)? })
        },
        |stream, Buffers { x, y, table }| {
            call(stream, |call| {
                call.write(x)?;
                // SAFETY: the table has one row, of three elements.
                unsafe { (LAUNCHERS.add_to_rows)(call.read(table)?, 1, 3, 10) };
                Ok(())
            })?;
            call(stream, |call| {
                // SAFETY: both buffers have three elements.
                unsafe { (LAUNCHERS.scale_by_two)(call.read(x)?, call.write(y)?, 3, null_mut()) };
                Ok(())
            })
        },
        |stream, buffers| {
            assert_eq!(stream.download(&buffers.x)?, [11, 12, 13]);
            assert_eq!(stream.download(&buffers.y)?, [22, 24, 26]);
            Ok(())
        },
    )
}

#[test]
fn raw_addresses_and_a_stream_handle_need_no_call() -> Result<()> {
    check_every_way(
        |stream| Ok([stream.upload(&[1, 2, 3])?, stream.alloc(3)?, stream.alloc(3)?]),
        |stream, [x, y, z]| {
            let handle = StreamHandle::new(stream);
            // SAFETY: the buffers have three elements.
            unsafe {
                (LAUNCHERS.scale_by_two)(pointer(x)?, pointer(y)?, 3, handle.as_ptr());
                (LAUNCHERS.copy_in_struct)(pointer(y)?, pointer(z)?, 3, handle.as_ptr());
            }
            Ok(())
        },
        |stream, [_, _, z]| {
            assert_eq!(stream.download(z)?, [2, 4, 6]);
            Ok(())
        },
    )
}

#[test]
fn a_launchers_own_stream_and_scratch_memory_join_a_capture() -> Result<()> {
    let device = own_device();
    let stream = device.default_stream();
    let mut x = stream.upload(&[1, 2, 3])?;
    let mut y = stream.alloc(3)?;
    let scale = |stream: &Stream, x: &Buffer<i32>, y: &mut Buffer<i32>| {
        call(stream, |call| {
            // SAFETY: both buffers have three elements.
            unsafe { (LAUNCHERS.scale_by_six)(call.read(x)?, call.write(y)?, 3, null_mut()) };
            Ok(())
        })
    };
    scale(&stream, &x, &mut y)?;
    assert_eq!(stream.download(&y)?, [6, 12, 18]);
    assert_eq!(device.memory_stats().allocations, 2);

    let (graph, ()) = device.capture(|stream| scale(stream, &x, &mut y))?;
    stream.write(&mut x, &[4, 5, 6])?;
    drop(x);
    stream.replay(&graph)?;
    assert_eq!(stream.download(&y)?, [24, 30, 36]);
    Ok(())
}

#[test]
fn an_error_that_a_launcher_leaves_is_returned_once() -> Result<()> {
    let stream = own_device().default_stream();
    let x = stream.upload(&[1])?;
    let mut y = stream.zeros(1)?;
    let freed = pointer(&stream.alloc(1)?)?;
    let mut scale = |x: *const i32, count| {
        call(&stream, |call| {
            // SAFETY: the one launch that is not refused uses one element of each buffer.
            unsafe { (LAUNCHERS.scale_by_two)(x, call.write(&mut y)?, count, null_mut()) };
            Ok(())
        })
    };
    let error = scale(freed, 1).unwrap_err();
    assert!(
        error.kind() == ErrorKind::NotFound && error.to_string().contains("argument 0 (`const int*`)"),
        "{error}"
    );
    let error = scale(pointer(&x)?, 5000).unwrap_err();
    assert!(error.to_string().contains("5000 threads"), "{error}");
    scale(pointer(&x)?, 1)?;
    assert_eq!(stream.download(&y)?, [2]);
    Ok(())
}
