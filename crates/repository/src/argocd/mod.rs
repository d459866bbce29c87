//! Argo CD's config management plugin.

mod application;
mod chart;
mod discovery;
mod folder;
mod kustomization;
mod plugin;
mod resolve;

pub use discovery::discover;
pub use kustomization::Kustomizing;
pub use plugin::{generate, generate_from};
