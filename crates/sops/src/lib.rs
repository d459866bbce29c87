//! Reads SOPS files in process: the format, and a module for each kind of key.
//!
//! [`EncryptedFile::parse`] reads the structure, a [`keys::Keyring`] recovers the data key, and
//! [`EncryptedFile::decrypt`] yields a [`document::Value`] once the MAC is verified.

mod blocking;
mod cipher;
mod data_key;
mod file;
mod flat;
pub mod keys;
pub mod limits;
mod metadata;
mod pattern;
mod selector;
mod walk;

pub use blocking::compute;
pub use cipher::looks_encrypted;
pub use data_key::DataKey;
/// Why a file cannot be read or decrypted.
pub use document::{Error, ErrorKind};
pub use file::EncryptedFile;
pub use metadata::{KeyEntry, Metadata, Wrapping};
