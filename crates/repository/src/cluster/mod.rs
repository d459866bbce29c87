//! `--cluster`: follows Flux Kustomizations from a folder, as kustomize-controller does.

mod build;
mod folder;
mod mirror;
mod objects;
mod own_source;
mod post_build;
mod walk;

pub use folder::kustomization_in;
pub use walk::walk;
