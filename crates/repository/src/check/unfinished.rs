//! HelmReleases that are not yet what Flux would apply: those that still have variables, and, when
//! manifests are given with `-f`, patches and the releases that they patch.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use document::Value;

use crate::manifests::annotation::{ANNOTATION, OUR_FIELDS};
use crate::manifests::{self, KUSTOMIZATION_FILES, Manifest, read_values_file};
use crate::workspace::Workspace;

/// With a variable in one of these, it is not known which files a release gets.
const DECIDING_FIELDS: [&str; 6] = [
    "chart",
    "chartRef",
    "valuesFilesEncrypted",
    "valuesFilesSourceRef",
    "valuesReferences",
    "decryption",
];

/// The files that a kustomization beside or above them lists as patches.
pub(super) fn patch_files(workspace: &Workspace) -> HashSet<PathBuf> {
    let plain = workspace
        .release_manifests()
        .filter(|manifest| manifest.origin.is_none());
    let files: Vec<PathBuf> = plain
        .filter_map(|manifest| Path::new(&manifest.file.name).canonicalize().ok())
        .collect();
    let folders: HashSet<&Path> = files
        .iter()
        .flat_map(|file| file.ancestors().skip(1))
        .collect();
    let mut patches = HashSet::new();
    for folder in folders {
        let file = KUSTOMIZATION_FILES
            .iter()
            .find_map(|name| read_values_file(&folder.join(name)).ok());
        for kustomization in file
            .and_then(|file| manifests::parse(&file).ok())
            .unwrap_or_default()
        {
            let listed = ["patches", "patchesStrategicMerge"]
                .into_iter()
                .flat_map(|field| kustomization.list(&[field]));
            let paths = listed.filter_map(|patch| patch.get("path").unwrap_or(patch).expose_str());
            patches.extend(paths.filter_map(|path| folder.join(path).canonicalize().ok()));
        }
    }
    patches
}

pub(super) fn is_among(manifest: &Manifest, files: &HashSet<PathBuf>) -> bool {
    !files.is_empty()
        && Path::new(&manifest.file.name)
            .canonicalize()
            .is_ok_and(|file| files.contains(&file))
}

fn has_variable(value: &Value) -> bool {
    match value {
        Value::Map(map) => map.values().any(has_variable),
        Value::List(items) => items.iter().any(has_variable),
        scalar => scalar.expose_str().is_some_and(|text| text.contains("${")),
    }
}

fn may_have_variables(manifest: &Manifest) -> bool {
    manifest
        .origin
        .as_ref()
        .is_none_or(|origin| !origin.unresolved.is_empty())
}

/// Whether the inline values still have variables, so that a chart's schema could reject them
/// wrongly.
pub(super) fn has_open_values(manifest: &Manifest) -> bool {
    may_have_variables(manifest)
        && manifest
            .value(&["spec", "values"])
            .is_some_and(has_variable)
}

/// The manifest without the fields that have a variable. The error is the path of one that the
/// check cannot do without.
pub(super) fn without_variables(manifest: &Manifest) -> Result<Manifest, Vec<&'static str>> {
    let mut finished = manifest.clone();
    if !may_have_variables(manifest) {
        return Ok(finished);
    }
    // With a variable in it, the annotation may not be YAML yet.
    if manifest
        .annotated
        .as_ref()
        .or(manifest.value(&ANNOTATION))
        .is_some_and(has_variable)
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
            if chart_spec.get(field).is_some_and(has_variable) {
                chart_spec.remove(field);
            }
        }
    }
    if let Some(field) = DECIDING_FIELDS
        .into_iter()
        .find(|field| spec.get(*field).is_some_and(has_variable))
    {
        return Err(vec!["spec", field]);
    }
    spec.retain(|name, value| {
        ["values", "valuesFrom"].contains(&name.as_str()) || !has_variable(value)
    });
    Ok(finished)
}

/// Whether a patch has a part in which files a release gets. A chart's version has none.
pub(super) fn sets_deciding_field(patch: &Manifest) -> bool {
    patch.has_values_annotation()
        || OUR_FIELDS
            .iter()
            .any(|field| patch.value(&["spec", field]).is_some())
}
