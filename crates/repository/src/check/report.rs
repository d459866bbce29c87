//! The result of a check.

use std::collections::BTreeSet;

use crate::finding::{Code, Finding, Severity};

#[derive(Default)]
pub struct Report {
    /// By file and line.
    pub findings: Vec<Finding>,
    pub releases: usize,
    /// Files whose MAC was verified.
    pub verified_files: BTreeSet<String>,
    /// Files that no key opened.
    pub locked_files: BTreeSet<String>,
    /// The repository's SOPS files that this cluster does not read.
    pub other_files: BTreeSet<String>,
    /// How many findings the user has named as skipped.
    pub waived: usize,
}

impl Report {
    pub fn count(&self, severity: Severity) -> usize {
        self.findings
            .iter()
            .filter(|finding| finding.severity == severity)
            .count()
    }

    /// How many things could not be checked, and were not named as skipped.
    pub fn unchecked(&self) -> usize {
        let findings = self.findings.iter();
        findings
            .filter(|finding| finding.code == Code::NotChecked)
            .count()
    }

    /// Whether it has seen neither a release nor a SOPS file.
    pub fn is_empty(&self) -> bool {
        self.releases == 0 && self.verified_files.is_empty() && self.locked_files.is_empty()
    }

    /// The report on two clusters of one repository.
    pub fn joined(mut self, other: Self) -> Self {
        self.findings.extend(other.findings);
        self.findings.sort();
        self.findings.dedup();
        self.releases += other.releases;
        self.verified_files.extend(other.verified_files);
        self.locked_files.extend(other.locked_files);
        self.other_files
            .retain(|file| other.other_files.contains(file));
        self.waived += other.waived;
        self
    }

    pub(super) fn add(&mut self, severity: Severity, code: Code, error: values::Error) {
        self.findings.push(Finding::new(severity, code, error));
    }
}
