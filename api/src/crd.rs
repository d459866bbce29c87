//! The JSON patch that adds our fields to Flux's HelmRelease CRD. Every operation sets a whole value, so the
//! patch can be applied twice.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use crate::names::VALUES_SECRET_SUFFIX;
use crate::{SpecExtension, StatusExtension, conditions};

const VERSION: &str = "/spec/versions/0";
const SCHEMA: &str = "/spec/versions/0/schema/openAPIV3Schema";

/// The schemas of the fields under `spec`, by name.
pub fn spec_fields() -> Map<String, Value> {
    fields::<SpecExtension>()
}

fn fields<T: JsonSchema>() -> Map<String, Value> {
    let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    tidy(&mut schema);
    schema["properties"].as_object().cloned().unwrap_or_default()
}

/// Flux's fields are absent rather than null, and have no defaults that would show as drift.
fn tidy(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.retain(|key, _| !matches!(key.as_str(), "nullable" | "default"));
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    schema.get_mut("items").into_iter().for_each(tidy);
    schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut).for_each(tidy);
}

fn field_paths() -> impl Iterator<Item = (String, Value)> {
    let under = |part: &'static str, fields: Map<String, Value>| {
        fields.into_iter().map(move |(name, schema)| (format!("{SCHEMA}/properties/{part}/properties/{name}"), schema))
    };
    under("spec", spec_fields()).chain(under("status", fields::<StatusExtension>()))
}

/// They stand at the root, where Flux has none of its own to preserve.
fn rules() -> Value {
    let unused = "!has(self.spec) || !(has(self.spec.valuesFilesEncrypted) || has(self.spec.valuesReferences))";
    let longest_name = 253 - VALUES_SECRET_SUFFIX.len();
    json!([
        {
            "rule": "!has(self.spec) || !has(self.spec.valuesFilesEncrypted) || has(self.spec.decryption)",
            "message": "spec.valuesFilesEncrypted needs spec.decryption, with provider: sops and a secretRef",
        },
        {
            "rule": format!("{unused} || !has(self.spec.upgrade) || !has(self.spec.upgrade.preserveValues) || !self.spec.upgrade.preserveValues"),
            "message": "spec.upgrade.preserveValues would bring old secrets back; remove it",
        },
        {
            "rule": format!("{unused} || size(self.metadata.name) <= {longest_name}"),
            "message": format!("the name must leave room for {VALUES_SECRET_SUFFIX}: {longest_name} characters at most"),
        },
    ])
}

/// Flux's three columns and ours. Appending ours would add it again on each application.
fn columns() -> Value {
    let of = |condition: &str, field: &str| format!(".status.conditions[?(@.type==\"{condition}\")].{field}");
    json!([
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "Ready", "type": "string", "jsonPath": of(conditions::READY, "status")},
        {"name": "Status", "type": "string", "jsonPath": of(conditions::READY, "message")},
        {"name": conditions::VALUES_DECRYPTED, "type": "string", "jsonPath": of(conditions::VALUES_DECRYPTED, "message")},
    ])
}

pub fn patch() -> Value {
    let whole_values = [
        (format!("{SCHEMA}/x-kubernetes-validations"), rules()),
        (format!("{VERSION}/additionalPrinterColumns"), columns()),
    ];
    let additions =
        field_paths().chain(whole_values).map(|(path, value)| json!({"op": "add", "path": path, "value": value}));
    [json!({"op": "test", "path": format!("{VERSION}/name"), "value": "v2"})].into_iter().chain(additions).collect()
}

/// The names of our fields that a HelmRelease CRD lacks, whole or in part.
pub fn missing_fields(crd: &Value) -> Vec<String> {
    fn covers(present: Option<&Value>, wanted: &Value) -> bool {
        let mut parts = wanted["properties"].as_object().into_iter().flatten();
        present.is_some_and(|present| parts.all(|(name, part)| covers(present["properties"].get(name), part)))
    }
    let missing = field_paths().filter(|(path, schema)| !covers(crd.pointer(path), schema));
    missing.map(|(path, _)| path.rsplit('/').next().unwrap_or_default().to_owned()).collect()
}
