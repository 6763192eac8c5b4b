//! Owned parts of one allocation.

use std::sync::Barrier;
use std::thread;

use twinlane::{ErrorKind, GraphTree, Input};

use crate::support::{Rig, assert_all, assert_error};

#[test]
fn parts_of_several_types_keep_their_data_and_are_not_ordered_with_each_other() {
    let rig = Rig::new();
    let [held, free] = rig.streams();
    let mut bytes = free.upload(&[1u8; 1027]).unwrap();
    let tail = bytes.split_off(1024).unwrap();
    let mut back = bytes.split_off(512).unwrap().cast::<u32>().unwrap();
    let mut front = bytes.cast::<u32>().unwrap();
    assert_eq!(back.address().unwrap(), front.address().unwrap() + 512);
    rig.bump(&free, &mut front, 1).and_then(|()| free.synchronize()).unwrap();

    let mut gate = rig.gate(&held);
    rig.bump(&held, &mut front, 1).unwrap();
    rig.bump(&free, &mut back, 5).unwrap();
    assert_all(&free, &back, 0x0101_0106);
    gate.open();
    assert_all(&free, &front, 0x0101_0103);
    assert_eq!(free.download(&tail).unwrap(), [1; 3]);
}

#[test]
fn the_memory_is_freed_with_the_last_part_on_whichever_thread_that_is() {
    let rig = Rig::new();
    let [stream] = rig.streams();
    let allocated = || rig.gpu().memory_stats().allocated_bytes;
    let before = allocated();
    for _ in 0..100 {
        let mut whole = stream.alloc::<u32>(1024).unwrap();
        let parts = [768, 512, 256].map(|at| whole.split_off(at).unwrap());
        drop(whole);
        assert_eq!(allocated(), before + 4096);
        let barrier = &Barrier::new(parts.len());
        thread::scope(|scope| {
            for part in parts {
                scope.spawn(move || {
                    barrier.wait();
                    drop(part);
                });
            }
        });
        assert_eq!(allocated(), before);
    }
}

#[test]
fn a_tree_keeps_the_recording_of_a_part_whose_neighbour_is_dropped() {
    let rig = Rig::new();
    let [stream] = rig.streams();
    let mut kept = stream.zeros::<u32>(8).unwrap();
    drop(kept.split_off(4).unwrap());
    let mut other = stream.zeros::<u32>(4).unwrap();
    let tree = GraphTree::new(rig.gpu()).unwrap();
    let bump = tree.wrap(|stream, (), inputs| rig.bump(stream, &mut inputs.get_mut::<u32>(0)?, 1));
    for _ in 0..4 {
        for buffer in [&mut kept, &mut other] {
            for _ in 0..3 {
                bump.call(&stream, &(), [Input::fixed(&mut *buffer)]).unwrap();
            }
        }
    }
    assert_eq!(tree.stats().recordings, 2);
    assert_all(&stream, &kept, 12);
}

#[test]
fn a_split_that_is_refused_leaves_the_buffer_whole() {
    let rig = Rig::new();
    let [stream] = rig.streams();
    let mut x = stream.zeros::<u32>(4).unwrap();
    assert_error(x.split_off(5), ErrorKind::InvalidArgument, &["4 elements"]);
    assert!(x.split_off(4).unwrap().is_empty());
    assert_eq!(x.len(), 4);
    assert!(stream.alloc::<u32>(0).unwrap().split_off(0).unwrap().is_empty());

    let (_graph, mut output) = rig.gpu().capture(|stream| stream.zeros::<u32>(4)).unwrap();
    assert_error(output.split_off(2), ErrorKind::InvalidArgument, &["capture", "split_at_mut"]);
    assert_eq!(output.len(), 4);
}
