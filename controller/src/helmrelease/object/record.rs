//! What was last published, as the annotation `flux-sops/record` stores it on any CRD.
//! docs/architecture.md describes the form.

use api::HelmRelease;
use api::names::RECORD_ANNOTATION;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::helmrelease::pairing::Whole;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Record {
    /// Of the HelmRelease. A backup restores annotations onto a new object, where they mean
    /// nothing.
    pub uid: String,
    /// Our fields were written in the annotation, so the CRD need not have them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_from_annotation: bool,
    pub whole: Whole,
    /// The revision of the chart's artifact.
    pub chart_revision: String,
    /// In `flux` delivery: the version or digest by which helm-controller knows that chart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chart_identity: Option<String>,
    /// Absent until the values have been delivered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivered: Option<Delivered>,
    /// Warnings about the values.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Delivered {
    /// Stands for the keys and credentials that were used, by the versions of their Secrets.
    pub keys: String,
    /// The resource version of the Secret that holds the result: ours, or Helm's.
    pub secret_version: Option<u64>,
}

impl Record {
    pub fn of(release: &HelmRelease) -> Option<Self> {
        let record: Self =
            serde_json::from_str(release.annotations().get(RECORD_ANNOTATION)?).ok()?;
        (release.metadata.uid.as_ref() == Some(&record.uid)).then_some(record)
    }

    pub fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_stored_form_reads_back_on_its_own_object_only() {
        let stored = json!({
            "uid": "1", "isFromAnnotation": true, "chartRevision": "1.0.0", "chartIdentity": "v1.0.0",
            "delivered": {"keys": "k", "secretVersion": 7}, "warnings": ["w"],
            "whole": {
                "revision": "main@sha1:1", "artifact": "sha256:1", "selection": "s", "files": "sha256:2",
                "chart": "sha256:3", "chartFolder": "c", "isChartOutdated": true, "followed": "Kustomization a/b",
                "appliedAt": "2026-01-01T00:00:00Z", "pieces": {"ConfigMap a/c": "5"}, "folders": {"apps": "f"},
            },
        });
        let on_object = |uid: &str| {
            let metadata =
                json!({"uid": uid, "annotations": {RECORD_ANNOTATION: stored.to_string()}});
            Record::of(&serde_json::from_str(&json!({"metadata": metadata}).to_string()).unwrap())
        };
        assert_eq!(json!(on_object("1").unwrap()), stored);
        assert_eq!(on_object("2"), None);
    }
}
