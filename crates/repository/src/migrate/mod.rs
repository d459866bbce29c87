//! `migrate`: from the secretGenerator recipe to `valuesFilesEncrypted`.

mod form;
mod plan;
mod recipe;

pub use form::Form;
pub use plan::{Migration, Proof, plan};
