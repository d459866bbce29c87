//! The outside programs that work on a working copy: git, kustomize, and helm's post-renderer.

pub(crate) mod git;
pub(crate) mod kustomize;
pub mod post_render;
pub(crate) mod sops;
