//! What a check finds.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    /// Something that could not be checked.
    Notice,
}

/// The kind of a finding. Users match on these names, which docs/check.md lists.
/// Findings of one line and severity are sorted in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    /// The HelmRelease has a beta `apiVersion`.
    ApiVersion,
    /// Several Kustomizations apply one HelmRelease.
    AppliedTwice,
    /// A Kustomization does not build.
    Build,
    /// The chart is missing, or cannot be fetched.
    Chart,
    /// A changed secret would wait for a new chart version.
    ChartVersion,
    /// Ciphertext would be deployed as it is.
    Ciphertext,
    /// A source is in another namespace.
    CrossNamespace,
    /// An encrypted file has a clear value or broken metadata.
    DamagedFile,
    /// One of our fields is misspelt, misplaced or wrong.
    Field,
    /// Other values hide what a file sets.
    HiddenValue,
    /// A file was changed without sops.
    Mac,
    /// A listed file is missing or ignored.
    MissingFile,
    /// No manifest defines a source.
    MissingSource,
    /// No key opens a file.
    NoKey,
    /// Something that the check needs is not at hand.
    NotChecked,
    /// A file that must be encrypted is not.
    NotEncrypted,
    /// The release's files are not paired with the commit that its Kustomization has applied.
    NotFollowing,
    /// A listed file holds no values.
    NotValues,
    /// A placeholder is malformed or does not resolve.
    Placeholder,
    /// A file's recipients differ from `.sops.yaml`.
    Recipients,
    /// The chart's schema or templates reject the values.
    Render,
    /// A Kustomization would take a values file for a manifest.
    StrayValues,
    /// A file is not valid YAML.
    Syntax,
    /// Nothing lists an encrypted values file.
    UnlistedFile,
    /// Our entry in `valuesFrom` is missing or misnamed.
    ValuesFrom,
    /// A `${...}` is malformed or not set.
    Variable,
}

impl fmt::Display for Code {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub file: String,
    pub line: u32,
    pub severity: Severity,
    pub code: Code,
    pub message: String,
    /// The name of the object whose absence is the cause, by which the user can skip it.
    #[serde(skip)]
    pub absent: Option<String>,
}

impl Finding {
    pub(crate) fn new(severity: Severity, code: Code, error: values::Error) -> Self {
        let values::Error {
            file,
            line,
            message,
            ..
        } = error;
        Self {
            file: file.unwrap_or_default(),
            line: line.unwrap_or(1),
            severity,
            code,
            message,
            absent: None,
        }
    }

    pub(crate) fn error(code: Code, error: values::Error) -> Self {
        Self::new(Severity::Error, code, error)
    }

    pub(crate) fn not_checked(error: values::Error) -> Self {
        Self::new(Severity::Notice, Code::NotChecked, error)
    }

    pub(crate) fn for_lack_of(self, name: &str) -> Self {
        Self {
            absent: Some(name.to_owned()),
            ..self
        }
    }

    /// For a command that has no list of findings.
    pub(crate) fn sentence(&self) -> String {
        format!("{}:{}: {}", self.file, self.line, self.message)
    }
}
