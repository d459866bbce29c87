//! A failure of the pipeline, fit to show: it names the file, the cause and the remedy, and holds no value.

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub stage: Stage,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub message: String,
}

impl Stage {
    pub fn error(self, message: impl Into<String>) -> Error {
        Error { stage: self, file: None, line: None, message: message.into() }
    }
}

impl Error {
    pub fn in_file(self, file: &str) -> Self {
        Self { file: Some(file.to_owned()), ..self }
    }

    pub fn from_sops(stage: Stage, file: &str, error: sops::Error) -> Self {
        Self { stage, file: Some(file.to_owned()), line: error.line, message: error.kind.to_string() }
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
