//! The flux-sops controller: a runtime, and the reconcilers of HelmReleases and SopsSecrets that
//! run on it.

mod doctor;
mod helmrelease;
pub mod installation;
mod options;
mod run;
mod runtime;
mod sops_secret;

pub use doctor::{Diagnosis, doctor};
pub use options::{Delivery, Options};
pub use run::run;
