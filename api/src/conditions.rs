//! Condition types and reasons. Clients match on these, so none is ever renamed.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

/// Whether our files were decrypted for the current spec and chart. While they are not, `Ready`
/// says the same.
pub const VALUES_DECRYPTED: &str = "ValuesDecrypted";
pub const READY: &str = "Ready";
pub const RECONCILING: &str = "Reconciling";
pub const STALLED: &str = "Stalled";
pub const HEALTHY: &str = "Healthy";
pub const RELEASED: &str = "Released";
pub const REMEDIATED: &str = "Remediated";
pub const TEST_SUCCESS: &str = "TestSuccess";

/// In the message of `ValuesDecrypted`, before the cause for which a release follows no commit.
pub const NOT_PAIRED: &str = "not paired: ";

/// The reason of a condition or an Event, which shows the variant's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The values are decrypted, and in `flux` delivery bound to the chart.
    Decrypted,
    /// Work is under way.
    Progressing,
    /// A source is missing, has failed, or has not caught up yet.
    SourceNotReady,
    /// A Kustomization or parent chart that shapes the release has not applied the commit, or must
    /// run again.
    KustomizationNotReady,
    /// The source no longer serves the chart or the files of the commit that the Kustomization
    /// applied.
    RevisionSuperseded,
    /// The artifact could not be downloaded or read.
    ArtifactFailed,
    /// A listed file is not in the artifact, or is not a usable file.
    FileNotFound,
    /// The key Secret is missing, or an entry of it cannot be read.
    KeysInvalid,
    /// No key fits, or the file is plaintext, damaged or edited.
    DecryptionFailed,
    /// A placeholder could not be resolved.
    ReferenceFailed,
    /// The values are too large, or `valuesFrom` or `values` cannot be read.
    ValuesError,
    /// A Secret of a name that we need belongs to someone else.
    SecretConflict,
    /// `valuesFrom` does not list our Secret.
    ValuesFromMissing,
    /// A reference crosses namespaces, which `--no-cross-namespace-refs` forbids.
    AccessDenied,
    /// One of our fields is wrong, or the spec cannot be read.
    InvalidField,
    /// A field is set that cannot be honoured.
    UnsupportedField,
    /// In `helm` delivery, helm-controller reconciles this HelmRelease too.
    ControllerConflict,
    /// The Kubernetes API refused a request or could not be reached.
    ApiError,

    /// Events only: a warning about the values or the chart.
    ValuesWarning,
    /// Events only: a release has been waiting for long.
    ReleaseHeld,
    /// Events only: a lease could not be renewed or revoked.
    LeaseFailed,
    /// Events only: a release that was left in a `pending-*` state was marked failed.
    PendingRelease,

    // As helm-controller uses them.
    ProgressingWithRetry,
    DependencyNotReady,
    InstallSucceeded,
    InstallFailed,
    UpgradeSucceeded,
    UpgradeFailed,
    TestSucceeded,
    TestFailed,
    RollbackSucceeded,
    RollbackFailed,
    UninstallSucceeded,
    UninstallFailed,
    RetriesExceeded,

    /// A SopsSecret's Secrets are as its templates say.
    SecretsApplied,
    /// A SopsSecret's template is invalid, or its Secret could not be written.
    TemplateFailed,
    /// A SopsSecret is suspended.
    Suspended,
}

impl Reason {
    pub fn is_reason_of(self, condition: &Condition) -> bool {
        condition.reason == self.to_string()
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ApiError => f.write_str("APIError"),
            other => fmt::Debug::fmt(other, f),
        }
    }
}
