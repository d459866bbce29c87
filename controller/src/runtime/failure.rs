//! Why a reconciliation ended early, and what follows from it.

use api::conditions::reason;
use values::Stage;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Severity {
    /// Our view was stale. Try again at once, and report nothing.
    Stale,
    /// Something else has to happen first, and a watch will tell.
    Wait,
    /// A source or service is down, but what is published is still right. Try again with back-off, and only log it.
    Harmless,
    /// Try again with back-off.
    Retry,
    /// Nothing helps but a change.
    Stall,
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub severity: Severity,
    pub reason: &'static str,
    /// Names the cause and the remedy, and holds no secret.
    pub message: String,
    /// Something could not be asked, which says nothing against the files or the keys.
    pub is_outage: bool,
}

pub(crate) type Outcome<T> = Result<T, Failure>;

impl Failure {
    fn new(severity: Severity, reason: &'static str, message: impl Into<String>) -> Self {
        Self { severity, reason, message: message.into(), is_outage: false }
    }

    pub fn stale() -> Self {
        Self::new(Severity::Stale, reason::PROGRESSING, "the object changed meanwhile")
    }

    pub fn wait(reason: &'static str, message: impl Into<String>) -> Self {
        Self::new(Severity::Wait, reason, message)
    }

    pub fn retry(reason: &'static str, message: impl Into<String>) -> Self {
        Self::new(Severity::Retry, reason, message)
    }

    pub fn stall(reason: &'static str, message: impl Into<String>) -> Self {
        Self::new(Severity::Stall, reason, message)
    }

    pub fn as_outage(&self) -> Self {
        Self { is_outage: true, ..self.clone() }
    }

    pub fn as_harmless(&self) -> Self {
        Self { severity: Severity::Harmless, ..self.clone() }
    }

    /// For a request that carries secrets: an admission policy may quote the object, so only the verdict is kept.
    pub fn of_secret_write(name: &str, error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if !matches!(status.code, 404 | 409) => Self::retry(
                reason::API_ERROR,
                format!(
                    "the API server refused Secret {name} ({} {}); check its type and keys, and the controller's RBAC, quotas and admission policies",
                    status.code, status.reason
                ),
            ),
            kube::Error::Api(_) => Self::stale(),
            other => other.into(),
        }
    }
}

impl From<values::Error> for Failure {
    fn from(error: values::Error) -> Self {
        let reason = match error.stage {
            Stage::Artifact => reason::ARTIFACT_FAILED,
            Stage::File => reason::FILE_NOT_FOUND,
            Stage::Decryption => reason::DECRYPTION_FAILED,
            Stage::Reference => reason::REFERENCE_FAILED,
            Stage::Values | Stage::Helm => reason::VALUES_ERROR,
        };
        Self::retry(reason, error.to_string())
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.code == 409 => Self::stale(),
            kube::Error::Api(status) => Self::retry(reason::API_ERROR, status.message),
            // A decoding error can quote the reply.
            kube::Error::SerdeError(_) => Self::retry(reason::API_ERROR, "the API server's reply could not be read"),
            other => Self::retry(reason::API_ERROR, format!("cannot reach the API server: {other}")),
        }
    }
}
