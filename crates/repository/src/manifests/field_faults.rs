//! Our fields in a HelmRelease manifest, held against the schema that the CRD patch has for them.

use std::sync::LazyLock;

use api::names::VALUES_ANNOTATION;
use document::Value;
use serde_json::Value as Json;

use super::annotation::{ANNOTATION, FILE_LISTS, OUR_FIELDS};
use super::manifest::Manifest;
use super::schema::{Validation, nearest};

/// Flux's own fields, which must not be taken for misspellings of ours.
const FLUX_FIELDS: [&str; 4] = [
    "values",
    "valuesFrom",
    "valuesFiles",
    "ignoreMissingValuesFiles",
];

/// The schema of each of our fields.
static OURS: LazyLock<serde_json::Map<String, Json>> = LazyLock::new(api::crd::spec_fields);

/// What the API server would refuse, or silently drop.
pub fn field_faults(manifest: &Manifest) -> Vec<values::Error> {
    let ours = &*OURS;
    let mut faults = annotation_faults(manifest);
    for parent in [
        &["spec"][..],
        &["spec", "chart"],
        &["spec", "chart", "spec"],
    ] {
        for (name, value) in manifest
            .value(parent)
            .and_then(Value::as_map)
            .into_iter()
            .flatten()
        {
            let path = [parent, &[name]].concat();
            if FLUX_FIELDS.contains(&name.as_str()) {
                continue;
            }
            match nearest(name, ours.keys()) {
                Some(known) if known == name && parent.len() == 1 => {
                    check(manifest, &path, value, &ours[known], &mut faults)
                }
                Some(known) => faults.push(manifest.error_at(
                    &path,
                    format!(
                        "unknown field {}; did you mean spec.{known}?",
                        path.join(".")
                    ),
                )),
                None => {}
            }
        }
    }
    let has = |field: &str| {
        manifest
            .value(&["spec", field])
            .is_some_and(|value| *value != Value::Null)
    };
    if has("valuesFilesEncrypted") && !has("decryption") && faults.is_empty() {
        let decryption = manifest.name_of(&["spec", "decryption"]);
        let message =
            format!("valuesFilesEncrypted needs {decryption}, with provider: sops and a secretRef");
        faults.push(manifest.error_at(&["spec", "valuesFilesEncrypted"], message));
    }
    let lists_files = FILE_LISTS.iter().any(|list| has(list[1]));
    if lists_files && manifest.is_true(&["spec", "upgrade", "preserveValues"]) {
        faults.push(manifest.error_at(
            &["spec", "upgrade", "preserveValues"],
            "preserveValues would bring old secrets back; remove it",
        ));
    }
    faults
}

/// An annotation that is no map in YAML is reported when the HelmRelease is read.
fn annotation_faults(manifest: &Manifest) -> Vec<values::Error> {
    let mut faults = Vec::new();
    let annotations = manifest
        .value(&["metadata", "annotations"])
        .and_then(Value::as_map);
    for name in annotations.into_iter().flat_map(|all| all.keys()) {
        if matches!(strsim::damerau_levenshtein(name, VALUES_ANNOTATION), 1 | 2) {
            let message = format!("unknown annotation {name}; did you mean {VALUES_ANNOTATION}?");
            faults.push(manifest.error_at(&["metadata", "annotations", name], message));
        }
    }
    if !manifest.has_values_annotation() {
        return faults;
    }
    if manifest.text(&ANNOTATION).is_none() {
        let message = format!("an annotation is text; start it with `{VALUES_ANNOTATION}: |`");
        return vec![manifest.error_at(&ANNOTATION, message)];
    }
    let is_in_spec = |field: &&str| {
        manifest
            .fields
            .get("spec")
            .is_some_and(|spec| spec.get(field).is_some())
    };
    if let Some(field) = OUR_FIELDS.into_iter().find(is_in_spec) {
        let message = format!(
            "spec.{field} stands beside the annotation {VALUES_ANNOTATION}; write our fields in one of the two"
        );
        return vec![manifest.error_at(&["spec", field], message)];
    }
    let known = || {
        OURS.keys()
            .filter(|name| OUR_FIELDS.contains(&name.as_str()))
    };
    for (name, value) in manifest
        .annotated
        .as_ref()
        .and_then(Value::as_map)
        .into_iter()
        .flatten()
    {
        if OUR_FIELDS.contains(&name.as_str()) {
            check(manifest, &["spec", name], value, &OURS[name], &mut faults);
            continue;
        }
        let hint = nearest(name, known())
            .map(|near| format!("; did you mean {near}?"))
            .unwrap_or_default();
        let message = format!("{name} in the annotation is an unknown field{hint}");
        faults.push(manifest.place_in_annotation(&[name]).error(message));
    }
    faults
}

fn check(
    manifest: &Manifest,
    path: &[&str],
    value: &Value,
    schema: &Json,
    faults: &mut Vec<values::Error>,
) {
    let mut validation = Validation {
        manifest,
        is_whole: true,
        faults: Vec::new(),
    };
    validation.check(path, value, schema);
    faults.extend(validation.faults);
}
