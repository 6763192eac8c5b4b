//! Models with made-up weights, which are the same on every device.

#[cfg(feature = "models")]
pub mod llama;
pub mod weights;
