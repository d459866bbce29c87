//! From a Flux artifact to the values that Helm gets. Knows no Kubernetes type.
//!
//! [`artifact`] downloads, [`archive`] and [`paths`] find the listed files, [`pipeline`] decrypts
//! and merges them, and [`layers`] applies an entry of `valuesFrom`.

pub mod archive;
pub mod artifact;
pub mod budget;
mod error;
pub mod layers;
mod lookup;
pub mod mask;
pub mod paths;
pub mod pipeline;
pub mod references;
mod strvals;

pub use error::{Cause, Error, Stage};
