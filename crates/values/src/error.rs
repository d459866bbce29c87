//! A failure of the pipeline, fit to show: it names the file, the cause and the remedy, and holds
//! no value.

use std::fmt;

/// Which part of the pipeline failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Artifact,
    File,
    Decryption,
    Reference,
    Values,
    Helm,
}

/// The causes that a caller acts on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// An artifact is past one of the limits.
    Limit,
    /// The placeholder in the value at this path is wrong, or could not be resolved.
    Placeholder {
        path: String,
    },
    /// None of the keys opens the file.
    NoKey,
    /// A manifest has a variable whose value is not at hand.
    UnknownVariable,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub stage: Stage,
    pub cause: Cause,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub message: String,
}

impl Stage {
    pub fn error(self, message: impl Into<String>) -> Error {
        Error {
            stage: self,
            cause: Cause::Other,
            file: None,
            line: None,
            message: message.into(),
        }
    }

    pub fn limit_exceeded(self, limit: impl fmt::Display) -> Error {
        Error {
            cause: Cause::Limit,
            ..self.error(format!("limit exceeded: {limit}"))
        }
    }
}

impl Error {
    pub fn in_file(self, file: &str) -> Self {
        Self {
            file: Some(file.to_owned()),
            ..self
        }
    }

    pub fn from_sops(stage: Stage, file: &str, error: sops::Error) -> Self {
        let is_locked = matches!(
            error.kind,
            sops::ErrorKind::NoKey(_) | sops::ErrorKind::TooFewGroups { .. }
        );
        let cause = if is_locked {
            Cause::NoKey
        } else {
            Cause::Other
        };
        Self {
            line: error.line,
            cause,
            ..stage.error(error.kind.to_string()).in_file(file)
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{file}:{line}: {}", self.message),
            (Some(file), None) => write!(f, "{file}: {}", self.message),
            (None, _) => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Error {}
