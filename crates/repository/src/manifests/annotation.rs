//! Our fields as YAML in a HelmRelease's annotation. A manifest answers for them as if they stood
//! in its spec.

use api::names::VALUES_ANNOTATION;
use document::{Dialect, Format, Map, Value};

use super::place::descend;

pub const ANNOTATION: [&str; 3] = ["metadata", "annotations", VALUES_ANNOTATION];
pub const OUR_FIELDS: [&str; 5] = [
    "valuesFilesPlain",
    "valuesFilesEncrypted",
    "valuesFilesSourceRef",
    "valuesReferences",
    "decryption",
];

/// The fields in a manifest's annotation. `None` if it has none, or one that is no map in YAML.
pub(super) fn fields_in(manifest: &Map) -> Option<Value> {
    let yaml = manifest
        .get("metadata")?
        .get("annotations")?
        .get(VALUES_ANNOTATION)?
        .expose_str()?;
    let content = api::annotation_content(yaml).ok()?;
    Some(Value::from(&serde_json::Value::Object(content)))
}

/// How many lines below the annotation's key a field stands. `key_line` is the line with that key.
pub(super) fn lines_below_key(key_line: &str, yaml: &str, path: &[&str]) -> u32 {
    // Only a literal block has the same lines in the file as in its text.
    let code = key_line.split(" #").next().unwrap_or_default();
    let is_literal_block = code.trim_end().trim_end_matches(['+', '-']).ends_with('|');
    if !is_literal_block {
        return 0;
    }
    let documents =
        document::parse(yaml.as_bytes(), Format::Yaml, Dialect::Helm).unwrap_or_default();
    let Some(root) = documents.first() else {
        return 0;
    };
    descend(root, path).map_or_else(|line| line, |(_, line)| line)
}

/// Those that list files, in the order in which the files are merged.
pub const FILE_LISTS: [&[&str]; 3] = [
    &["spec", "valuesFilesPlain"],
    &["spec", "valuesFilesEncrypted"],
    &["spec", "valuesReferences", "files"],
];
