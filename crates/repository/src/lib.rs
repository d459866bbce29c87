//! A working copy, put together as Flux and our controller would: manifests, sources, charts and the user's keys.
//! It prints nothing; results are returned, and messages go to a [`Console`].

pub mod argocd;
mod chart_file;
pub mod check;
mod console;
pub mod diff;
mod field_faults;
mod git;
pub mod keys;
mod local_chart;
pub mod manifests;
mod merge;
mod options;
pub mod releasing;
mod workspace;

pub use console::{Console, slow};
pub use options::{Named, WorkspaceOptions};
