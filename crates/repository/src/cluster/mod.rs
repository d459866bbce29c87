//! `--cluster`: follows Flux Kustomizations from a folder, as kustomize-controller does.

mod build;
mod controllers;
mod decrypted_inputs;
mod folder;
mod mirror;
mod objects;
mod own_source;
mod post_build;
mod walk;

pub use build::build_alone;
pub use controllers::Controllers;
pub use walk::{Walked, walk};
