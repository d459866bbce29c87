//! Builds both sides, and accounts for what differs between them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use release::helm::Helm;

use super::base::{Base, top_of};
use super::change::{Diff, Presence, ReleaseChanges};
use super::files::{changed_files, changed_other_files};
use super::options::DiffOptions;
use super::release::Comparison;
use super::side::Side;
use crate::finding::Code;
use crate::keys::{Keys, Reach};
use crate::manifests::Manifest;
use crate::manifests::object_id::ObjectId;
use crate::sources::Sources;
use crate::workspace::Workspace;

pub async fn diff(options: &DiffOptions) -> Result<Diff> {
    let console = options.workspace.console;
    let keys = &Keys::load(&options.workspace.keys, Reach::Everything)?;
    let mut workspace =
        Workspace::load(&options.workspace, Sources::new(&options.workspace), keys).await?;
    workspace.names_commits = false;
    let current = &Side {
        top: top_of(&workspace)?,
        workspace,
    };
    let base = &Base::of(current, &options.base, keys).await?;
    let mut diff = Diff {
        failures: current.workspace.failures(),
        gaps: base.faults(),
        ..Diff::default()
    };
    let helm = if options.rendered {
        Some(Helm::find(&options.workspace.programs.helm, None).await?)
    } else {
        None
    };
    let mut comparison = Comparison {
        options,
        keys,
        current,
        base,
        helm,
        sealed: 0,
        failures: Vec::new(),
    };
    let by_release = compare_releases(&mut comparison).await?;
    diff.failures.append(&mut comparison.failures);
    if options.workspace.reads_standard_input() {
        console.warning(
            "manifests from standard input have no past, so only changes to the files that they list are shown",
        );
    }
    if comparison.sealed > 0 {
        console.note(&format!(
            "no key for {} HelmRelease(s), so their ciphertext was compared",
            comparison.sealed
        ));
    }

    let sides = [&base.side, current];
    let used = sides.map(|side| side.workspace.used_files());
    diff.files = changed_files(sides, &used, &by_release, &keys.keyring).await;
    if options.workspace.release.is_some() {
        let wanted: BTreeSet<String> = release_ids(sides)?.iter().map(label).collect();
        diff.files
            .retain(|file| !file.releases.is_disjoint(&wanted));
    } else if options.workspace.cluster.is_some() {
        diff.gaps.extend(changed_other_files(sides, &used)?);
        diff.gaps.extend(unbuilt(sides));
    }
    let has_nothing =
        release_ids(sides)?.is_empty() && diff.files.is_empty() && diff.failures.is_empty();
    if has_nothing {
        bail!(options.workspace.no_release_message());
    }

    let masked = |text: &str| {
        sides.iter().fold(text.to_owned(), |text, side| {
            side.workspace.secret_variables.apply(&text)
        })
    };
    // A name is masked only if a secret variable stands in it.
    let is_secret = |id: &ObjectId| {
        sides
            .iter()
            .filter_map(|side| side.find(id))
            .any(has_secret_name)
    };
    let secret_labels: BTreeSet<String> = release_ids(sides)?
        .iter()
        .filter(|id| is_secret(id))
        .map(label)
        .collect();
    let shown = |label: String| {
        if secret_labels.contains(&label) {
            masked(&label)
        } else {
            label
        }
    };
    for file in &mut diff.files {
        file.releases = std::mem::take(&mut file.releases)
            .into_iter()
            .map(shown)
            .collect();
    }
    for (label, mut changes) in by_release {
        changes.renamed_from = changes.renamed_from.map(shown);
        diff.releases.push((shown(label), changes));
    }
    Ok(diff)
}

fn has_secret_name(manifest: &Manifest) -> bool {
    let public = manifest.without_secrets();
    let differs =
        |field: &str| public.value(&["metadata", field]) != manifest.value(&["metadata", field]);
    differs("name") || differs("namespace")
}

fn label(id: &ObjectId) -> String {
    format!("{}/{}", id.namespace, id.name)
}

fn release_ids(sides: [&Side; 2]) -> Result<BTreeSet<ObjectId>> {
    let [base, current] = sides.map(|side| &side.workspace);
    let at_base = base.selected_manifests().unwrap_or_default();
    let mut ids: BTreeSet<ObjectId> = at_base
        .into_iter()
        .map(|one| base.inventory.id_of(one))
        .collect();
    ids.extend(
        current
            .selected_manifests()?
            .into_iter()
            .map(|one| current.inventory.id_of(one)),
    );
    Ok(ids)
}

async fn compare_releases(
    comparison: &mut Comparison<'_>,
) -> Result<BTreeMap<String, ReleaseChanges>> {
    let (base, current) = (&comparison.base.side, comparison.current);
    let ids = release_ids([base, current])?;
    let removed: Vec<&ObjectId> = ids.iter().filter(|id| current.find(id).is_none()).collect();
    let mut by_release = BTreeMap::new();
    for id in &ids {
        // The release is looked up among all, since on one side it may get its secrets without our
        // fields.
        let after = current.find(id);
        let earlier_name = match (base.find(id), after) {
            (None, Some(added)) => earlier_name(id, &current.file_of(added), &removed, base),
            _ => None,
        };
        let before = base.find(earlier_name.unwrap_or(id));
        let mut changes = comparison.compare(before, after).await;
        if let Some(earlier) = earlier_name {
            changes.presence = Presence::Added;
            changes.renamed_from = Some(label(earlier));
        }
        if !changes.is_empty() {
            by_release.insert(label(id), changes);
        }
    }
    Ok(by_release)
}

/// The one removed release that stood in the same file, and shares its name or its namespace.
fn earlier_name<'a>(
    added: &ObjectId,
    file: &str,
    removed: &[&'a ObjectId],
    base: &Side,
) -> Option<&'a ObjectId> {
    let mut candidates = removed.iter().filter(|old| {
        let is_akin = old.name == added.name || old.namespace == added.namespace;
        is_akin
            && base
                .find(old)
                .is_some_and(|manifest| base.file_of(manifest) == file)
    });
    let first = candidates.next()?;
    candidates.next().is_none().then_some(first)
}

/// What makes releases that cannot be built here.
fn unbuilt(sides: [&Side; 2]) -> Vec<String> {
    let [base, current] = sides;
    let makers = sides.iter().flat_map(|side| {
        let inventory = &side.workspace.inventory;
        let is_built = |id: &ObjectId| {
            side.workspace
                .appliers
                .iter()
                .any(|one| one.kustomization.as_ref() == Some(id))
        };
        let makers = inventory.iter().filter(|one| {
            one.kind().starts_with("ResourceSet") || one.is_flux("kustomize", "Kustomization")
        });
        makers
            .map(|one| inventory.id_of(one))
            .filter(move |id| !is_built(id))
    });
    let with_source = |side: &Side, id: &ObjectId| {
        let maker = side.find(id)?;
        let source = side
            .workspace
            .inventory
            .referent_at(maker, &["spec", "sourceRef"]);
        let source = source.and_then(|source| side.find(&source));
        Some((
            maker.fields.clone(),
            source.map(|source| source.fields.clone()),
        ))
    };
    let mut gaps: Vec<String> = BTreeSet::from_iter(makers)
        .into_iter()
        .filter(|id| with_source(base, id) != with_source(current, id))
        .map(|id| format!("{id} has changed, and what it makes is not compared"))
        .collect();
    let findings = current.workspace.findings.iter();
    let skipped = findings
        .filter(|finding| finding.code == Code::NotChecked)
        .count();
    if skipped > 0 {
        gaps.push(format!("{skipped} part(s) of the cluster are not at hand, and not compared; `flux-sops check` names them"));
    }
    gaps
}
