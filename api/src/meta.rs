//! Object metadata without what is large and unused: the sets of managed fields, and kubectl's copy
//! of the object.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta, Time};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

#[derive(Deserialize)]
struct Manager {
    manager: Option<String>,
    time: Option<Time>,
    #[serde(default, rename = "fieldsV1")]
    fields: ManagedParts,
}

#[derive(Default, Deserialize)]
struct ManagedParts {
    #[serde(rename = "f:spec")]
    spec: Option<IgnoredAny>,
}

/// Keeps only who has written to the spec, and when.
fn spec_writers(managers: Vec<Manager>) -> Vec<ManagedFieldsEntry> {
    let writers = managers
        .into_iter()
        .filter(|entry| entry.fields.spec.is_some());
    writers
        .map(|entry| ManagedFieldsEntry {
            manager: entry.manager,
            time: entry.time,
            ..Default::default()
        })
        .collect()
}

pub(crate) fn lean<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Lean {
        name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        generation: Option<i64>,
        deletion_timestamp: Option<Time>,
        finalizers: Option<Vec<String>>,
        labels: Option<BTreeMap<String, String>>,
        annotations: Option<BTreeMap<String, String>>,
        managed_fields: Option<Vec<Manager>>,
    }
    let mut lean = Lean::deserialize(deserializer)?;
    if let Some(annotations) = &mut lean.annotations {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    Ok(ObjectMeta {
        name: lean.name,
        namespace: lean.namespace,
        uid: lean.uid,
        resource_version: lean.resource_version,
        generation: lean.generation,
        deletion_timestamp: lean.deletion_timestamp,
        finalizers: lean.finalizers,
        labels: lean.labels,
        annotations: lean.annotations,
        managed_fields: lean.managed_fields.map(spec_writers),
        ..ObjectMeta::default()
    })
}

/// What [`lean`] reads back as this.
pub(crate) fn to_json(metadata: &ObjectMeta) -> serde_json::Value {
    let mut json = serde_json::json!(metadata);
    for writer in json
        .get_mut("managedFields")
        .and_then(|writers| writers.as_array_mut())
        .into_iter()
        .flatten()
    {
        writer["fieldsV1"] = serde_json::json!({"f:spec": {}});
    }
    json
}

pub(crate) fn without_nulls(mut json: serde_json::Value) -> serde_json::Value {
    if let Some(fields) = json.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
        fields
            .values_mut()
            .for_each(|value| *value = without_nulls(value.take()));
    }
    json
}

/// Implements `kube::Resource` for a type with a `metadata` field. kube's derive of that name only
/// copies the names of a type that has them already, and there is none for Flux's kinds.
macro_rules! resource {
    ($type:ty, $scope:ident, $dynamic:ty, $group:expr, $version:expr, $kind:expr, $plural:expr) => {
        impl kube::Resource for $type {
            type DynamicType = $dynamic;
            type Scope = kube::core::$scope;

            fn group(_: &$dynamic) -> std::borrow::Cow<'_, str> {
                $group.into()
            }

            fn version(_: &$dynamic) -> std::borrow::Cow<'_, str> {
                $version.into()
            }

            fn kind(dynamic: &$dynamic) -> std::borrow::Cow<'_, str> {
                $kind(dynamic).into()
            }

            fn plural(dynamic: &$dynamic) -> std::borrow::Cow<'_, str> {
                $plural(dynamic).into()
            }

            fn meta(&self) -> &kube::core::ObjectMeta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut kube::core::ObjectMeta {
                &mut self.metadata
            }
        }
    };
}
pub(crate) use resource;
