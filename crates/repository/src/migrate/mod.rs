//! `migrate`: from the secretGenerator recipe to `valuesFilesEncrypted`.

mod edit;
mod plan;
mod recipe;

pub use plan::{Migration, Proof, plan};
