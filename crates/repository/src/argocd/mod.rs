//! Argo CD's config management plugin.

mod application;
mod plugin;

pub use plugin::{discover, generate, generate_from};
