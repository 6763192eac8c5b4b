//! Graphs that are built without a capture, and patches of their kernels.

use twinlane_backend::KernelNode;

use super::overlap::{Forms, with_step};
use super::*;

/// A template and an executable of two steps, each given as `[to, from]`.
struct Built {
    template: RawGraph,
    exec: RawExec,
    nodes: Vec<RawNode>,
}

fn build(forms: &Forms, steps: [[Address; 2]; 2], parents: &[u32]) -> Result<Built> {
    let mut nodes = Vec::new();
    let template = with_step(forms.waiting, steps[0], false, |first| {
        with_step(forms.waiting, steps[1], true, |second| {
            let first = KernelNode { launch: first, parents: &[] };
            let second = KernelNode { launch: second, parents };
            unsafe { forms.rig.build_kernel_graph(&[first, second], &mut nodes) }
        })
    });
    let template = template?.unwrap();
    let exec = unsafe { forms.rig.instantiate(template, false) }?;
    Ok(Built { template, exec, nodes })
}

fn patch(forms: &Forms, built: &Built, node: usize, step: [Address; 2]) -> Result<bool> {
    with_step(forms.waiting, step, false, |launch| unsafe {
        forms.rig.patch_kernel(built.exec, built.nodes[node], &launch)
    })
}

#[test]
fn a_patch_changes_later_launches_only() {
    let forms = Forms::new(0);
    let Rig { a, x, y, z, .. } = forms.rig;
    let built = build(&forms, [[x, z], [y, x]], &[0]).unwrap();
    let gate = forms.rig.gate(a);
    forms.rig.play(built.exec, a);
    assert!(patch(&forms, &built, 0, [z, y]).unwrap());
    assert!(patch(&forms, &built, 1, [y, z]).unwrap());
    drop(gate);
    assert_eq!(forms.outcome(built.exec), (4, 0));
    // The template still computes `y = z + 2`.
    assert_eq!(forms.outcome(unsafe { forms.rig.instantiate(built.template, false) }.unwrap()), (5, 0));
}

#[test]
fn a_patch_that_needs_an_edge_is_a_race_without_it() {
    for (parents, expected) in [(&[0][..], (2, 0)), (&[], (1, 1))] {
        let forms = Forms::new(0);
        let Rig { x, y, z, .. } = forms.rig;
        let built = build(&forms, [[x, z], [y, z]], parents).unwrap();
        patch(&forms, &built, 1, [y, x]).unwrap();
        assert_eq!(forms.outcome(built.exec), expected);
    }
}

#[test]
fn a_graph_outlives_its_memory_and_module_but_cannot_run_without_them() {
    for unloads in [false, true] {
        let forms = Forms::new(0);
        let rig = &forms.rig;
        let built = build(&forms, [[rig.x, rig.z], [rig.y, rig.x]], &[0]).unwrap();
        rig.sync(rig.a).unwrap();
        unsafe { rig.free(rig.z) }.unwrap();
        patch(&forms, &built, 0, [rig.x, rig.y]).unwrap();
        assert_eq!(forms.outcome(built.exec), (2, 0));
        unsafe { if unloads { rig.unload_module(forms.modules[1]) } else { rig.free(rig.x) } }.unwrap();
        assert_eq!(kind(unsafe { rig.launch_graph(built.exec, rig.a) }), ErrorKind::DeviceLost);
        unsafe { rig.destroy_exec(built.exec).and(rig.destroy_graph(built.template)) }.unwrap();
    }
}

#[test]
fn bad_parents_another_function_and_a_destroyed_template_are_refused() {
    let forms = Forms::new(0);
    let steps = [[forms.rig.x, forms.rig.z], [forms.rig.y, forms.rig.x]];
    for parents in [&[1][..], &[0, 0]] {
        assert_eq!(kind(build(&forms, steps, parents).map(drop)), ErrorKind::InvalidArgument);
    }
    let built = build(&forms, steps, &[0]).unwrap();
    let other = with_step(forms.plain, steps[0], false, |launch| unsafe {
        forms.rig.patch_kernel(built.exec, built.nodes[0], &launch)
    });
    assert_eq!(kind(other), ErrorKind::InvalidArgument);
    unsafe { forms.rig.destroy_graph(built.template) }.unwrap();
    assert_eq!(kind(patch(&forms, &built, 0, steps[0])), ErrorKind::InvalidArgument);
}
