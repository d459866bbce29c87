//! A commit that was found whole, in the form that is stored. docs/architecture.md describes it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Whole {
    /// The commit, as Flux shows it.
    pub revision: String,
    /// The digest of its artifact.
    pub artifact: String,
    /// Identifies the files' source and their listed paths.
    pub selection: String,
    /// The digest of the listed files, which are encrypted.
    pub files: String,
    /// The digest of the chart's artifact.
    pub chart: String,
    /// For a chart in the repository: the digest of the folder that it was built from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chart_folder: Option<String>,
    /// The commit changed the chart's folder and not its version, so Helm still gets the old chart.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_chart_outdated: bool,
    /// The applier that the release follows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub followed: Option<String>,
    /// When kustomize-controller had last changed the HelmRelease.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied_at: Option<String>,
    /// The version of each object that shapes the release, by its name.
    pub pieces: BTreeMap<String, String>,
    /// The digest of what each applier builds, by its paths.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub folders: BTreeMap<String, String>,
}
