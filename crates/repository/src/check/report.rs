//! The result of a check.

use crate::finding::{Code, Finding, Severity};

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
        self.findings
            .iter()
            .filter(|finding| finding.severity == severity)
            .count()
    }

    pub(super) fn add(&mut self, severity: Severity, code: Code, error: values::Error) {
        self.findings.push(Finding::new(severity, code, error));
    }
}
