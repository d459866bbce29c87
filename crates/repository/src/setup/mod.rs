//! `setup`: adds flux-sops to the folder that Flux installs itself from.

mod build;
mod flux;
mod health;
mod listing;
mod own_folder;
mod write;

pub use flux::Route;
pub use own_folder::patch_entry;
pub use write::{Setup, SetupOptions, setup};
