//! Copies, fills and small uploads as launches of built-in kernels.
//!
//! A driver's own copy node cannot overlap a kernel, and cannot hold the bytes of an upload.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::bytes_of;
use twinlane_backend::{Address, ErrorKind, Pattern, Result};
use twinlane_compile::{CompileOptions, Program};

use crate::command::{Function, LaunchList, LaunchShape};
use crate::device::Device;
use crate::kernel::Module;
use crate::track::RangeAccess;

/// A larger transfer takes the device longer than its call takes the host.
pub(super) const MAX_TRANSFER_BYTES: usize = 8 << 20;
/// The bytes of an upload are an argument of its kernel. With their count they take 256 bytes.
pub(super) const MAX_UPLOAD_BYTES: usize = 252;

const THREADS_PER_BLOCK: u32 = 256;
const BYTES_PER_BLOCK: u64 = 16 * THREADS_PER_BLOCK as u64;
const MAX_BLOCKS: u64 = 512;

#[derive(Clone, Copy)]
pub(crate) enum Transfer<'a> {
    Copy,
    Fill(Pattern),
    Upload(&'a [u8]),
}

/// The kernels of transfers.cu. The device keeps their module loaded.
pub(crate) struct TransferKernels {
    copy: Arc<Function>,
    fill: Arc<Function>,
    upload: Arc<Function>,
}

impl TransferKernels {
    pub(super) fn compile(device: &Device) -> Result<Program> {
        // The macro tells the simulator's checks that a copy may read memory that was never written.
        let options =
            CompileOptions::new().file_name("transfers.cu").define("__TWINLANE_COPIES_UNWRITTEN", 1);
        device.build_program(include_str!("transfers.cu"), &options)
    }

    pub(super) fn load(device: &Device, program: Program) -> Result<Self> {
        let module = Device(device.0.for_own_kernels()).load_program(program)?;
        // Another thread may have loaded the module too, and the first one is kept.
        let kept = device.0.own_kernels.lock().transfers.get_or_insert_with(|| module.clone()).clone();
        Self::of(&kept)
    }

    /// Call before a fill is captured on a device whose graphs lose the values of fills.
    pub fn load_for_fills(device: &Device) -> Result<()> {
        let deferral = &device.0.deferral;
        if deferral.transfers.get().is_some() || deferral.fills_lack_compiler.load(Relaxed) {
            return Ok(());
        }
        match Self::compile(device).and_then(|program| Self::load(device, program)) {
            Ok(kernels) => _ = deferral.transfers.set(kernels),
            Err(error) if error.kind() == ErrorKind::MissingLibrary => {
                if !deferral.fills_lack_compiler.swap(true, Relaxed) {
                    tracing::warn!(%device, %error, "this release of HIP can lose the value of a graph's fill");
                }
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// The kernels, if they are loaded and must do the device's fills.
    pub fn for_fills(device: &Device) -> Option<&Self> {
        device.0.deferral.transfers.get().filter(|_| device.0.capabilities.graphs_lose_fill_values)
    }

    fn of(module: &Module) -> Result<Self> {
        Ok(Self {
            copy: module.kernel("twinlane_copy")?.function().clone(),
            fill: module.kernel("twinlane_fill")?.function().clone(),
            upload: module.kernel("twinlane_upload")?.function().clone(),
        })
    }

    /// Adds a transfer's launch to a list, and returns the launch's function. `operands` are those of the transfer's command.
    pub fn push(
        &self,
        transfer: Transfer<'_>,
        dst: &Range<Address>,
        operands: &[RangeAccess<'_>],
        launches: &mut LaunchList,
    ) -> &Arc<Function> {
        let bytes = dst.end - dst.start;
        let dst = dst.start;
        // A new grid costs more to patch than new arguments, so a transfer that grows keeps its grid until it has doubled.
        let blocks = bytes.div_ceil(BYTES_PER_BLOCK).next_power_of_two().min(MAX_BLOCKS) as u32;
        let shape = LaunchShape { grid: [blocks, 1, 1], block: [THREADS_PER_BLOCK, 1, 1], shared_memory: 0 };
        match transfer {
            Transfer::Copy => {
                let src = operands[1].range.start;
                launches.push_bytes(shape, &[bytes_of(&dst), bytes_of(&src), bytes_of(&bytes)], operands);
                &self.copy
            }
            Transfer::Fill(pattern) => {
                let word = match pattern {
                    Pattern::U8(byte) => u32::from(byte) * 0x0101_0101,
                    Pattern::U16(half) => u32::from(half) * 0x0001_0001,
                    Pattern::U32(word) => word,
                };
                launches.push_bytes(shape, &[bytes_of(&dst), bytes_of(&word), bytes_of(&bytes)], operands);
                &self.fill
            }
            Transfer::Upload(data) => {
                let mut argument = [0; size_of::<u32>() + MAX_UPLOAD_BYTES];
                let (count, contents) = argument.split_at_mut(size_of::<u32>());
                count.copy_from_slice(bytes_of(&(data.len() as u32)));
                contents[..data.len()].copy_from_slice(data);
                launches.push_bytes(shape, &[bytes_of(&dst), &argument], operands);
                &self.upload
            }
        }
    }
}
