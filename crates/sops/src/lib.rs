//! Reads SOPS files in process. Knows neither Kubernetes nor Helm.
//!
//! [`EncryptedFile::parse`] reads the structure, a [`keys::Keyring`] recovers the data key, and
//! [`EncryptedFile::decrypt`] yields a [`Value`] once the MAC is verified.

mod cipher;
#[path = "../../document/src/tree.rs"]
pub mod document;
#[path = "../../document/src/error.rs"]
mod error;
mod file;
#[path = "keys/keyring.rs"]
pub mod keys;
#[path = "../../document/src/limits.rs"]
pub mod limits;
mod metadata;
mod pattern;
#[path = "../../services/src/scope.rs"]
pub mod remote;
#[path = "../../document/src/secret.rs"]
mod secret;
mod selector;
#[path = "../../document/src/value.rs"]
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
