//! The flux-sops controller: a runtime, and the reconcilers of HelmReleases and SopsSecrets that run on it.

mod helmrelease;
mod options;
mod run;
mod runtime;
pub mod setup;
mod sops_secret;

pub use options::{Delivery, Options};
pub use release::{CHART_VERSION_WARNING, inline_values};
pub use run::{run, run_with_request_timeout};
pub use runtime::cluster_config;

/// What `helm` delivery does with a HelmRelease, for callers without a cluster.
pub mod helm {
    pub use release::{Commands, release_name, storage_mismatch, unsupported_fields};
}
