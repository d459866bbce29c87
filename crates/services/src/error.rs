//! Why a service, a credential or a key did not work.

use std::time::Duration;

/// Its text holds no key, credential or plaintext.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    /// The service asked us to slow down, for this long if it said.
    pub throttled: Option<Duration>,
    /// The HTTP status of the refusal, if a service answered.
    pub status: Option<u16>,
    /// The service could not be asked, which says nothing about the key or the credential.
    pub is_outage: bool,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), throttled: None, status: None, is_outage: false }
    }

    pub fn outage(message: impl Into<String>) -> Self {
        Self { is_outage: true, ..Self::new(message) }
    }

    /// For a service that is handed an entry which it does not handle.
    pub fn wrong_kind() -> Self {
        Self::new("it is another kind of key")
    }

    /// Says which step failed.
    pub fn during(mut self, step: &str) -> Self {
        self.message = format!("{step}: {}", self.message);
        self
    }
}
