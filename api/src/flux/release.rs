//! Flux's HelmRelease, with our fields.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::meta::without_nulls;
use crate::names::{RECORD_ANNOTATION, VALUES_ANNOTATION, VALUES_KEY, VALUES_SECRET_SUFFIX};
use crate::{
    ActionOptions, ChartTemplate, Decryption, FilesSourceRef, GoDuration, SourceRef, Status,
    TestOptions, ValuesBinding, ValuesReferences, WaitStrategy,
};

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Written")]
pub struct HelmRelease {
    pub metadata: ObjectMeta,
    /// Has our fields also if they are written in the annotation.
    pub spec: Box<Spec>,
    pub status: Status,
}

#[derive(Deserialize)]
struct Written {
    #[serde(deserialize_with = "crate::meta::lean")]
    metadata: ObjectMeta,
    #[serde(default, deserialize_with = "spec_with_text")]
    spec: Box<Spec>,
    #[serde(default)]
    status: Status,
}

impl From<Written> for HelmRelease {
    fn from(
        Written {
            metadata,
            mut spec,
            status,
        }: Written,
    ) -> Self {
        if let Some(yaml) = metadata
            .annotations
            .as_ref()
            .and_then(|all| all.get(VALUES_ANNOTATION))
        {
            spec.is_from_annotation = true;
            if let Err(cause) = spec.take_fields_from(yaml) {
                spec.unreadable = Some(format!("the annotation {VALUES_ANNOTATION}: {cause}"));
            }
        }
        Self {
            metadata,
            spec,
            status,
        }
    }
}

crate::meta::resource!(
    HelmRelease,
    NamespaceResourceScope,
    (),
    "helm.toolkit.fluxcd.io",
    "v2",
    |_| "HelmRelease",
    |_| "helmreleases"
);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Spec {
    #[serde(deserialize_with = "null_as_empty")]
    pub values_files_plain: Vec<String>,
    #[serde(deserialize_with = "null_as_empty")]
    pub values_files_encrypted: Vec<String>,
    pub values_files_source_ref: Option<FilesSourceRef>,
    pub decryption: Option<Decryption>,
    pub values_references: Option<ValuesReferences>,
    pub values_binding: Option<ValuesBinding>,

    pub chart: Option<ChartTemplate>,
    pub chart_ref: Option<SourceRef>,
    pub interval: Option<GoDuration>,
    pub timeout: Option<GoDuration>,
    pub suspend: bool,
    pub release_name: Option<String>,
    pub target_namespace: Option<String>,
    pub storage_namespace: Option<String>,
    pub service_account_name: Option<String>,
    pub max_history: Option<i64>,
    pub depends_on: Vec<Dependency>,
    pub values_from: Vec<ValuesFrom>,
    /// Left as text: it may nest deeper than the JSON parser goes, and must not break the watch for
    /// everyone.
    pub values: Option<Box<RawValue>>,
    pub install: ActionOptions,
    pub upgrade: ActionOptions,
    pub rollback: ActionOptions,
    pub uninstall: ActionOptions,
    pub test: TestOptions,
    pub wait_strategy: Option<WaitStrategy>,

    /// The whole spec as JSON, with the fields that this type leaves out.
    #[serde(skip)]
    pub text: Box<str>,
    /// The first field that does not fit this type, and why. Every such field is left empty.
    #[serde(skip)]
    pub unreadable: Option<String>,
    /// The field is there, though it may be empty or unreadable.
    #[serde(skip)]
    pub has_values_files_plain: bool,
    /// The same.
    #[serde(skip)]
    pub has_values_files_encrypted: bool,
    /// The field is there, though it may be unreadable.
    #[serde(skip)]
    pub has_values_references: bool,
    /// Our fields are written in the annotation, though it may be unreadable.
    #[serde(skip)]
    pub is_from_annotation: bool,
}

fn null_as_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// One HelmRelease must not break the watch for all, so a field that does not fit is left out and
/// noted.
fn spec_with_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Box<Spec>, D::Error> {
    let text: Box<str> = Box::<RawValue>::deserialize(deserializer)?.into();
    let mut spec = match serde_json::from_str::<Fields<'_>>(&text) {
        Ok(fields) => {
            let has = |name: &str| fields.get(name).is_some_and(|value| value.get() != "null");
            Spec {
                has_values_files_plain: has("valuesFilesPlain"),
                has_values_files_encrypted: has("valuesFilesEncrypted"),
                has_values_references: has("valuesReferences"),
                ..serde_json::from_str(&text).unwrap_or_else(|_| readable_part(&fields))
            }
        }
        Err(error) => Spec {
            unreadable: Some(format!("spec: {error}")),
            ..Spec::default()
        },
    };
    spec.text = text;
    Ok(Box::new(spec))
}

type Fields<'a> = BTreeMap<String, &'a RawValue>;

fn readable_part(fields: &Fields<'_>) -> Spec {
    let read = |fields: &Fields<'_>| serde_json::from_str::<Spec>(&serde_json::to_string(fields)?);
    let mut readable = Fields::new();
    let mut unreadable = None;
    for (name, value) in fields {
        match read(&Fields::from([(name.clone(), *value)])) {
            Ok(_) => _ = readable.insert(name.clone(), value),
            Err(error) => {
                let position = format!(" at line {} column {}", error.line(), error.column());
                unreadable.get_or_insert(format!(
                    "spec.{name}: {}",
                    error.to_string().trim_end_matches(&position)
                ));
            }
        }
    }
    Spec {
        unreadable,
        ..read(&readable).unwrap_or_default()
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Dependency {
    pub name: String,
    pub namespace: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ValuesFrom {
    pub kind: String,
    pub name: String,
    pub values_key: Option<String>,
    pub target_path: Option<String>,
    pub optional: bool,
    pub literal: bool,
}

/// To Flux an empty string is an unset field.
pub fn non_empty(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

impl ValuesFrom {
    pub fn key(&self) -> &str {
        non_empty(&self.values_key).unwrap_or(VALUES_KEY)
    }
}

impl Spec {
    /// A HelmRelease without our fields is never touched.
    pub fn uses_our_fields(&self) -> bool {
        let is_named = self.has_values_files_plain
            || self.has_values_files_encrypted
            || self.has_values_references
            || self.is_from_annotation;
        is_named || !self.values_files_encrypted.is_empty() || self.values_references.is_some()
    }

    fn take_fields_from(&mut self, annotation: &str) -> Result<(), String> {
        let has_a_field = self.has_values_files_plain
            || self.has_values_files_encrypted
            || self.has_values_references
            || self.values_files_source_ref.is_some()
            || self.decryption.is_some();
        if has_a_field {
            return Err("the spec has our fields too, and only one of the two may".into());
        }
        let fields = crate::values_annotation::parse(annotation)?;
        self.has_values_files_plain = fields.values_files_plain.is_some();
        self.values_files_plain = fields.values_files_plain.unwrap_or_default();
        self.has_values_files_encrypted = fields.values_files_encrypted.is_some();
        self.has_values_references = fields.values_references.is_some();
        self.values_files_encrypted = fields.values_files_encrypted.unwrap_or_default();
        self.values_files_source_ref = fields.values_files_source_ref;
        self.decryption = fields.decryption;
        self.values_references = fields.values_references;
        Ok(())
    }

    pub fn reference_files(&self) -> &[String] {
        self.values_references
            .as_ref()
            .map_or(&[], |references| &references.files)
    }

    /// All our files, in the order they are merged.
    pub fn listed_files(&self) -> Vec<String> {
        [
            &self.values_files_plain,
            &self.values_files_encrypted,
            self.reference_files(),
        ]
        .concat()
    }

    /// Never under a second, so that no object can keep the controller spinning.
    pub fn interval(&self) -> Duration {
        self.interval
            .map_or(Duration::from_secs(600), |interval| interval.0)
            .max(Duration::from_secs(1))
    }
}

impl HelmRelease {
    /// JSON that reads back as all that the controller needs of this object.
    pub fn to_compact_json(&self) -> String {
        let spec = if self.spec.text.is_empty() {
            "{}"
        } else {
            &self.spec.text
        };
        let mut status = serde_json::json!(self.status);
        if self
            .metadata
            .annotations
            .as_ref()
            .is_some_and(|all| all.contains_key(RECORD_ANNOTATION))
        {
            // It only shows what the record has.
            status["encryptedValues"] = serde_json::json!(
                self.status
                    .encrypted_values
                    .as_ref()
                    .map(|_| serde_json::Map::new())
            );
        }
        let status = without_nulls(status);
        format!(
            r#"{{"metadata":{},"spec":{spec},"status":{status}}}"#,
            crate::meta::to_json(&self.metadata)
        )
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn target_namespace(&self) -> &str {
        non_empty(&self.spec.target_namespace).unwrap_or(self.namespace())
    }

    /// Ready, and for the spec as it is now.
    pub fn is_ready(&self) -> bool {
        self.status.observed_generation == self.metadata.generation
            && crate::is_condition_true(&self.status.conditions, crate::conditions::READY)
    }

    pub fn values_secret_name(&self) -> String {
        format!("{}{VALUES_SECRET_SUFFIX}", self.name())
    }

    /// Whether an entry of `valuesFrom` names the Secret that `flux` delivery publishes.
    pub fn is_our_secret(&self, entry: &ValuesFrom) -> bool {
        entry.kind == "Secret" && entry.name == self.values_secret_name()
    }

    /// Whether an entry takes that Secret whole, and is not optional.
    pub fn is_our_reference(&self, entry: &ValuesFrom) -> bool {
        self.is_our_secret(entry)
            && entry.key() == VALUES_KEY
            && !entry.optional
            && non_empty(&entry.target_path).is_none()
    }

    /// Whether `valuesFrom` names that Secret in any way.
    pub fn lists_our_secret(&self) -> bool {
        self.spec
            .values_from
            .iter()
            .any(|entry| self.is_our_secret(entry))
    }

    pub fn has_our_reference(&self) -> bool {
        self.spec
            .values_from
            .iter()
            .any(|entry| self.is_our_reference(entry))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn annotated(yaml: &str, spec: serde_json::Value) -> Box<Spec> {
        let text = serde_json::json!({"metadata": {"annotations": {VALUES_ANNOTATION: yaml}}, "spec": spec});
        let release: HelmRelease = serde_json::from_str(&text.to_string()).unwrap();
        assert!(release.spec.uses_our_fields());
        release.spec
    }

    #[test]
    fn the_annotation_does_what_the_fields_do() {
        let yaml = "valuesFilesEncrypted: [a.yaml]\r\ndecryption: {provider: sops, secretRef: {name: keys}}\r\n";
        let spec = annotated(yaml, serde_json::json!({}));
        assert_eq!(
            (&spec.unreadable, spec.listed_files()),
            (&None, vec!["a.yaml".to_owned()])
        );
        assert_eq!(spec.decryption.unwrap().secret_ref.unwrap().name, "keys");

        let both = annotated(
            yaml,
            serde_json::json!({"decryption": {"provider": "sops"}}),
        );
        assert!(both.unreadable.unwrap().contains("only one of the two"));
    }

    #[test]
    fn a_mistake_in_the_annotation_is_named() {
        for (yaml, cause) in [
            ("", "neither valuesFilesEncrypted nor"),
            (
                "decryption: {provider: sops}",
                "neither valuesFilesEncrypted nor",
            ),
            ("[a.yaml]", "must be a map"),
            ("valuesFilesEncrypted: [a", "not valid YAML"),
            (
                "valuesFilesEncrypted: [a]\nvaluesFilesEncrypted: [b]",
                "not valid YAML",
            ),
            (
                "valuesFilesEncrypted: [a]\n---\nvaluesFilesEncrypted: [b]",
                "not valid YAML",
            ),
            (
                "valuesFilesEncrypted: a.yaml",
                "valuesFilesEncrypted: invalid type",
            ),
            (
                "valueFilesEncrypted: [a]",
                "unknown field valueFilesEncrypted",
            ),
            (
                "{valuesFilesEncrypted: [a], valuesBinding: {}}",
                "unknown field valuesBinding",
            ),
            (
                "decryption: {provider: sops, secretref: {name: a}}",
                "unknown field decryption.secretref",
            ),
        ] {
            let message = annotated(yaml, serde_json::json!({})).unreadable.unwrap();
            assert!(
                message.contains(cause) && message.contains(VALUES_ANNOTATION),
                "{yaml}: {message}"
            );
        }
    }

    #[test]
    fn compact_json_reads_back_the_same() {
        let time = "2026-01-01T00:00:00Z";
        let text = serde_json::json!({
            "metadata": {
                "name": "shop", "namespace": "a", "uid": "1", "resourceVersion": "7", "generation": 2, "finalizers": ["f"],
                "deletionTimestamp": time, "labels": {"a": "b"}, "annotations": {"c": ""},
                "managedFields": [{"manager": "kustomize-controller", "time": time, "fieldsV1": {"f:spec": {"f:values": {}}}}],
            },
            "spec": {"interval": 5, "valuesFilesEncrypted": ["a.yaml"], "values": {"b": null}, "unknown": 1},
            "status": {
                "encryptedValues": {"token": "t", "files": []},
                "conditions": [{"type": "Ready", "status": "True", "reason": "A", "message": "", "lastTransitionTime": time}],
                "history": [{"version": 1}],
            },
        });
        let release: HelmRelease = serde_json::from_str(&text.to_string()).unwrap();
        let again: HelmRelease = serde_json::from_str(&release.to_compact_json()).unwrap();
        assert_eq!(
            release.metadata.managed_fields.as_ref().map(Vec::len),
            Some(1)
        );
        assert_eq!(format!("{again:?}"), format!("{release:?}"));
    }
}
