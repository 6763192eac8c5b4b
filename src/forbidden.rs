//! Programs that the types forbid, as compile-fail tests. Each differs in one line from a program that
//! compiles, so that it cannot pass by failing for another reason.

macro_rules! forbidden {
    ($($name:ident: $code:literal, $setup:literal, $good:literal, $bad:literal;)+) => {$(
        #[doc = concat!(
            "```no_run\n", forbidden!(@program $setup, $good), "```\n",
            "```compile_fail,", $code, "\n", forbidden!(@program $setup, $bad), "```\n",
        )]
        mod $name {}
    )+};
    (@program $setup:literal, $line:literal) => {
        concat!(
            "use twinlane::*;\n",
            "fn check(gpu: Device, stream: Stream, kernel: Kernel, mut graph: Graph, mut x: Buffer<u32>) -> Result<()> {\n",
            $setup, "\n", $line, "\nOk(()) }\nfn main() {}\n",
        )
    };
}

forbidden! {
    a_launch_is_unsafe: "E0133", "",
        "unsafe { stream.launch(&kernel, Grid::cover(1), (&x,)) }?;",
        "stream.launch(&kernel, Grid::cover(1), (&x,))?;";
    a_launch_cannot_both_read_and_write_one_handle: "E0502", "",
        "unsafe { stream.launch(&kernel, Grid::cover(1), (&x, &x)) }?;",
        "unsafe { stream.launch(&kernel, Grid::cover(1), (&mut x, &x)) }?;";
    a_host_pointer_is_no_argument: "E0277", "",
        "unsafe { stream.launch(&kernel, Grid::cover(1), (ByValue([1u32]),)) }?;",
        "unsafe { stream.launch(&kernel, Grid::cover(1), (&[1u32],)) }?;";
    a_shared_view_cannot_be_written: "E0277", "",
        "stream.fill(&mut x.slice_mut(..1)?, 0u32)?;",
        "stream.fill(&mut x.slice(..1)?, 0u32)?;";
    a_view_cannot_outlive_its_buffer: "E0505", "let view = x.slice(..1)?;",
        "stream.download(&view)?; drop(x);",
        "drop(x); stream.download(&view)?;";
    a_copy_cannot_change_the_element_type: "E0277", "",
        "stream.copy(&mut x, &stream.zeros::<u32>(1)?)?;",
        "stream.copy::<u32>(&mut x, &stream.zeros::<f32>(1)?)?;";
    a_buffer_cannot_be_declared_a_view_of_another_type: "E0277", "#[derive(Clone, Copy)] struct Own([u8; 64]); unsafe impl Zeroable for Own {} unsafe impl Pod for Own {}",
        "stream.download(&stream.zeros::<Own>(1)?)?;",
        "impl AsView<Own> for Buffer<u8> {}";
    a_shared_view_cannot_be_declared_writable: "E0277", "#[derive(Clone, Copy)] struct Own([u8; 64]); unsafe impl Zeroable for Own {} unsafe impl Pod for Own {}",
        "stream.download(&stream.zeros::<Own>(1)?.view())?;",
        "impl AsViewMut<Own> for View<'_, Own> {}";
    an_element_cannot_hold_a_reference: "E0277", "",
        "stream.upload(&[1u8])?;",
        "stream.upload(&[&1u8])?;";
    pinned_memory_is_reached_only_through_a_guard: "E0608", "let host = gpu.pinned::<u32>(1)?;",
        "let _ = host.read()?[0];",
        "let _ = host[0];";
    a_pinned_slice_cannot_outlive_its_guard: "E0505", "let host = gpu.pinned::<u32>(1)?; let guard = host.read()?; let slice: &[u32] = &guard;",
        "let _ = slice[0]; drop(guard);",
        "drop(guard); let _ = slice[0];";
    a_stream_guard_stays_on_its_thread: "E0277", "let guard = stream.make_current();",
        "std::thread::spawn(move || drop(stream));",
        "std::thread::spawn(move || drop(guard));";
    a_graph_cannot_be_replayed_while_it_is_updated: "E0502", "let (other, ()) = gpu.capture(|_| Ok(()))?;",
        "graph.update(|stream| stream.replay(&other))?;",
        "graph.update(|stream| stream.replay(&graph))?;";
    a_host_function_cannot_borrow: "E0373", "let count = 1;",
        "stream.host_fn(move || println!(\"{}\", count))?;",
        "stream.host_fn(|| println!(\"{}\", count))?;";
    a_trees_function_cannot_return_a_host_value: "E0277", "let tree = GraphTree::new(&gpu)?;",
        "tree.wrap(|stream, _: &(), _| stream.zeros::<u32>(1));",
        "tree.wrap(|_, _: &(), _| Ok(1u32));";
    a_trees_function_cannot_return_a_view_of_an_input: "E0277", "let tree = GraphTree::new(&gpu)?;",
        "tree.wrap(|_, _: &(), inputs| inputs.get::<u32>(0).map(drop));",
        "tree.wrap(|_, _: &(), inputs| inputs.get::<u32>(0));";
    a_trees_function_cannot_outlive_what_it_borrows: "E0505", "let f = GraphTree::new(&gpu)?.wrap(|stream, _: &(), _| stream.zeros::<u32>(x.len()));",
        "f.call(&stream, &(), [])?; drop(f); drop(x);",
        "drop(x); f.call(&stream, &(), [])?;";
}
