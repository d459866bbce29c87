//! Whether a cluster is the same after a change, but for how its releases get their values.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use api::names::VALUES_ANNOTATION;
use document::leaves::for_each_leaf;
use document::{Map, Value};
use values::Cause;

use super::mentions::user_of;
use crate::keys::Keys;
use crate::manifests::annotation::OUR_FIELDS;
use crate::manifests::object_id::ObjectId;
use crate::manifests::{Manifest, printed};
use crate::workspace::{Fetch, Placeholders, Workspace};

#[derive(Default)]
pub(super) struct Verdict {
    pub faults: Vec<Fault>,
    /// The changed releases whose values no key opens.
    pub unproven: Vec<String>,
    /// The values of at least one changed release are the same.
    pub has_proof: bool,
}

pub(super) struct Fault {
    /// The release, the object or the file that it is found in.
    pub subject: String,
    pub cause: String,
}

pub(super) async fn compare(before: &Workspace, after: &Workspace, keys: &Keys) -> Verdict {
    let mut verdict = Verdict {
        faults: other_differences(before, after),
        ..Verdict::default()
    };
    for old in before
        .inventory
        .iter()
        .filter(|one| one.kind() == "HelmRelease")
    {
        let id = before.inventory.id_of(old);
        let label = format!("{}/{}", id.namespace, id.name);
        let (Some(old), Some(new)) = (before.inventory.find(&id), after.inventory.find(&id)) else {
            // That is among the other differences.
            continue;
        };
        let [old_parts, new_parts] = [(before, old), (after, new)].map(|(workspace, release)| {
            let parts = workspace.parts_of(release).into_iter();
            parts.map(|part| &part.fields).collect::<Vec<_>>()
        });
        if old_parts == new_parts {
            continue;
        }
        // Only a mutating policy would add our entry, and the cluster may have none.
        let lists_ours = |release: &Manifest| {
            before
                .read_release(release)
                .is_ok_and(|read| read.object.has_our_reference())
        };
        if new.has_our_fields() && !old.has_our_fields() && !lists_ours(new) {
            let cause = format!("a patch would take our entry out of the valuesFrom of {label}");
            verdict.faults.push(Fault {
                subject: label,
                cause,
            });
            continue;
        }
        let cause = match (
            values_of(before, old, keys).await,
            values_of(after, new, keys).await,
        ) {
            (Ok((old, _)), Ok((new, _))) if old != new => other_values(&label, &old, &new),
            (Ok((_, missed_before)), Ok((_, missed))) if missed > missed_before => {
                format!("an entry in the valuesFrom of {label} would name nothing")
            }
            (Ok(_), Ok(_)) => {
                verdict.has_proof = true;
                continue;
            }
            (Err(error), _) if lacks_key(&error) => {
                verdict.unproven.push(label);
                continue;
            }
            (Err(error), _) | (_, Err(error)) => format!("{error:#}"),
        };
        verdict.faults.push(Fault {
            subject: label,
            cause,
        });
    }
    verdict
}

fn other_values(label: &str, old: &Map, new: &Map) -> String {
    let mut new_leaves = BTreeMap::new();
    for_each_leaf(new, &mut |path, leaf| {
        _ = new_leaves.insert(path.to_owned(), leaf)
    });
    let mut differing = Vec::new();
    for_each_leaf(old, &mut |path, leaf| {
        if new_leaves.remove(path) != Some(leaf) {
            differing.push(path.to_owned());
        }
    });
    let path = differing
        .into_iter()
        .chain(new_leaves.into_keys())
        .next()
        .unwrap_or_default();
    let remark = if path.contains('[') {
        "; a file replaces a list whole, where a targetPath sets a part of it"
    } else {
        ""
    };
    format!("{label} would get another value at {path}{remark}")
}

fn lacks_key(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<values::Error>();
    error.is_some_and(|error| matches!(error.cause, Cause::NoKey | Cause::UnknownVariable))
}

/// With the number of entries in `valuesFrom` that name nothing.
async fn values_of(
    workspace: &Workspace,
    manifest: &Manifest,
    keys: &Keys,
) -> Result<(Map, usize)> {
    let release = workspace.open_release(manifest, keys).await?;
    let chart = workspace.chart(&release, Fetch::Never).ok().flatten();
    let files = workspace.listed_files(&release, chart.as_ref())?;
    let merged = workspace
        .merge(&release, &files, keys, Placeholders::Keep)
        .await?;
    Ok((merged.values, merged.missing.len()))
}

/// The objects that only this side has in this very form.
fn objects_only_in(side: &Workspace, other: &Workspace) -> BTreeMap<ObjectId, Manifest> {
    let texts = |workspace: &Workspace| -> HashSet<String> {
        let outputs = workspace
            .appliers
            .iter()
            .map(|applier| applier.output.expose());
        outputs.flat_map(printed::documents).collect()
    };
    let (own, others) = (texts(side), texts(other));
    let objects = own
        .difference(&others)
        .filter_map(|text| printed::parse(text));
    objects
        .map(|object| (side.inventory.id_of(&object), object))
        .collect()
}

fn other_differences(before: &Workspace, after: &Workspace) -> Vec<Fault> {
    let new_objects = objects_only_in(after, before);
    let fault_of = |(id, old): (ObjectId, Manifest)| {
        let cause = match new_objects.get(&id) {
            Some(new) if without_wiring(&old) == without_wiring(new) => return None,
            Some(_) => format!("{id} would change"),
            None if ["Secret", "ConfigMap"].contains(&old.kind()) => {
                format!("{} uses it too", user_of(after, &id)?)
            }
            None => format!("{id} would no longer be built"),
        };
        let subject = id.to_string();
        Some(Fault { subject, cause })
    };
    objects_only_in(before, after)
        .into_iter()
        .filter_map(fault_of)
        .collect()
}

/// Its fields, less those that a migration is there to change.
fn without_wiring(object: &Manifest) -> Map {
    let mut fields = object.fields.clone();
    if let Some(Value::Map(spec)) = fields.get_mut("spec") {
        match object.kind() {
            "HelmRelease" => {
                spec.retain(|name, _| name != "valuesFrom" && !OUR_FIELDS.contains(&name.as_str()))
            }
            "Kustomization" => _ = spec.remove("decryption"),
            _ => {}
        }
    }
    if let Some(Value::Map(metadata)) = fields.get_mut("metadata")
        && let Some(Value::Map(annotations)) = metadata.get_mut("annotations")
    {
        annotations.remove(VALUES_ANNOTATION);
    }
    fields
}
