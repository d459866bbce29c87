//! The secret managers, each behind [`backend::Backend`].

#[cfg(feature = "aws")]
pub(super) mod aws;
#[cfg(feature = "azure")]
pub(super) mod azure;
pub(super) mod backend;
pub(super) mod delinea;
#[cfg(feature = "gcp")]
pub(super) mod gcp;
#[cfg(feature = "vault")]
pub(super) mod vault;
