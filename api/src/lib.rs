//! The fields that flux-sops adds to a HelmRelease, the Flux types that it reads, and its status words.

pub mod conditions;
pub mod crd;
mod duration;
mod extension;
mod meta;
pub mod names;
mod options;
mod release;
mod sops_secret;
mod source;
mod status;

pub use duration::GoDuration;
pub use extension::*;
pub use options::*;
pub use release::*;
pub use sops_secret::*;
pub use source::*;
pub use status::*;
