//! Reads SOPS files in process. Knows neither Kubernetes nor Helm.
//!
//! [`EncryptedFile::parse`] reads the structure, a [`keys::Keyring`] recovers the data key, and
//! [`EncryptedFile::decrypt`] yields a [`Value`] once the MAC is verified.

mod cipher;
pub mod document;
mod error;
mod file;
pub mod keys;
pub mod limits;
mod metadata;
mod pattern;
pub mod remote;
mod secret;
mod selector;
mod value;
mod walk;

pub use cipher::looks_encrypted;
pub use error::{Error, ErrorKind};
pub use file::EncryptedFile;
pub use metadata::{KeyEntry, Metadata, Wrapping};
pub use secret::{DataKey, SecretBytes, SecretText};
pub use value::{Map, Value};

/// Does work that would stall other tenants' tasks on another thread. `None` if it panics there.
/// A single-threaded runtime is a command line's: it has no other tenant, and a thread would cost it time.
pub async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    match tokio::runtime::Handle::current().runtime_flavor() {
        tokio::runtime::RuntimeFlavor::CurrentThread => Some(work()),
        _ => tokio::task::spawn_blocking(work).await.ok(),
    }
}
