//! A working copy, put together as Flux and our controller would: manifests, sources, charts and
//! the user's keys. It prints nothing; results are returned, and messages go to a [`Console`].

// The commands.
pub mod access;
pub mod argocd;
pub mod check;
pub mod diff;
pub mod migrate;
pub mod releasing;
pub mod setup;

// What they stand on.
mod checkout;
mod cluster;
mod console;
mod finding;
pub mod keys;
pub mod manifests;
mod options;
pub mod programs;
mod sources;
mod workspace;

pub use console::{Console, slow};
pub use options::{Capabilities, Named, Programs, WorkspaceOptions};
