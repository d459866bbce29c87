//! What a check finds.

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    /// Something that could not be checked.
    Notice,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub file: String,
    pub line: u32,
    pub severity: Severity,
    /// A fixed word to match on.
    pub code: &'static str,
    pub message: String,
}

impl Finding {
    pub(crate) fn new(severity: Severity, code: &'static str, error: values::Error) -> Self {
        let values::Error { file, line, message, .. } = error;
        Self { file: file.unwrap_or_default(), line: line.unwrap_or(1), severity, code, message }
    }

    /// For a command that has no list of findings.
    pub(crate) fn sentence(&self) -> String {
        format!("{}:{}: {}", self.file, self.line, self.message)
    }
}
