//! The Git repositories that scenarios deploy from.

pub mod fleet;
pub mod generated;
pub mod git;
pub mod gitops;
pub mod monorepo;
