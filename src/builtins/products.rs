//! The built-in kernels of matrix products. Each element type's module is compiled and loaded at its first use.

use std::sync::{Arc, OnceLock};

use twinlane_backend::{ErrorKind, GemmElement, Result};
use twinlane_compile::CompileOptions;

use crate::device::Device;
use crate::kernel::Kernel;

const ELEMENTS: [GemmElement; 4] = [GemmElement::F16, GemmElement::Bf16, GemmElement::F32, GemmElement::F64];

/// The kernels of gemm.cu for one element type.
pub(crate) struct KernelSet {
    pub dot_1: Kernel,
    pub dot_4: Kernel,
    pub axpy_1: Kernel,
    pub axpy_4: Kernel,
    pub tiled: Kernel,
}

/// One device's kernels. Each array is indexed by `GemmElement`.
pub(crate) struct ProductKernels {
    device: Device,
    sets: [OnceLock<KernelSet>; ELEMENTS.len()],
    /// Whether the vendor's BLAS can multiply each type on the device, once that has been tried.
    pub has_blas: [OnceLock<bool>; ELEMENTS.len()],
    /// Set once a module could not be compiled, because the machine has no run-time compiler.
    no_compiler: OnceLock<()>,
}

impl ProductKernels {
    fn new(device: &Device) -> Arc<Self> {
        let device = Device(device.0.for_own_kernels());
        Arc::new(Self {
            device,
            sets: Default::default(),
            has_blas: Default::default(),
            no_compiler: OnceLock::new(),
        })
    }

    pub fn of(device: &Device) -> Arc<Self> {
        device.0.own_kernels.lock().products.get_or_insert_with(|| Self::new(device)).clone()
    }

    /// The device's kernels, with those of every element type loaded.
    pub(super) fn load_all(device: &Device) -> Result<Arc<Self>> {
        let kernels = Self::of(device);
        for element in ELEMENTS {
            kernels.get(element)?;
        }
        Ok(kernels)
    }

    #[inline]
    pub fn get(&self, element: GemmElement) -> Result<&KernelSet> {
        let slot = &self.sets[element as usize];
        if let Some(set) = slot.get() {
            return Ok(set);
        }
        let set = self.load(element)?;
        Ok(slot.get_or_init(|| set))
    }

    /// Loads the kernels of a type, or returns true if there is no compiler for them.
    #[inline]
    pub fn lacks_compiler(&self, element: GemmElement) -> Result<bool> {
        if self.no_compiler.get().is_some() {
            return Ok(true);
        }
        match self.get(element) {
            Err(error) if error.kind() == ErrorKind::MissingLibrary => {
                if self.no_compiler.set(()).is_ok() {
                    tracing::warn!(device = %self.device, %error, "small matrix products need the BLAS, which is slower");
                }
                Ok(true)
            }
            loaded => loaded.map(|_| false),
        }
    }

    #[cold]
    fn load(&self, element: GemmElement) -> Result<KernelSet> {
        let element_macro = match element {
            GemmElement::F16 => "ELEMENT_F16",
            GemmElement::Bf16 => "ELEMENT_BF16",
            GemmElement::F32 => "ELEMENT_F32",
            GemmElement::F64 => "ELEMENT_F64",
        };
        let options = CompileOptions::new()
            .file_name("gemm.cu")
            .define(element_macro, 1)
            .header("product.cuh", include_str!("../blas/kernels/product.cuh"))
            .header("axpy.cuh", include_str!("../blas/kernels/axpy.cuh"))
            .header("dot.cuh", include_str!("../blas/kernels/dot.cuh"))
            .header("tiled.cuh", include_str!("../blas/kernels/tiled.cuh"));
        let module = self.device.compile_with(include_str!("../blas/kernels/gemm.cu"), &options)?;
        Ok(KernelSet {
            dot_1: module.kernel("gemm_dot_1")?,
            dot_4: module.kernel("gemm_dot_4")?,
            axpy_1: module.kernel("gemm_axpy_1")?,
            axpy_4: module.kernel("gemm_axpy_4")?,
            tiled: module.kernel("gemm_tiled")?,
        })
    }
}
