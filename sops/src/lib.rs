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

pub use cipher::looks_encrypted;
pub use error::{Error, ErrorKind};
pub use file::EncryptedFile;
pub use metadata::{KeyEntry, Metadata, Wrapping};
pub use secret::{DataKey, SecretBytes, SecretText};
pub use value::{Map, Value};
