//! What every Flux asks of a HelmRelease, for a repository that does not hold Flux's CRDs.

use std::sync::LazyLock;

use serde_json::{Value as Json, json};

use crate::manifests::Manifest;
use crate::manifests::schema::MAY_HAVE_MORE;

/// The kinds of each of Flux's API groups.
pub(super) const KINDS: [(&str, &str); 6] = [
    ("helm.toolkit.fluxcd.io", "HelmRelease"),
    ("kustomize.toolkit.fluxcd.io", "Kustomization"),
    (
        "source.toolkit.fluxcd.io",
        "GitRepository OCIRepository HelmRepository HelmChart Bucket ExternalArtifact",
    ),
    ("source.extensions.fluxcd.io", "ArtifactGenerator"),
    ("notification.toolkit.fluxcd.io", "Alert Provider Receiver"),
    (
        "image.toolkit.fluxcd.io",
        "ImagePolicy ImageRepository ImageUpdateAutomation",
    ),
];

/// `described` are the fields that have a schema. Of `named`, only the names are checked.
fn map(described: Json, named: &str, required: &[&str]) -> Json {
    let mut properties = described;
    for name in named.split_whitespace() {
        properties[name] = json!({});
    }
    json!({"type": "object", "properties": properties, "required": required, MAY_HAVE_MORE: true})
}

fn name(longest: usize) -> Json {
    json!({"type": "string", "minLength": 1, "maxLength": longest})
}

fn one_of(words: &[&str]) -> Json {
    json!({"type": "string", "enum": words})
}

fn reference(kinds: &[&str]) -> Json {
    let described = json!({"kind": one_of(kinds), "name": name(253), "namespace": name(63)});
    map(described, "apiVersion", &["kind", "name"])
}

/// The schema of this HelmRelease's spec, which depends on the kind of its chart template.
pub(super) fn helm_release_spec(release: &Manifest) -> &'static Json {
    match release.text(&["spec", "chart", "kind"]) {
        Some("OCIRepository") => &WITH_OCI_REPOSITORY,
        _ => &WITH_HELM_CHART,
    }
}

static WITH_OCI_REPOSITORY: LazyLock<Json> = LazyLock::new(|| {
    let mut spec = WITH_HELM_CHART.clone();
    spec["properties"]["chart"]["properties"]["spec"] = map(
        json!({
            "url": {"type": "string", "pattern": "^oci://.*$"},
            "ref": map(json!({"tag": {"type": "string"}}), "digest semver semverFilter", &[]),
        }),
        "certSecretRef ignore insecure interval layerSelector provider proxySecretRef secretRef \
         serviceAccountName suspend timeout verify",
        &["url"],
    );
    spec
});

static WITH_HELM_CHART: LazyLock<Json> = LazyLock::new(|| {
    const OF_ACTIONS: &str = "timeout disableHooks disableWait disableWaitForJobs serverSideApply";
    let remediation = map(
        json!({}),
        "retries ignoreTestFailures remediateLastFailure strategy",
        &[],
    );
    let releasing = |more: &str| {
        let named = format!(
            "{OF_ACTIONS} crds strategy disableOpenAPIValidation disableSchemaValidation disableTakeOwnership {more}"
        );
        map(json!({"remediation": remediation}), &named, &[])
    };
    let chart_spec = map(
        json!({
            "sourceRef": reference(&["HelmRepository", "GitRepository", "Bucket"]),
            "reconcileStrategy": one_of(&["ChartVersion", "Revision"]),
            "version": {"type": "string"},
        }),
        "chart interval valuesFiles ignoreMissingValuesFiles verify",
        &["chart", "sourceRef"],
    );
    let values_entry = map(
        json!({"kind": one_of(&["Secret", "ConfigMap"]), "name": name(253)}),
        "valuesKey targetPath optional literal",
        &["kind", "name"],
    );
    map(
        json!({
            "chart": map(json!({"kind": one_of(&["HelmChart", "OCIRepository"]), "spec": chart_spec}), "metadata", &["spec"]),
            "chartRef": reference(&["OCIRepository", "HelmChart", "ExternalArtifact"]),
            "releaseName": name(53),
            "targetNamespace": name(63),
            "storageNamespace": name(63),
            "serviceAccountName": name(253),
            "valuesFrom": {"type": "array", "items": values_entry},
            "install": releasing("createNamespace replace skipCRDs"),
            "upgrade": releasing("chartNameChangeStrategy cleanupOnFail force preserveValues"),
            "rollback": map(json!({}), &format!("{OF_ACTIONS} cleanupOnFail force recreate"), &[]),
        }),
        "interval timeout suspend values dependsOn commonMetadata driftDetection healthCheckExprs kubeConfig \
         maxHistory persistentClient postRenderers postRenderStrategy test uninstall waitStrategy",
        &["interval"],
    )
});
