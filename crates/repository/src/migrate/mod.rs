//! `migrate`: from generators and Secret manifests to our fields, and back.

mod clusters;
mod draft;
mod entries;
mod forward;
mod leftovers;
mod mentions;
mod migration;
mod options;
mod plan;
mod proof;
mod secret_file;
mod trial;
mod undo;
mod written;

pub use migration::Migration;
pub use options::{Direction, Form};
pub use plan::plan;
