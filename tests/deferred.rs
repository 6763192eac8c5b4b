//! Deferred submission. `TWINLANE_DEFER=1` runs the rest of the suite under it too.

mod cache;
mod failures;
mod flushes;
mod handover;
mod loops;
mod low_latency;
mod replays;
mod transfers;

use twinlane::internals::{self, Phase};
use twinlane::{BackendKind, Buffer, DeferralStats, Device, ErrorKind, Grid, Priority, Result, Stream};

use crate::support::{Rig, assert_all, assert_error, backend, child, heap};

const N: usize = 64;

/// A stream that defers the shared kernels and all transfers. Its device has no timer, so that a test decides where
/// segments end, and a missing flush shows.
fn deferring(rig: &Rig) -> Stream {
    internals::stop_flush_timer(rig.gpu());
    deferring_with_timer(rig)
}

fn deferring_with_timer(rig: &Rig) -> Stream {
    let [stream] = rig.streams();
    stream.set_deferred(true).unwrap();
    let [mut x, y] = [(); 2].map(|()| stream.zeros::<u32>(N).unwrap());
    rig.offset(&stream, &mut x, &y, 0).unwrap();
    rig.add(&stream, &mut x, &y, &y).unwrap();
    mix(rig, &stream, &mut x, &y, 0).unwrap();
    // Transfers that cut segments short get their kernels after the next wait. The timer may end a segment first.
    loop {
        let at_once = rig.gpu().deferral_stats().issued_at_once;
        rig.bump(&stream, &mut x, 0).unwrap();
        stream.fill(&mut x, 0).unwrap();
        stream.synchronize().unwrap();
        if rig.gpu().deferral_stats().issued_at_once == at_once {
            return stream;
        }
        assert!(at_once < 1000, "a fill is never deferred");
    }
}

/// `out = mixed(out, input in reverse, salt)`
fn mix(
    rig: &Rig,
    stream: &Stream,
    out: &mut impl twinlane::AsViewMut<u32>,
    input: &impl twinlane::AsView<u32>,
    salt: u32,
) -> Result<()> {
    let len = out.view().len();
    let kernel = rig.kernel(stream.device(), "mix");
    let args = (out.view_mut(), input.view().slice(..len)?, salt, 0u32, len as u32);
    // SAFETY: the kernel stays below `len`.
    unsafe { stream.launch(&kernel, Grid::cover(len), args) }
}

/// Whether the device builds a graph only while it is idle.
fn builds_when_idle(rig: &Rig) -> bool {
    internals::backend(rig.gpu()).capabilities().loads_wait_for_device
}

fn zeros(stream: &Stream) -> Buffer<u32> {
    let buffer = stream.zeros(N).unwrap();
    stream.synchronize().unwrap();
    buffer
}

/// Ends a segment, and lets the next flush build its graph however slow the device is. After a `synchronize` the
/// runtime would also load overlapped kernels, and build the graph again.
fn poll_until_idle(stream: &Stream) -> Result<()> {
    while !stream.is_idle()? {
        std::thread::yield_now();
    }
    Ok(())
}

/// What the counts of a device's statistics grow by during `work`.
fn stats_of(device: &Device, work: impl FnOnce()) -> DeferralStats {
    let before = device.deferral_stats();
    work();
    let mut stats = device.deferral_stats();
    stats.replayed -= before.replayed;
    stats.patched -= before.patched;
    stats.issued_at_once -= before.issued_at_once;
    stats.issued_alone -= before.issued_alone;
    stats.issued_as_new -= before.issued_as_new;
    stats.issued_in_back_off -= before.issued_in_back_off;
    stats.issued_while_busy -= before.issued_while_busy;
    stats.issued_without_graph -= before.issued_without_graph;
    stats.graph_launches -= before.graph_launches;
    stats.graphs_built -= before.graphs_built;
    stats.graphs_evicted -= before.graphs_evicted;
    stats.timer_flushes -= before.timer_flushes;
    stats
}

#[test]
fn a_deferred_launch_is_checked_at_once_and_reaches_the_driver_at_a_flush() {
    let rig = Rig::new();
    let stream = deferring(&rig);
    let mut x = zeros(&stream);
    let bump = rig.kernel(rig.gpu(), "bump");
    let calls = rig.calls.during(|| {
        rig.bump(&stream, &mut x, 3).unwrap();
        // SAFETY: the launch is refused.
        let refused = unsafe { stream.launch(&bump, Grid::cover(N), (&x, 1u32, N as u32)) };
        assert_error(refused, ErrorKind::Signature, &["pass `&mut`"]);
    });
    assert_eq!(calls, [].into());
    assert_eq!(rig.calls.during(|| stream.flush().unwrap()), [("launch", 1)].into());
    assert_all(&stream, &x, 3);
}

#[test]
fn a_warm_deferred_launch_makes_no_event_call_and_no_heap_allocation() {
    let rig = Rig::new();
    let stream = deferring(&rig);
    let bump = rig.kernel(rig.gpu(), "bump");
    let mut x = zeros(&stream);
    let mut round = 0;
    let mut launches = || {
        round += 1;
        for by in round..round + 100u32 {
            // SAFETY: the kernel stays below `N`.
            unsafe { stream.launch(&bump, Grid::cover(N), (&mut x, by, N as u32)) }.unwrap();
        }
        stream.flush().unwrap();
    };
    for _ in 0..4 {
        launches();
        stream.synchronize().unwrap();
    }
    rig.settle();
    let calls = rig.calls.during(&mut launches);
    assert_eq!(calls.into_keys().collect::<Vec<_>>(), ["launch_graph", "patch_kernel"]);
    if backend() != BackendKind::Cuda {
        // The simulator stands for a driver, whose own allocations are not counted. HIP's backend lists launches.
        rig.calls.tap(|_, phase| {
            heap::pause(phase == Phase::Before);
            Ok(())
        });
    }
    assert_eq!(heap::allocations_in(launches), 0);
    assert_all(&stream, &x, 6 * 4950 + 100 * (1..=6).sum::<u32>());
}

#[test]
fn deferred_writes_to_parts_of_a_new_buffer_take_no_more_bookkeeping_and_still_order_other_streams() {
    let rig = Rig::new();
    let stream = deferring(&rig);
    let [other] = rig.streams();
    let allocations = [0, 0, 0, N / 2].map(|start| {
        let mut x = stream.zeros::<u32>(N).unwrap();
        let allocations =
            heap::allocations_in(|| stream.fill(&mut x.slice_mut(start..).unwrap(), 7).unwrap());
        assert_eq!(other.download(&x).unwrap(), [vec![0; start], vec![7; N - start]].concat());
        stream.synchronize().unwrap();
        allocations
    });
    assert_eq!(allocations[2..], [0, 0]);
}

#[test]
fn only_our_own_streams_defer_and_a_new_lease_starts_from_the_default() {
    let rig = Rig::new();
    let gpu = rig.gpu();
    let default = gpu.default_stream().is_deferred();
    let dedicated = gpu.dedicated_stream(Priority::Normal).unwrap();
    let handle = format!("{dedicated:?}");
    dedicated.set_deferred(!default).unwrap();
    assert_eq!(dedicated.clone().is_deferred(), !default);
    drop(dedicated);
    let again = gpu.dedicated_stream(Priority::Normal).unwrap();
    assert_eq!(format!("{again:?}"), handle);
    assert_eq!(again.is_deferred(), default);

    // SAFETY: the null stream always lives.
    let null = unsafe { gpu.foreign_stream(std::ptr::null_mut()) }.unwrap();
    assert!(!null.is_deferred());
    assert_error(null.set_deferred(true), ErrorKind::InvalidArgument, &["another library's stream"]);
    let capture = gpu.capture(|stream| {
        assert!(!stream.is_deferred());
        assert_error(stream.set_deferred(true), ErrorKind::Capture, &["deferral"]);
        stream.flush()?;
        stream.zeros::<u32>(N)
    });
    capture.unwrap();
}

#[test]
fn the_variable_asks_every_stream_to_defer_and_a_wrong_value_is_named() {
    if let Some(expected) = child::role() {
        let Ok(expected) = expected.parse::<bool>() else {
            return assert_error(
                Device::open_default(),
                ErrorKind::InvalidArgument,
                &["TWINLANE_DEFER is `yes`"],
            );
        };
        let gpu = Device::open_default().unwrap();
        let pooled = gpu.stream(Priority::High).unwrap();
        let dedicated = gpu.dedicated_stream(Priority::Normal).unwrap();
        return assert_eq!(
            [gpu.default_stream(), pooled, dedicated].map(|it| it.is_deferred()),
            [expected; 3]
        );
    }
    let _turn = crate::support::take_turn();
    for (value, expected) in [("1", "true"), ("0", "false"), ("", "false"), ("yes", "an error")] {
        child::pass(child::command(expected).env("TWINLANE_DEFER", value), crate::support::stretched(60_000));
    }
}
