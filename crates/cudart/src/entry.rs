//! The functions that C++ calls. `crates/build/include/twinlane/host/entry_points.h` declares them.

use std::ffi::{CStr, c_char, c_void};
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicPtr, Ordering::Acquire};

use crate::allocation::{self, PointerAttributes};
use crate::copy::{self, Rows};
use crate::device::{self, DeviceProperties};
use crate::error::{self, Code, Out, Outcome, guard};
use crate::file::{self, FileTable, KernelEntry};
use crate::handles::Handle;
use crate::launch::{self, Attributes, Shape, SharedMemoryOf};
use crate::product::{self, Product};
use crate::random::{self, RandomFill};
use crate::stream::{self, HostFunction};
use crate::{event, graph};

/// What a function returns if it does not fail.
trait Success {
    fn code(self) -> Code;
}

impl Success for () {
    fn code(self) -> Code {
        Code::SUCCESS
    }
}

/// The answer to a query. Work that is not complete does not count as the last error.
impl Success for bool {
    fn code(self) -> Code {
        if self { Code::SUCCESS } else { Code::NOT_READY }
    }
}

impl Success for Code {
    fn code(self) -> Code {
        self
    }
}

macro_rules! entry_points {
    ($($name:ident($($argument:ident: $type:ty),* $(,)?) => $function:path;)+) => {
        $(
            #[unsafe(export_name = concat!("twinlane_cudart_", stringify!($name)))]
            unsafe extern "C" fn $name($($argument: $type),*) -> Code {
                #[allow(unused_unsafe)]
                // SAFETY: C++ keeps the rules of CUDA's function of this purpose.
                guard(|| unsafe { $function($($argument),*) }.map(Success::code))
            }
        )+

        /// The symbol and the address of every function.
        pub fn entry_points() -> Vec<(&'static str, usize)> {
            vec![
                ("twinlane_cudart_describe_error", (describe_error as *const ()).expose_provenance()),
                $((concat!("twinlane_cudart_", stringify!($name)), ($name as *const ()).expose_provenance())),+
            ]
        }
    };
}

entry_points! {
    register_v1(table: &'static FileTable) => register;
    fail(code: Code, message: *const c_char) => fail_with;
    last_error(clears: bool) => get_last_error;

    device_count(count: Out<'_, i32>) => device::count;
    get_device(ordinal: Out<'_, i32>) => device::get;
    set_device(ordinal: i32) => device::set;
    device_properties(properties: Out<'_, DeviceProperties>, ordinal: i32, file: &FileTable) => device::properties;
    device_limit(bytes: Out<'_, usize>, limit: i32) => device::limit;
    device_synchronize() => device::synchronize;
    device_reset() => device::reset;

    allocate(pointer: Out<'_, u64>, bytes: usize, kind: i32) => allocation::allocate;
    allocate_async(pointer: Out<'_, u64>, bytes: usize, stream: Handle) => allocation::allocate_async;
    free(address: u64, is_host: bool) => allocation::free;
    free_async(address: u64, stream: Handle) => allocation::free_async;
    memory_info(free: Out<'_, usize>, total: Out<'_, usize>) => allocation::info;
    pointer_attributes(attributes: Out<'_, PointerAttributes>, address: u64) => allocation::pointer_attributes;
    find_variable(address: Out<'_, u64>, bytes: Out<'_, usize>, on_host: usize) => file::find_variable;
    copy(dst: u64, dst_pitch: usize, src: u64, src_pitch: usize, rows: Rows, kind: i32, stream: Handle, is_async: bool)
        => copy::copy;
    fill(dst: u64, pitch: usize, value: i32, rows: Rows, stream: Handle) => copy::fill;
    multiply(product: &Product, stream: Handle) => product::multiply;
    fill_random(fill: &RandomFill, stream: Handle) => random::fill;

    stream_create(stream: Out<'_, Handle>, flags: u32, priority: i32) => stream::create;
    stream_destroy(stream: Handle) => stream::destroy;
    stream_options(stream: Handle, flags: Out<'_, u32>, priority: Out<'_, i32>) => stream::options;
    stream_synchronize(stream: Handle) => stream::synchronize;
    stream_query(stream: Handle) => stream::is_idle;
    stream_wait(stream: Handle, event: Handle) => event::wait;
    stream_call(stream: Handle, function: Option<HostFunction>, data: *mut c_void) => stream::call_host;

    event_create(event: Out<'_, Handle>, flags: u32) => event::create;
    event_destroy(event: Handle) => event::destroy;
    event_record(event: Handle, stream: Handle) => event::record;
    event_synchronize(event: Handle) => event::synchronize;
    event_query(event: Handle) => event::is_complete;
    event_elapsed(milliseconds: Out<'_, f32>, start: Handle, end: Handle) => event::elapsed;

    capture_status(stream: Handle, status: Out<'_, i32>) => graph::capture_status;
    capture_begin(stream: Handle) => graph::begin_capture;
    capture_end(stream: Handle, graph: Out<'_, Handle>) => graph::end_capture;
    graph_destroy(graph: Handle) => graph::destroy;
    graph_instantiate(executable: Out<'_, Handle>, graph: Handle) => graph::instantiate;
    executable_update(executable: Handle, graph: Handle) => graph::update;
    executable_launch(executable: Handle, stream: Handle) => graph::launch;
    executable_destroy(executable: Handle) => graph::destroy_executable;

    launch(slot: &AtomicPtr<KernelEntry>, shape: &Shape, arguments: *const *const c_void) => launch_from_stub;
    launch_by_address(stub: usize, shape: &Shape, arguments: *const *const c_void) => launch_stub_at;
    kernel_attributes(attributes: Out<'_, Attributes>, stub: usize) => launch::attributes;
    occupancy(blocks: Out<'_, i32>, stub: usize, threads: i32, shared_memory: usize) => launch::occupancy;
    suggest_block_size(
        blocks: Out<'_, i32>,
        threads: Out<'_, i32>,
        stub: usize,
        max_threads: i32,
        shared_memory_of: SharedMemoryOf,
        data: *mut c_void,
    ) => launch::suggest_block_size;
}

#[unsafe(export_name = "twinlane_cudart_describe_error")]
unsafe extern "C" fn describe_error(code: Code, summary: *const c_char) -> *const c_char {
    // SAFETY: the header passes a string literal.
    catch_unwind(|| error::describe(code, unsafe { CStr::from_ptr(summary) })).unwrap_or(summary)
}

fn register(table: &'static FileTable) -> Outcome {
    file::register(table);
    Ok(())
}

/// # Safety
///
/// `message` is a C string.
unsafe fn fail_with(code: Code, message: *const c_char) -> Outcome {
    // SAFETY: the caller's.
    code.fail(unsafe { CStr::from_ptr(message) }.to_string_lossy())
}

fn get_last_error(clears: bool) -> Outcome<Code> {
    Ok(error::last_error(clears))
}

/// # Safety
///
/// As for [`launch::launch`].
#[inline]
unsafe fn launch_from_stub(
    slot: &AtomicPtr<KernelEntry>,
    shape: &Shape,
    arguments: *const *const c_void,
) -> Outcome {
    // SAFETY: registration stores an entry that is never freed.
    let Some(entry) = (unsafe { slot.load(Acquire).as_ref() }) else {
        return Code::INVALID_DEVICE_FUNCTION
            .fail("a kernel was launched before its file's constructor had run");
    };
    // SAFETY: the caller's.
    unsafe { launch::launch(entry, shape, arguments) }
}

/// # Safety
///
/// As for [`launch::launch`].
unsafe fn launch_stub_at(stub: usize, shape: &Shape, arguments: *const *const c_void) -> Outcome {
    // SAFETY: the caller's.
    unsafe { launch::launch(KernelEntry::of_stub(stub)?, shape, arguments) }
}
