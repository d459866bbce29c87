//! The Argo CD plugin.

pub mod plugin;
pub mod setups;
