//! From a Flux artifact to the values that Helm gets. Knows no Kubernetes type.
//!
//! [`artifact`] downloads, [`archive`] and [`paths`] find the listed files, [`pipeline`] decrypts
//! and merges them, [`layers`] applies an entry of `valuesFrom`, and [`helm`] runs helm.

pub mod archive;
pub mod artifact;
pub mod budget;
mod error;
pub mod helm;
pub mod layers;
mod lookup;
pub mod mask;
pub mod paths;
pub mod pipeline;
pub mod references;
mod strvals;

use document::emit;
pub use error::{Cause, Error, Stage};
