//! Recovering a file's data key. Every kind of key sits behind [`KeyService`].

mod age;
mod age_plugin;
mod credentials;
mod keyring;
#[cfg(any(feature = "pgp", feature = "pgp-openssl"))]
mod pgp;
mod remote;
mod service;
mod shamir;
mod ssh;

pub use ::age::Callbacks as PluginDialogue;
pub use ::age::secrecy::SecretString as PluginSecret;
pub use credentials::Credentials;
pub use keyring::Keyring;
pub use service::{Cost, KeyService, Passphrase, decode_base64, no_passphrase};
/// Why one key did not work.
pub use services::Error as KeyError;
