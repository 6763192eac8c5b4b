use std::panic::Location;

use super::*;
use crate::memory::GraphPoolState;
use crate::{Buffer, Device, Simulator, SimulatorOptions};

fn simulator() -> Simulator {
    Simulator::new(&SimulatorOptions::new()).unwrap()
}

fn offset_in(device: &Device, address: Address, expected: &Arc<Resource>) -> Option<u64> {
    let found = device.0.addresses.find(address)?;
    assert!(Arc::ptr_eq(&found.resource, expected), "another resource was found");
    Some(found.offset)
}

fn is_empty(device: &Device) -> bool {
    let mut state = device.0.addresses.state.lock();
    state.entries.len() == state.unused_ids.len() && state.sorted().next_start_after(0).is_none()
}

#[test]
fn a_buffer_is_found_on_its_own_device_once_any_address_in_it_has_been_asked_for() {
    let simulator = simulator();
    let device = simulator.device(0).unwrap();
    let buffer = device.default_stream().alloc::<u8>(1000).unwrap();
    let start = buffer.memory.address();
    assert!(is_empty(&device));

    assert_eq!(buffer.slice(10..20).unwrap().address().unwrap(), start + 10);
    let found =
        [start - 1, start, start + 999, start + 1000].map(|at| offset_in(&device, at, &buffer.memory));
    assert_eq!(found, [None, Some(0), Some(999), None]);
    assert!(simulator.device(1).unwrap().0.addresses.find(start).is_none());
    drop(buffer);
    assert!(is_empty(&device));
}

#[test]
fn a_block_that_is_looked_up_by_an_address_just_asked_for_stays_out_of_the_tree() {
    let device = simulator().device(0).unwrap();
    let buffer = device.default_stream().alloc::<u8>(1000).unwrap();
    for start in [0, 10] {
        let found = device.0.addresses.find(buffer.slice(start..).unwrap().address().unwrap()).unwrap();
        assert_eq!((found.offset, found.bytes_to_end), (start as u64, 1000 - start));
    }
    assert!(device.0.addresses.state.lock().tree.next_start_after(0).is_none());
    drop(buffer);
    assert!(is_empty(&device));
}

#[test]
fn a_search_for_pinned_memory_finds_no_other_and_leaves_device_blocks_out_of_the_tree() {
    let device = simulator().device(0).unwrap();
    let addresses = &device.0.addresses;
    let pinned = device.pinned::<u8>(100).unwrap();
    assert_eq!(addresses.find_pinned(pinned.view().address().unwrap() + 7).unwrap().bytes_to_end, 93);
    let buffer = device.default_stream().alloc::<u8>(1000).unwrap();
    let start = buffer.address().unwrap();
    assert!(addresses.find_pinned(start).is_none());
    assert_eq!(addresses.state.lock().unsorted.len(), 1);
    addresses.state.lock().sorted();
    assert!(addresses.find_pinned(start).is_none());
}

#[test]
fn each_of_more_buffers_than_there_are_hints_is_found_while_others_come_and_go() {
    let device = simulator().device(0).unwrap();
    let exposed = || {
        let buffer = device.default_stream().alloc::<u8>(512).unwrap();
        (buffer.address().unwrap(), buffer)
    };
    let count = 3 << HINT_BITS;
    let mut buffers: Vec<_> = (0..count).map(|_| exposed()).collect();
    for round in 2..5 {
        for (address, buffer) in &buffers {
            assert_eq!(offset_in(&device, *address, &buffer.memory), Some(0));
        }
        for index in (0..count).step_by(round) {
            let (old_address, _) = std::mem::replace(&mut buffers[index], exposed());
            assert!(index % 5 != 0 || device.0.addresses.find(old_address).is_none());
        }
        assert!(device.0.addresses.state.lock().unsorted.len() <= count + 1);
    }
    drop(buffers);
    assert!(is_empty(&device));
}

#[test]
fn a_recycled_block_is_found_as_its_new_buffer() {
    let device = simulator().device(0).unwrap();
    let alloc = || device.default_stream().alloc::<u8>(512).unwrap();
    let address = alloc().address().unwrap();
    let second = alloc();
    assert!(device.0.addresses.find(address).is_none());
    assert_eq!(second.address().unwrap(), address);
    assert_eq!(offset_in(&device, address, &second.memory), Some(0));
}

#[test]
fn a_pool_range_is_found_as_the_buffer_that_has_it_now() {
    let device = simulator().device(0).unwrap();
    let pool = GraphPoolState::new(&device, crate::memory::PoolUse::OneGraph);
    let alloc = || Buffer::<u8>::new(pool.pool_buffer(100, Location::caller()), 0, 100);
    let address = alloc().address().unwrap();
    assert!(is_empty(&device));
    let second = alloc();
    assert_eq!(second.address().unwrap(), address);
    assert_eq!(offset_in(&device, address + 99, &second.memory), Some(99));
    assert!(device.0.addresses.find(address + 100).is_none());
}

#[test]
fn an_import_is_still_found_after_one_that_overlapped_it_is_dropped() {
    let device = simulator().device(0).unwrap();
    let import = |range: Range<u64>| {
        let (import, _) = device.0.imports.insert(range.clone(), Box::new(()));
        let resource = Resource::imported(&device, range.start, import);
        let buffer = Buffer::<u8>::new(resource, 0, (range.end - range.start) as usize);
        assert_eq!(buffer.address().unwrap(), range.start);
        buffer
    };
    let inner = import(1100..1200);
    let outer = import(1000..2000);
    assert_eq!(offset_in(&device, 1500, &outer.memory), Some(500));
    drop(outer);
    assert_eq!(offset_in(&device, 1150, &inner.memory), Some(50));
    assert!(device.0.addresses.find(1500).is_none());
}

#[test]
fn each_variable_of_a_module_is_entered_once() {
    let device = simulator().device(0).unwrap();
    let module = Resource::object(&device, None);
    for address in [1000, 2000, 1000] {
        assert_eq!(Buffer::<u8>::new(module.clone(), address, 8).address().unwrap(), address);
    }
    assert_eq!([1007, 1008, 2000].map(|at| offset_in(&device, at, &module)), [Some(1007), None, Some(2000)]);
    assert_eq!(device.0.addresses.state.lock().entries.iter().flat_map(|entry| &entry.keys).count(), 2);
    drop(module);
    assert!(is_empty(&device));
}
