//! Values that are not known here: a variable whose value is not at hand, or ciphertext that no key
//! has opened.

use document::Value;

use super::annotation::ANNOTATION;
use super::manifest::Manifest;

/// With an unknown value in one of these, it is not known which files a release gets.
const DECIDING_FIELDS: [&str; 7] = [
    "valuesFilesPlain",
    "chart",
    "chartRef",
    "valuesFilesEncrypted",
    "valuesFilesSourceRef",
    "valuesReferences",
    "decryption",
];

/// Whether a value of the manifest is unknown, or has a part that is.
pub fn is_unknown(manifest: &Manifest, value: &Value) -> bool {
    let origin = manifest.origin.as_ref();
    let may_have_variables = origin.is_none_or(|origin| !origin.unresolved.is_empty());
    let is_locked = manifest.is_encrypted() || manifest.is_locked();
    match value {
        Value::Map(map) => map.values().any(|inner| is_unknown(manifest, inner)),
        Value::List(items) => items.iter().any(|inner| is_unknown(manifest, inner)),
        scalar => scalar.expose_str().is_some_and(|text| {
            (may_have_variables && text.contains("${"))
                || (is_locked && sops::looks_encrypted(text))
        }),
    }
}

/// The manifest without the fields that have an unknown value. The error is the path of one that
/// decides which files the release gets.
pub fn without_unknowns(manifest: &Manifest) -> Result<Manifest, Vec<&'static str>> {
    let mut finished = manifest.clone();
    let has_unknown = |value: &Value| is_unknown(manifest, value);
    // With a variable in it, the annotation may not be YAML yet.
    if manifest
        .annotated
        .as_ref()
        .or(manifest.value(&ANNOTATION))
        .is_some_and(has_unknown)
    {
        return Err(ANNOTATION.to_vec());
    }
    let Some(Value::Map(spec)) = finished.fields.get_mut("spec") else {
        return Ok(finished);
    };
    if let Some(Value::Map(chart)) = spec.get_mut("chart")
        && let Some(Value::Map(chart_spec)) = chart.get_mut("spec")
    {
        for field in ["version", "interval"] {
            if chart_spec.get(field).is_some_and(has_unknown) {
                chart_spec.remove(field);
            }
        }
    }
    if let Some(field) = DECIDING_FIELDS
        .into_iter()
        .find(|field| spec.get(*field).is_some_and(has_unknown))
    {
        return Err(vec!["spec", field]);
    }
    spec.retain(|name, value| {
        ["values", "valuesFrom"].contains(&name.as_str()) || !has_unknown(value)
    });
    Ok(finished)
}
