//! What every kind of key implements, and the helpers that they share.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use document::{SecretBytes, SecretText};

use super::KeyError;
use crate::{KeyEntry, Wrapping};

/// Asks the user for the passphrase of a key.
pub type Passphrase<'a> = &'a dyn Fn() -> Result<SecretText, KeyError>;

/// Keys are tried in this order, so that no network call is made while a local key might do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cost {
    Likely,
    Local,
    /// It may wait for a person, so no time limit applies.
    Interactive,
    Remote,
}

#[async_trait]
pub trait KeyService: Send + Sync {
    /// `None` if this service does not handle that kind of key.
    fn cost(&self, wrapping: &Wrapping) -> Option<Cost>;

    /// The data key, or a share of it.
    async fn unwrap(&self, entry: &KeyEntry) -> Result<SecretBytes, KeyError>;
}

/// A [`Passphrase`] for places where nobody can be asked.
pub fn no_passphrase() -> Result<SecretText, KeyError> {
    Err(KeyError::new(
        "the key is protected by a passphrase; supply it without one",
    ))
}

/// Public-key operations take long enough to stall other tenants' tasks.
pub(super) async fn on_blocking_thread(
    work: impl FnOnce() -> Result<SecretBytes, KeyError> + Send + 'static,
) -> Result<SecretBytes, KeyError> {
    crate::compute(work)
        .await
        .unwrap_or_else(|| Err(KeyError::new("its `enc` could not be processed")))
}

/// Key services differ in alphabet and padding, so both of each are read.
pub fn decode_base64(text: &str) -> Result<SecretBytes, KeyError> {
    let standard = SecretText::from(
        text.trim()
            .trim_end_matches('=')
            .replace('-', "+")
            .replace('_', "/"),
    );
    let bytes = BASE64_STANDARD_NO_PAD
        .decode(standard.expose())
        .map_err(|_| KeyError::new("a key is not valid base64"))?;
    Ok(bytes.into())
}
