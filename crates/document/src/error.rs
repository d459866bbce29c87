//! Why a file cannot be read. Each message names the cause and the remedy, and quotes no value.
//!
//! Parsing and decrypting share this type, so that a caller has one error for a file, with one line
//! number.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    #[error("{0}; correct the syntax")]
    Syntax(String),
    #[error(
        "it has an unresolved Git merge conflict; check out one side, and make the other's change again"
    )]
    MergeConflict,
    #[error("duplicate key {0:?}; keep one of them")]
    DuplicateKey(String),
    #[error("limit exceeded: {0}")]
    Limit(String),
    #[error(
        "not SOPS-encrypted: it has no `sops` block; encrypt it with `sops encrypt --in-place`"
    )]
    NotEncrypted,
    #[error(
        "it is a SOPS {0} file, and values are read only from YAML and JSON; move its entries to a YAML file"
    )]
    OtherFormat(&'static str),
    #[error(
        "it is in sops's binary format, and the file inside is not a YAML map{0}; correct it with `sops edit`"
    )]
    NotValuesInside(String),
    #[error("invalid SOPS metadata: {0}; restore the file from Git, or encrypt it again with sops")]
    Metadata(String),
    #[error(
        "no key can decrypt the data key; supply one of the file's keys, or add yours with `sops updatekeys`{0}"
    )]
    NoKey(String),
    #[error(
        "too few key groups: {opened} opened, the Shamir threshold is {needed}; supply a key of another group{tried}"
    )]
    TooFewGroups {
        opened: usize,
        needed: usize,
        tried: String,
    },
    #[error(
        "a value cannot be decrypted at {path}: {cause}; restore the file from Git and make the change with `sops edit`"
    )]
    Value { path: String, cause: &'static str },
    #[error(
        "the MAC cannot be decrypted: `sops.mac` or `sops.lastmodified` was changed; restore the file from Git"
    )]
    MacUnreadable,
    #[error(
        "MAC mismatch: the file was changed without sops, by hand or by a Git merge; \
         review the change, then repair the file with `sops --rotate --ignore-mac --in-place`"
    )]
    MacMismatch,
    #[error("a number is not finite, which Helm refuses; quote it to make it a string")]
    NotFinite,
}

/// An [`ErrorKind`] with the line it was found on, where it has one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub kind: ErrorKind,
    pub line: Option<u32>,
}

impl ErrorKind {
    /// Whether the file that gave this error may still be plain values. sops refuses some YAML that
    /// Helm takes, such as a number for a key.
    pub fn may_be_plain_values(&self) -> bool {
        !matches!(self, Self::Metadata(_) | Self::OtherFormat(_))
    }

    pub fn at(self, line: u32) -> Error {
        Error {
            kind: self,
            line: Some(line),
        }
    }
}

impl From<ErrorKind> for Error {
    fn from(kind: ErrorKind) -> Self {
        Self { kind, line: None }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "line {line}: {}", self.kind),
            None => self.kind.fmt(f),
        }
    }
}

impl std::error::Error for Error {}
