//! What we read of a Flux Kustomization.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta};
use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer};

use crate::Dependency;

#[derive(Clone, Debug, Deserialize)]
pub struct Kustomization {
    #[serde(deserialize_with = "crate::meta::lean")]
    pub metadata: ObjectMeta,
    #[serde(default, deserialize_with = "with_build_settings")]
    pub spec: KustomizationSpec,
    #[serde(default)]
    pub status: KustomizationStatus,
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

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct KustomizationSpec {
    pub source_ref: KustomizationSource,
    pub path: String,
    /// Their paths start at `path`.
    pub components: Vec<String>,
    pub post_build: PostBuild,
    pub depends_on: Vec<Dependency>,
    pub wait: bool,
    pub health_checks: Vec<IgnoredAny>,
    pub suspend: bool,
    /// With it, the Kustomization applies to another cluster.
    pub kube_config: Option<IgnoredAny>,
    /// The fields that can change what it applies, as JSON with sorted keys.
    #[serde(skip)]
    pub build_settings: String,
}

/// These say when and how objects are applied. Any other field may change the objects themselves.
const RUN_SETTINGS: [&str; 11] = [
    "deletionPolicy",
    "dependsOn",
    "force",
    "healthCheckExprs",
    "healthChecks",
    "interval",
    "prune",
    "retryInterval",
    "suspend",
    "timeout",
    "wait",
];

fn with_build_settings<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<KustomizationSpec, D::Error> {
    let mut fields = serde_json::Map::deserialize(deserializer)?;
    let spec = KustomizationSpec::deserialize(&fields).map_err(D::Error::custom)?;
    fields.retain(|name, _| !RUN_SETTINGS.contains(&name.as_str()));
    let mut fields = serde_json::Value::from(fields);
    fields.sort_all_objects();
    Ok(KustomizationSpec {
        build_settings: fields.to_string(),
        ..spec
    })
}

impl KustomizationSpec {
    pub fn checks_health(&self) -> bool {
        self.wait || !self.health_checks.is_empty()
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct KustomizationSource {
    /// Text, so that a kind which we do not know breaks nothing.
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PostBuild {
    pub substitute_from: Vec<VariablesRef>,
}

/// A ConfigMap or Secret in the Kustomization's namespace.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct VariablesRef {
    pub kind: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct KustomizationStatus {
    pub observed_generation: Option<i64>,
    pub conditions: Vec<Condition>,
    pub last_attempted_revision: Option<String>,
    pub last_applied_revision: Option<String>,
    pub inventory: Inventory,
}

/// The objects that a Kustomization has applied.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    /// A hash of each one's namespace, name and kind, sorted. A cluster has very many.
    objects: Vec<u64>,
}

impl Inventory {
    pub fn lists(&self, kind: &str, namespace: &str, name: &str) -> bool {
        self.objects
            .binary_search(&object_hash(kind, namespace, name))
            .is_ok()
    }
}

fn object_hash(kind: &str, namespace: &str, name: &str) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    HASHER.hash_one((kind, namespace, name))
}

impl<'de> Deserialize<'de> for Inventory {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Listed {
            entries: Option<Vec<Entry>>,
        }
        #[derive(Deserialize)]
        struct Entry {
            id: String,
        }
        let mut objects = Vec::new();
        for entry in Listed::deserialize(deserializer)?
            .entries
            .unwrap_or_default()
        {
            if let [namespace, name, _group, kind] = entry.id.split('_').collect::<Vec<_>>()[..] {
                objects.push(object_hash(kind, namespace, name));
            }
        }
        objects.sort_unstable();
        Ok(Self { objects })
    }
}
