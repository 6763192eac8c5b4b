//! Small uploads, pinned and unified memory, and raw addresses.

use cudarc::driver::{CudaContext, DevicePtr, DevicePtrMut, PushKernelArg};

use crate::{CONFIG, LEN, Result, add, function, is_child, skip, stream, twinlane_device};

#[test]
fn equal_small_uploads_are_independent_slices() -> Result {
    let stream = stream();
    let kernel = function(&stream, "add");
    let [read, by_kernel, mut by_copy, by_address] = [(); 4].map(|()| stream.clone_htod(&[1; LEN]).unwrap());
    let sum = stream.alloc_zeros::<i32>(LEN)?;
    for slice in [&read, &by_kernel, &by_copy, &by_address] {
        add(&stream, &kernel, &sum, slice, 0)?;
    }
    add(&stream, &kernel, &by_kernel, &by_kernel, 10)?;
    stream.memcpy_htod(&[7, 8], &mut by_copy.slice_mut(2..))?;
    let (address, _guard) = by_address.device_ptr(&stream);
    // SAFETY: each slice has an element for each thread.
    unsafe { stream.launch_builder(&kernel).arg(&address).arg(&read).arg(&20).launch(CONFIG) }?;

    for (slice, expected) in
        [(&read, [1; LEN]), (&by_kernel, [11; LEN]), (&by_copy, [1, 1, 7, 8]), (&by_address, [21; LEN])]
    {
        add(&stream, &kernel, &sum, slice, 0)?;
        assert_eq!(stream.clone_dtoh(&sum)?, expected);
        assert_eq!(stream.clone_dtoh(slice)?, expected);
    }
    Ok(())
}

#[test]
fn views_of_more_small_uploads_than_the_cache_holds_give_their_own_values_on_two_threads() -> Result {
    const COUNT: usize = 700;
    let stream = stream();
    let kernel = function(&stream, "add");
    let run = |sign: i32| -> Vec<i32> {
        let mut sums = stream.alloc_zeros::<i32>(COUNT * LEN).unwrap();
        for (index, mut sum) in sums.as_view_mut().chunks_exact_mut(LEN).enumerate() {
            let value = sign * index as i32;
            let x = stream.clone_htod(&[0, value, value, value, value]).unwrap();
            // SAFETY: each view has an element for each thread.
            unsafe { stream.launch_builder(&kernel).arg(&mut sum).arg(&x.slice(1..)).arg(&0).launch(CONFIG) }
                .unwrap();
        }
        stream.clone_dtoh(&sums).unwrap()
    };
    let found = std::thread::scope(|scope| {
        [1, -1].map(|sign| scope.spawn(move || run(sign))).map(|thread| thread.join().unwrap())
    });
    for (found, sign) in found.iter().zip([1, -1]) {
        assert!(found.iter().enumerate().all(|(index, &value)| value == sign * (index / LEN) as i32));
    }
    Ok(())
}

#[test]
fn the_host_waits_for_copies_of_pinned_and_unified_memory() -> Result {
    let stream = stream();
    let kernel = function(&stream, "add");
    // SAFETY: each element is written first.
    let mut pinned = unsafe { stream.context().alloc_pinned::<i32>(LEN) }?;
    // SAFETY: as above.
    let mut unified = unsafe { stream.context().alloc_unified::<i32>(LEN, true) }?;
    for round in 0..20 {
        pinned.as_mut_slice()?.fill(round);
        let x = stream.clone_htod(&pinned)?;
        pinned.as_mut_slice()?.fill(-1);
        stream.memset_zeros(&mut unified)?;
        // SAFETY: each slice has an element for each thread.
        unsafe { stream.launch_builder(&kernel).arg(&mut unified).arg(&x).arg(&1).launch(CONFIG) }?;
        stream.memcpy_htod(&[-2], &mut unified)?;
        stream.memcpy_dtoh(&unified, &mut pinned)?;
        let expected = [-2, round + 1, round + 1, round + 1];
        assert_eq!(pinned.as_slice()?, expected);
        assert_eq!(unified.as_slice()?, expected);
        assert_eq!(stream.clone_dtoh(&unified)?, expected);
    }
    Ok(())
}

#[test]
fn only_the_owner_s_leak_keeps_memory_allocated() -> Result {
    if !is_child(|child| child) {
        return Ok(());
    }
    let stream = stream();
    let allocated = || twinlane_device().memory_stats().allocated_bytes;
    let address = stream.clone_htod(&[5i32; 1000])?.leak();
    // SAFETY: the memory holds these elements.
    let mut part = unsafe { stream.upgrade_device_ptr::<i32>(address + 4, 999) };
    stream.memset_zeros(&mut part)?;
    assert_eq!(part.device_ptr_mut(&stream).0, address + 4);
    part.leak();
    // SAFETY: as above.
    let whole = unsafe { stream.upgrade_device_ptr::<i32>(address, 1000) };
    assert_eq!(stream.clone_dtoh(&whole.slice(..2))?, [5, 0]);
    assert!(allocated() >= 4000);
    drop(whole);
    assert_eq!(allocated(), 0);

    // SAFETY: the slice is never used.
    drop(unsafe { stream.upgrade_device_ptr::<i32>(address, 1000) });
    assert!(stream.synchronize().unwrap_err().to_string().contains("is in no slice"));
    Ok(())
}

#[test]
fn slices_are_copied_between_devices() -> Result {
    if CudaContext::device_count()? < 2 {
        skip("it needs two devices");
        return Ok(());
    }
    let first = stream();
    let second = CudaContext::new(1)?.default_stream();
    for len in [LEN, 1000] {
        let x = first.clone_htod(&vec![3i32; len])?;
        assert_eq!(second.clone_dtoh(&second.clone_dtod(&x)?)?, vec![3; len]);
        assert_eq!(second.clone_dtoh(&x)?, vec![3; len]);
    }
    Ok(())
}
