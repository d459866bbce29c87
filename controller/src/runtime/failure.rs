//! Why a reconciliation ended early, and what follows from it.

use api::conditions::Reason;
use values::Stage;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// What we read was out of date. Try again at once, and report nothing.
    Stale,
    /// Something else has to happen first, and a watch will tell.
    Waiting(Cause),
    /// A source or service could not be asked, which says nothing against the files or the keys.
    /// Try again with back-off.
    Outage(Cause),
    /// An outage while what is published is still right. Try again with back-off, and only log it.
    Harmless(Cause),
    /// Try again with back-off.
    Fault(Cause),
    /// Nothing helps but a change.
    Stalled(Cause),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cause {
    pub reason: Reason,
    /// Names the cause and the remedy, and holds no secret.
    pub message: String,
}

pub(crate) type Outcome<T> = Result<T, Failure>;

impl Failure {
    pub fn wait(reason: Reason, message: impl Into<String>) -> Self {
        Self::Waiting(Cause {
            reason,
            message: message.into(),
        })
    }

    pub fn retry(reason: Reason, message: impl Into<String>) -> Self {
        Self::Fault(Cause {
            reason,
            message: message.into(),
        })
    }

    pub fn stall(reason: Reason, message: impl Into<String>) -> Self {
        Self::Stalled(Cause {
            reason,
            message: message.into(),
        })
    }

    fn cause(&self) -> Option<&Cause> {
        match self {
            Self::Stale => None,
            Self::Waiting(cause)
            | Self::Outage(cause)
            | Self::Harmless(cause)
            | Self::Fault(cause)
            | Self::Stalled(cause) => Some(cause),
        }
    }

    pub fn reason(&self) -> Reason {
        self.cause()
            .map_or(Reason::Progressing, |cause| cause.reason)
    }

    pub fn message(&self) -> &str {
        self.cause()
            .map_or("the object changed meanwhile", |cause| &cause.message)
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self, Self::Waiting(_))
    }

    /// Whether something is only out of reach for now.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Waiting(_) | Self::Outage(_))
    }

    pub fn into_outage(self) -> Self {
        match self {
            Self::Fault(cause) => Self::Outage(cause),
            other => other,
        }
    }

    pub fn into_harmless(self) -> Self {
        match self {
            Self::Waiting(cause) | Self::Outage(cause) => Self::Harmless(cause),
            other => other,
        }
    }

    /// Adds to the message of a fault or an outage.
    pub fn with_remark(mut self, remark: &str) -> Self {
        if let Self::Outage(cause) | Self::Fault(cause) | Self::Stalled(cause) = &mut self {
            cause.message = format!("{}\n{remark}", cause.message);
        }
        self
    }

    /// For a request that carries secrets. An admission policy may quote the object, so only the
    /// verdict is kept.
    pub fn of_secret_write(name: &str, error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if matches!(status.code, 404 | 409) => Self::Stale,
            kube::Error::Api(status) => {
                let message = format!(
                    "the API server refused Secret {name} ({} {}); check its type and keys, and \
                     the controller's RBAC, quotas and admission policies",
                    status.code, status.reason
                );
                Self::retry(Reason::ApiError, message)
            }
            other => other.into(),
        }
    }
}

impl From<values::Error> for Failure {
    fn from(error: values::Error) -> Self {
        let reason = match error.stage {
            Stage::Artifact => Reason::ArtifactFailed,
            Stage::File => Reason::FileNotFound,
            Stage::Decryption => Reason::DecryptionFailed,
            Stage::Reference => Reason::ReferenceFailed,
            Stage::Values | Stage::Helm => Reason::ValuesError,
        };
        Self::retry(reason, error.to_string())
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        let message = match error {
            kube::Error::Api(status) if status.code == 409 => return Self::Stale,
            kube::Error::Api(status) => status.message,
            // A decoding error can quote the reply.
            kube::Error::SerdeError(_) => "the API server's reply could not be read".to_owned(),
            other => format!("cannot reach the API server: {other}"),
        };
        Self::retry(Reason::ApiError, message)
    }
}
