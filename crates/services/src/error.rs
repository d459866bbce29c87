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
    /// The service's most particular name for the refusal.
    pub code: Option<String>,
    /// The same request may well work in a moment.
    pub(crate) is_transient: bool,
    /// Where a redirect that keeps the method points.
    pub(crate) location: Option<Box<str>>,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            throttled: None,
            status: None,
            is_outage: false,
            code: None,
            is_transient: false,
            location: None,
        }
    }

    pub fn outage(message: impl Into<String>) -> Self {
        Self {
            is_outage: true,
            ..Self::new(message)
        }
    }

    pub(crate) fn transient(self) -> Self {
        Self {
            is_transient: true,
            ..self
        }
    }

    /// For a service that is handed an entry which it does not handle.
    pub fn wrong_kind() -> Self {
        Self::new("it is another kind of key")
    }

    /// The service does not accept the credential, or not for this request.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self.status, Some(401 | 403))
    }

    /// Adds a remedy, or something else that the reader should know.
    pub fn with_hint(mut self, hint: &str) -> Self {
        self.message = format!("{}; {hint}", self.message);
        self
    }

    /// Says which step failed.
    pub fn during(mut self, step: &str) -> Self {
        self.message = format!("{step}: {}", self.message);
        self
    }
}
