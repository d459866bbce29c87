//! The key services, which unwrap a data key on request.

#[cfg(feature = "aws")]
pub(super) mod aws;
#[cfg(feature = "azure")]
pub(super) mod azure;
#[cfg(feature = "barbican")]
pub(super) mod barbican;
#[cfg(feature = "barbican")]
mod clouds_yaml;
#[cfg(feature = "gcp")]
pub(super) mod gcp;
#[cfg(feature = "vault")]
pub(super) mod vault;
