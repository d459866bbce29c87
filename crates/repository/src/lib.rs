//! A working copy, put together as Flux and our controller would: manifests, sources, charts and the user's keys.
//! It prints nothing; results are returned, and messages go to a [`Console`].

pub mod argocd;
mod chart_file;
pub mod check;
mod checkout;
mod ciphertext;
mod cluster;
mod console;
pub mod diff;
mod entries;
mod fetch;
mod field_faults;
mod finding;
mod git;
mod inventory;
pub mod keys;
mod kustomize;
mod line_edits;
mod listed_files;
mod local_chart;
pub mod manifests;
mod merge;
pub mod migrate;
mod options;
mod origin;
pub mod post_render;
mod prepared;
mod recipients;
pub mod releasing;
pub mod setup;
mod sources;
mod variables;
mod workspace;

pub use console::{Console, slow};
pub use options::{Named, Programs, WorkspaceOptions};
