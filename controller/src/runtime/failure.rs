//! Why a reconciliation ended early, and what follows from it.

use api::conditions::reason;
use values::Stage;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Severity {
    /// Our view was stale. Try again at once, and report nothing.
    Stale,
    /// Something else has to happen first, and a watch will tell.
    Wait,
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
}

pub(crate) type Outcome<T> = Result<T, Failure>;

impl Failure {
    pub fn stale() -> Self {
        Self { severity: Severity::Stale, reason: reason::PROGRESSING, message: "the object changed meanwhile".into() }
    }

    pub fn wait(reason: &'static str, message: impl Into<String>) -> Self {
        Self { severity: Severity::Wait, reason, message: message.into() }
    }

    pub fn retry(reason: &'static str, message: impl Into<String>) -> Self {
        Self { severity: Severity::Retry, reason, message: message.into() }
    }

    pub fn stall(reason: &'static str, message: impl Into<String>) -> Self {
        Self { severity: Severity::Stall, reason, message: message.into() }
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
