//! Resolves `<path:...>` placeholders against a secret manager, as argocd-vault-plugin does.
//! A fetched value is data: it is never scanned again, and parsed only if a modifier asks.

mod json_path;
mod lease;
mod managers;
mod manifest;
mod modifier;
mod placeholder;
mod resolver;
mod shield;
mod size;
#[cfg(test)]
mod tests;

pub use lease::{Lease, Leases};
pub use manifest::is_annotation_set;
pub use placeholder::Address;
pub use resolver::{Resolver, check_syntax};
