//! Resolves `<path:...>` placeholders against a secret manager, as argocd-vault-plugin does.
//! A fetched value is data: it is never scanned again, and parsed only if a modifier asks.

#[cfg(feature = "aws")]
mod aws;
#[cfg(feature = "azure")]
mod azure;
mod backend;
mod delinea;
#[cfg(feature = "gcp")]
mod gcp;
mod json_path;
mod lease;
mod manifest;
mod modifier;
mod placeholder;
mod resolver;
mod shield;
mod size;
#[cfg(test)]
mod tests;
#[cfg(feature = "vault")]
mod vault;

pub use lease::{Lease, Leases};
pub use manifest::is_annotation_set;
pub use placeholder::Address;
pub use resolver::{Resolver, check_syntax};
