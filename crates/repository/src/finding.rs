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

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub file: String,
    pub line: u32,
    pub severity: Severity,
    /// A fixed word to match on.
    pub code: &'static str,
    pub message: String,
}

#[derive(Default)]
pub struct Report {
    /// By file and line.
    pub findings: Vec<Finding>,
    pub releases: usize,
    /// Files whose MAC was verified.
    pub verified_files: usize,
    /// Files that no key opened.
    pub locked_files: usize,
}

impl Report {
    pub fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|finding| finding.severity == severity).count()
    }
}
