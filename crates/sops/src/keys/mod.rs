//! Recovering a file's data key. Every kind of key sits behind [`KeyService`].

mod age;
#[cfg(feature = "aws")]
mod aws;
#[cfg(feature = "azure")]
mod azure;
#[cfg(feature = "barbican")]
mod barbican;
#[cfg(feature = "barbican")]
mod clouds_yaml;
mod credentials;
#[cfg(feature = "gcp")]
mod gcp;
mod keyring;
#[cfg(any(feature = "pgp", feature = "pgp-openssl"))]
mod pgp;
mod service;
mod shamir;
mod ssh;
#[cfg(feature = "vault")]
mod vault;

pub use credentials::Credentials;
pub use keyring::Keyring;
pub use service::{Cost, KeyService, Passphrase, decode_base64, no_passphrase};
/// Why one key did not work.
pub use services::Error as KeyError;
