//! The JSON patch that adds our fields to Flux's HelmRelease CRD. Every operation sets a whole
//! value, so the patch can be applied twice.
//!
//! The CRD gets types and create-only rules, and nothing else. A CRD refuses with `422 Invalid`,
//! and on an update a Kustomization with `force` takes that for an immutable field and deletes the
//! object. The chart's policies enforce the other constraints, with `403 Forbidden`.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use crate::names::{LONGEST_RELEASE_NAME, VALUES_SECRET_SUFFIX};
use crate::{SpecExtension, StatusExtension, conditions};

const FIRST_VERSION: &str = "/spec/versions/0";
/// Holds our values while they are copied into each version, and is removed again.
const SCRATCH: &str = "/spec/flux-sops";
const RULES: &str = "/schema/openAPIV3Schema/x-kubernetes-validations";
/// Flux 2.6 serves three versions, 2.7 two, and later ones one.
const MOST_VERSIONS: usize = 3;
/// A multiple of each of those counts, so that this many rotations restore the order.
const ROTATIONS: usize = 6;

/// What the patch demands besides the types.
#[derive(Clone, Copy, Debug, Default)]
pub struct PatchOptions {
    /// A new HelmRelease with our fields must have our `valuesFrom` entry, even before the policies
    /// are there.
    pub require_reference: bool,
}

/// The schemas of the fields under `spec`, by name, with all their constraints.
pub fn spec_fields() -> Map<String, Value> {
    fields::<SpecExtension>()
}

fn fields<T: JsonSchema>() -> Map<String, Value> {
    let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value();
    for_each_schema(&mut schema, &|schema| {
        // Flux's fields are absent rather than null, and have no defaults that would show as drift.
        schema.retain(|key, _| !matches!(key.as_str(), "nullable" | "default"));
        if let Some(Value::String(description)) = schema.get_mut("description") {
            *description = description.replace('\n', " ");
        }
    });
    schema["properties"]
        .as_object()
        .cloned()
        .unwrap_or_default()
}

/// Visits a schema and those inside it, the innermost first.
fn for_each_schema(schema: &mut Value, visit: &impl Fn(&mut Map<String, Value>)) {
    let Some(schema) = schema.as_object_mut() else {
        return;
    };
    if let Some(items) = schema.get_mut("items") {
        for_each_schema(items, visit);
    }
    for property in schema
        .get_mut("properties")
        .and_then(Value::as_object_mut)
        .into_iter()
        .flat_map(Map::values_mut)
    {
        for_each_schema(property, visit);
    }
    visit(schema);
}

fn keep_types_only(schema: &mut Map<String, Value>) {
    schema.retain(|key, _| {
        matches!(
            key.as_str(),
            "type" | "description" | "properties" | "items"
        )
    });
}

/// Server-side apply gives null for an empty `name:` or `- `, and for a map that it has emptied.
/// That is no type error.
fn allow_null(schema: &mut Map<String, Value>) {
    schema.insert("nullable".into(), true.into());
}

/// Each of our fields, by its JSON pointer within a version.
fn field_schemas() -> Vec<(String, Value)> {
    let mut schemas = Vec::new();
    for (part, fields) in [
        ("spec", spec_fields()),
        ("status", fields::<StatusExtension>()),
    ] {
        for (name, mut schema) in fields {
            for_each_schema(&mut schema, &keep_types_only);
            if part == "spec" && name != "valuesBinding" {
                for_each_schema(&mut schema, &allow_null);
            }
            schemas.push((
                format!("/schema/openAPIV3Schema/properties/{part}/properties/{name}"),
                schema,
            ));
        }
    }
    schemas
}

/// A rule for a new HelmRelease that has our fields. An update always passes.
fn create_only(rule: &str, message: &str) -> Value {
    let is_ours = "has(self.spec) && \
        (has(self.spec.valuesFilesPlain) || has(self.spec.valuesFilesEncrypted) || has(self.spec.valuesReferences))";
    json!({"rule": format!("oldSelf.hasValue() || !({is_ours}) || {rule}"), "message": message, "optionalOldSelf": true})
}

fn reference_rule() -> Value {
    // Comparing with the whole name would exceed the cost budget of a CRD rule.
    create_only(
        &format!(
            "has(self.spec.valuesFrom) && \
             self.spec.valuesFrom.exists(v, v.kind == 'Secret' && v.name.endsWith('{VALUES_SECRET_SUFFIX}'))"
        ),
        &format!(
            "spec.valuesFrom must list the decrypted values; add {{kind: Secret, name: NAME{VALUES_SECRET_SUFFIX}}} with \
             the HelmRelease's name"
        ),
    )
}

/// They stand at the root, where Flux has none of its own to preserve.
fn rules(options: PatchOptions) -> Value {
    let mut rules = vec![
        create_only(
            "!has(self.spec.valuesFilesEncrypted) || has(self.spec.decryption)",
            "spec.valuesFilesEncrypted needs spec.decryption, with provider: sops and a secretRef",
        ),
        create_only(
            "!has(self.spec.upgrade) || !has(self.spec.upgrade.preserveValues) || !self.spec.upgrade.preserveValues",
            "spec.upgrade.preserveValues would bring old secrets back; remove it",
        ),
        create_only(
            &format!("size(self.metadata.name) <= {LONGEST_RELEASE_NAME}"),
            &format!(
                "the name must leave room for {VALUES_SECRET_SUFFIX}: {LONGEST_RELEASE_NAME} characters at most"
            ),
        ),
    ];
    if options.require_reference {
        rules.push(reference_rule());
    }
    rules.into()
}

/// Flux's three columns and ours. Appending ours would add it again on each application.
fn columns() -> Value {
    let of = |condition: &str, field: &str| {
        format!(".status.conditions[?(@.type==\"{condition}\")].{field}")
    };
    json!([
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "Ready", "type": "string", "jsonPath": of(conditions::READY, "status")},
        {"name": "Status", "type": "string", "jsonPath": of(conditions::READY, "message")},
        {"name": conditions::VALUES_DECRYPTED, "type": "string", "jsonPath": of(conditions::VALUES_DECRYPTED, "message")},
    ])
}

/// A JSON patch has no loops and cannot skip a missing version. So this one patches the first
/// version and moves it to the end of the list, again and again, which reaches every version of any
/// Flux.
pub fn patch(options: PatchOptions) -> Value {
    let mut additions = field_schemas();
    additions.push((RULES.to_owned(), rules(options)));
    additions.push(("/additionalPrinterColumns".to_owned(), columns()));
    let scratch: Value = additions
        .iter()
        .map(|(pointer, value)| (last_segment(pointer), value.clone()))
        .collect();

    let is_in_order = json!({"op": "test", "path": format!("{FIRST_VERSION}/name"), "value": "v2"});
    let mut operations = vec![
        is_in_order.clone(),
        json!({"op": "add", "path": SCRATCH, "value": scratch}),
    ];
    for rotation in 0..ROTATIONS {
        if rotation < MOST_VERSIONS {
            for (pointer, _) in &additions {
                let from = format!("{SCRATCH}/{}", last_segment(pointer));
                operations.push(json!({"op": "copy", "from": from, "path": format!("{FIRST_VERSION}{pointer}")}));
            }
        }
        operations.push(json!({"op": "move", "from": FIRST_VERSION, "path": "/spec/versions/-"}));
    }
    operations.push(json!({"op": "remove", "path": SCRATCH}));
    operations.push(is_in_order);
    operations.into()
}

fn last_segment(pointer: &str) -> &str {
    pointer.rsplit('/').next().unwrap_or_default()
}

fn served_versions(crd: &Value) -> impl Iterator<Item = &Value> {
    crd["spec"]["versions"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|version| version["served"] != false)
}

/// The names of our fields that a served version of a HelmRelease CRD lacks, whole or in part.
pub fn missing_fields(crd: &Value) -> Vec<String> {
    fn covers(present: Option<&Value>, wanted: &Value) -> bool {
        let mut parts = wanted["properties"].as_object().into_iter().flatten();
        present.is_some_and(|present| {
            parts.all(|(name, part)| covers(present["properties"].get(name), part))
        })
    }
    let is_missing = |pointer: &str, schema: &Value| {
        let mut versions = served_versions(crd).peekable();
        versions.peek().is_none()
            || versions.any(|version| !covers(version.pointer(pointer), schema))
    };
    let missing = field_schemas()
        .into_iter()
        .filter(|(pointer, schema)| is_missing(pointer, schema));
    missing
        .map(|(pointer, _)| last_segment(&pointer).to_owned())
        .collect()
}

/// Whether no version of the CRD has any of our fields.
pub fn is_stock(crd: &Value) -> bool {
    let fields = field_schemas();
    served_versions(crd).all(|version| {
        fields
            .iter()
            .all(|(pointer, _)| version.pointer(pointer).is_none())
    })
}

/// Whether the CRD was patched with [`PatchOptions::require_reference`].
pub fn requires_reference(crd: &Value) -> bool {
    let wanted = reference_rule();
    served_versions(crd).all(|version| {
        let mut rules = version
            .pointer(RULES)
            .and_then(Value::as_array)
            .into_iter()
            .flatten();
        rules.any(|rule| rule["rule"] == wanted["rule"])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crd(names: &[&str]) -> Value {
        let properties = json!({"spec": {"properties": {}}, "status": {"properties": {}}});
        let version = |name| json!({"name": name, "served": true, "schema": {"openAPIV3Schema": {"properties": properties}}});
        json!({"spec": {"versions": names.iter().map(version).collect::<Value>()}})
    }

    fn patched(mut crd: Value, options: PatchOptions) -> Value {
        let operations: json_patch::Patch = serde_json::from_value(patch(options)).unwrap();
        json_patch::patch(&mut crd, &operations).unwrap();
        crd
    }

    #[test]
    fn every_version_is_patched_and_keeps_its_place() {
        for names in [
            &["v2"][..],
            &["v2", "v2beta2"],
            &["v2", "v2beta1", "v2beta2"],
        ] {
            assert_eq!(missing_fields(&crd(names)).len(), 7);
            let once = patched(crd(names), PatchOptions::default());
            assert_eq!(missing_fields(&once), Vec::<String>::new());
            assert_eq!(
                served_versions(&once)
                    .map(|version| &version["name"])
                    .collect::<Vec<_>>(),
                names
            );
            assert_eq!(
                once["spec"].as_object().unwrap().len(),
                1,
                "the scratch field is left"
            );
            assert_eq!(patched(once.clone(), PatchOptions::default()), once);
        }
    }

    #[test]
    fn a_beta_version_without_our_fields_is_noticed() {
        let mut half = patched(crd(&["v2", "v2beta2"]), PatchOptions::default());
        half["spec"]["versions"][1] = crd(&["v2beta2"])["spec"]["versions"][0].take();
        assert_eq!(missing_fields(&half).len(), 7);
    }

    #[test]
    fn only_the_option_requires_the_reference() {
        assert!(!requires_reference(&patched(
            crd(&["v2"]),
            PatchOptions::default()
        )));
        assert!(requires_reference(&patched(
            crd(&["v2"]),
            PatchOptions {
                require_reference: true
            }
        )));
    }
}
