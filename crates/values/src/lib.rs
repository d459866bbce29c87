//! From a Flux artifact to the values that Helm gets. Knows no Kubernetes client.
//!
//! [`artifact`] downloads, [`archive`] and [`paths`] find the listed files, [`pipeline`] decrypts and merges
//! them, [`layers`] adds `valuesFrom` and `values`, and [`helm`] delivers.

pub mod archive;
pub mod artifact;
#[path = "checkout/source.rs"]
pub mod checkout;
#[path = "../../document/src/emit.rs"]
pub mod emit;
mod error;
#[path = "helm/program.rs"]
pub mod helm;
pub mod layers;
pub mod mask;
pub mod paths;
pub mod pipeline;
#[path = "references/resolver.rs"]
pub mod references;
mod strvals;

pub use error::{Error, Stage};
