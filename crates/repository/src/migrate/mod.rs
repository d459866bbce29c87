//! `migrate`: from the secretGenerator recipe to `valuesFilesEncrypted`.

mod plan;
mod recipe;

pub use plan::{Migration, Proof, plan};
