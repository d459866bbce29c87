//! What differs in a HelmRelease and its sources, less what the other parts of a diff show.

use std::collections::BTreeMap;

use api::names::VALUES_ANNOTATION;
use document::{Map, Value};

use super::change::{Change, ReleaseChanges, changes, mark_public};
use super::side::Side;
use crate::manifests::Manifest;
use crate::manifests::origin::Origin;
use crate::manifests::variables::Secrecy;

/// Before and after.
pub(super) type Versions<'a> = [(&'a Side, &'a Manifest); 2];

/// kustomize ends a generated name in a dash and so many characters.
pub(super) const HASH_LENGTH: usize = 10;

pub(super) fn compare(
    versions: Versions<'_>,
    has_compared_values: bool,
    masked: &dyn Fn(&str) -> String,
    result: &mut ReleaseChanges,
) {
    let mut all = between(versions.map(|(_, release)| Some(release)), masked);
    let [old_sources, new_sources] =
        versions.map(|(side, release)| side.workspace.sources_of(release));
    let mut compared = Vec::new();
    for (old, new) in old_sources.into_iter().zip(new_sources) {
        // A source that the release did not name before shows in the release's own fields.
        let is_named_anew = (old.is_none() || new.is_none()) && !all.is_empty();
        let Some(source) = new.or(old).filter(|_| !is_named_anew) else {
            continue;
        };
        let source = source.without_secrets();
        let name = format!("{}/{}", source.kind(), source.name());
        if compared.contains(&name) {
            continue;
        }
        let of_spec = between([old, new], masked)
            .into_iter()
            .filter(|change| change.path.starts_with("spec."));
        all.extend(of_spec.map(|change| Change {
            path: format!("{name}.{}", change.path),
            ..change
        }));
        compared.push(name);
    }
    all.extend(sealed_variables(versions));

    let (shown, others): (Vec<Change>, Vec<Change>) = all.into_iter().partition(|change| {
        let is_value = change.path.starts_with("spec.values.") || change.path == "spec.values";
        (is_value && has_compared_values)
            || is_new_hash(change)
            || is_shown_otherwise(change, result)
    });
    result.fields = others;
    // Nothing that differs goes without a line, though it may change no final value.
    if result.is_empty() {
        result.fields = shown;
        result
            .fields
            .iter_mut()
            .for_each(|change| change.is_public &= !is_new_hash(change));
    }
}

fn between(manifests: [Option<&Manifest>; 2], masked: &dyn Fn(&str) -> String) -> Vec<Change> {
    let [before, after] = manifests.map(|manifest| manifest.map(comparable).unwrap_or_default());
    let mut found = changes(&before, &after);
    if !found.is_empty() {
        let public =
            manifests.map(|manifest| manifest.map(|one| comparable(&one.without_secrets())));
        let [before, after] = public.map(Option::unwrap_or_default);
        mark_public(&mut found, [&before, &after], masked);
    }
    found
}

/// Its fields, with those of our annotation as in the spec, and without its own name.
fn comparable(manifest: &Manifest) -> Map {
    let mut fields = manifest.fields.clone();
    fields.remove("sops");
    if let Some(Value::Map(metadata)) = fields.get_mut("metadata") {
        metadata.retain(|field, _| field != "name" && field != "namespace");
        if let (Some(Value::Map(annotations)), Some(_)) =
            (metadata.get_mut("annotations"), &manifest.annotated)
        {
            annotations.insert(VALUES_ANNOTATION.into(), "our fields".into());
        }
    }
    if let (Some(Value::Map(spec)), Some(Value::Map(ours))) =
        (fields.get_mut("spec"), &manifest.annotated)
    {
        spec.extend(ours.clone());
    }
    fields.retain(|_, value| *value != Value::Map(Map::new()));
    fields
}

/// Any other variable shows in the fields and values that it stands in.
fn sealed_variables(versions: Versions<'_>) -> Vec<Change> {
    let [before, after] = versions.map(|(side, release)| {
        let parts = side.workspace.parts_of(release).into_iter();
        let variables = parts.flat_map(|part| part.origin.iter().flat_map(Origin::variables));
        let sealed = variables.filter(|(_, variable)| variable.secrecy == Secrecy::Sealed);
        let mut by_name = BTreeMap::<&String, Vec<Value>>::new();
        for (name, variable) in sealed {
            let known = by_name.entry(name).or_default();
            let ciphertext = Value::Text(variable.value.clone());
            if !known.contains(&ciphertext) {
                known.push(ciphertext);
            }
        }
        by_name
    });
    let changed = after
        .iter()
        .filter(|(name, new)| before.get(*name).is_some_and(|old| old != *new));
    changed
        .map(|(name, _)| Change {
            path: format!("${{{name}}}"),
            before: Some(Value::Null),
            after: Some(Value::Null),
            is_public: false,
            is_uncertain: false,
        })
        .collect()
}

fn texts(change: &Change) -> [Option<&str>; 2] {
    [&change.before, &change.after].map(|value| value.as_ref().and_then(Value::expose_str))
}

/// Whether an entry of `valuesFrom` names the same generator. What that holds is among the values.
fn is_new_hash(change: &Change) -> bool {
    let generator = |name: Option<&str>| {
        let (generator, hash) = name?.rsplit_once('-')?;
        (hash.len() == HASH_LENGTH).then(|| generator.to_owned())
    };
    let [before, after] = texts(change).map(generator);
    change.path.starts_with("spec.valuesFrom[") && before.is_some() && before == after
}

/// Whether the line for the chart, or that for the files, has both its old and its new value.
fn is_shown_otherwise(change: &Change, result: &ReleaseChanges) -> bool {
    let is_listed_file = [
        "valuesFilesPlain[",
        "valuesFilesEncrypted[",
        "valuesReferences.files[",
    ]
    .iter()
    .any(|list| change.path.contains(list));
    if is_listed_file {
        return result.files.is_some();
    }
    let is_about_chart = [
        "spec.chart.spec.chart",
        "spec.chart.spec.version",
        ".spec.url",
        ".spec.ref.",
    ]
    .iter()
    .any(|field| change.path.contains(field));
    let Some(descriptions) = result.chart.as_ref().filter(|_| is_about_chart) else {
        return false;
    };
    let has_word = |(description, text): (&String, Option<&str>)| {
        description.split(' ').any(|word| Some(word) == text)
    };
    descriptions.iter().zip(texts(change)).all(has_word)
}
