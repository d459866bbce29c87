//! Condition types and reasons. Clients match on these, so none is ever renamed.

/// Whether our files were decrypted for the current spec and chart. While they are not, `Ready` says the same.
pub const VALUES_DECRYPTED: &str = "ValuesDecrypted";
pub const READY: &str = "Ready";
pub const RECONCILING: &str = "Reconciling";
pub const STALLED: &str = "Stalled";
pub const RELEASED: &str = "Released";
pub const REMEDIATED: &str = "Remediated";
pub const TEST_SUCCESS: &str = "TestSuccess";

pub mod reason {
    /// The values are decrypted, and in `flux` delivery bound to the chart.
    pub const DECRYPTED: &str = "Decrypted";
    /// Work is under way.
    pub const PROGRESSING: &str = "Progressing";
    /// A source is missing, has failed, or has not caught up yet.
    pub const SOURCE_NOT_READY: &str = "SourceNotReady";
    /// The Kustomization that the release follows has not finished applying a commit.
    pub const KUSTOMIZATION_NOT_READY: &str = "KustomizationNotReady";
    /// The source no longer serves the chart or the files of the commit that the Kustomization applied.
    pub const REVISION_SUPERSEDED: &str = "RevisionSuperseded";
    /// The artifact could not be downloaded or read.
    pub const ARTIFACT_FAILED: &str = "ArtifactFailed";
    /// A listed file is not in the artifact, or is not a usable file.
    pub const FILE_NOT_FOUND: &str = "FileNotFound";
    /// The key Secret is missing, or an entry of it cannot be read.
    pub const KEYS_INVALID: &str = "KeysInvalid";
    /// No key fits, or the file is plaintext, damaged or edited.
    pub const DECRYPTION_FAILED: &str = "DecryptionFailed";
    /// A placeholder could not be resolved.
    pub const REFERENCE_FAILED: &str = "ReferenceFailed";
    /// The values are too large, or `valuesFrom` or `values` cannot be read.
    pub const VALUES_ERROR: &str = "ValuesError";
    /// A Secret of a name that we need belongs to someone else.
    pub const SECRET_CONFLICT: &str = "SecretConflict";
    /// `valuesFrom` does not list our Secret.
    pub const REFERENCE_MISSING: &str = "ValuesFromMissing";
    /// A reference crosses namespaces, which `--no-cross-namespace-refs` forbids.
    pub const ACCESS_DENIED: &str = "AccessDenied";
    /// One of our fields is wrong, or the spec cannot be read.
    pub const INVALID_FIELD: &str = "InvalidField";
    /// A field is set that cannot be honoured.
    pub const UNSUPPORTED_FIELD: &str = "UnsupportedField";
    /// In `helm` delivery, helm-controller reconciles this HelmRelease too.
    pub const CONTROLLER_CONFLICT: &str = "ControllerConflict";
    /// The Kubernetes API refused a request or could not be reached.
    pub const API_ERROR: &str = "APIError";

    /// Events only: a warning about the values or the chart.
    pub const VALUES_WARNING: &str = "ValuesWarning";
    /// Events only: a release has been waiting for long.
    pub const RELEASE_HELD: &str = "ReleaseHeld";
    /// Events only: a lease could not be renewed or revoked.
    pub const LEASE_FAILED: &str = "LeaseFailed";
    /// Events only: a release that was left in a `pending-*` state was marked failed.
    pub const PENDING_RELEASE: &str = "PendingRelease";

    // As helm-controller uses them.
    pub const PROGRESSING_WITH_RETRY: &str = "ProgressingWithRetry";
    pub const DEPENDENCY_NOT_READY: &str = "DependencyNotReady";
    pub const INSTALL_SUCCEEDED: &str = "InstallSucceeded";
    pub const INSTALL_FAILED: &str = "InstallFailed";
    pub const UPGRADE_SUCCEEDED: &str = "UpgradeSucceeded";
    pub const UPGRADE_FAILED: &str = "UpgradeFailed";
    pub const TEST_SUCCEEDED: &str = "TestSucceeded";
    pub const TEST_FAILED: &str = "TestFailed";
    pub const ROLLBACK_SUCCEEDED: &str = "RollbackSucceeded";
    pub const ROLLBACK_FAILED: &str = "RollbackFailed";
    pub const UNINSTALL_SUCCEEDED: &str = "UninstallSucceeded";
    pub const UNINSTALL_FAILED: &str = "UninstallFailed";
    pub const RETRIES_EXCEEDED: &str = "RetriesExceeded";

    /// A SopsSecret's Secrets are as its templates say.
    pub const SECRETS_APPLIED: &str = "SecretsApplied";
    /// A SopsSecret's template is invalid, or its Secret could not be written.
    pub const TEMPLATE_FAILED: &str = "TemplateFailed";
    /// A SopsSecret is suspended.
    pub const SUSPENDED: &str = "Suspended";
}
