//! Argo CD's config management plugin.

mod application;
mod chart;
mod discovery;
mod folder;
mod plugin;
mod resolve;

pub use discovery::discover;
pub use folder::Kustomizing;
pub use plugin::{generate, generate_from};
