//! Pinned memory, and the guards through which the host reaches it.

use std::thread;
use std::time::Duration;

use twinlane::ErrorKind;

use super::MIB;
use crate::support::{Gate, Rig, assert_all, assert_error};

/// Requires `work` to return only once the gate is open.
fn assert_waits_for(mut gate: Gate, work: impl FnOnce() + Send) {
    thread::scope(|scope| {
        let worker = scope.spawn(work);
        thread::sleep(Duration::from_millis(30));
        let early = worker.is_finished();
        gate.open();
        assert!(!early, "the host did not wait");
    });
}

#[test]
fn pinned_copies_move_every_byte_at_any_offset_and_do_not_block() {
    const LEN: usize = 10_000_000;
    let rig = Rig::new();
    let [stream] = rig.streams();
    let data = crate::support::random::pattern(LEN);
    let [mut out, mut back] = [(); 2].map(|()| rig.gpu().pinned::<u8>(LEN).unwrap());
    let mut device = stream.zeros::<u8>(LEN).unwrap();
    out.copy_from_slice(&data).unwrap();
    let mut gate = rig.gate(&stream);
    stream.copy(&mut device.slice_mut(..LEN - 1).unwrap(), &out.slice(1..).unwrap()).unwrap();
    stream.copy(&mut back, &device).unwrap();
    let copied = stream.record().unwrap();
    gate.open();
    copied.synchronize().unwrap();
    assert!(*back.read().unwrap() == [&data[1..], &[0]].concat());
}

#[test]
fn a_freed_pinned_block_is_reused_zeroed_but_not_while_a_copy_reads_it() {
    let rig = Rig::new();
    let [stream] = rig.streams();
    let pinned = || rig.gpu().pinned::<u32>(MIB / 4).unwrap();
    let mut host = pinned();
    let mut device = stream.zeros::<u32>(MIB / 4).unwrap();
    let old = host.address().unwrap();
    host.write().unwrap().fill(7);
    drop(host);
    let mut host = pinned();
    assert_eq!(host.address().unwrap(), old);
    assert!(host.read().unwrap().iter().all(|&x| x == 0));

    host.write().unwrap().fill(1);
    let mut gate = rig.gate(&stream);
    stream.copy(&mut device, &host).unwrap();
    drop(host);
    assert_ne!(pinned().address().unwrap(), old);
    gate.open();
    assert_all(&stream, &device, 1);
}

#[test]
fn the_host_cannot_refill_a_buffer_before_its_upload_has_run() {
    let rig = Rig::new();
    let [stream] = rig.streams();
    let mut host = rig.gpu().pinned::<u32>(64).unwrap();
    let mut device = stream.zeros::<u32>(64).unwrap();
    let (graph, ()) = rig.gpu().capture(|stream| stream.copy(&mut device, &host)).unwrap();
    for value in 0..4 {
        let gate = rig.gate(&stream);
        if value < 2 { stream.copy(&mut device, &host) } else { stream.replay(&graph) }.unwrap();
        // Reading beside the upload is no conflict.
        assert_eq!(*host.read().unwrap(), [value; 64]);
        assert_waits_for(gate, || match value % 2 {
            0 => host.write().unwrap().fill(value + 1),
            _ => host.copy_from_slice(&[value + 1; 64]).unwrap(),
        });
        assert_all(&stream, &device, value);
    }
}

#[test]
fn the_host_reads_only_after_the_work_that_writes() {
    let rig = Rig::new();
    let [stream] = rig.streams();
    let mut host = rig.gpu().pinned::<u32>(64).unwrap();
    let (graph, ()) = rig.gpu().capture(|stream| rig.bump(stream, &mut host, 1)).unwrap();
    for value in 1..3 {
        let gate = rig.gate(&stream);
        if value == 1 { rig.bump(&stream, &mut host, 1) } else { stream.replay(&graph) }.unwrap();
        assert_waits_for(gate, || assert_eq!(*host.read().unwrap(), [value; 64]));
    }
}

#[test]
fn a_graph_cannot_be_replayed_under_a_guard_that_it_conflicts_with() {
    let rig = Rig::new();
    let [stream] = rig.streams();
    let mut host = rig.gpu().pinned::<u32>(64).unwrap();
    let mut device = stream.zeros::<u32>(64).unwrap();
    let (reads, ()) = rig.gpu().capture(|stream| stream.copy(&mut device, &host)).unwrap();
    let (writes, ()) = rig.gpu().capture(|stream| rig.bump(stream, &mut host, 1)).unwrap();
    // Later replays take a shorter path than the first.
    for round in 1..4 {
        stream.replay(&writes).and_then(|()| stream.replay(&reads)).unwrap();
        let guard = host.read().unwrap();
        stream.replay(&reads).unwrap();
        assert_error(stream.replay(&writes), ErrorKind::InUse, &["drop the guard"]);
        assert_eq!(*guard, [round; 64]);
        drop(guard);
        let _guard = host.write().unwrap();
        assert_error(stream.replay(&reads), ErrorKind::InUse, &[]);
        assert_error(stream.replay(&writes), ErrorKind::InUse, &[]);
    }
    assert_all(&stream, &device, 3);
}

#[test]
fn a_forgotten_guard_keeps_conflicting_work_out_and_spoils_no_later_owner() {
    let rig = Rig::new();
    let [stream] = rig.streams();
    let mut host = rig.gpu().pinned::<u32>(64).unwrap();
    let mut device = stream.zeros::<u32>(64).unwrap();
    std::mem::forget(host.read().unwrap());
    assert_error(stream.copy(&mut host, &device), ErrorKind::InUse, &[]);
    stream.copy(&mut device, &host).unwrap();
    std::mem::forget(host.write().unwrap());
    assert_error(stream.copy(&mut device, &host), ErrorKind::InUse, &[]);
    drop(host);

    let mut host = rig.gpu().pinned::<u32>(64).unwrap();
    host.write().unwrap().fill(4);
    stream.copy(&mut device, &host).unwrap();
    assert_all(&stream, &device, 4);
}

#[test]
fn pinned_memory_of_one_device_serves_another() {
    let Some(rig) = Rig::with_devices(2) else { skip!("needs two devices") };
    let [near] = rig.streams_on(0);
    let [far] = rig.streams_on(1);
    let mut host = rig.gpu().pinned::<u32>(64).unwrap();
    let mut device = far.zeros::<u32>(64).unwrap();
    rig.bump(&near, &mut host, 1).and_then(|()| rig.bump(&far, &mut host, 2)).unwrap();
    far.copy(&mut device, &host).and_then(|()| rig.bump(&near, &mut host, 4)).unwrap();
    assert_eq!(*host.read().unwrap(), [7; 64]);
    assert_all(&far, &device, 3);
}

#[test]
fn what_only_the_host_can_do_to_pinned_memory_is_refused_on_a_stream() {
    let rig = Rig::new();
    let [stream] = rig.streams();
    let [mut a, b] = [(); 2].map(|()| rig.gpu().pinned::<u32>(4).unwrap());
    for refused in [stream.copy(&mut a, &b), stream.fill(&mut a, 1), stream.write(&mut a, &[1; 4])] {
        assert_error(refused, ErrorKind::InvalidArgument, &["guard"]);
    }
    assert_error(stream.download(&a), ErrorKind::InvalidArgument, &["guard"]);
    assert_error(a.copy_from_slice(&[1; 5]), ErrorKind::InvalidArgument, &["5 elements into 4"]);
}

#[test]
fn a_guard_on_a_range_waits_only_for_work_on_that_range() {
    let rig = Rig::new();
    let [stream] = rig.streams();
    let mut host = rig.gpu().pinned::<u32>(8).unwrap();
    let source = stream.upload(&[7u32; 4]).unwrap();
    let gate = rig.gate(&stream);
    stream.copy(&mut host.slice_mut(4..).unwrap(), &source).unwrap();
    host.write_range(1..4).unwrap().fill(5);
    assert_eq!(*host.read_range(..4).unwrap(), [0, 5, 5, 5]);
    assert_waits_for(gate, || assert_eq!(*host.read_range(3..5).unwrap(), [5, 7]));
    assert!(host.read_range(8..).unwrap().is_empty());
    assert_error(host.read_range(..9), ErrorKind::InvalidArgument, &["0..9", "8 elements"]);
}

#[test]
fn a_guard_on_a_range_refuses_only_the_replays_that_conflict_with_that_range() {
    let rig = Rig::new();
    let [stream] = rig.streams();
    let mut host = rig.gpu().pinned::<u32>(8).unwrap();
    let mut device = stream.upload(&[7u32; 2]).unwrap();
    let (writer, ()) = rig.gpu().capture(|stream| stream.copy(&mut host.slice_mut(..2)?, &device)).unwrap();
    let (reader, ()) = rig.gpu().capture(|stream| stream.copy(&mut device, &host.slice(2..4)?)).unwrap();
    let refusals = || [&writer, &reader].map(|graph| stream.replay(graph).err().map(|error| error.kind()));
    const IN_USE: Option<ErrorKind> = Some(ErrorKind::InUse);
    // Three rounds, since a graph's later replays are tracked in another way.
    for _ in 0..3 {
        for (range, expected) in [(4..8, [None; 2]), (3..5, [None, IN_USE]), (1..3, [IN_USE; 2])] {
            let _guard = host.write_range(range).unwrap();
            assert_eq!(refusals(), expected);
        }
        let wide = host.read().unwrap();
        let narrow = host.read_range(2..).unwrap();
        assert_eq!(refusals(), [IN_USE, None]);
        drop(wide);
        assert_eq!(refusals(), [None; 2]);
        drop(narrow);
    }
}
