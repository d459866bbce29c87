//! What we read of a Flux Kustomization.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta};
use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Clone, Debug, Deserialize)]
pub struct Kustomization {
    #[serde(deserialize_with = "crate::meta::lean")]
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: KustomizationSpec,
    #[serde(default)]
    pub status: KustomizationStatus,
    #[serde(skip)]
    pub earlier: EarlierStates,
}

crate::meta::resource!(
    Kustomization,
    NamespaceResourceScope,
    (),
    "kustomize.toolkit.fluxcd.io",
    "v1",
    |_| "Kustomization",
    |_| "kustomizations"
);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct KustomizationSpec {
    pub source_ref: KustomizationSource,
    pub suspend: bool,
    /// With it, the Kustomization applies to another cluster.
    pub kube_config: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct KustomizationSource {
    /// Text, so that a kind which we do not know breaks nothing.
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct KustomizationStatus {
    pub conditions: Vec<Condition>,
    pub last_attempted_revision: Option<String>,
    pub last_applied_revision: Option<String>,
}

/// What an unbroken watch has seen, and the status no longer tells.
#[derive(Clone, Debug, Default)]
pub struct EarlierStates {
    /// The revision that all the applied objects were from, in the state before this one.
    pub applied_revision: Option<String>,
    /// The revision of the last attempt that failed.
    pub failed_revision: Option<String>,
}
