//! Graphs that are built without a capture, and patches of their kernels.

use twinlane_backend::*;

use super::device_tests;
use super::rig::{KERNELS, Rig, launch_of, skip, values};

device_tests! {
    fn a_patch_changes_arguments_and_block_of_later_launches_only(rig) {
        let add = rig.kernel("add");
        let scale = rig.kernel("scale");
        let x = rig.upload(&[1; 4]);
        let y = rig.upload(&[1; 4]);
        let (graph, nodes) = rig.build(&[(add, x, 1, &[]), (add, y, 2, &[]), (scale, x, 10, &[0, 1])]);
        let exec = rig.gpu.instantiate(graph, false).unwrap();
        rig.pause(rig.stream, 200);
        rig.gpu.launch_graph(exec, rig.stream).unwrap();
        for by in [2, 3] {
            let values = values(&y, &by);
            let launch = Launch { block: [by as u32, 1, 1], ..launch_of(scale, &values) };
            assert!(rig.gpu.patch_kernel(exec, nodes[2], &launch).unwrap());
            rig.gpu.launch_graph(exec, rig.stream).unwrap();
        }
        assert_eq!([x, y].map(|data| rig.download::<[i32; 4]>(data)), [[22; 4], [36, 36, 21, 7]]);
        // The template still scales `x`.
        rig.replay(graph, 1);
        assert_eq!(rig.download::<i32>(x), 230);
    }

    fn a_graph_is_built_and_patched_while_this_thread_captures_and_another_device_is_current(rig) {
        let Some(other) = Rig::second() else { return };
        let add = rig.kernel("add");
        let data = rig.upload(&[0; 4]);
        other.gpu.make_current().unwrap();
        let captured = rig.capture(|stream| {
            let (graph, nodes) = rig.build(&[(add, data, 1, &[])]);
            let exec = rig.gpu.instantiate(graph, false).unwrap();
            assert!(rig.gpu.patch_kernel(exec, nodes[0], &launch_of(add, &values(&data, &5))).unwrap());
            rig.gpu.launch_graph(exec, rig.stream).unwrap();
            rig.launch(stream, add, data, 100);
        });
        assert_eq!(crate::current(), other.gpu.context());
        rig.replay(captured.unwrap(), 1);
        assert_eq!(rig.download::<i32>(data), 105);
    }

    fn the_first_patch_on_a_new_thread_or_after_a_foreign_switch_takes_effect(rig) {
        let Some(other) = Rig::second() else { return };
        let add = rig.kernel("add");
        let data = rig.upload(&[0; 4]);
        let (graph, nodes) = rig.build(&[(add, data, 1, &[])]);
        let exec = rig.gpu.instantiate(graph, false).unwrap();
        let patch = |switch: bool, value: i32| {
            if switch {
                other.gpu.make_current().unwrap();
            }
            assert!(rig.gpu.patch_kernel(exec, nodes[0], &launch_of(add, &values(&data, &value))).unwrap());
        };
        for (switch, value) in [(false, 10), (true, 100)] {
            std::thread::scope(|scope| _ = scope.spawn(|| patch(switch, value)));
            rig.gpu.launch_graph(exec, rig.stream).unwrap();
        }
        assert_eq!(rig.download::<i32>(data), 110);
    }

    fn a_built_graph_is_patched_after_its_memory_and_destroyed_after_its_module(rig) {
        let module = rig.gpu.load_module(&rig.compile(KERNELS).image).unwrap();
        let (add, _) = rig.gpu.function(module, "add").unwrap();
        let old = rig.upload(&[0; 4]);
        let new = rig.upload(&[0; 4]);
        let (graph, nodes) = rig.build(&[(add, old, 1, &[])]);
        let exec = rig.gpu.instantiate(graph, false).unwrap();
        rig.gpu.free(old).unwrap();
        assert!(rig.gpu.patch_kernel(exec, nodes[0], &launch_of(add, &values(&new, &7))).unwrap());
        rig.gpu.launch_graph(exec, rig.stream).unwrap();
        assert_eq!(rig.download::<i32>(new), 7);
        rig.gpu.free(new).unwrap();
        rig.gpu.unload_module(module).unwrap();
        rig.gpu.destroy_exec(exec).unwrap();
        rig.gpu.destroy_graph(graph).unwrap();
    }

    fn a_captured_kernel_is_patched_after_an_update(rig) {
        let add = rig.kernel("add");
        let data = rig.upload(&[0; 4]);
        let mut node = RawNode(0);
        let [second, first] = [2, 1].map(|value| rig.capture(|stream| {
            rig.launch(stream, add, data, 100 * value);
            rig.launch(stream, add, data, value);
            node = rig.tail(stream)[0];
        }).unwrap());
        let exec = rig.gpu.instantiate(first, true).unwrap();
        assert!(rig.gpu.update_exec(exec, second).unwrap());
        rig.gpu.destroy_graph(second).unwrap();
        assert!(rig.gpu.patch_kernel(exec, node, &launch_of(add, &values(&data, &3))).unwrap());
        rig.gpu.launch_graph(exec, rig.stream).unwrap();
        assert_eq!(rig.download::<i32>(data), 203);
    }

    fn overlapped_kernels_keep_their_order_before_and_after_a_patch(rig) {
        let ptx = rig.compile(r#"extern "C" __global__ void step(int* p, int v) { p[threadIdx.x] = 10 * p[threadIdx.x] + v; }"#).ptx;
        let Some(module) = ptx.and_then(|ptx| rig.gpu.load_overlapped(&ptx).unwrap()) else {
            return skip("the device has no overlapped launches").unwrap_or(());
        };
        let (step, _) = rig.gpu.function(module, "step").unwrap();
        let data = rig.upload(&[0; 4]);
        let digits = [1, 2, 3, 4];
        let arguments = digits.each_ref().map(|digit| values(&data, digit));
        let node = |index: usize, parents| {
            KernelNode { launch: Launch { overlap: index > 0, ..launch_of(step, &arguments[index]) }, parents }
        };
        let nodes = [node(0, &[]), node(1, &[0]), node(2, &[1]), node(3, &[1, 2])];
        let mut handles = Vec::new();
        let exec = rig.replay(rig.gpu.build_kernel_graph(&nodes, &mut handles).unwrap().unwrap(), 1);
        assert!(rig.gpu.patch_kernel(exec, handles[1], &launch_of(step, &values(&data, &9))).unwrap());
        rig.gpu.launch_graph(exec, rig.stream).unwrap();
        assert_eq!(rig.download::<i32>(data), 1234_1934);
    }
}
