//! Google Cloud.

mod credential;
mod own;

pub use credential::Credential;
