//! An ArtifactGenerator, which copies files of other sources into an ExternalArtifact.

use anyhow::Result;
use document::Value;
use globset::GlobBuilder;

use crate::checkout::{Checkout, join};
use crate::manifests::Manifest;
use crate::manifests::inventory::Inventory;
use crate::manifests::object_id::ObjectId;

pub(super) fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object
        .get(field)
        .and_then(Value::expose_str)
        .unwrap_or_default()
}

/// The ArtifactGenerator that makes an ExternalArtifact, and its entry for it.
pub fn generator_of<'a>(
    id: &ObjectId,
    inventory: &'a Inventory,
) -> Option<(&'a Manifest, &'a Value)> {
    if id.kind != "ExternalArtifact" {
        return None;
    }
    let generators = inventory
        .iter()
        .filter(|manifest| manifest.kind() == "ArtifactGenerator");
    let mut artifacts = generators.flat_map(|generator| {
        generator
            .list(&["spec", "artifacts"])
            .iter()
            .map(move |artifact| (generator, artifact))
    });
    artifacts.find(|(generator, artifact)| {
        // Since Flux 2.10, an artifact can go to another namespace.
        let is_in_namespace = match text(artifact, "namespace") {
            "" => inventory.namespace_of(generator) == id.namespace,
            named => named == id.namespace,
        };
        is_in_namespace && text(artifact, "name") == id.name
    })
}

/// Carries out one entry of `copy`, whose `from` has this pattern.
pub(super) fn copy_files(
    from: &Checkout,
    pattern: &str,
    copy: &Value,
    into: &mut Checkout,
) -> Result<()> {
    let compile = |pattern: &str| {
        GlobBuilder::new(pattern)
            .literal_separator(true)
            .build()
            .map(|glob| glob.compile_matcher())
    };
    let excluded = copy
        .get("exclude")
        .and_then(Value::as_list)
        .unwrap_or_default()
        .iter()
        .filter_map(Value::expose_str);
    let excluded = excluded.map(compile).collect::<Result<Vec<_>, _>>()?;
    let destination = text(copy, "to").trim_start_matches("@artifact");
    let pattern = pattern.trim_end_matches('/');
    let is_glob = pattern.contains(['*', '?', '[']);
    let glob = compile(&if is_glob || from.has(pattern) {
        pattern.to_owned()
    } else {
        format!("{pattern}/**").trim_start_matches('/').to_owned()
    })?;
    // As with cp, `folder/**` is what a folder holds, and `folder` the folder itself.
    let stripped = match pattern.strip_suffix("**") {
        Some(folder) => folder,
        None if is_glob => "",
        None if from.has(pattern) && !destination.ends_with('/') => pattern,
        None => &pattern[..pattern.rfind('/').map_or(0, |slash| slash + 1)],
    };
    for name in from.names_under("").filter(|name| glob.is_match(name)) {
        let relative = name.strip_prefix(stripped).unwrap_or(name);
        let spellings = [name, relative, name.rsplit('/').next().unwrap_or(name)];
        let is_excluded = excluded
            .iter()
            .any(|glob| spellings.iter().any(|spelling| glob.is_match(spelling)));
        if !is_excluded && let Some(target) = join(destination, relative) {
            into.insert(target, from.path_of(name));
        }
    }
    Ok(())
}
