//! What we read of source-controller's objects. One type serves every kind.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta};
use serde::{Deserialize, Serialize};

use crate::{GoDuration, LocalRef, SourceKind};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceRef {
    pub kind: SourceKind,
    pub name: String,
    pub namespace: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Source {
    #[serde(deserialize_with = "without_writers")]
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: SourceSpec,
    #[serde(default)]
    pub status: SourceStatus,
}

crate::meta::resource!(
    Source,
    DynamicResourceScope,
    SourceKind,
    "source.toolkit.fluxcd.io",
    "v1",
    SourceKind::name,
    SourceKind::plural
);

impl Source {
    /// JSON that reads back as this object.
    pub fn to_compact_json(&self) -> String {
        let fields = serde_json::json!({"metadata": self.metadata, "spec": self.spec, "status": self.status});
        crate::meta::without_nulls(fields).to_string()
    }
}

fn without_writers<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<ObjectMeta, D::Error> {
    Ok(ObjectMeta {
        managed_fields: None,
        ..crate::meta::lean(deserializer)?
    })
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SourceSpec {
    /// Empty unless this is a HelmChart.
    #[serde(flatten)]
    pub chart: ChartSpec,

    // Where the content comes from.
    pub url: Option<String>,
    #[serde(rename = "ref")]
    pub reference: Option<BTreeMap<String, String>>,
    pub endpoint: Option<String>,
    pub bucket_name: Option<String>,
    pub prefix: Option<String>,

    // What makes the artifact differ from that content.
    pub layer_selector: Option<BTreeMap<String, String>>,
    pub include: Option<Vec<serde_json::Value>>,
    pub ignore: Option<String>,
    pub sparse_checkout: Option<Vec<String>>,
    pub recurse_submodules: Option<bool>,
}

impl SourceSpec {
    /// Whether the artifact holds other repositories too, and so can change under one revision.
    pub fn has_includes(&self) -> bool {
        self.include
            .as_ref()
            .is_some_and(|included| !included.is_empty())
    }

    /// Whether both pack the same files of a commit.
    pub fn packs_as(&self, other: &Self) -> bool {
        !self.has_includes()
            && !other.has_includes()
            && self.ignore == other.ignore
            && self.sparse_checkout == other.sparse_checkout
            && self.recurse_submodules == other.recurse_submodules
    }
}

/// A HelmChart's spec, which is also a HelmRelease's chart template.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ChartSpec {
    pub chart: String,
    pub version: Option<String>,
    #[serde(deserialize_with = "chart_source")]
    pub source_ref: SourceRef,
    pub interval: Option<GoDuration>,
    pub reconcile_strategy: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub values_files: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ignore_missing_values_files: bool,
    pub verify: Option<Verify>,
}

/// An ExternalArtifact has a `sourceRef` too, of any kind.
fn chart_source<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<SourceRef, D::Error> {
    let fields = BTreeMap::<String, String>::deserialize(deserializer)?;
    Ok(serde_json::from_value(serde_json::json!(fields)).unwrap_or_default())
}

impl ChartSpec {
    pub fn version(&self) -> &str {
        self.version
            .as_deref()
            .filter(|version| !version.is_empty())
            .unwrap_or("*")
    }

    /// Whether every new commit builds a new chart.
    pub fn follows_revision(&self) -> bool {
        self.reconcile_strategy.as_deref() == Some("Revision")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Verify {
    pub provider: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<LocalRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SourceStatus {
    pub observed_generation: Option<i64>,
    pub conditions: Vec<Condition>,
    pub artifact: Option<SourceArtifact>,
    pub observed_source_artifact_revision: Option<String>,
    pub observed_chart_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceArtifact {
    pub url: String,
    pub revision: String,
    pub digest: String,
    pub size: Option<i64>,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn compact_json_reads_back_the_same() {
        let chart = json!({
            "metadata": {"name": "shop", "generation": 2, "labels": {"a": "b"}},
            "spec": {
                "chart": "shop", "version": "1.x", "sourceRef": {"kind": "HelmRepository", "name": "charts"},
                "interval": "1h0.1s", "reconcileStrategy": "Revision", "valuesFiles": ["a.yaml"],
                "ignoreMissingValuesFiles": true, "verify": {"provider": "cosign", "secretRef": {"name": "key"}},
            },
            "status": {
                "observedGeneration": 2, "observedSourceArtifactRevision": "main@sha1:1", "observedChartName": "shop",
                "artifact": {"url": "http://source/shop.tgz", "revision": "1.0.0", "digest": "sha256:1", "size": 9},
                "conditions": [{
                    "type": "Ready", "status": "True", "reason": "Succeeded", "message": "\"stored\"",
                    "observedGeneration": 2, "lastTransitionTime": "2026-01-01T00:00:00Z",
                }],
            },
        });
        let external = json!({"metadata": {"name": "shop"}, "spec": {"sourceRef": {"kind": "Other", "name": "a"}}});
        let git = json!({"metadata": {}, "spec": {"url": "a", "ref": {"branch": "b"}, "include": [{"toPath": "c"}]}});
        for fields in [chart, external, git] {
            let source: Source = serde_json::from_value(fields).unwrap();
            let again: Source = serde_json::from_str(&source.to_compact_json()).unwrap();
            assert_eq!(format!("{again:?}"), format!("{source:?}"));
        }
    }
}
