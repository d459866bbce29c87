//! A JSON schema of a HelmRelease with our fields, for kubeconform and editors.

use serde_json::{Value, json};

/// With the schema from Flux's CRD it refuses any unknown field. Without, it checks ours and lets
/// the others pass.
pub fn helm_release(flux: Option<Value>) -> Value {
    let is_complete = flux.is_some();
    let mut schema = flux.unwrap_or_else(
        || json!({"type": "object", "properties": {"spec": {"type": "object", "properties": {}}}}),
    );
    if is_complete {
        close(&mut schema);
    }
    for (name, mut field) in crate::crd::spec_fields() {
        close(&mut field);
        schema["properties"]["spec"]["properties"][name] = field;
    }
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema
}

/// Refuses the fields that the API server would drop.
fn close(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else {
        return;
    };
    if keywords.remove("nullable") == Some(true.into()) {
        keywords
            .entry("type")
            .and_modify(|type_| *type_ = json!([type_, "null"]));
    }
    if keywords.contains_key("properties")
        && !keywords.contains_key("x-kubernetes-preserve-unknown-fields")
    {
        keywords
            .entry("additionalProperties")
            .or_insert(false.into());
    }
    keywords
        .get_mut("properties")
        .and_then(Value::as_object_mut)
        .into_iter()
        .flatten()
        .for_each(|(_, inner)| close(inner));
    keywords.get_mut("items").into_iter().for_each(close);
}
