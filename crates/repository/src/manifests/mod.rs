//! Kubernetes manifests: reading them, finding one by its name, and tracing a field to its line.

pub(crate) mod annotation;
pub(crate) mod applier;
pub(crate) mod ciphertext;
pub(crate) mod entries;
pub(crate) mod envsubst;
pub(crate) mod field_faults;
mod files;
pub(crate) mod inventory;
mod manifest;
pub(crate) mod object_id;
pub(crate) mod origin;
pub(crate) mod patch;
pub(crate) mod place;
pub(crate) mod printed;
pub(crate) mod schema;
pub(crate) mod sops_file;
pub(crate) mod unknowns;
pub(crate) mod variables;

pub use files::{
    KUSTOMIZATION_FILES, STANDARD_INPUT, files_in, is_kustomization, load, read_values_file,
};
pub use manifest::{Manifest, parse, parse_with_duplicate_keys};
