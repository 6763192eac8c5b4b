//! HIP's own fill and copy kernels, which HIP compiles from OpenCL at start-up.

use anyhow::{Result, bail};

use crate::machine::EXECUTED;

const PREFIX: &str = "__amd_rocclr_";

/// Whether `name` is one of HIP's own kernels.
pub fn is_own_kernel(name: &str) -> bool {
    name.starts_with(PREFIX)
}

/// Whether the host does the work of the kernel `name`. The interpreter would be too slow for large fills and copies.
pub fn replaces(name: &str) -> bool {
    let Some(name) = name.strip_prefix(PREFIX) else { return false };
    EXECUTED.is_none() || name.starts_with("copyBuffer") || name == "fillBufferAligned"
}

/// Does the work of a blit kernel on the host.
///
/// # Safety
/// `arguments` point at that kernel's arguments, and the memory that they name is accessible.
pub unsafe fn run(name: &str, arguments: &[*const u8]) -> Result<()> {
    // SAFETY: the types are those of the kernels' parameters. HIP 6.1's kernels have more parameters than those of
    // HIP 6.3 to 7.2, so the number of arguments selects the layout.
    unsafe {
        let long = |index: usize| arguments[index].cast::<usize>().read();
        let int = |index: usize| arguments[index].cast::<u32>().read() as usize;
        match name.trim_start_matches(PREFIX) {
            "copyBuffer" if arguments.len() == 9 => {
                std::ptr::copy((long(0) + long(2)) as *const u8, (long(1) + long(3)) as *mut u8, long(4));
            }
            "fillBufferAligned" if arguments.len() == 10 => {
                // The first five are pointers to elements of 1, 2, 4, 8 and 16 bytes, and only one is set.
                let Some(index) = (0..5).rfind(|&index| long(index) != 0) else { bail!("it has no buffer") };
                let start = long(index) + (long(7) << index);
                let pattern = std::slice::from_raw_parts(long(5) as *const u8, int(6) << index);
                fill(std::slice::from_raw_parts_mut(start as *mut u8, long(8) - start), pattern);
            }
            "copyBuffer" => std::ptr::copy(long(0) as *const u8, long(1) as *mut u8, long(2)),
            "fillBufferAligned" => {
                let start = long(0);
                let end = long(4);
                let pattern = std::slice::from_raw_parts(long(1) as *const u8, int(2) * int(3));
                fill(std::slice::from_raw_parts_mut(start as *mut u8, end - start), pattern);
            }
            "copyBufferRect" => copy_rows(arguments, 1),
            "copyBufferRectAligned" => copy_rows(arguments, arguments[4].cast::<[usize; 4]>().read()[3]),
            // `gwsInit` prepares the hardware's grid barrier, and the simulator has its own barrier.
            "gwsInit" => {}
            // `initHeap` prepares `malloc` in kernels, and the simulator has its own `malloc`.
            "initHeap" => {}
            _ => bail!("it is not implemented"),
        }
    }
    Ok(())
}

/// The arguments are the source, the destination, the layout of each, and the size. A layout is the pitch of a row, the
/// pitch of a slice and an offset. Layouts and the width count in `unit` bytes.
///
/// # Safety
/// As for [`run`].
unsafe fn copy_rows(arguments: &[*const u8], unit: usize) {
    // SAFETY: the types are those of the kernel's parameters.
    unsafe {
        let vector = |index: usize| arguments[index].cast::<[usize; 4]>().read();
        let [width, height, depth, _] = vector(4);
        for slice in 0..depth {
            for row in 0..height {
                let start = |side: usize| {
                    let [row_pitch, slice_pitch, offset, _] = vector(2 + side);
                    arguments[side].cast::<usize>().read()
                        + unit * (offset + row * row_pitch + slice * slice_pitch)
                };
                std::ptr::copy(start(0) as *const u8, start(1) as *mut u8, unit * width);
            }
        }
    }
}

/// Fills by doubling the filled prefix, since a loop over the pattern takes seconds in an unoptimized build.
fn fill(memory: &mut [u8], pattern: &[u8]) {
    let mut filled = pattern.len().min(memory.len());
    memory[..filled].copy_from_slice(&pattern[..filled]);
    while filled < memory.len() {
        let more = filled.min(memory.len() - filled);
        memory.copy_within(..more, filled);
        filled += more;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_fill_repeats_its_pattern_to_the_end() {
        let mut memory = [0; 14];
        super::fill(&mut memory, b"ab");
        assert_eq!(&memory, b"ababababababab");
    }
}
