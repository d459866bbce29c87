//! Names that flux-sops and Flux put on objects.

pub const MANAGER: &str = "flux-sops";
pub const HELM_RELEASE_CRD: &str = "helmreleases.helm.toolkit.fluxcd.io";

/// After the HelmRelease's name, the Secret that helm-controller reads.
pub const VALUES_SECRET_SUFFIX: &str = "-decrypted-values";
/// A HelmRelease's name must leave room for that suffix.
pub const LONGEST_RELEASE_NAME: usize = 253 - VALUES_SECRET_SUFFIX.len();
pub const VALUES_KEY: &str = "values.yaml";

/// On a HelmRelease: our fields as YAML, for a cluster whose CRD is not patched.
pub const VALUES_ANNOTATION: &str = "flux-sops/values";

/// On a HelmRelease: the UID and generation that the published values belong to.
pub const BOUND_SPEC_ANNOTATION: &str = "flux-sops/bound-spec";
/// On a HelmRelease: [`VALUES_ANNOTATION`] as it was then. Its change makes no new generation.
pub const BOUND_VALUES_ANNOTATION: &str = "flux-sops/bound-values";
/// On a HelmRelease: the chart that the published values belong to. Without it the gate is closed.
pub const BOUND_CHART_ANNOTATION: &str = "flux-sops/bound-chart";
/// On a HelmRelease: names the published values, for [`OVERRIDE_ANNOTATION`].
pub const TOKEN_ANNOTATION: &str = "flux-sops/token";
/// On a HelmRelease: what was last published, as JSON.
pub const RECORD_ANNOTATION: &str = "flux-sops/record";
/// The annotations that only the controller may write.
pub const CONTROLLER_ANNOTATIONS: [&str; 5] = [
    BOUND_SPEC_ANNOTATION,
    BOUND_VALUES_ANNOTATION,
    BOUND_CHART_ANNOTATION,
    TOKEN_ANNOTATION,
    RECORD_ANNOTATION,
];

/// After the HelmRelease's name, the Secret that holds its leases and its digest key.
pub const STATE_SECRET_SUFFIX: &str = "-values-state";

/// In `helm` delivery, holds a HelmRelease until its release is uninstalled.
pub const UNINSTALL_FINALIZER: &str = "flux-sops/uninstall";
/// Holds a HelmRelease until its leases are revoked.
pub const LEASES_FINALIZER: &str = "flux-sops/leases";
/// helm-controller's.
pub const FLUX_FINALIZER: &str = "finalizers.fluxcd.io";

/// On Helm's storage Secrets: a keyed digest of the revision's chart and values.
pub const DIGEST_LABEL: &str = "flux-sops/digest";
/// On Helm's storage Secrets: stands for the HelmRelease that made the revision.
pub const OWNER_LABEL: &str = "flux-sops/owner";

pub const RECONCILE_ANNOTATION: &str = "reconcile.fluxcd.io/requestedAt";
/// Our own requests in that annotation start with this.
pub const OWN_REQUEST_PREFIX: &str = "flux-sops-";
pub const FORCE_ANNOTATION: &str = "reconcile.fluxcd.io/forceAt";
pub const RESET_ANNOTATION: &str = "reconcile.fluxcd.io/resetAt";

/// On a HelmRelease: while it equals the token, the gate admits any change with the last values.
pub const OVERRIDE_ANNOTATION: &str = "flux-sops/use-last-values";
/// Annotations that start with this are passed on with an object's events.
pub const EVENT_ANNOTATION_PREFIX: &str = "event.toolkit.fluxcd.io/";

/// kustomize-controller's field manager, and the labels that it puts on what it applies.
pub const KUSTOMIZE_MANAGER: &str = "kustomize-controller";
pub const KUSTOMIZATION_NAME_LABEL: &str = "kustomize.toolkit.fluxcd.io/name";
pub const KUSTOMIZATION_NAMESPACE_LABEL: &str = "kustomize.toolkit.fluxcd.io/namespace";

/// helm-controller's field manager, and the labels that it puts on what a chart applies.
pub const HELM_MANAGER: &str = "helm-controller";
pub const HELM_RELEASE_NAME_LABEL: &str = "helm.toolkit.fluxcd.io/name";
pub const HELM_RELEASE_NAMESPACE_LABEL: &str = "helm.toolkit.fluxcd.io/namespace";

/// On a SopsSecret: the key Secret in its namespace.
pub const KEY_SECRET_ANNOTATION: &str = "flux-sops/decryption-secret";
/// On a SopsSecret: the service account for workload identity.
pub const KEY_ACCOUNT_ANNOTATION: &str = "flux-sops/decryption-service-account";
/// On a Secret: a SopsSecret may adopt it.
pub const ADOPT_ANNOTATION: &str = "sopssecret/managed";

/// The validating admission policies that `flux` delivery relies on; each has a binding of the same
/// name.
pub const GATE_POLICY: &str = "flux-sops-gate";
pub const BINDING_POLICY: &str = "flux-sops-binding";
pub const REFERENCE_POLICY: &str = "flux-sops-reference";
pub const CRD_GUARD_POLICY: &str = "flux-sops-crd-guard";
/// The mutating admission policy that adds our `valuesFrom` entry.
pub const ADD_REFERENCE_POLICY: &str = "flux-sops-add-reference";
